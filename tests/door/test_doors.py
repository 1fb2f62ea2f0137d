"""The hub's doors under modex run, with clients that speak the protocols by hand."""

import os
import re
import socket
import sys

import pytest

from harness import (
    APART,
    MODEX,
    PEERS,
    ROOT,
    SANITIZED,
    have_namespaces,
    lines,
    modex_run,
    need,
    ok,
    our_lines,
    program,
    python_rank,
    run,
)

API = program("api")


def ranks(count, script, *flags, **options):
    return modex_run(count, *flags, *python_rank(script), **options)


def test_pmi1_advertises_the_classic_limits_and_takes_more():
    script = """
        say(init1()["pmi_subversion"], pmi1_line("cmd=get_maxes"))
        assert put("long", "v" * 100_000) == "0"
        assert put("huge", "v" * ((64 << 20) + 1)) != "0"
        assert put("huge", "v" * (65 << 20)) != "0"
        assert put("k" * 512, "v") != "0"
        barrier()
        assert get("long") == "v" * 100_000 and get("huge") is None
        finalize()
    """
    said = "1 cmd=maxes rc=0 kvsname_max=256 keylen_max=64 vallen_max=%d\n"
    assert ok(ranks(1, script)) == said % 1024
    assert ok(ranks(1, script, "--pmi-value-max=64K")) == said % 65536


def test_pmi1_values_keep_spaces_and_come_last():
    script = """
        init1(); put(f"k{RANK}", "a b=c  -"); barrier()
        say(pmi1_line(f"cmd=get kvsname=job key=k{1 - RANK}")); finalize()
    """
    assert lines(ranks(2, script)) == ["cmd=get_result rc=0 value=a b=c  -"] * 2


def test_pmi1_last_put_wins():
    script = """
        init1()
        for turn in range(101):
            value = f"{turn:0{10 if turn % 2 else 5000}}"
            put(f"k{RANK}", "early"); put(f"k{RANK}", value); barrier()
            assert get(f"k{1 - RANK}") == value
            barrier()
        finalize(); say("right")
    """
    assert lines(ranks(2, script)) == ["right"] * 2


def test_pmi1_names_and_unknown_requests():
    script = r"""
        init1()
        for request in ["lookup_name service=s", "publish_name service=s port=p",
                        "publish_name service=s port=q", "lookup_name service=s",
                        "unpublish_name service=s", "lookup_name service=s",
                        "barrier_in group=1:5", "dance"]:
            reply = pmi1(f"cmd={request}")
            say(reply["cmd"], reply["rc"], reply.get("port", "-"))
        say(get("PMI_process_mapping")); finalize()
    """
    assert ok(ranks(1, script)).splitlines() == [
        "lookup_result 1 -",
        "publish_result 0 -",
        "publish_result 1 -",
        "lookup_result 0 p",
        "unpublish_result 0 -",
        "lookup_result 1 -",
        "barrier_out 1 -",
        "error 1 -",
        "(vector,(0,1,1))",
    ]


def test_pmi1_and_pmi2_share_their_keys():
    script = """
        if RANK == 0:
            init1(); put("one", "1"); barrier(); say(get("two")); finalize()
        else:
            say(init2()["size"])
            pmi2("cmd=kvs-put;key=two;value=a b;"); pmi2("cmd=kvs-fence;")
            assert pmi2("cmd=kvs-put;key=cut;value=a;b;")["rc"] != "0"
            say(pmi2("cmd=kvs-get;key=one;")["value"])
            miss = pmi2("cmd=kvs-get;thrid=7;key=-NONEXIST-KEY;")
            say(miss["rc"], miss["found"], miss["thrid"]); pmi2("cmd=finalize;")
    """
    done = ranks(2, script)
    assert (lines(done), done.stderr) == (["0 FALSE 7", "1", "2", "a b"], "")


@pytest.mark.parametrize(
    ("script", "status"),
    [
        (r'init1(); send("cmd=abort exitcode=7 message=no \x1b[2J way\n")', 7),
        (r'init2(); pmi2("cmd=abort;isworld=TRUE;msg=no \x1b[2J way;")', 1),
    ],
)
def test_abort_is_shown_escaped(script, status):
    done = ranks(2, f"if RANK == 1: {script}\ntime.sleep(100)")
    assert done.returncode == status
    assert our_lines(done) == [
        rf"rank 1 on {socket.gethostname()} aborted the job with status {status}: no \x1b[2J way"
    ]


@pytest.mark.parametrize("pieces", ["whole", "bytewise"])
@pytest.mark.parametrize(
    "transcript", sorted((ROOT / "protocol/transcripts").glob("*.txt")), ids=lambda path: path.stem
)
def test_real_clients_get_the_answers_that_they_got_from_real_launchers(transcript, pieces):
    text = transcript.read_text()
    size = len(re.findall(r"^rank \d+$", text, re.MULTILINE))
    done = modex_run(size, sys.executable, ROOT / "tests/replaying_rank.py", transcript, pieces)
    assert sum(map(int, lines(done))) == text.count("\n> ")


def beside_a_good_rank(script):
    """Runs `script`, and then the same process joins an exchange that must succeed."""
    start = f"subprocess.check_call([{str(API)!r}, 'sizes', '5000'])"
    said = lines(ranks(2, f"import subprocess\nif RANK == 1: {script}\n{start}"))
    said.remove("ok 2")
    return said


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ("b'GET / HTTP/1.1'", "(5, 10, 'the hub got no modex frame')"),
        ("hello(b'0' * 32)", '(5, 14, "the hub refuses a client without the job\'s token")'),
        ("hello(b'short')", '(5, 14, "the hub refuses a client without the job\'s token")'),
        ("frame(ARRIVE, 1)", '(5, 14, "the hub refuses a client without the job\'s token")'),
        ("hello(length=1 << 60)", "(5, 5, 'the hub takes at most 1024 bytes"),
    ],
)
def test_a_bad_hello_harms_nobody(message, answer):
    (said,) = beside_a_good_rank(
        f"h = connect_to_hub(); h.send({message}); say(next_frame(h)); h.close()"
    )
    assert said.startswith(answer)


@pytest.mark.parametrize(
    ("message", "answer"),
    [
        ("frame(99)", "(5, 15, 'the hub expects no frame of type 99 here')"),
        ("frame(ARRIVE, 1, body=b'junk')", "(5, 10, 'rank 1 sent a malformed round')"),
        ("frame(ARRIVE, 77)", "(5, 10, 'rank 1 sent a malformed round')"),
        ("frame(ARRIVE, 1, length=1 << 40)", "(5, 5, 'the hub takes at most"),
    ],
)
def test_nonsense_after_the_hello_harms_nobody(message, answer):
    script = f"h = connect_to_hub(); h.send(hello() + {message}); next_frame(h); say(next_frame(h))"
    (said,) = beside_a_good_rank(script)
    assert said.startswith(answer)


@pytest.mark.parametrize(
    "script",
    [
        "held = [connect_to_hub() for _ in range(200)]; held[0].send(hello()[:40])",
        "send('cmd=put kvsname=job key=k val')",
        "flood()",
    ],
    ids=["silent", "mid-message", "never-reads"],
)
def test_a_client_that_stalls_harms_nobody(script):
    assert beside_a_good_rank(script) == []


def test_another_user_is_refused_even_with_the_token():
    need(os.geteuid() == 0, "root, to be another user")
    script = """
        os.seteuid(65534)
        hub = connect_to_hub()
        say(next_frame(hub))
    """
    assert ok(ranks(1, script)) == "(5, 14, 'the hub refuses another user')\n"


@pytest.mark.parametrize("peer", ["", "ompi5", "pmix6"])
def test_another_user_at_the_pmix_port_harms_nobody(peer):
    """Rank 0 connects to its own job's port as another user, before any rank's PMIx_Init."""
    need(os.geteuid() == 0, "root, to be another user")
    need(program("pmix_client").exists(), "libpmix's headers")
    script = f"""
        import subprocess
        uri = next(value for name, value in os.environ.items() if "PMIX_SERVER_URI" in name)
        host, port = uri.partition("://")[2].rsplit(":", 1)
        if RANK == 0:
            os.seteuid(65534)
            idle, talking, gone = (socket.create_connection((host, int(port))) for _ in range(3))
            os.seteuid(0)
            gone.close()
            with contextlib.suppress(ConnectionError):
                talking.send(b"hello" * 100)
                assert talking.recv(1) == b""
            assert idle.recv(1) == b""
        init1(); barrier(); finalize()
        subprocess.check_call([{str(program("pmix_client"))!r}],
                              env=os.environ | {{"LD_PRELOAD": os.environ["CLIENTS"]}})
    """
    library = PEERS / peer / "lib/libpmix.so.2" if peer else "libpmix.so.2"
    need(not peer or library.exists(), peer)
    done = ranks(2, script, env={"MODEX_LIBPMIX": library, "CLIENTS": library}, timeout=20)
    assert (len(lines(done)), done.stderr) == (2, "")


@pytest.mark.skipif(SANITIZED, reason="the leak check cannot run under strace")
def test_a_pmix_finalize_counts_though_the_exit_is_seen_first(tmp_path):
    """Woken by rank 0's end, modex is held up while rank 1 finalizes and exits."""
    need(program("pmix_client").exists(), "libpmix's headers")
    slow = ["strace", "-o", tmp_path / "trace", "-e", "inject=waitid:delay_enter=500ms:when=1..2"]
    done = run(*slow, MODEX, "run", "-n", 2, program("pmix_client"), "linger")
    assert (done.returncode, done.stderr) == (0, "")


def test_a_rank_refuses_the_hub_of_another_user():
    need(os.geteuid() == 0, "root, to be another user")
    # The capability lets that user load libmodex from a clone in a private folder.
    other = ["setpriv", "--reuid=65534", "--inh-caps=+dac_override", "--ambient-caps=+dac_override"]
    done = modex_run(1, *other, program("rounds"), 1, 1)
    assert "MODEX_DENIED: this host's hub belongs to another user" in done.stderr


def test_a_rootless_container_may_join():
    need(have_namespaces(), "user namespaces")
    outer = {"PMIX_SECURITY_MODE": "munge"}
    assert ok(modex_run(2, *APART[:2], API, "sizes", 9, env=outer)) == "ok 2\n"
    script = python_rank("init1(); put(RANK, 'v'); barrier(); say(get(1 - RANK)); finalize()")
    assert lines(modex_run(2, *APART[:2], *script, env=outer)) == ["v", "v"]


@pytest.mark.parametrize(("doors", "backend"), [("native", "native"), ("pmi1", "pmi1")])
def test_doors_can_be_narrowed(doors, backend):
    assert ok(modex_run(2, f"--doors={doors}", API, "layout")) == f"{backend} 0 0\nok 2\n"
    names = {line.partition("=")[0] for line in lines(modex_run(1, f"--doors={doors}", "env"))}
    assert ("MODEX_HUB" in names, "PMI_FD" in names) == (doors == "native", doors == "pmi1")
    assert "PMIX_RANK" not in names


def test_without_libpmix_the_other_doors_work():
    absent = {"MODEX_LIBPMIX": "/absent/libpmix.so.2"}
    done = modex_run(2, API, "sizes", 9, env=absent)
    assert (ok(done), done.stderr) == ("ok 2\n", "")
    demanded = modex_run(2, "--doors=pmix", "true", env=absent)
    assert demanded.returncode == 1
    assert "the PMIx door cannot open" in demanded.stderr
