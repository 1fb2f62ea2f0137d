"""Networks that drop, reset, delay and damage. MODEX_FLAKY_JOBS=1000 runs the long form.

These jobs mostly wait, so all start together, and each test looks at its own."""

import os
import random
import re
import shlex
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from harness import BUILD, ROOT, ok, our_lines, python_rank
from staging import EXEC, LINKS, PEERS_ONLY, RESET, SHELL, SUBSETS, TCP, staged

FLAKY_JOBS = int(os.environ.get("MODEX_FLAKY_JOBS", "16"))
HOMES = {"library": [], "exec": EXEC}
MEND_N2 = "set +e; (until [ -e /run/cluster/cut ]; do sleep 0.1; done; sleep 4; unbar n2) &"
DAMAGE = "'@th,1600,32 set 0x55555555'"


def on(host, script):
    """A step of the program "links": the host runs the script, and the others wait in a fence."""
    return f"[ $(hostname) != {host} ] || bash -c {shlex.quote(SHELL + script)}"


def trouble(host, verdict, seconds):
    return f"bar {host} {PEERS_ONLY} '{verdict}'; sleep {seconds}; unbar {host}"


def while_all_sleep(verdict, seconds):
    return f"{on('n1', trouble('n1', verdict, seconds))} & sleep {seconds + 1}; wait"


def at_the_start(verdict, seconds):
    return f"bar n1 {PEERS_ONLY} '{verdict}'; (sleep {seconds}; unbar n1) &"


def steps(home, *words, **options):
    return staged("", *home, LINKS, "steps", "1:100", *words, "3:3000", **options)


def jobs_of(home):
    lossy = (
        "for n in n1 n2 n3; do bar $n 'ip saddr 192.0.2.0/25 numgen random mod 100 < 15' drop; done"
    )
    short = {"MODEX_LINK_TIMEOUT": 3}
    large = "ip saddr 192.0.2.0/25 meta length > 600"
    return {
        "short outage": lambda: steps(home, while_all_sleep("drop", 8)),
        "long outage": lambda: steps(home, while_all_sleep("drop", 25)),
        "outage in a round": lambda: steps(
            home, on("n2", f"bar n1 {PEERS_ONLY} drop; (sleep 8; unbar n1) &")
        ),
        "resets": lambda: steps(home, while_all_sleep(RESET, 5)),
        "idle past the limit": lambda: steps(home, while_all_sleep("drop", 9), env=short),
        "silent start": lambda: staged(at_the_start("drop", 10), *home, LINKS, "transport"),
        "loss": lambda: staged(lossy, *home, LINKS, "transport", timeout=200),
        "delay": lambda: staged(
            f"{sys.executable} {ROOT}/tests/overlay/delay_line.py v2 0.4 >/dev/null 2>&1",
            *[*home, LINKS, "transport"],
        ),
        "damage once": lambda: staged(
            f"bar n2 '{large} limit rate 1/hour burst 1 packets counter' {DAMAGE}",
            *[*home, SUBSETS, "popular", 50_000],
            after="on n2 nft list ruleset | grep -o 'counter packets [0-9]*'",
        ),
        "damage": lambda: staged(f"bar n2 '{large}' {DAMAGE}", *home, SUBSETS, "popular", 50_000),
        "dropped": lambda: staged(f"bar n1 {PEERS_ONLY} drop", *home, LINKS, "transport"),
    }


def cut_off_at_the_end():
    cut = on("n1", f"bar n1 {PEERS_ONLY} drop")
    script = f"""
        init1(); barrier(); finalize()
        time.sleep(2)  # for the others to acknowledge the barrier
        os.system({cut!r}); time.sleep(1)"""
    return staged("", *EXEC, *python_rank(script))


def failing_after_finalize():
    """The task's process group is killed with it, as by Slurm's cgroups."""
    cut = f"bar n2 {PEERS_ONLY} '{RESET}'; touch /run/cluster/cut"
    script = f"""
        init1(); barrier()
        if RANK == 0: time.sleep(1); os.system({on("n1", cut)!r})
        barrier(); finalize(); say(f"done {{RANK}}")
        os._exit(3 if RANK == 0 else 0)"""
    task = ["bash", "-c", 'setsid "$@" & wait $!; s=$?; kill -9 -- -$! 2>/dev/null; exit $s', "-"]
    job = [*task, *EXEC, *python_rank(script)]
    return staged(MEND_N2, *job, hosts=(0, 1), launcher="srun-pmi2")


def timing_out_without(host):
    """The time-out comes long before MODEX_LINK_TIMEOUT. The launcher has lost that host too."""
    return steps(EXEC, on(host, "ip link set eth0 down"), env={"MODEX_TIMEOUT": 4})


def end_is_lost():
    cut = on("n1", f"sleep 1; bar n2 {PEERS_ONLY} '{RESET}'; touch /run/cluster/cut")
    job = [*EXEC, "sh", "-c", f'"$@" && {{ {cut}; }}', "-", SUBSETS, "popular", 5000]
    return staged(MEND_N2, *job, hosts=(0, 1))


def goodbye_is_lost():
    """The root's last message gets through, and all that answers it is reset."""
    rule = f"bar n1 {PEERS_ONLY} 'ct state established {RESET}'; touch /run/cluster/cut"
    script = f"""
        import ctypes, os, time
        library, job = ctypes.CDLL("{BUILD}/lib/libmodex.so"), ctypes.c_void_p()
        assert library.modex_init(ctypes.byref(job)) == 0
        if library.modex_rank(job) == 0: time.sleep(1); os.system({on("n1", rule)!r})
        assert library.modex_finalize(job) == 0"""
    job = [sys.executable, "-c", textwrap.dedent(script)]
    return staged(MEND_N2.replace("n2", "n1"), *job, hosts=(0, 1), launcher="ssh-folder")


def failed_arp():
    """The first dial comes just before a look-up that is under way gives up."""
    table = "add table arp a; add chain arp a in { type filter hook input priority 0; }"
    rule = "add rule arp a in arp saddr ip 192.0.2.2 drop"
    setup = f"""on n1 "nft '{table}; {rule}'"; (sleep 8; on n1 nft flush ruleset) &"""
    late = '[ $(hostname) != n2 ] || { echo >/dev/udp/192.0.2.1/9; sleep 2.6; }; exec "$@"'
    return staged(setup, "bash", "-c", late, "-", LINKS, "transport", hosts=(0, 1))


def behind_a_proxy():
    table = "add table ip r; add chain ip r o { type nat hook output priority -100; }"
    rule = "add rule ip r o tcp dport 7000 meta mark != 7 redirect to :7999"
    proxy = f"{sys.executable} {ROOT}/tests/overlay/idle_proxy.py 7999 192.0.2.1 7000 23"
    setup = f"""on n2 "nft '{table}; {rule}'"; on n2 {proxy} >/dev/null 2>&1"""
    job = [LINKS, "steps", "1:100", "sleep 27", "1:100"]
    return staged(setup, *job, hosts=(0, 1), env=TCP | {"MODEX_PORTS": 7000})


JOBS = {(name, home): job for home in HOMES for name, job in jobs_of(HOMES[home]).items()}
JOBS["cut off at the end", "exec"] = cut_off_at_the_end
JOBS = {(job.__name__, ""): job for job in (behind_a_proxy, end_is_lost, failed_arp)} | JOBS
JOBS |= {("time-out", host): partial(timing_out_without, host) for host in ("n1", "n3")}
JOBS["goodbye is lost", "library"] = goodbye_is_lost
JOBS["failing after finalize", "exec"] = failing_after_finalize


@pytest.fixture(scope="module")
def started():
    with ThreadPoolExecutor(8) as pool:
        yield {key: pool.submit(job) for key, job in JOBS.items()}


@pytest.fixture(params=HOMES)
def outcome(request, started):
    return lambda name: started[name, request.param].result()


@pytest.mark.parametrize("name", ["short outage", "outage in a round", "resets"])
def test_a_job_goes_on_without_a_word(outcome, name):
    done = outcome(name)
    assert (ok(done), our_lines(done)) == ("ok 3\n", [])


def test_a_long_outage_gets_a_notice(outcome):
    done = outcome("long outage")
    assert ok(done) == "ok 3\n"
    assert sorted(line.partition(" for 15 s")[0] for line in our_lines(done)) == [
        "n1 has had no answer from n2, n3",
        "n2 has had no answer from n1",
    ]


def test_the_limit_counts_only_while_a_host_is_needed(outcome):
    assert ok(outcome("idle past the limit")) == "ok 3\n"


@pytest.mark.parametrize("name", ["silent start", "loss", "delay"])
def test_a_bad_start_costs_no_feature(outcome, name):
    assert ok(outcome(name)) == "tcp 3\nok 3\n"


def test_a_damaged_card_is_sent_again(outcome):
    assert ok(outcome("damage once")) == "ok 3\ncounter packets 1\n"


def test_damage_that_goes_on_is_an_error(outcome):
    done = outcome("damage")
    assert done.returncode == 1
    assert "what n1 sends to n2 is damaged on the way" in done.stderr


def test_a_fallback_is_one_line_with_the_cause_and_the_cure(outcome):
    done = outcome("dropped")
    (line,) = our_lines(done)
    assert ok(done) == "launcher 3\nok 3\n"
    assert re.match(r"n2 cannot reach n1 \(192.0.2.1:\d+: no answer\).*MODEX_PORTS", line)


def test_a_silent_host_that_nobody_needs_holds_no_task_back(started):
    done = started["cut off at the end", "exec"].result()
    assert (ok(done), our_lines(done)) == ("", [])


def test_a_rank_that_fails_after_finalize_takes_no_round_with_it(started):
    done = started["failing after finalize", "exec"].result()
    assert (done.returncode, sorted(done.stdout.splitlines())) == (3, ["done 0", "done 1"])


@pytest.mark.parametrize("host", ["n1", "n3"])
def test_a_time_out_ends_a_job_whose_host_is_cut_off(started, host):
    done = started["time-out", host].result()
    assert done.returncode == 1 and "timed out" in our_lines(done)[0]


def test_a_host_that_misses_the_jobs_end_does_not_wait_for_it(started):
    assert ok(started["end_is_lost", ""].result()) == "ok 2\n"


def test_a_root_does_not_wait_for_a_host_whose_goodbye_was_lost(started):
    assert ok(started["goodbye is lost", "library"].result()) == ""


def test_a_failed_arp_look_up_is_no_refusal(started):
    assert ok(started["failed_arp", ""].result()) == "tcp 2\nok 2\n"


def test_a_proxy_that_closes_idle_connections_kills_nobody(started):
    assert ok(started["behind_a_proxy", ""].result()) == "ok 2\n"


@pytest.mark.parametrize("limit", ["-Sn 40", "-n 128"])
def test_links_leave_descriptors_for_the_tables(limit):
    job = ["sh", "-c", f'ulimit {limit}; exec "$@"', "-", LINKS, "alltoall", 5000]
    assert ok(staged("", *job, hosts=range(20), env=TCP)) == "ok 20\n"


def test_a_burst_at_a_short_backlog_costs_no_feature():
    tiny = (
        "on n1 sysctl -q net.core.somaxconn=1; on n1 sysctl -qe net.ipv4.tcp_syn_linear_timeouts=0"
    )
    assert ok(staged(tiny, LINKS, "transport", hosts=range(24))) == "tcp 24\nok 24\n"


def test_a_path_that_drops_large_packets_is_used_with_small_ones():
    jumbo = "for n in n1 n2; do on $n ip link set eth0 mtu 9000 gso_max_segs 1; done"
    done = staged(jumbo, LINKS, "steps", "2:100000", hosts=(0, 1), env=TCP)
    assert ok(done) == "ok 2\n"


@pytest.mark.parametrize("victim", ["n1", "n2"])
def test_a_hub_that_dies_with_unread_bytes_is_named_by_evidence(victim):
    """Its kernel resets the link, as a firewall might. The limit of 300 s is far off."""
    kill = on(victim, "(kill -STOP $RANK_PID; sleep 1; kill -9 $RANK_PID) & sleep 0.2")
    unseen = ["sh", "-c", 'RANK_PID=$$ exec "$@"', "-"]
    job = [*unseen, LINKS, "steps", "1:100", kill, "100000000:100"]
    done = staged("set +e", *job, hosts=(0, 1), launcher="ssh-folder", timeout=30)
    assert f"on {victim} ended, and its host's hub with it" in done.stderr


def test_blame_needs_no_common_clock():
    """Rank 1 exits as soon as rank 0 is gone, on a host whose clock is far behind."""
    script = """
        import fcntl
        init1()
        lock = open(os.environ["TMPDIR"] + "/lock", "w")
        if RANK == 0: fcntl.flock(lock, fcntl.LOCK_EX)
        barrier()
        if RANK == 0: time.sleep(0.2); os.kill(os.getpid(), 9)
        fcntl.flock(lock, fcntl.LOCK_EX)
        os._exit(1)"""
    skewed = ["sh", "-c", 'exec unshare --time --monotonic $((9000 - 4000 * PMI_RANK)) --fork "$@"']
    for _ in range(3):
        done = staged("", *skewed, "-", *EXEC, *python_rank(script), hosts=(0, 1))
        assert our_lines(done) == [
            "rank 0 on n1 was killed by signal 9 (SIGKILL) without finalizing"
        ]


def test_other_hosts_have_their_whole_grace(tmp_path):
    """Hydra drops the output that it still holds when a task crashes, so a file tells."""
    saved = tmp_path / "saved"
    script = f"""
        import signal
        signal.signal(signal.SIGTERM, lambda *_: (time.sleep(5), os.mkdir("{saved}"), os._exit(0)))
        init1(); barrier()
        if RANK == 0: time.sleep(0.3); os.kill(os.getpid(), signal.SIGSEGV)
        time.sleep(60)"""
    done = staged("", *EXEC, "--grace", 20, *python_rank(script), hosts=(0, 1))
    assert saved.exists()
    assert our_lines(done) == ["rank 0 on n1 was killed by signal 11 (SIGSEGV) without finalizing"]


SNIFFER = """
import socket, sys
tap = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, socket.htons(3))
tap.bind(("v2", 0))
with open(sys.argv[1], "wb", 0) as out:
    while packet := tap.recv(70000):
        if bytes([192, 0, 2, 254]) not in packet[26:34]:
            out.write(packet)
"""


def test_nothing_crosses_a_link_in_the_clear(tmp_path):
    seen = tmp_path / "packets"
    sniff = f"{sys.executable} -c {shlex.quote(SNIFFER)} {seen} &"
    sniff += f" until [ -e {seen} ]; do sleep 0.05; done"
    done = staged(sniff, *EXEC, LINKS, "leave", "a telltale reason", hosts=(0, 1))
    assert our_lines(done) == ["rank 1 on n2 left the job: a telltale reason"]
    assert len(seen.read_bytes()) > 1000
    assert b"telltale" not in seen.read_bytes()


def weather(dice):
    """Outages, resets and loss at random hosts. Before the links stand, a refusal would be one."""
    script = []
    for _ in range(dice.randint(1, 4)):
        host, seconds = dice.choice(["n1", "n2", "n3"]), round(dice.uniform(0.2, 2.4), 1)
        reset = f"ct state established {RESET}"
        verdict = dice.choice(["drop", reset, "numgen random mod 100 < 15 drop"])
        script += [trouble(host, verdict, seconds), f"sleep {dice.uniform(0, 0.3):.2f}"]
    return f"(set +e; {'; '.join(script)}) >/dev/null 2>&1 &"


def flaky_job(seed):
    dice = random.Random(seed)
    launcher = dice.choice(["hydra4", "hydra4", "ssh-folder"])
    late = f"[ $(hostname) != n{dice.randint(1, 3)} ] || sleep {dice.choice([0, 0, 1, 4])}"
    work = dice.choice(
        [
            [LINKS, "steps", *["20:3000", "sleep 0.4"] * 4],
            [LINKS, "steps", "3:300000", "sleep 2", "1:1"],
            [LINKS, "alltoall", 50_000],
            [SUBSETS, "halves"],
            [SUBSETS, "popular", 50_000],
        ]
    )
    job = ["sh", "-c", f'{late}; exec "$@"', "-", *dice.choice([[], EXEC]), *work]
    done = staged(weather(dice), *job, hosts=(0, 0, 1, 2), launcher=launcher, env=TCP, timeout=200)
    good = done.returncode == 0 and done.stdout == "ok 4\n"
    return None if good else f"seed {seed}: {done.returncode}\n{done.stdout}{done.stderr}"


def test_jobs_in_random_weather_all_succeed():
    with ThreadPoolExecutor(16) as pool:
        failures = list(filter(None, pool.map(flaky_job, range(FLAKY_JOBS))))
    assert not failures, "\n".join(failures)
