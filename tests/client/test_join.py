"""How a host's ranks find their hub, and how it finds rank 0."""

import os
import re
import shutil
import sys

import pytest

from harness import (
    BUILD,
    MODEX,
    PEERS,
    SANITIZED,
    in_cluster,
    need,
    ok,
    program,
    under,
    under_mock,
)

TOUR = [program("api"), "tour"]
HOMES = pytest.mark.parametrize("home", [[], [MODEX, "exec"]], ids=["library", "exec"])

# Holds the address at which a job elects its hub, as another user, while that job runs.
SQUATTER = """
import os, socket, subprocess, sys
name, listens, *job = sys.argv[1:]
os.seteuid(65534)
held = socket.socket(socket.AF_UNIX)
held.bind("\\0" + name)
if listens == "listens":
    held.listen()
os.seteuid(0)
sys.exit(subprocess.call(job))
"""

LATE_MPI = """
import ctypes, sys
load = lambda path: ctypes.CDLL(path, ctypes.RTLD_LOCAL)
modex, job = load(sys.argv[1]), ctypes.c_void_p()
modex.modex_error.restype = ctypes.c_char_p
mpi = sys.argv[3] == "before" and load(sys.argv[2])
if modex.modex_init(ctypes.byref(job)):
    sys.exit(modex.modex_error().decode())
(mpi or load(sys.argv[2])).MPI_Init(None, None)
"""


@HOMES
@pytest.mark.skipif(SANITIZED, reason="the leak check cannot run under strace")
def test_one_process_of_each_host_looks_for_rank_0(home, tmp_path):
    need(shutil.which("strace"), "strace")
    late = "[ $SLURM_PROCID = 0 ] && sleep 1"
    traced = f'{late}; exec strace -f -e trace=openat -o {tmp_path}/opens.$SLURM_PROCID "$@"'
    done = under("srun-none", "sh", "-c", traced, "-", *home, *TOUR, hosts=[0] * 8 + [1] * 8)
    assert ok(done).endswith("ok 16\n")
    reading = re.compile(r'\.modex-[^/"]*", O_RDONLY')
    reads = [bool(reading.search((tmp_path / f"opens.{r}").read_text())) for r in range(16)]
    assert sum(reads[1:8]) <= 1 and sum(reads[8:]) == 1


@HOMES
@pytest.mark.parametrize("listens", ["listens", "only-binds"])
def test_another_user_at_the_hubs_address_harms_nobody(home, listens, tmp_path):
    need(os.geteuid() == 0, "root, to be another user")
    place = {"MODEX_RENDEZVOUS": tmp_path, "MODEX_SECRET": "s" * 16, "MODEX_SIZE": 3}
    each = 'for r in 1 2; do MODEX_RANK=$r "$@" & done; MODEX_RANK=0 "$@" && wait'
    job = ["sh", "-c", each, "-", *home, *TOUR]
    first = in_cluster(1, *job, env=place | {"MODEX_LOG": 1})
    name = re.search(r"runs a hub at @(\S+)", first.stderr)[1]
    done = in_cluster(
        1, sys.executable, "-c", SQUATTER, name, listens, *job, env=place | {"MODEX_LOG": 1}
    )
    assert ok(done) == ok(first) and ok(done).endswith(" 0 0 0\nok 3\n")
    assert done.stderr.count("cannot enter the elected hub") == 3


@pytest.mark.skipif(SANITIZED, reason="Python lacks the sanitizers' runtime")
@pytest.mark.parametrize("loaded", ["before", "after"])
@pytest.mark.parametrize(
    "mpi", ["libmpich.so.12", PEERS / "mpich5/lib/libmpi.so.12"], ids=["4", "5"]
)
def test_a_hidden_mpi_that_starts_after_modex_under_slurm_fails_with_the_cure(mpi, loaded):
    need(shutil.which("mpicc.mpich"), "MPICH")
    words = [sys.executable, "-c", LATE_MPI, BUILD / "lib/libmodex.so.1", mpi, loaded]
    done = under("srun-pmi2", *words, hosts=(0, 1), timeout=20)
    assert done.returncode not in (0, 124, 137)
    assert "call MPI_Init before modex_init" in done.stderr, done.stderr


def test_an_init_that_lacks_the_first_ranks_does_not_wait_in_silence():
    late = ["sh", "-c", '[ $PMI_RANK -lt 2 ] && sleep 3; exec "$@"', "-", *TOUR]
    done = under_mock(3, "none", *late, env={"MODEX_STALL_NOTICE": 0.1})
    assert ok(done).endswith("ok 3\n") and "some rank has not called modex_init" in done.stderr


def test_a_wrapper_that_times_out_is_not_told_to_use_a_wrapper():
    absent = ["sh", "-c", '[ $PMI_RANK = 1 ] && exec sleep 2; exec "$@"', "-"]
    done = under_mock(2, "none", *absent, MODEX, "exec", "--timeout", 0.3, *TOUR)
    assert 'which are missing; every task must run "modex exec"' in done.stderr
