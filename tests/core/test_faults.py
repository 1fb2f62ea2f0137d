"""Ranks that fail or stall under real launchers: the job ends, says why, and leaves nothing."""

import re
import tempfile

import pytest

from harness import (
    LAUNCHERS,
    MODEX,
    ON_BOTH_TRANSPORTS,
    ROOT,
    build_with_mpi,
    in_cluster,
    launch_command,
    ok,
    our_lines,
    program,
    under,
)

API, FAULT, ROUNDS = map(program, ["api", "fault", "rounds"])
EXEC = [MODEX, "exec"]
pytestmark = ON_BOTH_TRANSPORTS

# Prints the job's status, and then any process or file that outlives it for long.
INSPECT = """"$@" >&2; echo $?
for try in $(seq 50); do
    left=$(pgrep -af '^(sleep 100|modex |[^ ]*/(modex|allreduce[^ ]*|api|fault)( |$))'
           find $CLUSTER_DIR/shm -mindepth 2)
    [ "$left" ] || exit 0
    sleep 0.1
done
echo "$left"
"""


def inspected(launcher, *command, hosts=(0, 0, 1, 1)):
    """The status of a job that must leave nothing, and what modex said."""
    with tempfile.TemporaryDirectory() as folder:
        job = [*launch_command(launcher, hosts, folder), *command]
        slurm = launcher.startswith("srun")
        done = in_cluster(max(hosts) + 1, "bash", "-c", INSPECT, "bash", *job, slurm=slurm)
    status, *left = ok(done).splitlines()
    assert left == []
    return int(status), our_lines(done)


def unless_rank(ranks, action, *command):
    script = f'case $MODEX_RANK in {ranks}) {action};; esac; exec "$@"'
    return ["bash", "-c", script, "bash", *command]


FAULTS = {
    "exit 0": (1, "exited with status 0 before joining the exchange"),
    "exit 3": (3, "exited with status 3 before joining the exchange"),
    "kill -9 $$": (137, r"was killed by signal 9 \(SIGKILL\) before joining the exchange"),
    "exec sleep 100": (1, r"\(never connected\) did not reach a PMI barrier .*; timed out"),
}


def is_fatal_to(launcher, action):
    if launcher in ("mpirun4", "prterun"):
        return action in ("exit 3", "kill -9 $$")
    return "hydra" in launcher and action == "kill -9 $$"


@pytest.mark.parametrize("action", FAULTS)
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_rank_fails_before_mpi_init(launcher, action):
    mpi = build_with_mpi("mpich4", ROOT / "tests/mpi/allreduce.c")
    limit = ["--timeout", 2] if "sleep" in action else []
    status, said = inspected(launcher, *EXEC, *limit, *unless_rank(3, action, mpi))
    expected, cause = FAULTS[action]
    statuses = {expected}
    # Where the launcher ends the job for that task, it may do so before any rank waits.
    if is_fatal_to(launcher, action):
        statuses |= {9, 255} if "hydra" in launcher else set()
    else:
        assert len(said) == 1
    assert all(re.fullmatch(f"rank 3 on n2 {cause}", line) for line in said), said
    # Intel's Hydra reports most failures as 255.
    assert status in statuses or (launcher == "hydra-intel" and status == 255)


@pytest.mark.parametrize("action", ["exit 0", "kill -9 $$", "exec sleep 100"])
def test_a_rank_fails_before_open_mpis_init(action):
    mpi = build_with_mpi("ompi4", ROOT / "tests/mpi/allreduce.c")
    limit = ["--timeout", 2] if "sleep" in action else []
    status, (line,) = inspected("srun-pmi2", *EXEC, *limit, *unless_rank(3, action, mpi))
    assert status == FAULTS[action][0]
    assert re.fullmatch(f"rank 3 on n2 {FAULTS[action][1]}".replace("a PMI barrier", ".*"), line)


@pytest.mark.parametrize("launcher", ["hydra5", "srun-pmi2", "srun-pmix"])
def test_a_rank_is_killed_inside_a_round(launcher):
    status, said = inspected(launcher, *EXEC, FAULT, "inside-kill", 2)
    assert status != 0
    assert said == ["rank 2 on n2 was killed by signal 9 (SIGKILL) in a fence"]


@pytest.mark.parametrize("rank", [0, 1, 2, 3])
def test_modex_exec_itself_is_killed(rank):
    action = "sleep 0.3; kill -9 $PPID; sleep 100"
    status, said = inspected("srun-pmi2", *EXEC, *unless_rank(rank, action, API, "layout"))
    assert status != 0
    assert said[0].startswith(f"rank {rank} on n{rank // 2 + 1} ended")


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_the_stalled_rank_is_alone_on_its_host(launcher):
    job = [*EXEC, "--timeout", 1, *unless_rank(2, "exec sleep 100", API, "layout")]
    status, said = inspected(launcher, *job, hosts=(0, 0, 1))
    assert status == 1
    (line,) = said
    assert re.fullmatch(r"rank 2 on n2 \(never connected\) did not reach .*; timed out", line)


def test_every_missing_rank_is_named(transport):
    connect = 'echo "cmd=init pmi_version=1" >&$PMI_FD'
    late = unless_rank("4|23|40", f"[ $MODEX_RANK = 40 ] && {connect}; exec sleep 100", FAULT, "-")
    hosts = [rank // 12 for rank in range(48)]
    status, said = inspected("srun-pmi2", *EXEC, "--timeout", 2, *late, hosts=hosts)
    assert status == 1
    assert len(said) == (1 if transport == "tcp" else 3)
    named = " and ".join(line.partition(" did not reach")[0] for line in said)
    assert sorted(named.split(" and ")) == [
        "rank 23 on n2 (never connected)",
        "rank 4 on n1 (never connected)",
        "rank 40 on n4 (connected)",
    ]


@pytest.mark.parametrize("wrapper", [[], EXEC], ids=["bare", "exec"])
def test_a_stall_is_reported_once_by_the_host_that_knows(wrapper):
    done = under("hydra5", "env", "MODEX_STALL_NOTICE=1", *wrapper, FAULT, "sleep1700", 3)
    assert ok(done).count("MODEX_OK MODEX_OK") == 4
    (line,) = our_lines(done)
    assert re.match(r"rank 3 on n2 \(connected\) did not reach a fence .*; still waiting", line)


def errors(done):
    """By rank: the status that its fence gave, and the error."""
    found = re.findall(r"^(\d) (\w+) \2: (.*)$", done.stdout, re.MULTILINE)
    return {int(rank): (status, error) for rank, status, error in found}


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_bare_ranks_learn_who_exited(launcher):
    done = under(launcher, FAULT, "exit0", 3, timeout=20)
    assert done.returncode not in (124, 137)
    cause = ("MODEX_PEER_LOST", "rank 3 on n2 exited with status 0 without finalizing")
    assert errors(done) == dict.fromkeys(range(3), cause)


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun"])
def test_bare_ranks_learn_of_different_rounds(launcher):
    found = errors(under(launcher, FAULT, "allgather", 2, 3, timeout=20))
    assert {status for status, _ in found.values()} == {"MODEX_MISMATCH"}
    assert sorted(found) == [0, 1, 2, 3]


@pytest.mark.parametrize("rank", [2, 3])
def test_a_killed_bare_rank_ends_a_job_that_srun_would_leave_hanging(rank):
    done = under("srun-pmi2", FAULT, "kill", rank, timeout=20)
    assert done.returncode not in (0, 124)
    status, error = errors(done)[5 - rank]
    assert status == "MODEX_PEER_LOST"
    assert error.startswith(f"rank {rank} on n2 ended")


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_bare_ranks_time_out_with_what_their_host_knows(launcher):
    found = errors(under(launcher, "env", "MODEX_TIMEOUT=1", FAULT, "sleep3000", 3, timeout=20))
    assert {found[rank][0] for rank in range(3)} == {"MODEX_TIMED_OUT"}
    assert found[2][1].startswith("rank 3 on n2 (connected) did not reach a fence")
    assert " on n2 " in found[0][1]


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "mpirun4"])
def test_abort_from_a_bare_rank(launcher):
    done = under(launcher, FAULT, "abort", 3, timeout=20)
    assert done.returncode == (137 if launcher == "srun-pmi2" else 7)
    assert our_lines(done) == [r"rank 3 on n2 aborted the job with status 7: no\x1b[31m fabric"]


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_an_abort_never_wraps_round_to_success(launcher):
    assert under(launcher, FAULT, "abort256", 3, timeout=20).returncode == 1


@pytest.mark.parametrize("launcher", ["srun-pmi2", "srun-pmix"])
def test_a_bare_rank_that_exits_inside_a_round_ends_the_job(launcher):
    done = under(launcher, FAULT, "inside-exit0", 3, timeout=20)
    assert done.returncode not in (0, 124)
    assert our_lines(done) == [
        "rank 3 on n2 aborted the job with status 1: it exited inside a round"
    ]


def test_the_launchers_teardown_blames_nobody_else():
    mpi = build_with_mpi("ompi4", ROOT / "tests/mpi/allreduce.c")
    status, said = inspected("srun-pmi2", *EXEC, "--timeout", 5, mpi, "exit")
    assert (status != 0, said) == (True, ["rank 3 on n2 exited with status 0 without finalizing"])


def test_slurms_own_limit_is_named_where_it_counts(transport):
    done = under("srun-pmix", FAULT, "sleep6000", 2, 3, env={"SLURM_PMIX_TIMEOUT": 2}, timeout=30)
    if transport == "tcp":
        assert ok(done).count("MODEX_OK MODEX_OK") == 4
    else:
        assert "raise SLURM_PMIX_TIMEOUT" in errors(done)[0][1]
        assert done.returncode not in (0, 124)


def test_hosts_that_end_far_apart_still_end_well():
    job = [*EXEC, "sh", "-c", '"$1" sizes 1; [ $MODEX_RANK -lt 2 ] || sleep 5', "sh", API]
    done = under("srun-pmix", *job, env={"SLURM_PMIX_TIMEOUT": 2}, timeout=30)
    assert (ok(done), our_lines(done)) == ("ok 4\n", [])
