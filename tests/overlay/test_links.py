"""The TCP links between hubs: how hosts find each other, what crosses, and what breaks."""

import json
import os
import re
import sys

import pytest

from harness import (
    LAUNCHERS,
    MODEX,
    ON_BOTH_TRANSPORTS,
    ROOT,
    SANITIZED,
    in_cluster,
    lines,
    need,
    need_peers,
    ok,
    our_lines,
    program,
    under,
)
from staging import EXEC, LINKS, RESET, SUBSETS, TCP, staged

ROUNDS, API = program("rounds"), program("api")
HOMES = pytest.mark.parametrize("home", [[], EXEC], ids=["library", "exec"])


@HOMES
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_hosts_link_with_no_setting(launcher, home):
    assert ok(under(launcher, *home, LINKS, "transport")) == "tcp 2\nok 4\n"


@HOMES
@pytest.mark.parametrize("protocol", ["pmi1", "pmi2"])
def test_the_launcher_serves_one_barrier_and_nothing_after_it(tmp_path, home, protocol):
    def requests(rounds):
        log = tmp_path / f"{rounds}.log"
        env = {"REQUEST_LOG": log, "MODEX_BACKEND": protocol}
        mock = [sys.executable, "-S", ROOT / "tests/flawed_launcher.py", 4, "two-hosts"]
        ok(in_cluster(2, *mock, *home, ROUNDS, rounds, 5000, env=env))
        return log.read_text().splitlines()

    def count(log, commands):
        return len([line for line in log if re.search(f'"cmd": "(kvs-)?({commands})"', line)])

    few, many = requests(0), requests(200)
    assert count(many, "barrier_in|fence") == 4
    assert count(many, "put") == count(few, "put") > 0
    # Each hub gets the contact info, unless rank 0 runs it. An absent key confirms a PMI-2 barrier.
    assert count([line for line in many if "mx-absent" not in line], "get") in (1, 2)


NETWORKS = {
    "a shared useless address first": """for n in n1 n2 n3; do on $n 'ip addr flush eth0
        ip addr add 172.17.0.1/16 dev eth0; ip addr add 192.0.2.${HOSTNAME#n}/24 dev eth0'; done""",
    "an address that swallows packets": """on n1 'ip addr flush eth0
        ip addr add 198.51.100.1/24 dev eth0; ip addr add 192.0.2.1/24 dev eth0'
        for n in n2 n3; do on $n ip route add default via 192.0.2.254; done
        bar n1 'ip daddr 198.51.100.1' drop""",
    "IPv6 alone": """for n in 1 2 3; do on n$n ip addr add 2001:db8::$n/64 dev eth0 nodad
        bar n$n 'ip saddr != 192.0.2.254' drop; done""",
}


@pytest.mark.parametrize("network", NETWORKS)
def test_hosts_find_the_way_that_works(network):
    assert ok(staged(NETWORKS[network], LINKS, "transport", env=TCP)) == "tcp 3\nok 3\n"


BARRIERS = {
    "refused": (f"bar n1 'ip saddr != 192.0.2.254' '{RESET}'", "refused"),
    "prohibited": (
        "bar n1 'ip saddr != 192.0.2.254' 'reject with icmp host-prohibited'",
        "No route",
    ),
    "one pair": (f"bar n1 'ip saddr 192.0.2.3' '{RESET}'", "refused"),
}


@HOMES
@pytest.mark.parametrize("barrier", BARRIERS)
def test_hosts_that_cannot_link_go_through_the_launcher(home, barrier):
    rule, cause = BARRIERS[barrier]
    done = staged(rule, *home, LINKS, "transport")
    assert ok(done) == "launcher 3\nok 3\n"
    (line,) = our_lines(done)
    assert re.match(f"n[23] cannot reach n1.*{cause}.*goes through its launcher", line)


def test_the_doctor_says_why():
    done = staged(BARRIERS["one pair"][0], MODEX, "doctor", "--json")
    report = json.loads(done.stdout)
    assert '"transport": "launcher"' in json.dumps(report)
    assert re.search(r"n3 cannot reach n1.*192\.0\.2\.1:\d+", json.dumps(report))


@HOMES
def test_demanding_links_makes_that_an_error_that_names_the_hosts(home):
    done = staged(BARRIERS["one pair"][0], *home, ROUNDS, 1, 1, env=TCP)
    assert done.returncode not in (0, 124)
    assert re.search("MODEX_TRANSPORT is tcp, but .*n3 cannot reach n1", done.stderr)


def test_two_leaves_that_cannot_link_talk_through_the_tree():
    rules = "bar n2 'ip saddr 192.0.2.3' drop; bar n3 'ip saddr 192.0.2.2' drop"
    assert ok(staged(rules, LINKS, "alltoall", 50_000, env=TCP)) == "ok 3\n"


OWN_SOCKETS = "ss -Htnap | grep -E '\"(links|modex.*)\"' | grep -v hydra_pmi_proxy || true"


@HOMES
def test_only_the_root_listens_and_the_ports_are_the_given_ones(home):
    rule = "bar n1 'ip saddr != 192.0.2.254 tcp dport != 7001' drop"
    done = staged(rule, *home, LINKS, "steps", OWN_SOCKETS, env=TCP | {"MODEX_PORTS": "7001-7009"})
    assert ok(done).count("LISTEN") == 1
    assert re.findall(r"192.0.2.1:(\d+)", done.stdout) == ["7001"] * done.stdout.count("\n", 0, -1)


@pytest.mark.skipif(SANITIZED, reason="the leak check cannot run under strace")
def test_the_launcher_transport_opens_no_port(tmp_path):
    trace = ["strace", "-ff", "-e", "trace=socket", "-o", tmp_path / "trace"]
    need_peers(trace)
    for transport, opens in (("launcher", False), ("tcp", True)):
        ok(under("hydra4", *trace, LINKS, "transport", env={"MODEX_TRANSPORT": transport}))
        assert any("AF_INET" in path.read_text() for path in tmp_path.iterdir()) == opens


def test_an_interface_can_be_chosen():
    second = (
        """for n in 1 2 3; do on n$n ip addr add 198.51.100.$n/24 dev eth0 label eth0:ib; done"""
    )
    done = staged(second, LINKS, "steps", OWN_SOCKETS, env=TCP | {"MODEX_INTERFACE": "ib*,*:ib"})
    assert ok(done).count("198.51.100.1:") >= 5 and "192.0.2.1:" not in done.stdout
    done = staged("", ROUNDS, 1, 1, env=TCP | {"MODEX_INTERFACE": "ib0"})
    assert "on n1, no interface that MODEX_INTERFACE=ib0 names has an address" in done.stderr


STRANGER = """
import os, socket, sys, time
def connect():
    while True:
        try:
            return socket.create_connection(("n1", 7000))
        except OSError:
            time.sleep(0.01)
silent = [connect() for _ in range(100)]
stalled = [connect() for _ in range(100)]
for each in stalled:
    each.send(b"m")
heard = b""
for size in (1, 16, 64, 100, 4096, 100000):
    each = connect()
    each.settimeout(0.1)
    try:
        each.sendall(os.urandom(size))
        heard += each.recv(1000)
    except OSError:
        pass
print("heard", len(heard), flush=True)
open(sys.argv[1], "w").close()
time.sleep(60)
"""


@HOMES
def test_a_stranger_learns_nothing_and_harms_nobody(tmp_path, home):
    """The other hosts start once the stranger has done its worst at the root's port."""
    (tmp_path / "stranger.py").write_text(STRANGER)
    stranger = f"{sys.executable} {tmp_path}/stranger.py {tmp_path}/done &"
    wait = f'[ $PMI_RANK = 0 ] || until [ -e {tmp_path}/done ]; do sleep 0.05; done; exec "$@"'
    job = ["sh", "-c", wait, "-", *home, LINKS, "transport"]
    assert ok(staged(stranger, *job, env=TCP | {"MODEX_PORTS": 7000})) == "heard 0\ntcp 3\nok 3\n"


def test_two_jobs_that_share_ports_and_hosts_do_not_meet():
    ports = {"MODEX_PORTS": "7000-7001"}
    done = staged('"$@" & other=$!', API, "sizes", 3000, after="wait $other", env=TCP | ports)
    assert ok(done) == "ok 3\n" * 2


@HOMES
@pytest.mark.parametrize("host", [1, 3])
def test_a_host_that_is_cut_off_is_named(home, host):
    cut = f"[ $(hostname) != n{host} ] || ip link set eth0 down"
    logged = ["sh", "-c", 'exec "$@" 2>>$TMPDIR/$(hostname)', "-"]
    before = f'trap "rm $TMPDIR/n{host}; cat $TMPDIR/n? >&2" EXIT'
    job = [*logged, *home, LINKS, "steps", cut, "1:1"]
    done = staged(before, *job, env=TCP | {"MODEX_LINK_TIMEOUT": 2}, timeout=30)
    assert done.returncode not in (0, 124)
    assert f"host n{host} (rank {host - 1}) is down or cut off" in done.stderr


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_a_stall_under_a_bare_launcher_is_one_report_that_names_every_rank(launcher):
    job = [program("fault"), "sleep2500", 1, 4]
    done = under(launcher, *job, hosts=(0, 0, 1, 1, 2), env=TCP | {"MODEX_STALL_NOTICE": 1})
    (line,) = our_lines(done)
    assert done.returncode == 0
    assert line.startswith("rank 1 on n1 (connected) and rank 4 on n3 (connected) did not reach")


@pytest.mark.skipif(SANITIZED, reason="too large")
@pytest.mark.parametrize("job", [[API, "tour"], [*EXEC, SUBSETS, "halves"]], ids=["tour", "halves"])
def test_more_hosts_than_the_root_has_links(job):
    assert ok(under("hydra4", *job, hosts=range(40), env=TCP)).endswith("ok 40\n")


def received(*command, hosts, counter="rx_bytes"):
    """The bytes that each host took in during a job."""
    path = f"/sys/class/net/eth0/statistics/{counter}"
    count = f"for n in ${{CLUSTER_HOSTS//,/ }}; do on $n cat {path}; done"
    end, *counts = ok(staged("", *command, hosts=hosts, after=count, env=TCP)).splitlines()
    assert end == f"ok {len(hosts)}"
    return [int(each) for each in counts]


def test_no_host_sends_a_large_rounds_cards_three_times():
    cards = 12 * 100_000
    sent = received(LINKS, "steps", "1:100000", hosts=range(12), counter="tx_bytes")
    assert 2 * cards < max(sent) < 2.5 * cards


def test_an_alltoall_sends_no_empty_messages():
    """One would have 60 bytes, and go through the root in a record of its own."""
    idle, busy = (received(LINKS, "empty-alltoalls", n, hosts=range(12))[0] for n in (0, 200))
    assert (busy - idle) / 200 < 11 * 11 * 60


def test_in_an_alltoall_each_host_receives_its_share():
    share = 7 * 200_000
    assert all(
        share < n < share * 1.2 for n in received(LINKS, "alltoall", 200_000, hosts=range(8))
    )


def test_the_round_limit_of_an_alltoall_counts_one_hosts_share():
    env = TCP | {"MODEX_ROUND_MAX": "4M"}
    assert ok(under("hydra4", LINKS, "alltoall", 200_000, hosts=range(8), env=env)) == "ok 8\n"


def test_only_the_hosts_of_a_subset_carry_its_cards():
    counts = received(SUBSETS, "ends", 1, 1 << 20, hosts=(1, 0, 2, 3))
    assert [n >> 20 for n in counts] == [0, 1, 0, 1]


def test_a_fetched_card_reaches_each_host_once():
    counts = received(SUBSETS, "popular", 1 << 20, hosts=(0, 0, 0, 1, 1, 1, 2))
    assert [n >> 20 for n in counts] == [1, 1, 0]


@pytest.mark.skipif(SANITIZED, reason="sanitizers keep freed memory")
def test_a_broadcast_takes_at_most_three_times_its_card():
    done = under("hydra4", LINKS, "broadcast", 10 << 20, hosts=range(8), env=TCP)
    *peaks, _ = lines(done)
    assert len(peaks) == 8
    assert max(map(int, peaks)) <= 3 * (10 << 10) + 2048


@pytest.mark.skipif(SANITIZED, reason="sanitizers keep freed memory")
def test_rounds_leave_nothing_in_the_hubs_or_the_launcher():
    gauge = "[ $(hostname) = n2 ] || ps -C links,hydra_pmi_proxy,mpiexec.mpich -o rss= | xargs"
    done = under("hydra4", LINKS, "steps", "2000:300", gauge, "20000:300", gauge, hosts=(0, 1))
    before, after = ([int(n) for n in line.split()] for line in ok(done).splitlines()[:2])
    assert len(before) == len(after) == 5
    assert sum(after) <= sum(before) + 256


def test_spent_keys_do_not_burden_later_pmix_fences():
    gauge = "[ $(hostname) = n2 ] || cat /sys/class/net/eth0/statistics/rx_bytes"
    job = [LINKS, "steps", "10:65536", "2:0", gauge, gauge]
    before, after = ok(under("prterun", *job, env={"MODEX_TRANSPORT": "launcher"})).split()[:2]
    assert int(after) - int(before) < 20_000


@ON_BOTH_TRANSPORTS
@HOMES
def test_a_name_is_prompt_after_a_local_peer_has_exited(transport, home):
    done = under("hydra4", *home, LINKS, "name-after-exit", timeout=20)
    assert ok(done) in ["MODEX_OK\n", *["MODEX_UNSUPPORTED\n"] * (transport == "launcher")]


@ON_BOTH_TRANSPORTS
def test_a_rank_that_leaves_gives_its_reason():
    done = under("hydra4", *EXEC, LINKS, "leave", "no fabric")
    assert done.returncode == 1
    assert our_lines(done) == ["rank 3 on n2 left the job: no fabric"]


@HOMES
def test_our_threads_and_the_pmix_server_leave_the_ranks_core(home):
    need(len(os.sched_getaffinity(0)) > 1, "two cores")
    show = """ps -C links,modex-server -L -o pid=,tid= | while read -r process thread; do
        echo $(taskset -cp $thread | sed 's/.*: //') \\
            $(cat /proc/$process/comm) $((process == thread)); done"""
    done = under("hydra4", "taskset", "-c", 0, *home, LINKS, "steps", show, hosts=(0, 0))
    threads = [line.split() for line in ok(done).splitlines()[:-1]]
    bound = {(name, is_main) for cpus, name, is_main in threads if cpus == "0"}
    free = {name for cpus, name, _ in threads if cpus != "0"}
    assert (bound, free) == ({("links", "1")}, {"modex-server" if home else "links"})


@HOMES
@pytest.mark.parametrize("hosts", [(0, 0), (0, 1)], ids=["one host", "two hosts"])
def test_a_subset_that_waits_for_a_member_in_its_last_finalize_names_it(home, hosts):
    done = under("hydra4", *home, LINKS, "finalizing-member", hosts=hosts, timeout=30)
    assert f"rank 1 on n{hosts[1] + 1} is in its last modex_finalize" in done.stdout
