"""--grace in a job that goes through its launcher."""

import pytest

from harness import MODEX, our_lines, python_rank, under

SAVES_SLOWLY = """
    import signal
    def save(*_): time.sleep(5); os.mkdir(os.environ["SAVED"]); os._exit(0)
    signal.signal(signal.SIGTERM, save)
    init1(); barrier()
    if RANK == 0: time.sleep(0.3); os.kill(os.getpid(), signal.SIGSEGV)
    time.sleep(60)"""


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_other_hosts_have_their_whole_grace(launcher, tmp_path):
    """Hydra drops the output that it still holds when a task crashes, so a file tells."""
    env = {"MODEX_TRANSPORT": "launcher", "SAVED": tmp_path / "saved"}
    job = [MODEX, "exec", "--grace", 20, *python_rank(SAVES_SLOWLY)]
    done = under(launcher, *job, hosts=(0, 1), env=env, timeout=40)
    assert env["SAVED"].exists(), done.stderr
    assert our_lines(done) == ["rank 0 on n1 was killed by signal 11 (SIGSEGV) without finalizing"]
