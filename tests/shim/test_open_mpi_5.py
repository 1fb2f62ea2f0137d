"""Open MPI 5 on libmodex-pmix.so, under real launchers and beside the PMIx door."""

import re

import pytest

from harness import (
    BUILD,
    MODEX,
    PEERS,
    ROOT,
    SANITIZED,
    build_with_mpi,
    in_cluster,
    lines,
    need,
    ok,
    our_lines,
    program,
    under,
)

SHIM = BUILD / "lib/modex/libmodex-pmix.so"
EXEC = [MODEX, "exec"]
# Closing libfabric takes a second, and UCX is slow to load.
QUICK = {"OMPI_MCA_btl": "self,sm,tcp", "OMPI_MCA_pml": "ob1", "OMPI_MCA_mtl": "^ofi"}


@pytest.fixture(autouse=True)
def preloadable():
    need(SHIM.exists(), "PMIx's headers")
    if SANITIZED:
        pytest.skip("a sanitized library cannot be preloaded into an MPI")


def plain(name, *words):
    flags = ["-D_GNU_SOURCE"] if name == "observe" else []
    return [build_with_mpi("ompi5", ROOT / f"tests/mpi/{name}.c", *flags), *words]


def shimmed(name, *words):
    return ["env", f"LD_PRELOAD={SHIM}", *plain(name, *words)]


def quiet(done):
    assert our_lines(done) == []
    return ok(done)


@pytest.mark.parametrize("launcher", ["srun-pmi2", "srun-pmix"])
def test_sessions_names_and_intercommunicators(launcher):
    done = under(launcher, *shimmed("dynamic_groups"), env=QUICK)
    assert quiet(done) == "3 sessions, port-17, 2 + 2 ranks\n"


@pytest.mark.parametrize("launcher", ["hydra5", "hydra-intel", "mpirun4", "srun-none"])
def test_a_graph_is_reordered_across_hosts(launcher):
    done = under(launcher, *shimmed("reorder"), hosts=(0, 1, 0, 1), env=QUICK)
    assert quiet(done) == "reordered\n"


def test_the_launcher_may_be_preloaded_too_and_the_defaults_serve():
    """With UCX and libfabric, and libpmix at work in the same process."""
    done = under("prterun", *plain("allreduce"), env={"LD_PRELOAD": SHIM, "MODEX_LOG": 1})
    assert ok(done) == "4 6 2\n"
    assert done.stderr.count("the PMIx shim serves rank") == 4


def test_through_the_launcher():
    env = QUICK | {"MODEX_TRANSPORT": "launcher"}
    assert quiet(under("prterun", *shimmed("allreduce"), env=env)) == "4 6 2\n"


@pytest.mark.parametrize("collects", [0, 1])
def test_the_asynchronous_modex(collects):
    env = {"OMPI_MCA_pmix_base_async_modex": 1, "OMPI_MCA_pmix_base_collect_data": collects}
    assert quiet(under("hydra4", *shimmed("allreduce"), env=QUICK | env)) == "4 6 2\n"


def test_accept_and_connect():
    assert quiet(under("hydra4", *shimmed("accept"), env=QUICK)) == "connected: 42\n"


def test_children_and_grandchildren():
    done = under("hydra4", *EXEC, *shimmed("spawn", "spawn"), hosts=(0, 1), env=QUICK)
    assert (ok(done), done.stderr) == ("spawned: 2 + 4 ranks\n", "")


def test_a_program_sees_what_it_sees_under_its_own_launcher():
    def seen(launcher, start):
        first, second = (["-n", 1, *start("observe", word)] for word in ("a", "b c"))
        done = in_cluster(1, *launcher, "--bind-to", "core", *first, ":", *second, env=QUICK)
        # The differences of tests/door/test_parity.py.
        differs = r"info\.(ompi_positioned_file_dir|ompi_first_rank|ompi_np|argv)="
        return [line for line in lines(done) if not re.search(differs, line)]

    own = [PEERS / "ompi5/bin/mpirun", "--host", "localhost:2", "--oversubscribe"]
    theirs = seen(own, plain)
    assert len(theirs) > 40
    assert seen(own, shimmed) == theirs
    assert seen(["mpiexec.mpich"], shimmed) == theirs
    assert seen([MODEX, "run"], shimmed) == theirs


# What libpmix tells of itself and its server, and what differs between two runs of the door too.
OF_LIBPMIX = {
    f"pmix.{key}"
    for key in ("session.id", "srv.nspace", "srv.rank", "srvr.uri", "topo2", "vers.num")
}
OF_EACH_RUN = {f"pmix.{key}" for key in ("jobid", "tmpdir", "nsdir", "pdir", "app.argv")}


def test_every_key_of_the_door(tmp_path):
    header = PEERS / "pmix5-headers/usr/lib/x86_64-linux-gnu/pmix2/include/pmix_common.h"
    need(header.exists(), "pmix5-headers")
    keys = set(re.findall(r'^#define +PMIX_\w+ +"(pmix\.[^"]+)"', header.read_text(), re.M))
    (tmp_path / "keys").write_text("\n".join([*sorted(keys), "OMPI_APP_SIZES", "OMPI_FIRST_RANKS"]))
    library = PEERS / "ompi5/lib/libpmix.so.2"

    def facts(*client):
        hydra = ["mpiexec.mpich", "-hosts", "n1:3,n2:1", "-bind-to", "hwthread"]
        job = ["-n", 2, *client, ":", "-n", 2, *client]
        ok(in_cluster(2, *hydra, *job, cwd=tmp_path, env={"MODEX_LIBPMIX": library}))
        said = [(rank, (tmp_path / str(rank)).read_text().splitlines()) for rank in range(4)]
        words = [(rank, *line.split(" ", 2)) for rank, lines in said for line in lines]
        return {fact[:3]: fact[3] for fact in words}

    door = facts(*EXEC, "env", f"LD_PRELOAD={library}", program("pmix_dump"))
    shim = facts("env", f"LD_PRELOAD={SHIM} {library}", program("pmix_dump_on_shim"))
    assert len(door) > 400
    differences = {fact[2] for fact in door if door[fact] != shim.get(fact)}
    assert differences - OF_LIBPMIX == OF_EACH_RUN
    assert all(fact in shim for fact in door if fact[2] in OF_EACH_RUN)


def test_an_error_of_open_mpi_is_printed_and_gives_its_status():
    done = under("hydra4", *shimmed("bad_send"), hosts=(0, 0), env=QUICK)
    assert done.returncode == 6  # MPI_ERR_RANK
    assert "An error occurred in MPI_Send" in done.stderr


@pytest.mark.parametrize("ending", ["abort", "exit"])
def test_slurm_without_pmix_would_leave_the_others_waiting(ending):
    done = under("srun-none", *shimmed("allreduce", ending), env=QUICK, timeout=40)
    assert done.returncode not in (0, 124)
    assert any("rank 3" in line for line in our_lines(done))


def test_open_mpi_4_is_left_to_its_launcher_aloud():
    job = ["env", f"LD_PRELOAD={SHIM}", build_with_mpi("ompi4", ROOT / "tests/mpi/allreduce.c")]
    done = under("mpirun4", *job, hosts=(0, 0), env={"OMPI_MCA_pml": "ob1"})
    assert ok(done) == "2 1 1\n"
    assert our_lines(done) == [
        "the PMIx shim leaves this program to the launcher's PMIx server: it serves Open MPI 5, "
        "and this is an older one"
    ]


def test_the_launchers_process_sets():
    def seen(start):
        job = start("process_sets", "of1", "of2")
        first, second = (["-n", n, "--pset", f"of{n}", *job] for n in (1, 2))
        own = [PEERS / "ompi5/bin/mpirun", "--host", "localhost:3", "--bind-to", "none"]
        return quiet(in_cluster(1, *own, *first, ":", *second, env=QUICK))

    theirs = seen(plain)
    assert "of2" in theirs
    assert seen(shimmed) == theirs


def test_fault_tolerance_is_left_to_the_launcher_aloud():
    own = [PEERS / "ompi5/bin/mpirun", "--host", "localhost:2", "--bind-to", "none"]
    done = in_cluster(1, *own, "--with-ft", "ulfm", "-n", 2, *shimmed("allreduce"), env=QUICK)
    assert ok(done) == "2 1 1\n"
    assert [line.rpartition(": ")[2] for line in our_lines(done)] == [
        "Open MPI's fault tolerance is on"
    ]
