"""modex status, beside real jobs. Each runs in a network namespace or cluster of its own, where
no other test's job shows."""

import json
import os
import re
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

from harness import (
    APART,
    BUILD,
    MODEX,
    ROOT,
    build_with_mpi,
    have_namespaces,
    in_cluster,
    launch_command,
    need,
    need_peers,
    ok,
    program,
    python_rank,
    run,
)

# "await N PATTERN [ON]" asks until N lines of the answer match.
HELPERS = f"""
    m={shlex.quote(str(MODEX))} fault={shlex.quote(str(program("fault")))}
    on() {{ "$CLUSTER_RSH" "$@"; }}
    await() {{ until [ "$($3 $4 $m status | grep -cE "$2")" = "$1" ]; do sleep 0.05; done; }}
    pid_of() {{ $2 $3 $m status | awk -v rank=$1 '$1 == rank {{ print $3 }}'; }}
"""


def script(text):
    return ["bash", "-c", textwrap.dedent(HELPERS) + textwrap.dedent(text)]


def apart(text):
    need(have_namespaces(), "user and network namespaces")
    own_processes = ["--pid", "--fork", "--kill-child", "--mount-proc"]
    text = "ip link set lo up 2>/dev/null\n" + textwrap.dedent(text)
    return run(*APART, *own_processes, *script(text))


def launched(launcher, hosts, command, text, **options):
    """Runs `text` beside a job, whose launcher is $job."""
    with tempfile.TemporaryDirectory() as folder:
        launch = launch_command(launcher, hosts, folder)
        need_peers(launch)
        start = f"{shlex.join(map(str, launch))} {command} >&2 & job=$!\n"
        whole = script(start + textwrap.dedent(text))
        return in_cluster(max(hosts) + 1, *whole, slurm=launcher.startswith("srun"), **options)


def only_job(done):
    (job,) = json.loads(ok(done))["jobs"]
    return job


def places(ranks):
    return [(rank["rank"], rank["host"]) for rank in ranks]


def test_without_a_job():
    assert re.fullmatch(r"you have no job on \S+\n", ok(apart("$m status")))
    assert json.loads(ok(apart("$m status --json"))) == {"jobs": []}


@pytest.mark.parametrize("words", [["--jason"], ["7"]])
def test_mistakes(words):
    done = run(MODEX, "status", *words)
    assert (done.returncode, done.stdout) == (2, "") and "modex status --help" in done.stderr


def test_a_job_of_modex_run_that_waits_for_a_stopped_rank():
    done = apart("""
        $m run -n 3 $fault sleep100000 1 & job=$!
        await 2 ' waiting'; late=$(pid_of 1); kill -STOP $late; await 1 stopped
        $m status | sed -E "s/ $late +/ LATE /; s/  [0-9]{2,} +/  PID /; s/[0-9.]+ s$/T s/"
        readlink /proc/$late/exe; kill -KILL $late; wait""")
    host = os.uname().nodename
    heading, *rest = (" ".join(line.split()) for line in ok(done).splitlines())
    assert re.fullmatch("job [0-9a-f]{16}: 3 ranks on 1 host, running", heading)
    assert rest == [
        "RANK HOST PID STATE",
        f"0 {host} PID waiting",
        f"1 {host} LATE connected, stopped",
        f"2 {host} PID waiting",
        "open round: libmodex fence of 3 ranks, for T s",
        f"missing: rank 1 on {host}",
        str(program("fault")),
    ]


def test_ranks_that_never_connect_or_have_ended():
    job = only_job(
        apart("""
        $m run -n 1 true : -n 1 sleep 100 & job=$!
        await 1 exited; await 1 ' [0-9]+ +not connected'; $m status --json; kill $job; wait""")
    )
    states = [(rank["state"], rank["status"]) for rank in job["ranks"]]
    assert (states, job["rounds"]) == ([("exited", 0), ("not connected", None)], [])


def test_a_lost_rank_is_not_missing():
    done = apart("""
        late="$fault sleep100000"
        $m run --survive -n 1 $fault sleep0 : -n 1 $late 1 : -n 1 $late 2 >&2 &
        job=$!; await 1 ' waiting'; kill -KILL $(pid_of 2); await 1 lost
        $m status --json; kill $job; wait""")
    ranks = only_job(done)["ranks"]
    assert [(rank["signal"], rank["lost"]) for rank in ranks[1:]] == [(None, False), (9, True)]
    assert all(rank["rank"] != 2 for each in only_job(done)["rounds"] for rank in each["missing"])


def test_a_shrink_that_waits_for_a_rank():
    shrink = f"""
        import ctypes
        library, job = ctypes.CDLL("{BUILD}/lib/libmodex.so"), ctypes.c_void_p()
        library.modex_init(ctypes.byref(job))
        library.modex_shrink(job, ctypes.byref(ctypes.c_void_p()))"""
    done = apart(
        f"$m run --survive -n 1 {shlex.join(python_rank(shrink))} : -n 1 sleep 100 & job=$!\n"
        "await 1 ' waiting'; $m status --json; kill $job; wait"
    )
    (waiting,) = only_job(done)["rounds"]
    assert (waiting["kind"], [rank["rank"] for rank in waiting["missing"]]) == ("shrink", [1])


def test_stopped_hubs_are_named_and_hide_no_other_job():
    done = apart("""
        for i in 0 1 2; do $m run -n 1 sleep 100 & jobs[i]=$!; done
        await 3 'not connected'; kill -STOP ${jobs[0]} ${jobs[2]}
        until [ $(cat /proc/{${jobs[0]},${jobs[2]}}/status | grep -c '^State:.T') = 2 ]; do :; done
        $m status --json; echo $? ${jobs[0]} ${jobs[2]} >&2
        kill -CONT ${jobs[@]}; await 3 'not connected'; kill ${jobs[@]}; wait""")
    status, *stopped = map(int, done.stderr.splitlines()[0].split())
    jobs = json.loads(ok(done))["jobs"]
    silent = sorted(job["hub_pid"] for job in jobs if job["state"] == "unknown")
    assert (status, silent, len(jobs)) == (1, sorted(stopped), 3)


def test_asking_without_pause_disturbs_no_round():
    done = launched(
        "ssh-folder",
        (0, 0, 1, 2),
        "bash -c 'for i in 1 2 3 4 5; do MODEX_SECRET=$MODEX_SECRET$i $0 sleep100 2; done' $fault",
        """
        while kill -0 $job 2>/dev/null; do on n2 $m status; on n3 $m status; done; wait $job""",
    )
    assert "4 ranks on 3 hosts" in ok(done)
    assert re.findall(r"^\d (\w+)", done.stderr, re.M) == ["MODEX_OK"] * 20


@pytest.mark.parametrize(
    ("launcher", "wrapper"), [("ssh-folder", ""), ("hydra4", "$m exec")], ids=["libmodex", "exec"]
)
def test_any_host_shows_the_whole_job(launcher, wrapper):
    done = launched(
        launcher,
        (0, 1, 2, 0, 1, 2),
        f"{wrapper} $fault sleep100000 2 5",
        """
        await 4 ' waiting' on n2; on n2 $m status --json
        for rank in 0 1 2 3 4 5; do readlink /proc/$(pid_of $rank on n1)/exe; done >&2""",
    )
    job = only_job(done)
    assert done.stderr.splitlines()[:6] == [str(program("fault"))] * 6
    assert places(job["ranks"]) == [(rank, f"n{rank % 3 + 1}") for rank in range(6)]
    (fence,) = job["rounds"]
    assert (fence["kind"], fence["size"], fence["unknown"]) == ("fence", 6, [])
    assert places(fence["missing"]) == [(2, "n3"), (5, "n3")]
    links = [
        sorted((link["to"], link["kind"], link["state"]) for link in host["links"])
        for host in job["hosts"]
    ]
    to_root = [("n1", "parent", "up")]
    assert links == [[("n2", "child", "up"), ("n3", "child", "up")], to_root, to_root]


def test_a_host_whose_hub_is_stopped_is_unknown_and_not_missing():
    done = launched(
        "ssh-folder",
        (0, 1, 2),
        "$fault sleep100000 1",
        "await 2 ' waiting' on n1; kill -STOP $(pid_of 2 on n1); on n1 $m status",
    )
    assert "  the hub on n3 does not answer\n" in ok(done)
    assert "    missing: rank 1 on n2\n    unknown: rank 2 on n3\n" in done.stdout


def test_a_job_that_is_still_joining():
    late = "sh -c '[ $MODEX_RANK = 2 ] && exec sleep 100; exec $0 sleep0' $fault"
    done = launched("ssh-folder", (0, 1, 1), late, "await 1 'of rank 2' on n1; on n1 $m status")
    assert re.fullmatch(
        r"job of 3 ranks, joining; its hub here is process (\d+)\n  no sign yet of rank 2\n"
        r".*\n  0 +n1 +\1 +joining\n",
        ok(done),
    )


def test_through_the_launcher_only_this_host_is_known():
    done = launched(
        "hydra4",
        (0, 0, 1),
        "$m exec $fault sleep100000 1",
        "await 1 ' waiting' on n1; on n1 $m status --json",
        env={"MODEX_TRANSPORT": "launcher"},
    )
    job = only_job(done)
    assert (job["transport"], job["ranks"][2]["state"]) == ("launcher", "unknown")


def test_an_mpi_that_waits_for_a_rank_that_has_not_started_it():
    mpi = build_with_mpi("mpich4", ROOT / "tests/mpi/allreduce.c")
    done = apart(f"""
        $m run -n 1 {mpi} : -n 1 sleep 100 & job=$!
        await 1 ' waiting'; $m status --json; kill $job; wait""")
    (barrier,) = only_job(done)["rounds"]
    assert (barrier["door"], [rank["rank"] for rank in barrier["missing"]]) == ("PMI", [1])


def test_another_user_is_refused():
    need(shutil.which("setpriv") and os.access("/usr/bin/python3", os.X_OK), "setpriv")
    ask = """
import re, socket, struct
name = re.search(r"@(modex-[0-9a-f]{16})$", open("/proc/net/unix").read(), re.M)[1]
hub = socket.socket(socket.AF_UNIX)
hub.connect("\\0" + name)
try:
    hub.sendall(struct.pack("<2sBB5IQ", b"MX", 2, 61, 0, 0, 0, 0, 0, 0))
except BrokenPipeError:
    pass
print(hub.recv(4096)[32:].decode())"""
    with tempfile.TemporaryDirectory() as public:
        Path(public).chmod(0o755)
        shutil.copy(MODEX, public)
        other = "setpriv --reuid=65534 --regid=65534 --clear-groups"
        done = in_cluster(
            1,
            *script(f"""
                $m run -n 1 sleep 100 & await 1 'not connected'
                {other} {public}/modex status; {other} /usr/bin/python3 -c "$1" """),
            "bash",
            ask,
        )
    assert ok(done).splitlines() == [
        "you have no job on head; other users' jobs are shown only to them",
        "the hub refuses another user",
    ]
