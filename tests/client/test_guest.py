"""The library does no harm to its process, nor the process to its job."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import time
import uuid

import pytest

from harness import (
    APART,
    LAUNCHERS,
    MODEX,
    ON_BOTH_TRANSPORTS,
    SANITIZED,
    environment,
    eventually,
    in_cluster,
    lines,
    marked_processes,
    mock_command,
    modex_run,
    ok,
    our_lines,
    program,
    run,
    under,
    under_mock,
)

GUEST, ROUNDS, HOST = program("guest"), program("rounds"), program("plug_in_host")
PLUG_IN = program("libplug_in.so")
EXEC = [MODEX, "exec"]
# Hosts without a network, which get no notice about that.
UNLINKED = [*APART, "env", "MODEX_TRANSPORT=launcher"]


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_leaving_abruptly_after_finalize_harms_nobody(launcher):
    how = [("_exit", 0), ("exec", 1)][LAUNCHERS.index(launcher) % 2]
    assert ok(under(launcher, GUEST, "leave", *how)) == "done\n" * 2


@pytest.mark.parametrize("how", [("exec", 0), ("_exit", 1)], ids=str)
def test_leaving_abruptly_on_one_host(how):
    assert ok(under("hydra5", GUEST, "leave", *how, hosts=(0, 0, 0, 0))) == "done\n" * 2
    assert ok(modex_run(4, GUEST, "leave", *how)) == "done\n" * 2


@pytest.mark.parametrize("launcher", ["hydra4", "prterun"])
@ON_BOTH_TRANSPORTS
def test_releasing_the_launcher_makes_it_safe_everywhere(launcher):
    assert ok(under(launcher, GUEST, "leave", "_exit", 0, "release")) == "done\n" * 2


@pytest.mark.parametrize(
    ("launcher", "who"),
    [
        ("hydra4", (3, "again")),
        ("hydra-intel", (0, "finalized")),
        ("srun-pmix", (3, "finalized")),
        ("srun-none", (1, "again")),
    ],
    ids=str,
)
def test_abort_still_ends_the_job_after_a_finalize(launcher, who):
    done = under(launcher, GUEST, "abort-late", *who, timeout=20)
    assert done.returncode not in (0, 124)
    assert done.returncode == 7 or launcher != "srun-pmix"
    assert "unflushed" in done.stdout and "exit handler" not in done.stdout
    assert our_lines(done) == [
        f"rank {who[0]} on n{who[0] // 2 + 1} aborted the job with status 7: late"
    ]


def test_a_program_that_loads_modex_keeps_the_launcher_for_a_later_mpi():
    assert ok(under("hydra4", HOST, PLUG_IN, "-")) == "unloaded\n" * 4


@contextlib.contextmanager
def started(*command, **options):
    """A job, and a function that lists its processes."""
    mark = uuid.uuid4()
    with subprocess.Popen(
        [str(word) for word in command],
        env=environment({"TEST_MARK": mark}),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        **options,
    ) as job:
        try:
            yield job, lambda: marked_processes(mark)
        finally:
            send(marked_processes(mark), signal.SIGKILL)


def send(processes, number):
    for process in processes:
        with contextlib.suppress(ProcessLookupError):
            os.kill(process, number)


def suspend_and_resume(*start):
    with started(*start, GUEST, "be-suspended", 2, text=True) as (job, processes):
        assert job.stdout.readline() == "waiting\n"
        stopped = processes()
        send(stopped, signal.SIGSTOP)
        time.sleep(2.5)
        send(stopped, signal.SIGCONT)
        assert (job.communicate(timeout=30)[0], job.returncode) == ("ok 3\n", 0)


def test_time_spent_stopped_does_not_count_under_run():
    suspend_and_resume(MODEX, "run", "-n", 3)


def test_time_spent_stopped_does_not_count_under_exec():
    suspend_and_resume(*mock_command(3, "none", *UNLINKED, *EXEC))


@ON_BOTH_TRANSPORTS
def test_time_spent_suspended_by_slurm_does_not_count():
    script = """srun --mpi=pmi2 -N2 -n3 "$@" | {
                    read -r; scontrol suspend 1; sleep 4.5; scontrol resume 1; cat; }"""
    job = ["bash", "-o", "pipefail", "-c", script, "bash", GUEST, "be-suspended", 2]
    assert ok(in_cluster(2, *job, slurm=True)) == "ok 3\n"


def test_a_plug_in_may_be_unloaded():
    assert ok(run(HOST, PLUG_IN)) == "unloaded\n"
    assert ok(modex_run(2, HOST, PLUG_IN)) == "unloaded\n" * 2
    assert ok(under("prterun", HOST, PLUG_IN)) == "unloaded\n" * 4


@pytest.mark.parametrize("launcher", ["run", "hydra4", "srun-pmi2", "prterun"])
def test_a_second_copy_of_the_library_is_told_so(launcher, tmp_path):
    job = [HOST, PLUG_IN, shutil.copy(PLUG_IN, tmp_path)]
    said = lines(modex_run(4, *job) if launcher == "run" else under(launcher, *job, timeout=20))
    assert said[4:] == ["unloaded"] * 4
    assert all(line.startswith("MODEX_BAD_STATE: this process has two copies") for line in said[:4])


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "srun-pmix"])
@ON_BOTH_TRANSPORTS
def test_a_ranks_child_is_refused_and_the_job_goes_on(launcher):
    done = under(launcher, GUEST, "survive-child", ROUNDS, 1, 1, timeout=20)
    assert ok(done) == "ok 4\n"
    refused = re.findall(r"MODEX_BAD_STATE: another process is rank (\d) already", done.stderr)
    assert sorted(refused) == ["0", "3"]


@pytest.mark.parametrize(
    ("launcher", "host"), [("srun-pmi2", "n1"), ("srun-pmi2", "n2"), ("hydra4", "n1")]
)
@ON_BOTH_TRANSPORTS
def test_exec_on_only_some_hosts_is_refused(launcher, host):
    script = f'[ $(uname -n) = {host} ] && exec "$0" exec "$@"; exec "$@"'
    done = under(launcher, "sh", "-c", script, MODEX, ROUNDS, 1, 1, timeout=20)
    assert done.returncode not in (0, 124)
    assert 'either all ranks of a job run under "modex exec", or none' in done.stderr


@pytest.mark.parametrize("notice", [30, 0.2], ids=["time-out", "stall-notice-first"])
def test_a_paused_reader_does_not_keep_ranks_alive(notice):
    script = '[ $MODEX_RANK = 0 ] && exec yes; exec "$0" 1 1'
    start = ["env", f"MODEX_STALL_NOTICE={notice}", MODEX, "run", "--timeout", 1, "-n", 2]
    with started(*start, "sh", "-c", script, ROUNDS) as (job, processes):

        def flooding():
            names = (run("cat", f"/proc/{each}/comm").stdout for each in processes())
            return "yes\n" in names

        assert eventually(flooding) and eventually(lambda: not flooding())
        assert b"did not reach" in job.communicate(timeout=30)[0]
        assert job.returncode != 0


def test_tables_do_not_use_up_the_processs_mappings():
    assert ok(modex_run(2, GUEST, "hoard", 7000)) == "ok 2\n"


@pytest.mark.skipif(SANITIZED, reason="sanitizers keep freed memory")
def test_notes_go_with_their_handle():
    assert ok(run(GUEST, "post-and-forget")) == "ok 1\n"
    assert ok(modex_run(2, GUEST, "post-and-forget")) == "ok 2\n"
    assert ok(under_mock(2, "none", GUEST, "post-and-forget")) == "ok 2\n"


def limited(way, files, ranks=40):
    limit = ["prlimit", f"--nofile={files}"]
    if way == "run":
        return run(*limit, MODEX, "run", "-n", ranks, ROUNDS, 1, 1)
    return under_mock(ranks, "none", *limit, *(EXEC if way == "exec" else []), ROUNDS, 1, 1)


@pytest.mark.parametrize("way", ["run", "exec", "bare"])
def test_a_low_limit_on_open_files_gives_one_figure_that_suffices(way):
    said = [limited(way, files).stderr for files in (16, 24, 40, *[80, 140] * (way != "bare"))]
    figures = [set(re.findall(r"needs (\d+) open files", each)) for each in said]
    assert len(figures[0]) == 1 and figures == [figures[0]] * len(said), said
    ok(limited(way, figures[0].pop()))


def test_the_soft_limit_is_raised_only_where_it_must_be():
    def limits(ranks):
        done = under_mock(ranks, "none", "prlimit", "--nofile=48:1024", GUEST, "file-limit")
        return [int(each) for each in re.findall(r"limit (\d+)", ok(done))]

    assert limits(4) == [48] * 4
    assert limits(40).count(48) == 39


def test_a_job_that_needs_no_pmix_hears_nothing_of_a_door_that_cannot_open():
    done = under_mock(2, "none", *UNLINKED, *EXEC, ROUNDS, 1, 1)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
@ON_BOTH_TRANSPORTS
def test_a_program_that_no_rank_can_start_is_reported_once(launcher):
    done = under(launcher, *EXEC, "./absent")
    (line,) = our_lines(done)
    assert done.returncode == 127
    assert re.match(r'rank \d on n\d: cannot run "./absent"', line)


def test_a_failure_to_join_is_reported_once_for_each_host():
    script = '[ $PMI_RANK = 5 ] && exec sleep 30; exec "$@"'
    job = ["sh", "-c", script, "sh", *EXEC, "--timeout", 1, "true"]
    done = under("hydra4", *job, hosts=(0, 0, 0, 1, 1, 1), timeout=20)
    assert done.returncode not in (0, 124)
    assert ["timed out" in line for line in our_lines(done)] in ([True], [True, True])
