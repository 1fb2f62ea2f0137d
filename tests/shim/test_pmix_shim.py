"""libmodex-pmix.so with plain PMIx clients that pass for Open MPI 5, and need no launcher."""

import os
import re
import sys
import tempfile
from pathlib import Path

import pytest

from harness import (
    BUILD,
    MODEX,
    ON_BOTH_TRANSPORTS,
    SANITIZED,
    in_cluster,
    lines,
    mock_command,
    modex_run,
    need,
    ok,
    our_lines,
    program,
    run,
    under_mock,
)

SHIM = BUILD / "lib/modex/libmodex-pmix.so"
# The clients that are shared with the door's tests keep what they get.
KEEPS = {"ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":detect_leaks=0"}


@pytest.fixture(autouse=True)
def without_hwlocs_plug_ins(monkeypatch):
    """One of them leaks, and is unloaded before a suppression could name it."""
    if SANITIZED:
        monkeypatch.setenv("HWLOC_PLUGINS_PATH", "/nonexistent")


def client(name="pmix_shim_client"):
    need(SHIM.exists(), "PMIx's headers")
    version = run("pkg-config", "--atleast-version=4.2", "pmix")
    need(version.returncode == 0, "libpmix 4.2")
    return program(f"{name}_on_shim")


def on_two_hosts(*command, **options):
    """Ranks 0 and 2 share a host, and so do 1 and 3."""
    return in_cluster(2, *mock_command(4, "two-hosts", *command), **options)


def quiet(done):
    assert our_lines(done) == []
    return ok(done)


@pytest.mark.parametrize("scenario", ["scopes", "again"])
@ON_BOTH_TRANSPORTS
def test_cards(scenario):
    assert quiet(on_two_hosts(client(), scenario)) == "done: 4 ranks\n"


@pytest.mark.parametrize("scenario", ["overlap", "threads", "packing", "child"])
def test_calls(scenario):
    assert quiet(on_two_hosts(client(), scenario)) == "done: 4 ranks\n"


def test_libpmix_is_opened_for_the_distances_of_network_cards():
    assert quiet(under_mock(2, "none", client(), "distances", env=KEEPS)) == "done: 2 ranks\n"


@pytest.mark.parametrize(
    "scenario", ["subset", "connections", "departed", "group-info", "process-sets"]
)
def test_the_same_answers_as_the_door(scenario):
    ours = on_two_hosts(client("pmix_dynamic"), scenario, env=KEEPS)
    expected = {
        "subset": "card of 3: ok 103\nfence: ok\ncard of 2: ok 102\n",
        "connections": "connect: ok, disconnect: ok\n",
        "departed": "card of 3: absent 0\n",
        "group-info": "ok 201\nok 202\nok 203\n",
        "process-sets": "ok []\n" * 4,
    }
    assert quiet(ours) == expected[scenario]


def test_each_group_has_an_id_of_its_own():
    ids = set(lines(on_two_hosts(client("pmix_dynamic"), "groups", env=KEEPS)))
    assert sorted(line.split()[0] for line in ids) == ["even", "high", "low", "odd"]
    assert len({line.split()[1] for line in ids} - {"0"}) == 4


def test_names():
    assert lines(on_two_hosts(client("pmix_client"), "names", env=KEEPS)) == ["port-17 absent"] * 4
    done = on_two_hosts(client("pmix_dynamic"), "names", env=KEEPS)
    assert re.sub(r" from \d+", "", ok(done)).splitlines() == [
        *("slow: ok 3", "never: late", "host: absent", "own: absent"),
        *("once: ok 2", "once: absent", "bytes: ok 3 bytes to z"),
        *("again: taken", "not ours: absent", "bytes: ok 3 bytes to z", "bytes: absent"),
    ]
    assert len(our_lines(done)) == 3
    assert all("does not serve a name for one host or process" in line for line in our_lines(done))


def test_the_log():
    done = under_mock(1, "none", client("pmix_client"), "log", env=KEEPS)
    assert (ok(done), done.stderr) == ("for output\n", "for errors\n")


def test_what_is_not_served_is_refused_by_name():
    done = under_mock(2, "none", client(), "refusals")
    assert ok(done) == "done: 2 ranks\n"
    assert [re.search("does not serve (.*);", line)[1] for line in our_lines(done)] == [
        "PMIx_Get_nb",
        "a value of this type",
        "a connection to a job that was started apart",
    ]


def test_a_spawn_needs_a_host_server():
    done = under_mock(1, "none", client("pmix_client"), "spawn", env=KEEPS)
    assert ok(done) == "unsupported\n"
    assert 'run the program under "modex run" or "modex exec"' in our_lines(done)[0]


def test_a_spawned_rank_knows_its_parent():
    done = modex_run(4, client("pmix_dynamic"), "spawn", env=KEEPS)
    assert "parent: ok 3" in lines(done)


def test_subsets_across_hosts_need_links():
    env = KEEPS | {"MODEX_TRANSPORT": "launcher"}
    done = on_two_hosts(client("pmix_dynamic"), "connections", env=env)
    assert ok(done) == "connect: refused, disconnect: refused\n"
    assert "PMIx_Connect: a subset over several hosts needs TCP links" in our_lines(done)[0]


def by_hand(ranks, folder, *command):
    """Nobody ends the other tasks when one dies. Gives each one's status, and what was said."""
    script = """for rank in $(seq 0 $((MODEX_SIZE - 1))); do
        { MODEX_RANK=$rank "$@"; echo $rank $?; } & done; wait"""
    with tempfile.TemporaryDirectory() as place:
        env = {"MODEX_SIZE": ranks, "MODEX_RENDEZVOUS": place, "MODEX_SECRET": "0123456789abcdef"}
        done = run("sh", "-c", script, "sh", *command, env=env | KEEPS, cwd=folder, timeout=30)
    return [int(line.split()[1]) for line in lines(done) if line[0].isdigit()], our_lines(done)


@pytest.mark.parametrize(
    ("ending", "status", "cause"),
    [("kill", 137, "rank 2"), ("exit", 0, "without MPI_Finalize"), ("abort", 7, "no more")],
)
def test_a_lost_rank_ends_those_that_wait_outside_pmix(ending, status, cause, tmp_path):
    statuses, said = by_hand(3, tmp_path, client(), "lose-rank", ending)
    assert statuses[2] == status and all(statuses[:2])
    assert cause in said[0] and len(said) <= 2
    assert list(tmp_path.iterdir()) == []


def test_files_are_removed_after_a_job_that_ends_well(tmp_path):
    assert by_hand(2, tmp_path, client(), "lose-rank", "finalize") == ([0, 0], [])
    assert list(tmp_path.iterdir()) == []


def test_the_next_job_removes_what_a_killed_one_has_left(tmp_path):
    need(os.access("/dev/shm", os.W_OK), "/dev/shm")
    under_mock(1, "none", client(), "lose-rank", "kill", cwd=tmp_path)
    links = Path("/dev/shm").glob("modex-pmix.*/modex-remove.*")
    (folder,) = {link.parent for link in links if link.resolve() == tmp_path.resolve() / "0"}
    os.utime(folder, (0, 0))
    ok(under_mock(1, "none", client()))
    assert not folder.exists() and list(tmp_path.iterdir()) == []


def test_a_process_without_a_launcher_is_left_to_libpmix():
    assert quiet(run(client(), env=KEEPS)) == "alone\n"


@pytest.fixture
def libpmix_7(tmp_path):
    """The system's, but for its version."""
    need(not SANITIZED, "a build without sanitizers")
    source = 'const char *PMIx_Get_version(void) { return "OpenPMIx 7.0.0 (PMIx Standard: 6)"; }'
    library = ok(run("pkg-config", "--variable=libdir", "pmix")).strip() + "/libpmix.so"
    real = tmp_path / "libreal.so.2"
    real.write_bytes(Path(library).read_bytes().replace(b"libpmix.so.2\0", b"libreal.so.2\0"))
    linking = ["-Wl,--no-as-needed,-soname,libpmix.so.2,-rpath,$ORIGIN", real]
    ok(run("cc", "-shared", "-o", tmp_path / "libpmix.so.2", *linking, "-xc", "-", input=source))
    return ["env", f"LD_PRELOAD={tmp_path}/libpmix.so.2"]


def test_an_unknown_libpmix_is_refused_by_name(libpmix_7):
    preload = [libpmix_7[0], libpmix_7[1].replace("=", f"={SHIM} ")]
    done = under_mock(2, "none", *preload, client())
    assert lines(done) == ["refused"] * 2
    assert "it knows libpmix 4.2 to 6" in our_lines(done)[0]
    assert "has version 7.0.0" in our_lines(done)[0]


def test_bad_defaults_fail_the_init_and_are_named(tmp_path):
    """Were the launcher's server to take over on one host, the others would wait for it."""
    (tmp_path / "defaults").write_text("nonsense\n")
    done = modex_run(2, "env", f"MODEX_DEFAULTS={tmp_path}/defaults", client())
    assert lines(done) == ["refused"] * 2
    assert [f"{tmp_path}/defaults" in line for line in our_lines(done)] == [True] * 2


def test_a_job_that_survives_lost_ranks_is_left_to_the_door():
    done = run(MODEX, "run", "--survive", "-n", 2, client("pmix_client"), env=KEEPS)
    assert lines(done) == ["0 1 0,1", "1 1 0,1"]
    assert our_lines(done) == [
        "the PMIx shim leaves this program to the launcher's PMIx server: the job is to survive "
        "lost ranks"
    ]


def test_other_programs_are_unharmed():
    """Neither a PMIx client without Open MPI nor the PMIx door's own server is served."""
    need(SHIM.exists() and not SANITIZED, "PMIx's headers, and no sanitizer")
    env = {"LD_PRELOAD": SHIM, "MODEX_LOG": 1}
    done = modex_run(2, program("pmix_client"), env=env)
    assert lines(done) == ["0 1 0,1", "1 1 0,1"] and "shim" not in done.stderr
    maps = ok(run("cat", "/proc/self/maps", env=env))
    plain = set(re.findall(r"/lib[^/\n]*$", ok(run("cat", "/proc/self/maps")), re.M))
    extra = set(re.findall(r"/lib[^/\n]*$", maps, re.M)) - plain
    assert {name for name in extra if not name.startswith(("/libdl", "/libpthread"))} == {
        "/libmodex-pmix.so"
    }
    probe = "import ctypes; print(ctypes.CDLL(None).PMIx_Init(None, None, 0))"
    assert ok(run(sys.executable, "-c", probe, env=env)) == "-47\n"  # PMIX_ERR_NOT_SUPPORTED
