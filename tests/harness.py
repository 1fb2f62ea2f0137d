"""Starts jobs for the tests: directly, or under a real launcher on throwaway hosts."""

import contextlib
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("MODEX_BUILD", ROOT / "build")).resolve()
PEERS = Path(os.environ.get("MODEX_PEERS", ROOT / ".peers")).resolve()
MODEX = BUILD / "bin/modex"
CLUSTER = ROOT / "tools/cluster"
EACH_HOST = ROOT / "tools/each-host"
TORCHRUN = PEERS / "torch/bin/torchrun"

PMI_LAUNCHERS = ["hydra4", "hydra5", "hydra-intel", "srun-pmi2"]
PMIX_LAUNCHERS = ["mpirun4", "prterun", "srun-pmix"]
LAUNCHERS = PMI_LAUNCHERS + PMIX_LAUNCHERS
WITHOUT_PMI = ["srun-none", "srun-cray_shasta", "torchrun", "ssh-folder", "ssh-port"]
MPIS = ["mpich4", "mpich5", "mvapich", "impi", "ompi4", "ompi5"]
# What "./check --all" installs from Debian and a plain "./check" does not.
PEER_PROGRAMS = {
    *(f"{tool}.{mpi}" for tool in ("mpicc", "mpiexec", "mpirun") for mpi in ("mpich", "openmpi")),
    *("mpiexec.hydra", "salloc", "sbatch", "srun", "lmp", "nft", "strace"),
}
SANITIZED = bool(os.environ.get("MODEX_SANITIZED"))
WITH_LIBMODEX = [f"-I{ROOT}/include", f"-L{BUILD}/lib", "-lmodex", f"-Wl,-rpath,{BUILD}/lib"]
# A network namespace of its own makes a rank a host of its own.
APART = ["unshare", "--map-root-user", "--net"]
# For every job of the test that is running; see conftest.py.
SETTINGS = {}
ON_BOTH_TRANSPORTS = pytest.mark.usefixtures("transport")


def need(present, what):
    """Skips aloud where something is absent; with MODEX_TEST_ALL=1 that is a failure."""
    if not present:
        (pytest.fail if os.environ.get("MODEX_TEST_ALL") else pytest.skip)(f"needs {what}")


def need_peers(command):
    """Every command passes here, so no test needs to ask for the launchers that it names."""
    for word in map(str, command):
        if word in PEER_PROGRAMS:
            need(shutil.which(word), word)
        elif word.startswith(f"{PEERS}/"):
            peer = Path(word).relative_to(PEERS).parts[0]
            need((PEERS / peer).exists(), peer)


def program(name):
    """One of tests/programs."""
    return BUILD / "tests" / name


def environment(extra=None):
    """Ours, without what a launcher or a user's settings put there."""
    foreign = ("MODEX_", "PMI_", "PMIX_", "SLURM_", "OMPI_", "PALS_", "TORCHELASTIC_", "WORLD_SIZE")
    clean = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
    return clean | {name: str(value) for name, value in (SETTINGS | (extra or {})).items()}


def run(*command, env=None, timeout=60, **options):
    """Runs to the end. Text is the default."""
    need_peers(command)
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    if options.setdefault("text", True):
        options["errors"] = "backslashreplace"
    done = subprocess.run(
        [str(word) for word in command],
        env=environment(env),
        timeout=timeout,
        capture_output=True,
        check=False,
        **options,
    )
    # A report may come from a process whose status nobody sees.
    assert not SANITIZED or "Sanitizer: " not in str(done.stderr), done.stderr
    return done


def modex_run(ranks, *command, **options):
    return run(MODEX, "run", "-n", ranks, *command, **options)


def ok(done):
    """The output of a job that must have succeeded."""
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def lines(done):
    """The sorted output of a job that must have succeeded."""
    return sorted(ok(done).splitlines())


def our_lines(done):
    """What modex said on standard error, without its prefix."""
    said = done.stderr.splitlines()
    return [line.removeprefix("modex: ") for line in said if line.startswith("modex: ")]


def mock_command(ranks, flaws, *command):
    """The words that run `command` under flawed_launcher.py."""
    need(APART[0] not in command or have_namespaces(), "user and network namespaces")
    return [sys.executable, "-S", ROOT / "tests/flawed_launcher.py", ranks, flaws, *command]


def under_mock(ranks, flaws, *command, **options):
    return run(*mock_command(ranks, flaws, *command), **options)


def python_rank(script):
    """The words that run Python text as a rank, with raw_rank.py imported."""
    preamble = f"import sys; sys.path.insert(0, {str(ROOT / 'tests')!r}); from raw_rank import *\n"
    return [sys.executable, "-SB", "-c", preamble + textwrap.dedent(script)]


def marked_processes(mark):
    """The live processes that inherited TEST_MARK=mark from us, by id."""
    found = []
    # Not a glob, which raises if a process ends while it looks.
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError):
            if f"TEST_MARK={mark}\0".encode() in Path(f"/proc/{name}/environ").read_bytes():
                found.append(int(name))
    return sorted(found)


def eventually(condition, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := condition()) and time.monotonic() < deadline:
        time.sleep(0.02)
    return result


@functools.cache
def have_namespaces():
    return run(*APART, "true").returncode == 0


@functools.cache
def have_cluster():
    return os.geteuid() == 0 and shutil.which("ip") and run(CLUSTER, 1, "true").returncode == 0


def in_cluster(hosts, *command, slurm=False, env=None, timeout=60, **options):
    """Runs a command on the head of a fresh cluster. A hang gives status 124 or 137."""
    need(have_cluster(), "test hosts (root, iproute2, and a tools/cluster that works)")
    need(not slurm or shutil.which("slurmctld"), "Slurm")
    cluster = [CLUSTER, *(["--slurm"] if slurm else []), hosts]
    limited = ["timeout", "-k2", timeout, *command]
    with tempfile.TemporaryDirectory() as scratch:  # failed launchers leave files behind
        env = {"TMPDIR": scratch, "HOME": scratch} | (env or {})
        outer = ["timeout", "-k2", timeout + 45]
        return run(*outer, *cluster, *limited, env=env, timeout=timeout + 60, **options)


def launch_command(launcher, hosts, folder):
    """The launcher's words that put rank r on host number hosts[r]; files go to `folder`."""
    names = [f"n{host + 1}" for host in hosts]
    if launcher in ("ssh-folder", "ssh-port"):
        place = folder if launcher == "ssh-folder" else f"{names[0]}:7000"
        task = ["MODEX_RANK={}", f"MODEX_SIZE={len(hosts)}", f"MODEX_RENDEZVOUS={place}"]
        task.append("MODEX_SECRET=0123456789abcdef")
        return [EACH_HOST, ",".join(names), "env", *task]
    if launcher == "torchrun":  # in blocks of one size
        nodes = list(dict.fromkeys(names))
        shape = ["--nnodes", len(nodes), "--nproc-per-node", len(hosts) // len(nodes)]
        static = ["--node-rank", "{}", "--master-addr", nodes[0]]
        return [EACH_HOST, ",".join(nodes), TORCHRUN, *shape, *static, "--no-python"]
    hostfile = Path(folder) / "hosts"
    hostfile.write_text("".join(f"{name}\n" for name in names))
    hydra = ["-machinefile", hostfile]
    sequential = ["--hostfile", hostfile, "--bind-to", "none"]
    slurm = ["env", f"SLURM_HOSTFILE={hostfile}", "srun", "--distribution=arbitrary"]
    command = {
        "hydra4": ["mpiexec.mpich", *hydra],
        "hydra5": [PEERS / "mpich5/bin/mpiexec.hydra", *hydra],
        "hydra-intel": [PEERS / "impi/bin/mpiexec.hydra", *hydra],
        "mpirun4": ["mpirun.openmpi", *sequential, "--oversubscribe", "--mca", "rmaps", "seq"],
        "prterun": [PEERS / "ompi5/bin/prterun", *sequential, "--map-by", "seq:oversubscribe"],
    }.get(launcher) or [*slurm, f"--mpi={launcher.removeprefix('srun-')}"]
    return [*command, "-n", len(hosts)]


def under(launcher, *command, hosts=(0, 0, 1, 1), **options):
    """Runs `command` as a job, by default on 2 hosts x 2 ranks. WITHOUT_PMI are launchers too."""
    with tempfile.TemporaryDirectory() as folder:
        launch = launch_command(launcher, hosts, folder)
        slurm = launcher.startswith("srun")
        return in_cluster(max(hosts) + 1, *launch, *command, slurm=slurm, **options)


@functools.cache
def build_with_mpi(mpi, source, *flags):
    """Compiles `source` against one of MPIS, into the build folder."""
    if mpi in ("mpich4", "ompi4"):
        wrapper = "mpicc.mpich" if mpi == "mpich4" else "mpicc.openmpi"
        compiler, linking = [wrapper], []
        folder = Path(ok(run("cc", "-print-file-name=libc.so.6")).strip()).parent
    else:
        # conda-forge's wrappers want its own compiler. Intel's runtime has MVAPICH's ABI, no mpi.h.
        folder = PEERS / mpi / "lib"
        include = PEERS / ("mvapich" if mpi == "impi" else mpi) / "include"
        compiler = ["cc", f"-I{include}"]
        linking = [folder / ("libmpi.so.12" if mpi == "impi" else "libmpi.so")]
        need(linking[0].exists() and include.exists(), mpi)
    binary = BUILD / "tests" / f"{Path(source).stem}.{mpi}"
    fresh = binary.with_name(f"{binary.name}.{os.getpid()}")  # another test may be running it
    # RPATH, not RUNPATH: prterun puts its own libraries in LD_LIBRARY_PATH.
    rpath = f"-Wl,--disable-new-dtags,-rpath,{folder}"
    ok(run(*compiler, "-o", fresh, source, *flags, *linking, rpath))
    return fresh.replace(binary)
