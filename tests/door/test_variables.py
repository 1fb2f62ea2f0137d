"""A rank gets the variables of the MPIs' launchers and of torchrun, and none of an outer job."""

import fnmatch
import json
import shlex
import sys

import pytest

from harness import (
    EACH_HOST,
    MODEX,
    PEERS,
    ROOT,
    TORCHRUN,
    build_with_mpi,
    in_cluster,
    lines,
    modex_run,
    need_peers,
    ok,
    our_lines,
    program,
    under,
)

EXEC = [MODEX, "exec"]
UNEVEN = (0, 0, 1)
ALLREDUCE = ROOT / "tests/mpi/allreduce.c"
SUMS = ["4 6 2"]
# Each rank writes a file, since long lines of several hosts may mix.
DUMP = """import json, os, sys
rank = os.environ.get("RANK") or os.environ.get("PMI_RANK") or os.environ["OMPI_COMM_WORLD_RANK"]
json.dump(dict(os.environ), open(os.path.join(os.environ["DUMPS"], rank), "w"))"""
DUMPER = [sys.executable, "-Sc", DUMP]

# Both set these, each for its own job or server.
OTHER_VALUES = """PMI_FD PMIX_NAMESPACE PMIX_SERVER_* PMIX_SYSTEM_TMPDIR PMIX_VERSION
    PMIX_GDS_MODULE OMPI_MCA_orte_precondition_transports MASTER_PORT TORCHELASTIC_RUN_ID"""
DIFFERENCES = {
    "the test's own, or a shell's": "_ SHLVL HOME TMPDIR DUMPS CLUSTER_HOSTS",
    "how the launcher's daemons find each other, and how its MPI finds them": """HYDRA_* HYDI_*
        I_MPI_HYDRA_* OMPI_MCA_ess* OMPI_MCA_orte_ess_* OMPI_MCA_orte_*_uri OMPI_MCA_orte_launch
        OMPI_MCA_orte_node_regex OMPI_MCA_plm OMPI_MCA_routed OMPI_MCA_pmix PRTE_* PMIX_ID
        PMIX_DSTORE_*""",
    "the launcher's own options, and its name": """OMPI_MCA_rmaps* OMPI_TOOL_NAME OMPI_VERSION
        OMPI_MCA_hwloc_base_binding_policy TORCHELASTIC_SIGNALS_TO_HANDLE""",
    "the launcher's folders; the MPI gets ours through PMIx": """OMPI_FILE_LOCATION
        OMPI_MCA_orte_*_session_dir OMPI_MCA_orte_tmpdir_base""",
    "what the MPI finds out or sets itself where it is absent": """I_MPI_INFO_* I_MPI_PIN_*
        I_MPI_BIND_WIN_ALLOCATE I_MPI_INTERNAL_MEM_POLICY I_MPI_RETURN_WIN_MEM_NUMA
        OMPI_MCA_shmem_RUNTIME_QUERY_hint OMPI_MCA_cpu_type OMPI_MCA_orte_app_num
        OMPI_MCA_mpi_oversubscribe HFI_NO_BACKTRACE IPATH_NO_BACKTRACE""",
    "the launcher has read the parameter files; here each rank does": """OPAL_*_PARAMS_GIVEN
        PMIX_PARAM_FILE_PASSED OMPI_MCA_PREFIXES PMIX_MCA_mca_base_component_show_load_errors""",
    "the launcher's installation, which need not be the program's": """*LD_LIBRARY_PATH PATH
        OMPI_LIBDIR_LOC""",
    "the name by which Hydra has reached the host; the default is the host's own": """PMI_HOSTNAME
        MPIR_CVAR_CH3_INTERFACE_HOSTNAME""",
    "version 5 gives the program's path, and version 4 its name, as we do": "OMPI_COMMAND",
    "mpirun 4 would refuse to start inside the job": "OMPI_UNIVERSE_SIZE",
    "mpirun counts its own host, and a host file's lines": "OMPI_MCA_orte_num_nodes",
    "rank 0 opens the store, and tracebacks are printed": """TORCHELASTIC_USE_AGENT_STORE
        TORCHELASTIC_ERROR_FILE""",
}


def matches(name, patterns):
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns.split())


def dumps(folder, start):
    """Each rank's variables. `start` takes the options of a job."""
    folder.mkdir()
    ok(start(env={"DUMPS": folder}))
    return [json.loads(path.read_text()) for path in sorted(folder.iterdir())]


def assert_alike(ours, theirs, but=""):
    assert len(ours) == len(theirs) == 3
    for mine, other in zip(ours, theirs, strict=True):
        differing = {
            name: (value, mine.get(name))
            for name, value in other.items()
            if (name not in mine if matches(name, OTHER_VALUES) else mine.get(name) != value)
        }
        listed = " ".join([*DIFFERENCES.values(), but])
        assert {name: pair for name, pair in differing.items() if not matches(name, listed)} == {}


@pytest.mark.parametrize("own", ["hydra4", "hydra5", "hydra-intel", "mpirun4", "mpirun5"])
def test_the_variables_of_an_mpis_launcher(own, tmp_path):
    def start_own(hosts, **options):
        if own != "mpirun5":
            return under(own, *DUMPER, hosts=hosts, **options)
        slots = ",".join(f"n{host + 1}" for host in hosts)
        mpirun = [PEERS / "ompi5/bin/mpirun", "--bind-to", "none", "--host", slots]
        return in_cluster(2, *mpirun, "-n", 3, *DUMPER, **options)

    def start_exec(**options):
        foreign = "prterun" if "hydra" in own else "hydra5"
        return under(foreign, *EXEC, *DUMPER, hosts=UNEVEN, **options)

    def start_run(**options):
        on_n1 = ["sh", "-c", 'exec $CLUSTER_RSH n1 "$0"', shlex.join(map(str, run_job))]
        return in_cluster(2, *on_n1, **options)

    run_job = [MODEX, "run", "-n", 3, *DUMPER]
    theirs = dumps(tmp_path / "two", lambda **options: start_own(UNEVEN, **options))
    # Under modex exec, the output is the launcher's affair.
    assert_alike(dumps(tmp_path / "exec", start_exec), theirs, but="GFORTRAN_UNBUFFERED_*")
    theirs = dumps(tmp_path / "one", lambda **options: start_own((0, 0, 0), **options))
    assert_alike(dumps(tmp_path / "run", start_run), theirs)


def test_the_variables_of_torchrun(tmp_path):
    need_peers([TORCHRUN])
    node = f'exec {TORCHRUN} --nproc-per-node $((2 - $0)) --node-rank $0 "$@"'
    torchrun = [EACH_HOST, "n1,n2", "sh", "-c", node, "{}", "--nnodes", 2, "--master-addr", "n1"]
    script = tmp_path / "dump.py"
    script.write_text(DUMP)
    theirs = dumps(tmp_path / "own", lambda **options: in_cluster(2, *torchrun, script, **options))
    job = [*EXEC, "--torch", *DUMPER]
    ours = dumps(
        tmp_path / "exec", lambda **options: under("hydra5", *job, hosts=UNEVEN, **options)
    )
    assert [rank.get("OMP_NUM_THREADS") for rank in ours] == ["1", "1", None]
    assert_alike(ours, theirs)


def test_a_users_value_beats_a_default_of_ours(tmp_path):
    (tmp_path / "params").write_text("btl_vader_backing_directory = /mine\n")
    env = {"OMP_NUM_THREADS": 3, "OMPI_MCA_mca_base_param_files": tmp_path / "params"}
    env |= {"OMPI_MCA_orte_base_help_aggregate": 0}
    show = "echo $OMP_NUM_THREADS $OMPI_MCA_orte_base_help_aggregate"
    show += " $OMPI_MCA_btl_vader_backing_directory $OMPI_MCA_btl_sm_backing_directory"
    assert lines(modex_run(2, "--torch", "sh", "-c", show, env=env)) == ["3 0"] * 2


def test_an_inner_job_gets_what_it_would_get_alone():
    """The outer job is oversubscribed and bound, and has --torch."""

    def names_and_values(*outer):
        said = ok(
            in_cluster(1, *outer, "env", "ROLE_NAME=mine", MODEX, "run", "-n", 1, "env", "-0")
        )
        return dict(variable.partition("=")[::2] for variable in said.split("\0"))

    only_first = ["sh", "-c", '[ $MODEX_RANK != 0 ] || "$@"', "sh"]
    outer = [MODEX, "run", "-n", 2, "--torch", "--bind-to", "core", *only_first]
    alone, inner = names_and_values(), names_and_values("taskset", "-c", 0, *outer)
    inner.pop("OMPI_MCA_orte_bound_at_launch", None)  # it keeps the outer rank's CPUs
    assert set(inner) - set(alone) == set()
    assert inner["ROLE_NAME"] == "mine"
    assert inner["OMPI_MCA_btl_sm_backing_directory"].startswith(inner["PMIX_SERVER_TMPDIR"])


@pytest.mark.parametrize("outer", ["none", "pmi2", "pmix"])
def test_a_step_that_a_rank_starts_is_a_job_of_its_own(outer):
    steps = [
        f"srun --overlap --mpi={inner} -N2 -n4 {MODEX} exec {build_with_mpi(mpi, ALLREDUCE)}"
        for inner, mpi in (("none", "ompi5"), ("pmi2", "ompi4"), ("pmix", "mpich5"))
    ]
    steps.append(f"srun --overlap --mpi=none -N2 -n4 {program('api')} sizes 5")
    driver = ["srun", f"--mpi={outer}", "-N1", "-n1", *EXEC, "sh", "-c", " && ".join(steps)]
    done = in_cluster(2, "salloc", "-N2", "-n4", *driver, slurm=True)
    assert lines(done) == [*SUMS * 3, "ok 4"]


def test_intel_mpi_that_is_sent_to_pmix_finds_it():
    env = {"PALS_PMI": "pmix", "MODEX_LOG": 1, "MODEX_LIBPMIX": "/absent.so"}
    done = in_cluster(1, MODEX, "run", "-n", 1, build_with_mpi("impi", ALLREDUCE), env=env)
    assert "the PMIx door cannot open" in done.stderr


@pytest.mark.parametrize(("transport", "value"), [("launcher", "1"), ("tcp", "")])
def test_mpich_on_pmix_is_kept_from_fences_that_need_links(transport, value):
    show = [*EXEC, "sh", "-c", "echo $MPIR_CVAR_PMI_DISABLE_GROUP"]
    assert lines(under("hydra4", *show, env={"MODEX_TRANSPORT": transport})) == [value] * 4


def test_mpich_with_its_door_shut_does_not_run_alone():
    job = ["--doors", "native,pmix", build_with_mpi("mpich4", ALLREDUCE)]
    done = in_cluster(1, MODEX, "run", "-n", 2, *job)
    assert (done.returncode, done.stdout) == (1, "")
    assert "add pmi1 to --doors" in our_lines(done)[0]


def test_open_mpi_with_its_door_shut_does_not_run_alone_whatever_a_site_has_set():
    job = ["--doors", "native", build_with_mpi("ompi5", ALLREDUCE)]
    done = in_cluster(1, MODEX, "run", "-n", 2, *job, env={"OMPI_MCA_pml": "ob1"})
    assert (done.returncode != 0, done.stdout) == (True, "")
    assert "modex_cannot_serve_PMIx" in done.stderr
