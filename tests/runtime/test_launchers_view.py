"""A launcher sees each task end when and as it would without modex exec.

Each row is a job of three tasks on two hosts, in which one task does something. It runs with and
without modex, and the two must agree in status, in which tasks live on, in what the launcher says
of each task, and in output. The others linger for longer than a launcher takes to act, so a task
whose end is held back shows as a survivor.
"""

import functools
import itertools
import re
import shlex
import shutil

import pytest

from harness import (
    BUILD,
    MODEX,
    ROOT,
    TORCHRUN,
    in_cluster,
    launch_command,
    need,
    need_peers,
    ok,
    run,
)

HOSTS = (0, 1, 1)
INDEPENDENT = "meet,linger"
WAITING = "meet,limit,init,fence,finalize"
WORKING = "init,fence,meet,linger,finalize"
FINALIZED = "init,fence,finalize,meet,linger"
# The culprit, its steps, and those of the others. Task 0 is alone on the host of the root.
ROWS = {
    "never connects": (0, "meet", "meet"),
    "ends early": (2, "meet", INDEPENDENT),
    "ends early, the last of its host": (0, "meet", INDEPENDENT),
    "fails": (1, "meet,exit3", INDEPENDENT),
    "fails, the last of its host": (0, "meet,exit3", INDEPENDENT),
    "crashes": (2, "meet,signal11", INDEPENDENT),
    "is signalled": (1, "meet,signal15", INDEPENDENT),
    "fails before init": (2, "meet,exit3", WAITING),
    "fails between": (2, "init,fence,meet,exit3", WORKING),
    "crashes between": (2, "init,fence,meet,signal11", WORKING),
    "skips finalize": (1, "init,fence,meet,exit0", "init,fence,meet,linger"),
    "fails after finalize": (1, "init,fence,finalize,meet,exit3", FINALIZED),
    "crashes after finalize": (0, "init,fence,finalize,meet,signal11", FINALIZED),
    "starts a job": (0, "job,init,fence,finalize", "init,fence,finalize"),
    "changes its user": (1, "init,nobody,fence,finalize", "init,fence,finalize"),
}
# Those in which nobody waits for the task that fails also run through the launcher, with no links.
UNAWAITED = ["fails", "fails, the last of its host", "crashes", "fails after finalize"]
# Each torchrun takes seconds to start, so it has one host, and fewer rows.
TORCHRUN_ROWS = ["ends early", "fails"]
WRAPPERS = {
    "bare": [],
    "exec": [MODEX, "exec"],
    "no links": ["env", "MODEX_TRANSPORT=launcher", MODEX, "exec"],
}
LAUNCHES = {
    "hydra4": ("pmi", []),
    "hydra5": ("pmi", []),
    "hydra-intel": ("pmi", []),
    "mpirun4": ("pmix", []),
    "prterun": ("pmix", []),
    "srun-pmi2": ("pmi", []),
    "srun-pmi2 -K": ("pmi", ["--kill-on-bad-exit"]),
    "srun-pmix": ("pmix", []),
    "srun-none --wait": (None, ["--wait=2"]),
    "torchrun": (None, []),
}
FAILURE = "any but 0"
HANG = "without modex the others wait for ever"
MAY_HANG = "the others may wait for it inside their MPI, and the launcher would leave them to it"
EXITS_3 = (3, [], "0: {0} 1, 1: {0} 1, 2: {0} 3".format("Exited with exit code"))
CRASHES = (139, [], "0: Killed, 1: Killed, 2: Segmentation fault")
# By launcher and row: the outcome under modex, where that rightly differs, and why.
DIFFERENCES = {
    ("hydra", "fails before init"): ((FAILURE, [], ""), HANG),
    ("hydra", "fails between"): ((FAILURE, [], ""), MAY_HANG),
    ("hydra", "skips finalize"): (
        (FAILURE, [], ""),
        "Hydra kills that host's other tasks, and gives 0; modex takes their death for a fault",
    ),
    ("hydra-intel", "fails before init"): ((FAILURE, [], ""), HANG),
    ("srun-pmi2", "fails before init"): (EXITS_3, HANG),
    ("srun-pmi2", "fails between"): (EXITS_3, MAY_HANG),
    ("srun-pmi2", "crashes between"): (CRASHES, MAY_HANG),
    ("srun-pmix", "fails before init"): (EXITS_3, HANG),
    ("srun-pmix", "fails between"): (EXITS_3, "Slurm kills the others, and their 137 hides the 3"),
    ("srun-none --wait", "ends early, the last of its host"): (
        (0, [f"task {rank} is done" for rank in range(3)], ""),
        "Slurm would kill the host's hub with that task, and other hosts may still need it",
    ),
}


@functools.cache
def task():
    flags = run("pkg-config", "--cflags", "--libs", "pmix")
    need(flags.returncode == 0, "libpmix's headers")
    binary = BUILD / "tests/task"
    source = ROOT / "tests/runtime/task.c"
    ok(run("cc", "-D_GNU_SOURCE", "-o", binary, source, *flags.stdout.split()))
    return binary


def launchers_view(errors):
    """What srun or torchrun says of each task that did not end well."""
    view = dict(re.findall(r"^  rank +: (\d).*\n  exitcode +: (-?\d+)", errors, re.M))
    for tasks, end in re.findall(r"^srun: error: n\d: tasks? ([\d,-]+): (.*)$", errors, re.M):
        view |= dict.fromkeys(re.split("[,-]", tasks), end.removesuffix(" (core dumped)"))
    return ", ".join(f"{rank}: {end}" for rank, end in sorted(view.items()))


def outcome(launcher, folder):
    output, errors = ((folder / name).read_text(errors="replace") for name in ("out", "err"))
    assert len(re.findall("^modex: ", errors, re.M)) <= 1, errors
    said = re.findall(r"^(?:task \d|a task|inner) .*$", output, re.M)
    status = int((folder / "status").read_text())
    assert status != 124, f"it hangs: {errors}"
    # When Hydra kills the tasks, a race decides between 255 and their statuses ORed together.
    if launcher.startswith("hydra") and status and not said:
        status = FAILURE
    # Intel's acts once the culprit's whole host has ended, just as task 0 does by itself.
    if launcher == "hydra-intel" and status:
        status, said = FAILURE, [line for line in said if line != "task 0 is done"]
    return status, sorted(said), launchers_view(errors)


def run_side_by_side(launcher, options, protocol, rows, folder):
    """The outcomes by row and wrapper."""
    slurm = launcher.startswith("srun")
    inner = "srun --overlap -N2 -n2 --mpi=pmi2" if slurm else "mpiexec.mpich -launcher fork -n 2"
    # Hydra can die of SIGPIPE if it passes the end of its input on to a job that is over.
    inner_task = "sh -c 'echo inner $PMI_RANK; sleep 1'"
    inner_job = f"env -u SLURM_HOSTFILE -u SLURM_DISTRIBUTION {inner} {inner_task}"
    script, cells = "", {}
    for number, (row, wrapper) in enumerate(itertools.product(rows, WRAPPERS)):
        if wrapper == "no links" and not (protocol and row in UNAWAITED):
            continue
        cell = cells[row, wrapper] = folder / str(number)
        cell.mkdir()
        launch = [*launch_command(launcher, HOSTS, cell), *options, *["--overlap"] * slurm]
        if launcher == "torchrun":
            launch = [TORCHRUN, "--standalone", "--nproc-per-node", len(HOSTS), "--no-python"]
        need_peers([*launch, inner.split()[0]])
        words = [*launch, *WRAPPERS[wrapper], task(), protocol, cell, *ROWS[row]]
        job = shlex.join(map(str, ["timeout", "-k2", 60, *words]))
        script += f"(cd {cell}; TMPDIR=$PWD {job} >out 2>err; echo $? >status) &\n"
    allocation = ["salloc", "-N2", "-n64"] * slurm
    command = [*allocation, "bash", "-c", f"ulimit -c 0\n{script}wait"]
    ok(in_cluster(2, *command, slurm=slurm, env={"INNER_JOB": inner_job}, timeout=90))
    return {key: outcome(launcher, cell) for key, cell in cells.items()}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_the_launcher_sees_what_it_would_without_modex(launch, tmp_path):
    need(shutil.which("pkg-config"), "pkg-config")
    protocol, options = LAUNCHES[launch]
    rows = [row for row, (_, _, steps) in ROWS.items() if protocol or "init" not in steps]
    rows = TORCHRUN_ROWS if launch == "torchrun" else rows
    outcomes = run_side_by_side(launch.split()[0], options, protocol, rows, tmp_path)
    family = "hydra" if launch in ("hydra4", "hydra5") else launch
    wrapped = {key: seen for key, seen in outcomes.items() if key[1] != "bare"}
    assert wrapped == {
        (row, wrapper): DIFFERENCES.get((family, row), (outcomes[row, "bare"], "none"))[0]
        for row, wrapper in wrapped
    }
