"""Where the benchmarks find modex and the launchers, and how they start a job on test hosts."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("MODEX_BUILD", ROOT / "build")).resolve()
PEERS = Path(os.environ.get("MODEX_PEERS", ROOT / ".peers")).resolve()
MODEX = str(BUILD / "bin/modex")


def parse_shape(text: str) -> tuple[int, int]:
    """Hosts, and ranks on each, from a text such as 4x16."""
    hosts, per_host = text.split("x")
    return int(hosts), int(per_host)


def launchers(hosts: int, per_host: int) -> dict[str, list[str]]:
    names = [f"n{host + 1}" for host in range(hosts)]
    ranks = ["-n", str(hosts * per_host)]
    hydra = ["-hosts", ",".join(names), "-ppn", str(per_host), *ranks]
    slots = ["--host", ",".join(f"{n}:{per_host}" for n in names), "--bind-to", "none", *ranks]
    srun = ["-N", str(hosts), "--ntasks-per-node", str(per_host), *ranks]
    return {
        "hydra4": ["mpiexec.mpich", *hydra],
        "hydra5": [f"{PEERS}/mpich5/bin/mpiexec.hydra", *hydra],
        "srun-pmi2": ["srun", "--mpi=pmi2", *srun],
        "srun-pmix": ["srun", "--mpi=pmix", *srun],
        "mpirun4": ["mpirun.openmpi", *slots],
        "prterun": [f"{PEERS}/ompi5/bin/prterun", *slots],
        "run": [MODEX, "run", *ranks],
    }


def in_cluster(hosts: int, command: Sequence[str | Path]) -> str:
    """The output of a command that must succeed."""
    if not shutil.which(command[0]):
        sys.exit(f'{command[0]} is not there; "./check --all" builds and installs everything')
    slurm = ["--slurm"] if "srun" in command else []
    cluster = ["timeout", "-k2", "600", ROOT / "tools/cluster", *slurm, str(hosts)]
    words = [str(word) for word in (*cluster, *command)]
    done = subprocess.run(
        words, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False
    )
    if done.returncode != 0:
        sys.exit(f"{' '.join(words)} failed ({done.returncode}): {done.stderr[-500:]}")
    return done.stdout
