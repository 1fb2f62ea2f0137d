"""A program sees behind modex what it sees under its MPI's own launcher."""

import os
import re
import sys

import pytest

from harness import (
    MODEX,
    MPIS,
    PEERS,
    ROOT,
    build_with_mpi,
    in_cluster,
    mock_command,
    need,
    ok,
    our_lines,
    program,
    run,
    under,
)

EXEC = [MODEX, "exec"]


def libpmix(peer):
    """The system's, for no peer."""
    need(not peer or (PEERS / peer).exists(), peer)
    return {"MODEX_LIBPMIX": PEERS / peer / "lib/libpmix.so.2" if peer else "libpmix.so.2"}


def observer(mpi):
    flags = ["-D_GNU_SOURCE", *(["-DINTEL_RUNTIME"] if mpi == "impi" else [])]
    return build_with_mpi(mpi, ROOT / "tests/mpi/observe.c", *flags)


def observed(done):
    """{(rank, name): value}"""
    facts = [line.partition("=") for line in ok(done).splitlines()]
    return {(int(key.split()[0]), key.split()[1]): value for key, _, value in facts}


def column(facts, name):
    return [facts[key] for key in sorted(facts) if key[1] == name]


OWN_LAUNCHERS = {
    "mpich4": "mpiexec.mpich",
    "mpich5": PEERS / "mpich5/bin/mpiexec",
    "mvapich": PEERS / "mvapich/bin/mpiexec",
    "impi": PEERS / "impi/bin/mpiexec.hydra",
    "ompi4": "mpirun.openmpi",
    "ompi5": PEERS / "ompi5/bin/mpirun",
}
# The list in docs/mpi.md has each of these.
DIFFERENCES = {
    "info.ompi_positioned_file_dir",  # a folder of the launcher's
    "info.ompi_first_rank",  # wrong under Open MPI's launchers, with several programs
    "info.ompi_np",
}


def assert_alike(mpi, ours, theirs, but=()):
    but = DIFFERENCES | set(but) | (set() if "ompi" in mpi else {"universe"})
    ours, theirs = ({k: v for k, v in each.items() if k[1] not in but} for each in (ours, theirs))
    assert len(theirs) >= 16
    assert ours == theirs


def foreign_launcher(mpi):
    return [OWN_LAUNCHERS["mpich5" if "ompi" in mpi else "ompi5"]]


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))
    need(len(cpus) >= 2, "two CPUs")
    return ["taskset", "-c", f"{cpus[0]},{cpus[1]}"]


def launch(launcher, binding, *programs):
    """On the head of a cluster, where mpirun counts the two slots that it is given."""
    words = ["--bind-to", binding]
    if "impi" in str(launcher[0]):
        words = ["-genv", "I_MPI_PIN", int(binding != "none"), "-genv", "I_MPI_PIN_DOMAIN", "core"]
    if "mpirun" in str(launcher[0]):
        words += ["--oversubscribe"]
    for each in programs:
        words += [*each, ":"]
    slots = [] if "mpiexec" in os.path.basename(launcher[0]) else ["--host", "localhost:2"]
    return observed(in_cluster(1, *two_cpus(), *launcher, *slots, *words[:-1]))


@pytest.mark.parametrize("mpi", MPIS)
def test_two_programs_bound_to_cores(mpi):
    def job(launcher, *wrapper):
        first, second = (["-n", 1, *wrapper, observer(mpi), word] for word in ("a", "b c"))
        return launch(launcher, "core", first, second)

    theirs = job([OWN_LAUNCHERS[mpi]])
    for ours in (job([MODEX, "run"]), job(foreign_launcher(mpi), *EXEC)):
        # Open MPI 5's launcher gives all programs the first one's arguments.
        assert_alike(mpi, ours, theirs, but=["info.argv"] if mpi == "ompi5" else [])
        assert column(ours, "appnum") == ["0", "1"]
        if "ompi" in mpi:
            assert column(ours, "split.core") == ["1", "2"]
            assert column(ours, "info.argv") == ["a", "b c"]
            assert column(ours, "info.ompi_np") == ["1 1"] * 2
            assert column(ours, "info.ompi_first_rank") == ["0 1"] * 2


@pytest.mark.parametrize("mpi", ["mpich5", "ompi4", "ompi5"])
def test_more_ranks_than_cores(mpi):
    job = ["-n", 3, observer(mpi), "a"]
    theirs = launch([OWN_LAUNCHERS[mpi]], "none", job)
    assert_alike(mpi, launch([MODEX, "run"], "none", job), theirs)
    assert_alike(
        mpi,
        launch(foreign_launcher(mpi), "none", [*job[:2], *EXEC, *job[2:]]),
        theirs,
        but=["universe"],
    )


@pytest.mark.parametrize(
    ("mpi", "own", "foreign"),
    [
        ("mpich4", "hydra4", "srun-pmix"),
        ("mpich5", "hydra5", "mpirun4"),
        ("mvapich", "hydra5", "prterun"),
        ("impi", "hydra-intel", "mpirun4"),
        ("ompi4", "mpirun4", "srun-pmi2"),
        ("ompi5", "prterun", "hydra5"),
    ],
)
def test_two_hosts(mpi, own, foreign):
    options = {"hosts": (0, 0, 1), "env": {"I_MPI_PIN": 0}}
    theirs = observed(under(own, observer(mpi), "a", **options))
    ours = observed(under(foreign, *EXEC, observer(mpi), "a", **options))
    assert_alike(mpi, ours, theirs, but=["universe"])
    assert column(ours, "host") == ["n1", "n1", "n2"]


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_exec_behind_open_mpis_own_launcher(mpi):
    """A socket may be all of the machine, so only the launcher knows that the ranks are bound."""
    job = ["-n", 2, observer(mpi)]
    theirs = launch([OWN_LAUNCHERS[mpi]], "socket", job)
    ours = launch([OWN_LAUNCHERS[mpi]], "socket", [*job[:2], *EXEC, job[2]])
    assert_alike(mpi, ours, theirs)
    assert_alike(mpi, launch([MODEX, "run"], "socket", job), theirs)


def test_a_graph_is_reordered_across_hosts():
    """Open MPI 4 on libpmix 4.2.2 fails here under its own launcher too."""
    reorder = build_with_mpi("ompi5", ROOT / "tests/mpi/reorder.c")
    done = under("hydra4", *EXEC, reorder, hosts=(0, 1, 0, 1))
    assert (ok(done), done.stderr) == ("reordered\n", "")


def test_application_numbers_and_sizes_across_hosts():
    job = [*EXEC, observer("ompi5")]
    hydra = ["mpiexec.mpich", "-hosts", "n1:2,n2:2"]
    facts = observed(in_cluster(2, *hydra, "-n", 1, *job, ":", "-n", 2, *job, ":", "-n", 1, *job))
    assert column(facts, "appnum") == ["0", "1", "1", "2"]
    assert column(facts, "info.ompi_np") == ["1 2 1"] * 4
    assert column(facts, "info.ompi_first_rank") == ["0 1 3"] * 4


@pytest.mark.parametrize("server", ["", "ompi5", "pmix6"])
def test_the_error_message_of_open_mpi_reaches_the_user(server):
    bad_send = build_with_mpi("ompi5", ROOT / "tests/mpi/bad_send.c")
    done = in_cluster(1, MODEX, "run", "-n", 2, bad_send, env=libpmix(server))
    assert done.returncode == 6  # MPI_ERR_RANK
    assert "An error occurred in MPI_Send" in done.stderr


@pytest.mark.parametrize("server", ["", "ompi5", "pmix6"])
def test_a_log_message_ends_no_job(server):
    need(program("pmix_client").exists(), "libpmix's headers")
    done = run(MODEX, "run", "-n", 1, program("pmix_client"), "log", env=libpmix(server))
    # libpmix 6 prints a line of its own for each client of version 4.
    said = [line for line in done.stderr.splitlines() if "UNPACK_READ_PAST_END" not in line]
    assert (ok(done), said) == ("for output\n", ["for errors"])


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_open_mpi_yields_when_the_allowed_cpus_are_too_few(mpi):
    done = in_cluster(1, "taskset", "-c", 0, MODEX, "run", "-n", 2, observer(mpi))
    assert column(observed(done), "yields") == ["1", "1"]


@pytest.mark.parametrize("server", ["", "ompi5", "pmix6"])
def test_a_ranks_memory_does_not_grow_with_the_job(server, tmp_path):
    need(program("pmix_large_job").exists(), "libpmix's headers")
    kib = {}
    for size in (64, 16384):
        (tmp_path / str(size)).mkdir()
        done = run(program("pmix_large_job"), size, tmp_path / str(size), env=libpmix(server))
        kib[size], last_host, node_id = ok(done).split()
        assert last_host == f"n{size // 64 - 1}"
        assert not server or int(node_id) == size // 64 - 1  # libpmix 4.2.2 never gives one
    assert 0 < int(kib[16384]) < int(kib[64]) + 1024


@pytest.mark.parametrize("server", ["", "ompi5", "pmix6"])
@pytest.mark.parametrize(
    "name",
    ["a" * 63 + "$N", "blob$N", "0$N-x-0007", "node.rack$N", "10.0.0.$N"],
    ids=["long", "blob", "digits", "dotted", "address"],
)
def test_any_legal_host_name(name, server):
    need(program("pmix_client").exists(), "libpmix's headers")
    # The renaming stays within the test host.
    rename = f'N=$((PMI_RANK + 1)); hostname "{name}"; exec "$@"'
    job = ["sh", "-c", rename, "sh", *EXEC, program("pmix_client")]
    done = under("hydra4", *job, hosts=(0, 1), env=libpmix(server))
    assert (sorted(ok(done).splitlines()), our_lines(done)) == (["0 1 0", "1 1 1"], [])


@pytest.mark.parametrize(
    ("mpi", "words", "starts"),
    [
        *((mpi, [], "ompi" in mpi) for mpi in MPIS),
        ("mpich5", ["env"], True),
        ("mpich5", ["--doors", "pmi1,pmix"], True),
        ("mpich5", ["-genv", "MPIR_CVAR_PMI_VERSION", 1], True),
    ],
)
def test_the_pmix_server_starts_unless_the_program_cannot_need_it(mpi, words, starts):
    env = {"MODEX_LOG": 1, "MODEX_LIBPMIX": "/absent.so"}
    done = in_cluster(1, MODEX, "run", "-n", 1, *words, observer(mpi), env=env)
    assert ("the PMIx door cannot open" in done.stderr) == starts
    assert starts or column(observed(done), "size") == ["1"]


def test_a_program_behind_a_symbolic_link_is_served_by_its_own_libpmix(tmp_path):
    library = libpmix("pmix6")["MODEX_LIBPMIX"]
    (tmp_path / "real").mkdir()
    (tmp_path / "real/own").symlink_to(library.parent)
    source = 'int main(void) { return puts(getenv("PMIX_VERSION")) < 0; }'
    build = ["cc", "-include", "stdio.h", "-include", "stdlib.h", "-o", tmp_path / "real/program"]
    linking = ["-Wl,--no-as-needed,--allow-shlib-undefined,-rpath,$ORIGIN/own", library]
    ok(run(*build, *linking, "-xc", "-", input=source))
    (tmp_path / "link").symlink_to("real/program")
    assert ok(run(MODEX, "run", "-n", 1, tmp_path / "link")).startswith("6.")


def test_a_parameter_file_of_libpmix_beats_our_choice(tmp_path):
    need(program("pmix_client").exists(), "libpmix's headers")
    (tmp_path / ".pmix").mkdir()
    show = [MODEX, "run", "-n", 1, "printenv", "PMIX_SECURITY_MODE"]
    assert ok(run(*show, env={"HOME": tmp_path})) == "native\n"
    (tmp_path / ".pmix/mca-params.conf").write_text("psec = none\n")
    assert ok(run(*show, env={"HOME": tmp_path})) == "none\n"


def test_the_interface_that_hydra_has_chosen_is_kept():
    """Each host gets a first interface that reaches nobody, and a name for its address."""
    prepare = """for n in 1 2; do cp $CLUSTER_DIR/ns/n$n $CLUSTER_DIR/ns/192.0.2.$n
        $CLUSTER_RSH n$n "ip link add dead index 900 type veth peer name end index 901
            ip link set eth0 down; ip link set eth0 name good; ip link set good up
            ip link set dead name eth0; ip link set eth0 up; ip link set end up
            ip address add 198.51.100.$((n * 8 + 1))/29 dev eth0"
        done; exec "$@" """
    hydra = [OWN_LAUNCHERS["mpich5"], "-hosts", "192.0.2.1,192.0.2.2", "-n", 2]
    show = ["sh", "-c", 'echo $PMI_RANK interface=$PMI_HOSTNAME; exec "$0"', observer("mpich5")]
    env = {"MPIR_CVAR_CH4_NETMOD": "ofi", "FI_PROVIDER": "tcp"}
    done = in_cluster(2, "sh", "-c", prepare, "sh", *hydra, *EXEC, *show, env=env, timeout=20)
    assert column(observed(done), "interface") == ["192.0.2.1", "192.0.2.2"]


@pytest.mark.parametrize("launcher", ["hydra5", "hydra-intel", "prterun", "mpirun4", "srun-pmix"])
def test_exec_removes_only_what_leads_to_the_launcher(launcher):
    def names(*wrapper):
        env = {"PMIX_OF_MINE": 1, "PMI_OF_MINE": 1}
        said = ok(under(launcher, *wrapper, "env", "-0", hosts=(0,), env=env))
        return {variable.partition("=")[0] for variable in said.split("\0")}

    removed = names() - names(*EXEC)
    assert all(re.match(r"PMIX_(DSTORE_.*|ID|SERVER_URI\d+)$", name) for name in removed), removed


@pytest.mark.parametrize(
    "inner",
    ["mpiexec.mpich", OWN_LAUNCHERS["impi"], "mpirun.openmpi", "srun", "mock"],
    ids=os.path.basename,
)
def test_an_inner_job_with_the_outer_ones_rank_and_size(inner):
    start = {"mock": mock_command(2, "none"), "srun": ["srun", "--mpi=pmi2", "-n", 2]}.get(
        inner, [inner, "-n", 2]
    )
    job = ["sh", "-c", '[ $MODEX_RANK = 1 ] || "$@"', "sh", *start, program("api"), "sizes", 5]
    done = in_cluster(1, MODEX, "run", "-n", 2, *job, slurm=inner == "srun", timeout=20)
    assert ok(done) == "ok 2\n"


def test_a_wrapper_that_closes_descriptors_is_no_launcher():
    wrap = "import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))"
    done = run(MODEX, "run", "-n", 2, sys.executable, "-Sc", wrap, program("api"), "layout")
    assert ok(done) == "native 0 0\nok 2\n"


@pytest.mark.parametrize("inner", ["mock", "modex"])
def test_a_launcher_that_hydra_has_started_is_not_taken_for_hydra(inner):
    start = mock_command(1, "none") if inner == "mock" else [*EXEC, "env", "MODEX_BACKEND=pmi1"]
    said = ok(under("hydra5", *start, MODEX, "doctor", hosts=(0,)))
    assert "an unknown launcher, PMI 1.1 on PMI_FD" in said
    assert "pipelined" not in said
