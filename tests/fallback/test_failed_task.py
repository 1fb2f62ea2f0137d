"""A task that fails while nobody waits for it, in a job that goes through its launcher. What the
launcher then sees is in tests/runtime/test_launchers_view.py."""

import pytest

from harness import MODEX, our_lines, python_rank, under

JOINS_LATE = """
    if RANK == 0: os._exit(3)
    while os.system("grep -qs gone $CLUSTER_DIR/task"): time.sleep(0.05)
    init1(); barrier(); say("passed")"""


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "srun-pmix"])
def test_a_later_round_on_another_host_blames_it(launcher):
    """Without modex, the other rank waits for ever."""
    script = '"$@"; status=$?; echo gone >$CLUSTER_DIR/task; exit $status'
    job = ["sh", "-c", script, "sh", MODEX, "exec", *python_rank(JOINS_LATE)]
    done = under(launcher, *job, hosts=(0, 1), env={"MODEX_TRANSPORT": "launcher"}, timeout=30)
    assert done.returncode not in (0, 124) and "passed" not in done.stdout
    assert our_lines(done) == ["rank 0 on n1 exited with status 3 before joining the exchange"]
