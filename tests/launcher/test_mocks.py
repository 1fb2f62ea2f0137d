"""The library under flawed_launcher.py, for what no launcher that we can install does."""

import json
import re

import pytest

from harness import APART, MODEX, lines, ok, our_lines, program, python_rank, run, under_mock

API, FAULT, PROCESS, ROUNDS = map(program, ["api", "fault", "process", "rounds"])
PROTOCOLS = ["pmi1", "pmi2"]


def apart(ranks, flaws, *command, backend="pmi1", env=None, **options):
    """Each rank is a host, so that all cards cross the launcher."""
    env = {"MODEX_BACKEND": backend, "MODEX_TRANSPORT": "launcher"} | (env or {})
    return under_mock(ranks, flaws, *APART, *command, env=env, **options)


def requests(tmp_path, ranks, flaws, *command):
    log = tmp_path / "log"
    log.unlink(missing_ok=True)
    ok(apart(ranks, flaws, *command, env={"REQUEST_LOG": log}))
    return [json.loads(line) for line in log.read_text().splitlines()]


@pytest.mark.parametrize("backend", PROTOCOLS)
@pytest.mark.parametrize(
    "flaws",
    [
        "mapping-absent",
        "found-behind-value,version-1-2",
        "refuse-punctuation,refuse-past-1023,no-pipelining",
        "first-wins,cut-at-1023,cut-keys-at-40",
        "refuse-duplicates,die-on-empty",
    ],
)
def test_every_call_despite_quirks(flaws, backend):
    done = apart(3, flaws, API, "tour", 0, 1, 2, 3, 5000, backend=backend)
    assert ok(done) == f"{backend} 0 1 2\nok 3\n"


@pytest.mark.parametrize("flaws", ["tiny-values", "odd-maxes"])
def test_segments_follow_the_advertised_limit(flaws, tmp_path):
    puts = [each for each in requests(tmp_path, 2, flaws, API, "sizes", 3000) if "value" in each]
    longest = max(len(each["value"]) for each in puts)
    assert longest == 127 if flaws == "tiny-values" else 900 < longest < 1023


def test_a_whole_line_fits_and_leaves_in_one_write(tmp_path):
    log = requests(tmp_path, 4, "long-name,line-limit,lose-split-puts", API, "sizes", 3000)
    assert 990 < max(each["line"] for each in log) <= 1024
    assert max(each["reads"] for each in log) == 1


def test_a_round_is_one_barrier_whatever_its_size(tmp_path):
    def barriers(ranks, *sizes):
        log = requests(tmp_path, ranks, "none", API, "sizes", *sizes)
        return sum(each["cmd"] == "barrier_in" and each["rank"] == 0 for each in log)

    init_and_finalize = barriers(2)
    assert init_and_finalize == barriers(6) == 4
    assert barriers(2, 1, 100_000) == init_and_finalize + 4


def test_neither_users_keys_nor_host_only_cards_reach_the_launcher(tmp_path):
    def puts(*scenario):
        return [each for each in requests(tmp_path, 2, "none", API, *scenario) if "value" in each]

    keys = [each["key"] for each in puts("tour")]
    assert len(set(keys)) == len(keys)
    assert all(key.startswith("mx") for key in keys)
    assert sum(len(each["value"]) for each in puts("host-only")) < 2000


def test_a_host_sends_one_bundle(tmp_path):
    log = tmp_path / "log"
    pairs = ["sh", "-c", f'[ $PMI_RANK = 4 ] && exec {" ".join(APART)} "$@"; exec "$@"', "sh"]
    done = under_mock(5, "none", *pairs, API, "layout", APART[0], env={"REQUEST_LOG": log})
    assert ok(done) == "pmi1 0 0 0 0 1\nok 5\n"
    entries = [json.loads(line) for line in log.read_text().splitlines()]
    assert {each["rank"] for each in entries if each["cmd"] == "put"} == {0, 4}
    # The other host's registration and two bundles; the contact info, unless rank 0 runs the hub.
    assert sum(each["cmd"] == "get" and each["rank"] < 4 for each in entries) in (3, 4)


@pytest.mark.parametrize("backend", PROTOCOLS)
@pytest.mark.parametrize(
    ("flaw", "cause"),
    [
        ("segment-cut", "segment 1 "),
        ("segment-missing", "segment 1 is missing"),
        ("segment-changed", "checksum"),
        ("segment-stale", "checksum"),
        ("segment-swapped", "changed"),
    ],
)
def test_a_damaged_segment_is_a_named_error(flaw, cause, backend):
    done = apart(2, flaw, ROUNDS, 4, 20_000, backend=backend)
    assert done.returncode != 0
    assert "MODEX_CORRUPT: " in done.stderr
    assert "the launcher damaged the message from rank" in done.stderr
    assert cause in done.stderr
    assert "WRONG" not in done.stderr


def test_a_launcher_without_names_is_not_said_to_lack_one_name():
    assert ok(apart(2, "none", API, "names")) == "no names\nok 2\n"


def test_a_refused_put_is_quoted():
    done = apart(2, "refuse-past-700", ROUNDS, 2, 5000)
    assert "MODEX_LAUNCHER_FAILED: " in done.stderr
    assert 'the launcher refused a request: "cmd=put_result rc=1"' in done.stderr


def test_a_dead_launcher_is_an_error_at_once():
    killer = ["sh", "-c", '(sleep 1; kill -9 $PPID) & exec "$@"', "sh"]
    done = under_mock(2, "none", *killer, *APART, ROUNDS, 10**9, 10)
    assert done.stderr.count("MODEX_LAUNCHER_FAILED: ") == 2
    assert "the launcher closed the connection" in done.stderr


def test_pmi2_steps_down():
    assert ok(apart(2, "no-pmi2", API, "layout", backend="pmi2")) == "pmi1 0 1\nok 2\n"


@pytest.mark.parametrize("wrapper", [[], APART], ids=["one-host", "two-hosts"])
def test_a_lazy_fence_still_holds_the_early_rank(wrapper):
    late = ["sh", "-c", '[ $PMI_RANK = 1 ] && sleep 1; exec "$@"', "sh", *wrapper]
    done = under_mock(2, "lazy-fence", *late, API, "tour", env={"MODEX_BACKEND": "pmi2"})
    assert ok(done) == f"pmi2 0 {len(wrapper) and 1}\nok 2\n"


@pytest.mark.parametrize("backend", PROTOCOLS)
def test_pmi_port(backend):
    done = under_mock(3, "port", API, "tour", env={"MODEX_BACKEND": backend})
    assert ok(done) == f"{backend} 0 0 0\nok 3\n"


@pytest.mark.parametrize("wrapper", [[], APART], ids=["one-host", "two-hosts"])
@pytest.mark.parametrize("scenario", [["cycles", 50], ["forks"], ["manners"]], ids=str)
def test_as_a_guest_that_runs_the_hub(scenario, wrapper):
    assert ok(under_mock(2, "refuse-duplicates", *wrapper, PROCESS, *scenario)) == "ok 2\n"


def test_a_hub_on_a_thread_leaves_nothing_behind():
    assert ok(under_mock(2, "none", PROCESS, "leave-nothing", 2000)).endswith("ok 2\n")


def test_tasks_of_a_launcher_that_offers_nothing_are_no_singletons():
    done = run(ROUNDS, 1, 1, env={"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 2})
    assert done.stderr.startswith("MODEX_NO_LAUNCHER: ")
    assert "SLURM_STEP_NUM_TASKS=4, SLURM_PROCID=2" in done.stderr
    assert "SLURM_STEP_ID" in done.stderr and "MODEX_RENDEZVOUS" in done.stderr


@pytest.mark.parametrize(
    "env",
    [{"SLURM_NTASKS": 4}, {"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 2, "MODEX_BACKEND": "none"}],
)
def test_a_singleton_where_that_is_right(env):
    assert ok(run(API, "layout", env=env)) == "none 0\nok 1\n"


def test_a_dropped_descriptor_is_named_and_never_written_to(tmp_path):
    file = tmp_path / "file"
    script = f'exec "$@" 9>"{file}"'
    env = {"PMI_FD": 9, "PMI_RANK": 0, "PMI_SIZE": 2}
    done = run("sh", "-c", script, "sh", ROUNDS, 1, 1, env=env)
    assert "PMI_FD=9 is not an open socket" in done.stderr
    assert (done.returncode, file.read_bytes()) == (3, b"")


def test_a_pmix_launcher_without_libpmix():
    env = {"PMIX_NAMESPACE": "job", "PMIX_RANK": 1, "MODEX_LIBPMIX": "/absent.so"}
    done = run(ROUNDS, 1, 1, env=env)
    assert done.stderr.startswith("MODEX_NO_LAUNCHER: a PMIx launcher started this process")
    assert "libpmix" in done.stderr


def test_a_backend_that_is_demanded_and_absent():
    done = run(ROUNDS, 1, 1, env={"MODEX_BACKEND": "pmi1"})
    assert "MODEX_BACKEND asks for pmi1, but neither PMI_FD nor PMI_PORT is set" in done.stderr


def test_the_choice_is_traced():
    done = under_mock(1, "none", API, "layout", env={"MODEX_LOG": 1})
    assert "not native: MODEX_HUB is not set" in done.stderr
    assert "chose the backend pmi1" in done.stderr


def test_a_launcher_that_never_answers_meets_the_time_out():
    done = under_mock(2, "ignore-init", ROUNDS, 1, 1, env={"MODEX_TIMEOUT": 0.3})
    assert done.stderr.count("MODEX_TIMED_OUT: ") == 2
    assert "after we offered PMI 1.1" in done.stderr


def test_exec_needs_no_mapping_to_give_one():
    script = python_rank("init1(); say(get('PMI_process_mapping')); finalize()")
    done = apart(2, "mapping-absent", MODEX, "exec", *script)
    assert lines(done) == ["(vector,(0,2,1))"] * 2


def test_every_call_through_exec():
    assert ok(apart(3, "none", MODEX, "exec", API, "tour")) == "native 0 1 2\nok 3\n"
    assert ok(under_mock(3, "none", MODEX, "exec", API, "tour")) == "native 0 0 0\nok 3\n"


def test_exec_ends_a_job_that_the_launcher_would_leave_hanging():
    done = apart(3, "none", MODEX, "exec", FAULT, "exit5", 1)
    (line,) = our_lines(done)
    assert re.fullmatch(r"rank 1 on \S+ exited with status 5 without finalizing", line)
