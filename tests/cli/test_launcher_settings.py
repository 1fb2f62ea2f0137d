"""What is set for an MPI's own launcher has the same effect under modex run, or is refused."""

import functools
import os
import re
import shlex

import pytest

from harness import (
    APART,
    MODEX,
    PEERS,
    ROOT,
    build_with_mpi,
    have_namespaces,
    in_cluster,
    lines,
    modex_run,
    need,
    ok,
    our_lines,
    run,
    under,
)

OWN_LAUNCHERS = {
    "mpich5": PEERS / "mpich5/bin/mpiexec",
    "impi": PEERS / "impi/bin/mpiexec.hydra",
    "ompi4": "mpirun.openmpi",
    "ompi5": PEERS / "ompi5/bin/mpirun",
}
OMPI_FILE, PRTE_FILE = ".openmpi/mca-params.conf", ".prte/mca-params.conf"
SLURMS_LIBPMI = "libpmi.so.0"


@functools.cache
def shows_settings(mpi):
    return build_with_mpi(mpi, ROOT / "tests/mpi/settings.c", "-D_GNU_SOURCE")


def start(launcher, mpi, setting, home, *wrapper):
    """`setting` is the lines "FILE: TEXT" of files in `home`, or variables and then options."""
    need({0, 1} <= os.sched_getaffinity(0), "CPUs 0 and 1")
    words = []
    for line in setting.splitlines():
        name, is_file, text = line.partition(".conf: ")
        if is_file:
            (home / name).parent.mkdir(exist_ok=True)
            (home / f"{name}.conf").write_text(text.replace(" | ", "\n") + "\n")
        else:
            words = shlex.split(line.replace("~", str(home)))
    variables = []
    while words and not words[0].startswith("-"):
        variables.append(words.pop(0))
    job = [*launcher, *words, "-n", 2, *wrapper, shows_settings(mpi)]
    return in_cluster(1, "taskset", "-c", "0,1", "env", *variables, *job, env={"HOME": home})


SETTINGS = [
    ("ompi5", "--mca hwloc_base_binding_policy core"),
    ("ompi5", "--prtemca hwloc_default_binding_policy hwthread"),
    ("ompi5", "PRTE_MCA_rmaps_default_mapping_policy=slot:PE=1"),
    ("ompi5", f"{PRTE_FILE}: hwloc_default_binding_policy = core"),
    ("ompi5", f"{OMPI_FILE}: hwloc_base_binding_policy = core\n--bind-to none"),
    ("ompi5", "--bind-to none --mca mca_base_env_list 'HOME;A=a b'"),
    ("ompi4", f"{OMPI_FILE}: # mine | hwloc_base_binding_policy=core | -x A=1"),
    ("ompi4", f"{OMPI_FILE}: hwloc_base_binding_policy=core\n--bind-to none"),
    (
        "ompi4",
        f"{OMPI_FILE}: hwloc_base_binding_policy=core\nOMPI_MCA_hwloc_base_binding_policy=none",
    ),
    (
        "ompi4",
        f"{PRTE_FILE}: odls_base_exec_agent=x\nHYDRA_MEMBIND=x I_MPI_GTOOL=x --bind-to core",
    ),
    ("ompi4", "etc/openmpi-mca-params.conf: --mca rmaps_base_mapping_policy core\n"
     "OPAL_SYSCONFDIR=~/etc"),
    ("ompi4", "OMPI_MCA_mca_base_env_list=A=1,B=2 OMPI_MCA_mca_base_env_list_delimiter=, "
     "OMPI_MCA_hwloc_base_bind_to_core=1"),
    ("mpich5", "HYDRA_BINDING=core"),
    ("mpich5", "HYDRA_BINDING=user:1"),
    ("mpich5", "HYDRA_MAPPING=core I_MPI_PIN_DOMAIN=core OMPI_MCA_orte_xterm=1"),
    ("impi", "I_MPI_PIN_PROCESSOR_LIST=1"),
    ("impi", "I_MPI_PIN_PROCESSOR_LIST=1,0"),
    ("impi", "-genv I_MPI_PIN_DOMAIN core"),
    ("impi", "I_MPI_PIN_DOMAIN=omp:compact OMP_NUM_THREADS=8"),
    ("impi", "I_MPI_PIN_DOMAIN=auto"),
    ("impi", "I_MPI_PIN=off I_MPI_PIN_DOMAIN=core"),
    ("impi", f"I_MPI_PIN=0 I_MPI_PMI_LIBRARY={SLURMS_LIBPMI} SLURM_NPROCS=1"),
]  # fmt: skip
DIFFERENCES = {
    # Intel's manual gives rank i the list's entry i, but this version sorts the list.
    "I_MPI_PIN_PROCESSOR_LIST=1,0": ["0/2 1 -", "1/2 0 -"],
}


@pytest.mark.parametrize(("mpi", "setting"), SETTINGS)
def test_a_setting_acts_as_under_the_mpis_own_launcher(mpi, setting, tmp_path):
    ours = start([MODEX, "run"], mpi, setting, tmp_path)
    assert (len(lines(ours)), our_lines(ours)) == (2, [])
    if setting in DIFFERENCES:
        assert lines(ours) == DIFFERENCES[setting]
    else:
        slots = ["--host", "localhost:2"] if "ompi" in mpi else []
        assert lines(ours) == lines(start([OWN_LAUNCHERS[mpi], *slots], mpi, setting, tmp_path))


@pytest.mark.parametrize(
    ("mpi", "setting", "complaint"),
    [
        (
            "ompi4",
            f"{OMPI_FILE}: orte_fork_agent = gdb",
            f"orte_fork_agent=gdb, from .*{OMPI_FILE}",
        ),
        ("ompi5", "--mca rmaps_base_mapping_policy dist:mlx5", "command line.*give --map-by"),
        ("ompi5", "PRTE_MCA_rmaps_default_mapping_policy=slot:PE=3", "follows rmaps_default_map"),
        ("ompi4", "OMPI_MCA_rmaps_base_no_oversubscribe=1 -H localhost:1", "give --oversubscribe"),
        ("ompi4", "OMPI_MCA_orte_abort_on_non_zero_status=false", "orte_abort_on_non_zero_status"),
        ("ompi4", "OMPI_MCA_mca_base_param_files=/dev/zero", "no text"),
        ("mpich5", "HYDRA_MEMBIND=interleave:numa", "HYDRA_MEMBIND"),
        (
            "mpich5",
            "hosts.conf: n1\nHYDRA_HOST_FILE=~/hosts.conf",
            "HYDRA_HOST_FILE.*not this host",
        ),
        ("mpich5", ".mpiexec.hydra.conf: -genv A 1", "mpiexec.hydra.conf"),
        ("impi", "I_MPI_OFFLOAD_CELL_LIST=1,0", "I_MPI_OFFLOAD_CELL_LIST"),
        ("impi", "I_MPI_PIN_DOMAIN=[55,aa]", "I_MPI_PIN_DOMAIN.*give --bind-to"),
        ("impi", "I_MPI_PIN_PROCESSOR_LIST=0,7", "may not use.*I_MPI_PIN_PROCESSOR_LIST"),
    ],
)
def test_a_setting_that_cannot_be_followed_is_refused(mpi, setting, complaint, tmp_path):
    done = start([MODEX, "run"], mpi, setting, tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    (said,) = our_lines(done)
    assert re.search(complaint, said)


@pytest.mark.parametrize(
    ("mpi", "name", "variable"),
    [("ompi4", "openmpi", "OPAL_SYSCONFDIR"), ("ompi5", "prte", "PRTE_SYSCONFDIR")],
)
def test_a_default_host_file_with_other_hosts_is_refused(mpi, name, variable, tmp_path):
    (tmp_path / f"{name}-default-hostfile").write_text("n1 slots=2\n")
    done = start([MODEX, "run"], mpi, f"{variable}=~", tmp_path)
    assert done.returncode == 2
    assert re.search("default-hostfile.*not this host.*give --host", our_lines(done)[0])
    theirs = [OWN_LAUNCHERS[mpi], "-n", 1, "hostname"]
    assert ok(in_cluster(1, *theirs, env={variable: tmp_path})) == "n1\n"


def test_intels_pinning_to_gpus_is_said_to_be_missing():
    (said,) = our_lines(modex_run(1, "true", env={"I_MPI_OFFLOAD": 1}))
    assert "pins no rank to a GPU" in said
    assert not modex_run(1, "true", env={"I_MPI_OFFLOAD": 1, "I_MPI_OFFLOAD_PIN": 0}).stderr


@pytest.mark.parametrize("option", [[], ["-memory-alloc-kinds", "system,mpi:alloc_mem"]])
def test_hydras_kinds_of_memory_reach_the_program(option):
    job = build_with_mpi("mpich5", ROOT / "tests/mpi/memory_kinds.c")
    bare, wrapped = (
        lines(under("hydra5", *option, *wrapper, job, hosts=(0, 1)))
        for wrapper in ([], [MODEX, "exec"])
    )
    assert wrapped == bare
    assert ("mpi:alloc_mem" in bare[0]) == bool(option)


def test_a_setting_that_may_be_for_another_program_is_named_and_stops_nothing():
    done = modex_run(1, "sh", "-c", "echo $A", env={"I_MPI_GTOOL": "x", "HYDRA_BINDING": "user:x"})
    assert ok(done) == "\n"
    assert [line.split("=")[0] for line in our_lines(done)] == [
        "ignoring HYDRA_BINDING",
        "ignoring I_MPI_GTOOL",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "mca_base_env_list=A=1",
        "\ufeff  mca_base_env_list\t= A=1 \r\n",
        'mca_base_env_list = A=0\n/* -x A=2\n-x A=3 */\n// c\nmca_base_env_list = "A=1"\n#-x A=4\n',
        "-x HOME --mca a b -x A='1' # -x A=2\n",
    ],
)
def test_the_forms_of_a_parameter_file(text, tmp_path):
    (tmp_path / "mine").write_text(text)
    (tmp_path / "site").write_text("-x A=0\n")
    files = {"OMPI_MCA_mca_base_param_files": f"{tmp_path}/mine,/absent,{tmp_path}/site"}
    assert ok(modex_run(1, "printenv", "A", env=files)) == "1\n"


def test_open_mpi_4_does_not_bind_itself_where_the_launcher_has_not(tmp_path):
    setting = f"{OMPI_FILE}: hwloc_base_binding_policy=core"
    done = start(["mpiexec.mpich"], "ompi4", setting, tmp_path, MODEX, "exec")
    assert lines(done) == ["0/2 0+1 -", "1/2 0+1 -"]


@pytest.mark.parametrize("name", ["MPIEXEC_TIMEOUT", "I_MPI_JOB_TIMEOUT"])
def test_a_time_limit_ends_the_job(name):
    done = modex_run(2, "sleep", 100, env={name: "0.2"})
    assert done.returncode == 1
    assert "time limit" in our_lines(done)[0]


PLACEMENTS = [
    "-n 2 --map-by slot:PE=8",
    "-n 3 --map-by slot:PE=8",
    "-n 1 --map-by slot:PE=13",
    "-n 4 --map-by node:PE=5",
    "-n 3 --map-by slot:PE=3:hwtcpus",
    "-n 3 --map-by package:PE=8",
    "-n 3 --map-by package:PE=4",
    "-n 4 --map-by numa:PE=1",
    "-n 5 --map-by l3cache:PE=3",
    "-n 1 --map-by l3cache:PE=7",
    "-n 2 --map-by core:PE=2",
    "-n 2 --map-by slot:PE=2 --bind-to package",
    "--map-by ppr:2:package:PE=5",
    "--map-by ppr:2:package:PE=7",
    "--map-by ppr:4:node:PE=5",
    "-n 4 --bind-to core",
    "-n 4 --map-by package --bind-to core",
    "-n 4 --map-by package --bind-to core --rank-by fill",
]
OTHER_PLACEMENTS = {
    # As Open MPI 4 does. PRRTE refuses, since a core has fewer than two.
    "-n 2 --map-by core:PE=2": [{0, 1, 2, 3}, {4, 5, 6, 7}],
    # As Open MPI 4 and Hydra number them. PRRTE's default is --rank-by fill.
    "-n 4 --map-by package --bind-to core": [{0, 1}, {24, 25}, {2, 3}, {26, 27}],
}


def span(text, scale=1):
    first, _, last = text.partition("-")
    return set(range(int(first) * scale, (int(last or first) + 1) * scale))


@pytest.fixture(scope="module", name="machine")
def made_up_machine(tmp_path_factory):
    """2 packages x 2 caches x 6 cores x 2 threads, for hwloc and as /sys has it."""
    folder = tmp_path_factory.mktemp("machine")
    shape = "package:2 numa:1 l3:2 core:6 pu:2"
    ok(run(PEERS / "ompi5/bin/lstopo-no-graphics", "-i", shape, folder / "hwloc.xml"))
    shared = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-o", folder / "many_cpus.so"]
    ok(run("cc", *shared, ROOT / "tests/many_cpus.c"))
    sizes = {"topology/core_siblings_list": 24, "node0/cpulist": 24}
    sizes |= {"cache/index3/shared_cpu_list": 12, "topology/thread_siblings_list": 2}
    for cpu in range(48):
        for name, size in sizes.items():
            path = folder / f"cpu{cpu}" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{cpu - cpu % size}-{cpu - cpu % size + size - 1}\n")
    return folder


def placed_by_modex(machine, *words):
    """Each rank's CPUs; none after a refusal."""
    need(have_namespaces(), "user namespaces")
    disguise = f'mount --bind {machine} /sys/devices/system/cpu && exec env "$@"'
    preload = f"LD_PRELOAD={machine}/many_cpus.so"
    job = [preload, MODEX, "run", "--doors", "native", "--report-bindings", *words, "true"]
    done = run(*APART[:2], "--mount", "sh", "-c", disguise, "sh", *job)
    lists = re.findall(r"bound to CPUs (.*)", done.stderr)
    assert done.returncode == (0 if lists else 2), done.stderr
    return [set().union(*map(span, each.split(","))) for each in lists]


@pytest.mark.parametrize("line", PLACEMENTS)
def test_binding_on_a_larger_machine_is_prrtes(line, machine):
    dry = ["--runtime-options", "donotlaunch", "--display", "map"]
    topology = ["--prtemca", "hwloc_use_topo_file", machine / "hwloc.xml"]
    said = in_cluster(1, OWN_LAUNCHERS["ompi5"], *topology, *dry, *line.split(), "true")
    bound = re.findall(r"Bound: package\[\d\]\[(core|hwt):L([\d-]+)\]", said.stdout + said.stderr)
    theirs = [span(cpus, 2 if unit == "core" else 1) for unit, cpus in bound]
    assert OTHER_PLACEMENTS.get(line) != theirs
    assert placed_by_modex(machine, *line.split()) == OTHER_PLACEMENTS.get(line, theirs)


@pytest.mark.parametrize(
    ("domain", "ranks", "cpus"),
    [("4", 4, "0-3 4-7 24-27 28-31"), ("auto", 3, "0-15 16-31 32-47"), ("socket", 2, "0-23 24-47")],
)
def test_intels_domains_on_a_larger_machine(domain, ranks, cpus, machine):
    placed = placed_by_modex(machine, "-genv", "I_MPI_PIN_DOMAIN", domain, "-n", ranks)
    assert placed == [span(each) for each in cpus.split()]
