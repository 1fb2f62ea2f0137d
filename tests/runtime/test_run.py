"""modex run as a launcher: streams, signals, statuses, limits, and what it leaves."""

import contextlib
import os
import pty
import re
import signal
import socket
import subprocess
import uuid
from pathlib import Path

import pytest

from harness import (
    APART,
    MODEX,
    SANITIZED,
    environment,
    eventually,
    have_namespaces,
    lines,
    marked_processes,
    modex_run,
    need,
    ok,
    our_lines,
    program,
    run,
)

HOST = socket.gethostname()
API, FAULT = program("api"), program("fault")


def shell(ranks, script, **options):
    return modex_run(ranks, "sh", "-c", script, "sh", API, **options)


def test_ranks_know_their_place():
    done = shell(3, "echo $MODEX_RANK $MODEX_SIZE $MODEX_LOCAL_RANK $MODEX_LOCAL_SIZE")
    assert lines(done) == ["0 3 0 3", "1 3 1 3", "2 3 2 3"]


def test_programs_that_never_connect_just_run():
    done = modex_run(4, "true")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_arguments_stay_text():
    words = ["a b", "$HOME", "", "-n", "--help", "\\n;'\""]
    assert ok(run(MODEX, "run", "-np", 1, "--", "printf", "[%s]", *words)) == "".join(
        f"[{word}]" for word in words
    )


def test_only_rank_0_reads_standard_input():
    assert lines(shell(3, "echo $MODEX_RANK $(cat)", input="word")) == ["0 word", "1", "2"]


def test_streams_stay_apart_and_lines_whole():
    done = shell(4, 'for i in $(seq 500); do printf "a$i-"; echo z; done; printf end >&2')
    assert lines(done) == sorted([f"a{i}-z" for i in range(1, 501)] * 4)
    assert done.stderr == "end" * 4


def test_any_bytes_pass_through():
    data = os.urandom(3 << 20)
    assert modex_run(1, "cat", input=data, text=False).stdout == data


def test_a_reader_that_leaves_ends_the_writers():
    done = run("sh", "-c", '"$1" run -n 2 yes | head -n 1', "sh", MODEX, timeout=20)
    assert done.stdout == "y\n"


def test_lost_output_is_a_failure():
    done = run("sh", "-c", '"$1" run -n 2 echo word >/dev/full', "sh", MODEX)
    assert done.returncode != 0
    assert "No space left" in done.stderr


def test_an_outer_launcher_is_hidden():
    outer = {
        "PMI_FD": 77,
        "PMI_JOBID": "old",
        "PMIX_NAMESPACE": "old",
        "PMIX_SERVER_URI99": "old",
        "OMPI_COMM_WORLD_SIZE": "old",
        "SLURM_PROCID": "old",
        "PMIX_MCA_mine": "kept",
        "SLURM_JOB_ID": "kept",
    }
    inner = dict(
        line.partition("=")[::2] for line in ok(modex_run(1, "env", env=outer)).split("\n")
    )
    assert "old" not in inner.values()
    assert inner["PMI_FD"] != "77"
    assert inner["PMIX_MCA_mine"] == inner["SLURM_JOB_ID"] == "kept"


def test_a_job_inside_a_job():
    assert lines(modex_run(2, MODEX, "run", "-n", 3, API, "sizes", 5)) == ["ok 3", "ok 3"]


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [
        ("exit 0", 1, "exited with status 0"),
        ("exit 3", 3, "exited with status 3"),
        ("kill -9 $$", 137, "was killed by signal 9 (SIGKILL)"),
    ],
)
def test_a_rank_that_ends_before_joining_ends_the_job(ending, status, cause):
    done = shell(4, f'[ $MODEX_RANK = 2 ] && {ending}; exec "$1" sizes 1')
    assert done.returncode == status
    assert done.stderr == f"modex: rank 2 on {HOST} {cause} before joining the exchange\n"


@pytest.mark.parametrize(
    ("what", "status", "cause"),
    [
        ("exit0", 1, "exited with status 0 without finalizing"),
        ("exit5", 5, "exited with status 5 without finalizing"),
        ("inside-kill", 137, "was killed by signal 9 (SIGKILL) in a fence"),
        ("hang-up", 1, "closed its connection without finalizing"),
        ("abort", 7, r"aborted the job with status 7: no\x1b[31m fabric"),
    ],
)
def test_a_rank_that_ends_after_joining_ends_the_job(what, status, cause):
    done = modex_run(4, FAULT, what, 2)
    assert (done.returncode, done.stdout) == (status, "")
    assert done.stderr == f"modex: rank 2 on {HOST} {cause}\n"


def test_ranks_that_ignore_sigterm_are_killed():
    done = shell(2, 'trap "" TERM; [ $MODEX_RANK = 1 ] && { sleep 0.3; exit 4; }; sleep 100')
    assert done.returncode == 4


def test_a_stall_is_reported_once_and_is_no_failure():
    done = modex_run(6, FAULT, "sleep1500", 1, 2, 3, 5, env={"MODEX_STALL_NOTICE": 0.5})
    assert len(lines(done)) == 6
    (notice,) = our_lines(done)
    assert notice.startswith(f"ranks 1-3,5 on {HOST} (connected) did not reach a fence within ")
    assert "still waiting" in notice


@pytest.mark.parametrize("how", ["flag", "variable"])
def test_a_time_out_ends_the_job(how):
    flag, env = (["--timeout", 1], {}) if how == "flag" else ([], {"MODEX_TIMEOUT": 1})
    script = '[ $MODEX_RANK = 1 ] && exec sleep 100; exec "$1" sizes 1'
    done = modex_run(3, *flag, "sh", "-c", script, "sh", API, env=env)
    assert done.returncode == 1
    (line,) = our_lines(done)
    assert re.fullmatch(rf"rank 1 on {HOST} \(never connected\) did not reach .*; timed out", line)


@pytest.mark.parametrize("seconds", [0, 30])
def test_the_flag_overrides_the_variable_for_the_ranks_too(seconds):
    done = modex_run(2, "--timeout", seconds, FAULT, "sleep600", 1, env={"MODEX_TIMEOUT": 0.1})
    assert ok(done).count("MODEX_OK MODEX_OK") == 2


@pytest.mark.parametrize(("name", "status"), [("no-such-program", 127), ("/etc/passwd", 126)])
def test_a_program_that_cannot_run(name, status):
    done = modex_run(4, name)
    assert done.returncode == status
    (line,) = our_lines(done)
    assert line.startswith(f'cannot run "{name}"')


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("run true", "-n"),
        ("run -n 0 true", "1 to 16777216"),
        ("run -n 99999999999 true", "1 to 16777216"),
        ("run -n 2", "give a program"),
        ("run -n 2 --timeout never true", "--timeout"),
        ("run -n 2 --doors pmi9 true", "pmi9"),
        ("run -n 2 --pmi-value-max 1025 true", "even"),
        ("run --frobnicate", "--frobnicate"),
        ("exec", "give a program"),
        ("bench --sizes 65M", "--sizes"),
        ("bench --simulate 1048577", "1 to 1048576"),
        ("bench --per-host 4", "--simulate"),
        ("dance", "dance"),
    ],
)
def test_mistakes_on_the_command_line(words, complaint):
    done = run(MODEX, *words.split())
    assert (done.returncode, done.stdout) == (2, "")
    (line,) = our_lines(done)
    assert complaint in line


@pytest.mark.parametrize("command", ["run", "exec", "doctor", "conform", "bench"])
def test_help(command):
    assert f"  {command} " in ok(run(MODEX, "--help"))
    assert re.match(rf"usage: .*modex {command} ", ok(run(MODEX, command, "--help")))


@pytest.mark.skipif(SANITIZED, reason="too large")
def test_the_descriptor_limit_is_raised_for_us_alone():
    limited = ["prlimit", "--nofile=256:4096", MODEX, "run", "-n", 300]
    done = run(*limited, "sh", "-c", 'ulimit -n; exec "$1" sizes 1', "sh", API)
    assert lines(done) == ["256"] * 300 + ["ok 300"]


def test_a_descriptor_limit_that_is_too_low_is_refused_up_front():
    done = run("prlimit", "--nofile=256:256", MODEX, "run", "-n", 300, "echo", "started")
    assert (done.returncode, done.stdout) == (1, "")
    assert re.search(r"\b12\d\d\b.*\b256\b", done.stderr)


@pytest.mark.parametrize("options", ["ro", "size=4k"])
def test_temporary_space_is_not_needed(options):
    need(have_namespaces(), "user namespaces")
    script = f"""mount -t tmpfs -o {options} none /dev/shm; head -c 4096 /dev/zero >/dev/shm/full
                 TMPDIR=/dev/shm exec "$@" """
    job = [MODEX, "run", "-n", 4, API, "sizes", 1 << 20]
    assert ok(run(*APART[:2], "--mount", "sh", "-c", script, "sh", *job)) == "ok 4\n"


@contextlib.contextmanager
def running(script, **options):
    """Two ranks that have printed their folder. Afterwards nothing of the job may remain."""
    mark = uuid.uuid4()
    script = f'{script}\necho "${{OMPI_MCA_btl_sm_backing_directory:-/absent}}"; wait'
    options = {"stdin": subprocess.DEVNULL, "start_new_session": True} | options
    with subprocess.Popen(
        [MODEX, "run", "-n", "2", "sh", "-c", script],
        env=environment({"TEST_MARK": mark}),
        stdout=subprocess.PIPE,
        text=True,
        **options,
    ) as job:
        try:
            (folder,) = {job.stdout.readline().strip() for _ in range(2)}
            yield job
            assert eventually(lambda: not marked_processes(mark) and not Path(folder).exists())
        finally:
            for process in marked_processes(mark):
                os.kill(process, signal.SIGKILL)


@pytest.mark.parametrize("name", ["SIGHUP", "SIGINT", "SIGTERM", "SIGKILL"])
def test_a_signal_ends_the_job_and_leaves_nothing(name):
    with running("setsid sleep 100 & sleep 100 &") as job:
        job.send_signal(signal.Signals[name])
        assert job.wait(20) == -signal.Signals[name]


def test_other_signals_are_passed_on():
    with running("sleep 100 & trap 'echo got; kill $!; exit 0' USR1") as job:
        job.send_signal(signal.SIGUSR1)
        assert (job.stdout.read(), job.wait(20)) == ("got\ngot\n", 0)


def test_control_c_on_a_terminal():
    keyboard, terminal = pty.openpty()

    def take_terminal():
        os.close(os.open(os.ttyname(terminal), os.O_RDWR))

    script = "sleep 100 & trap 'echo got; kill $!; exit 0' INT"
    with running(script, stdin=terminal, preexec_fn=take_terminal) as job:
        os.write(keyboard, b"\x03")
        assert (job.stdout.read(), job.wait(20)) == ("got\ngot\n", -signal.SIGINT)
    os.close(keyboard)
    os.close(terminal)
