"""modex conform: against a correct mock, a flaw for each rule, real launchers and our server."""

import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from harness import MODEX, ROOT, environment, in_cluster, launch_command, ok, program, run

FLAWED_LIBPMIX = program("libflawed_pmix.so")


def mock(flaws="none", ranks=2):
    return [sys.executable, "-S", ROOT / "tests/flawed_launcher.py", ranks, flaws]


def conform(*options, launcher, **settings):
    return run(MODEX, "conform", *options, "--", *launcher, timeout=120, **settings)


def results_of(done):
    """By "protocol/rule". The status and the totals must agree with them."""
    report = json.loads(done.stdout)
    assert report["error"] is None, done.stderr
    verdicts = [result["verdict"] for result in report["results"]]
    assert all(report[name] == verdicts.count(name) for name in ("pass", "warn", "fail", "skip"))
    assert done.returncode == ("fail" in verdicts)
    return {f"{result['protocol']}/{result['rule']}": result for result in report["results"]}


def check(launcher, *selected, options=()):
    only = [f"--only={name}" for name in selected]
    return results_of(conform("--json", *only, *options, launcher=launcher))


def check_on_two_hosts(launcher, *selected, slurm=False):
    only = [f"--only={name}" for name in selected]
    command = [MODEX, "conform", "--json", *only, "--", *launcher]
    return results_of(in_cluster(2, *command, slurm=slurm, timeout=120))


def troubles(results):
    return {name: r["finding"] for name, r in results.items() if r["verdict"] != "pass"}


def expect(result, verdict, finding):
    assert result["verdict"] == verdict and finding in result["finding"], result


def is_alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def eventually(condition):
    deadline = time.monotonic() + 20
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.02)
    return condition()


@pytest.fixture(scope="module")
def correct():
    return check(mock(ranks=3))


def test_a_correct_server_passes_and_an_absent_protocol_is_skipped(correct):
    assert list(troubles(correct)) == ["pmix/init"]
    expect(correct["pmix/init"], "skip", "not offered")
    expect(correct["pmi2/init"], "pass", "PMI 2.0 on PMI_FD, 3 ranks")


# flaw, rule, verdict, part of the finding
PMI_FLAWS = [
    ("wrong-size", "pmi1/init", "fail", "of 3"),
    ("wrong-size", "pmi2/init", "fail", "of 3"),
    ("all-rank-0", "pmi1/init", "fail", "two processes are both rank 0"),
    ("init-without-rc", "pmi1/init", "fail", "no number in rc"),
    ("closed-descriptor", "pmi1/init", "fail", "not an open socket"),
    ("ignore-fullinit", "pmi2/init", "fail", "in vain for fullinit-response"),
    ("odd-maxes", "pmi1/maxes", "fail", "vallen_max=1023: an odd limit"),
    ("tiny-values", "pmi1/maxes", "fail", "256 for values"),
    ("tiny-names", "pmi1/maxes", "fail", "own name does not fit"),
    ("huge-names", "pmi1/maxes", "warn", "kvsname_max=1024"),
    ("damage", "pmi1/exchange", "fail", "changed at offset 50"),
    ("damage", "pmi2/exchange", "fail", "changed at offset 50"),
    ("early-fence", "pmi1/fence", "fail", "before rank 1 has entered"),
    ("early-fence", "pmi2/fence", "fail", "before rank 1 has entered"),
    ("lazy-fence", "pmi1/fence", "fail", "before rank 1 has entered"),
    ("lazy-fence", "pmi2/fence", "warn", "returns at once"),
    ("hang-on-miss", "pmi1/missing-key", "fail", "get_result (a key that nobody put)"),
    ("invent-values", "pmi2/missing-key", "fail", 'is found, with "unknown"'),
    ("overwrite-in-place", "pmi1/duplicate-key", "fail", "neither value"),
    ("overwrite-in-place", "pmi2/duplicate-key", "fail", "neither value"),
    ("first-wins", "pmi1/duplicate-key", "warn", "is ignored"),
    ("refuse-duplicates", "pmi2/duplicate-key", "warn", "is refused"),
    ("cut-keys-at-40", "pmi1/key-limit", "fail", "a key of 41 bytes"),
    ("cut-keys-at-40", "pmi2/key-limit", "fail", "a key of 41 bytes"),
    ("cut-keys-at-63", "pmi1/key-overflow", "fail", "a key of 64 bytes"),
    ("cut-keys-at-63", "pmi2/key-overflow", "fail", "a key of 64 bytes"),
    ("refuse-past-700", "pmi1/value-limit", "fail", "a put of 701 bytes is refused"),
    ("refuse-past-700", "pmi2/value-limit", "fail", "a put of 701 bytes is refused"),
    ("line-limit", "pmi1/value-limit", "fail", "whole put line is limited to 1024"),
    ("cut-at-1023", "pmi1/value-overflow", "fail", "silently cut to 1023 bytes"),
    ("cut-at-1023", "pmi2/value-overflow", "fail", "silently cut to 1023 bytes"),
    ("refuse-yet-store", "pmi1/value-overflow", "fail", "1024 bytes is refused, yet stored"),
    ("die-past-2000", "pmi1/value-overflow", "fail", "status 9, on a put of 2001 bytes"),
    ("die-on-empty", "pmi1/empty-value", "fail", "status 9"),
    ("die-on-empty", "pmi2/empty-value", "fail", "status 9"),
    ("drop-backslashes", "pmi1/bytes", "fail", "do not survive: 0x5c"),
    ("drop-backslashes", "pmi2/bytes", "fail", "do not survive: 0x5c"),
    ("seven-bits", "pmi1/other-bytes", "warn", "do not survive: 0x80-0xff"),
    ("seven-bits", "pmi2/other-bytes", "warn", "do not survive: 0x80-0xff"),
    ("cut-at-space", "pmi1/spaces", "warn", '"abc -" is cut to 3 bytes'),
    ("cut-at-space", "pmi2/spaces", "warn", '"abc -" is cut to 3 bytes'),
    ("lose-split-puts", "pmi1/split-request", "fail", "is lost"),
    ("lose-split-puts", "pmi2/split-request", "fail", "is lost"),
    ("no-pipelining", "pmi1/pipelining", "warn", "8 puts in one write"),
    ("no-pipelining", "pmi2/pipelining", "warn", "8 puts in one write"),
    ("mapping-garbled", "pmi1/mapping", "fail", "is no mapping"),
    ("mapping-garbled", "pmi2/mapping", "fail", "is no mapping"),
    ("mapping-absent", "pmi1/mapping", "warn", "gives none"),
    ("mapping-apart", "pmi1/mapping", "warn", "parts ranks"),
    ("mapping-short", "pmi1/mapping", "warn", "not plain triples"),
    ("mapping-long", "pmi1/mapping", "warn", "728 characters"),
    ("attributes-never-wait", "pmi2/node-attributes", "fail", "does not wait"),
    ("ignore-finalize", "pmi1/finalize", "fail", "in vain for finalize_ack"),
    ("fail-good-jobs", "pmi2/finalize", "fail", "the status is 1"),
    ("ignore-abort", "pmi1/abort", "fail", "in vain for the abort"),
    ("abort-succeeds", "pmi2/abort", "fail", "status 0"),
    ("die-before-abort", "pmi1/abort", "fail", "the job ends with status 7"),
    ("abort-137", "pmi1/abort", "warn", "status 137"),
]

PMIX_FLAWS = [
    ("wrong-size", "pmix/init", "fail", "of 1"),
    ("drop-last-byte", "pmix/exchange", "fail", "cut to 0 bytes"),
    ("early-fence", "pmix/fence", "fail", "before rank 1 has entered"),
    ("early-plain-fence", "pmix/plain-fence", "fail", "before rank 1 has entered"),
    ("invent-values", "pmix/missing-key", "fail", "is found"),
    ("forget", "pmix/duplicate-key", "fail", "neither value"),
    ("short-keys", "pmix/key-limit", "fail", "a key of 64 bytes is refused"),
    ("cut-at-64k", "pmix/value-limit", "fail", "65537 bytes is accepted, and the value silently"),
    ("refuse-empty", "pmix/empty-value", "warn", "is refused"),
    ("cut-at-nul", "pmix/bytes", "fail", "do not survive: 0x00"),
    ("stray-peer", "pmix/mapping", "fail", "no list of ranks"),
    ("wrong-local-size", "pmix/mapping", "warn", "PMIX_LOCAL_SIZE is 9"),
    ("fail-finalize", "pmix/finalize", "fail", "PMIx_Finalize gives"),
    ("ignore-abort", "pmix/abort", "fail", "in vain for the abort"),
]


def patience_for(flaw):
    """Short only where the flaw is to hang, so that a busy machine changes no other finding."""
    hangs = flaw.startswith(("ignore-", "hang-", "no-pipelining", "all-rank-0", "attributes-"))
    return ["--patience", 1.5 if hangs else 20]


def names(flaws):
    return [f"{rule}:{flaw}" for flaw, rule, *_ in flaws]


@pytest.mark.parametrize(("flaw", "rule", "verdict", "finding"), PMI_FLAWS, ids=names(PMI_FLAWS))
def test_a_flaw_is_found(flaw, rule, verdict, finding):
    expect(check(mock(flaw), rule, options=patience_for(flaw))[rule], verdict, finding)


def test_every_rule_has_a_flaw_and_a_specification(correct):
    assert set(correct) - {"pmix/init"} == {rule for _, rule, *_ in PMI_FLAWS}
    listed = ok(run(MODEX, "conform", "--help")).partition("Rules:")[2]
    rules = re.findall(r"^  (\S+)", listed, re.MULTILINE)
    assert set(rules) == {rule.partition("/")[2] for _, rule, *_ in PMI_FLAWS + PMIX_FLAWS}
    specified = (ROOT / "protocol/launchers.md").read_text()
    assert [rule for rule in rules if f"| `{rule}` |" not in specified] == []


def test_limits_are_numbers_and_a_clean_refusal_is_no_violation():
    results = check(mock("refuse-past-1023"), "pmi1/value-limit", "pmi1/value-overflow")
    assert not troubles(results)
    limit = results["pmi1/value-limit"]
    assert (limit["promised"], limit["longest"], limit["exact"]) == (1023, 1023, True)
    assert "line" not in limit


@pytest.mark.parametrize("habit", ["port", "found-behind-value"])
def test_legal_habits_pass(habit):
    results = check(mock(habit), "exchange", "spaces")
    assert list(troubles(results)) == ["pmix/init"]
    assert {"pmi1/spaces", "pmi2/exchange"} <= set(results)


@pytest.mark.parametrize("flaw", ["no-pmi2", "die-on-pmi2"])
def test_a_server_without_pmi2_is_skipped_there(flaw):
    results = check(mock(flaw), "exchange")
    expect(results["pmi2/init"], "skip", "not offered")
    assert results["pmi1/exchange"]["verdict"] == "pass" and "pmi2/exchange" not in results


def test_one_rank_cannot_show_a_fence():
    expect(check(mock(ranks=1), "pmi1/fence")["pmi1/fence"], "skip", "needs two ranks")


def test_flaws_that_need_two_hosts():
    rules = ["pmi2/mapping", "pmi2/node-attributes"]
    assert not troubles(check_on_two_hosts(mock("two-hosts", 4), *rules))
    flawed = check_on_two_hosts(mock("two-hosts,mapping-joined,shared-attributes", 4), *rules)
    expect(flawed["pmi2/mapping"], "fail", '(vector,(0,1,4))" joins ranks')
    expect(flawed["pmi2/node-attributes"], "fail", "does not read what its own host put")


def test_tap_keeps_a_servers_words_as_text():
    done = conform("--only", "pmi1/finalize", "--only", "pmix", launcher=mock("odd-goodbye"))
    assert done.returncode == 1
    assert done.stdout.splitlines() == [
        "TAP version 13",
        "ok 1 - pmi1/init: PMI 1.1 on PMI_FD, 2 ranks",
        r'not ok 2 - pmi1/finalize: the launcher sent "cmd=bye\\x1b[2J\#SKIP rc=0"'
        " in place of finalize_ack",
        "ok 3 - pmix/init # SKIP not offered: PMIX_NAMESPACE is not set",
        "1..3",
        "# pass 1, warn 0, fail 1, skip 1",
    ]


def test_labelled_output_is_understood():
    labelling = ["sh", "-c", '"$@" | sed "s/^/[0] /"', "sh"]
    assert not troubles(check([*labelling, *mock()], "pmi1/exchange"))


@pytest.mark.parametrize(
    ("launcher", "error"),
    [
        (["/no/such launcher"], 'cannot run "/no/such launcher"'),
        (["true"], "starts no probe"),
        (["echo"], "starts no probe"),
        (["sh", "-c", "echo 'no  such\npartition' >&2; exit 3"], "status 3: no such partition"),
        (["sh", "-c", '"$@"; exit 4', "sh"], "fails a job that does nothing"),
        (["yes"], "still running after 1 s"),
        (["env"], "nothing is checked"),
    ],
)
def test_a_launcher_that_cannot_be_checked_is_an_error(launcher, error):
    options = ["--timeout", 1] if launcher == ["yes"] else []
    outer_job = {"PMI_FD": 1, "PMIX_NAMESPACE": "outer"}
    done = conform("--json", *options, launcher=launcher, env=outer_job)
    report = json.loads(done.stdout)
    assert done.returncode == 2 and error in done.stderr and error in report["error"]
    assert report["pass"] == 0 and report["launcher"] == launcher


def test_a_launcher_that_stops_starting_jobs_is_an_error(tmp_path):
    twice = 'echo >>"$0"; [ "$(wc -l <"$0")" -le 2 ] && exec "$@"'
    done = conform("--only=pmi1/spaces", launcher=["sh", "-c", twice, tmp_path / "n", *mock()])
    assert done.returncode == 2
    assert done.stdout.splitlines()[-1].startswith("Bail out! the launcher starts no probe")


def test_a_launcher_that_lingers_fails_at_the_deadline():
    results = check(mock("linger"), "pmi1/finalize", options=["--timeout", 2])
    expect(results["pmi1/finalize"], "fail", "does not exit")


def test_the_deadline_ends_a_stubborn_job_and_nothing_else(tmp_path):
    stubborn = ["sh", "-c", 'trap "" TERM; sleep 100 & echo $! >"$0"; wait', tmp_path / "pid"]
    with subprocess.Popen(["sleep", "100"]) as bystander:
        done = conform("--timeout", 1, launcher=stubborn)
        survived = bystander.poll() is None
        bystander.kill()
    assert done.returncode == 2 and survived
    assert eventually(lambda: not is_alive(int((tmp_path / "pid").read_text())))


def test_a_signal_ends_the_job_first(tmp_path):
    pid = tmp_path / "pid"
    command = [MODEX, "conform", "--", "sh", "-c", 'sleep 100 & echo $! >"$0"; wait', pid]
    with subprocess.Popen(command, env=environment(), stdout=subprocess.DEVNULL) as checker:
        assert eventually(lambda: pid.exists() and pid.read_text())
        os.kill(checker.pid, signal.SIGTERM)
        assert checker.wait(20) == -signal.SIGTERM
    assert eventually(lambda: not is_alive(int(pid.read_text())))


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ([], "name a launcher"),
        (["--only", "pmix/spaces", "true"], "selects no rule"),
        (["--only", "pmi1fence", "true"], "selects no rule"),
        (["--timeout", "0", "true"], "--timeout must be 1 to"),
        (["--patience", "soon", "true"], '"soon"'),
        (["--timeout"], "--timeout needs a value"),
        (["-n", "2"], "-n is no option"),
    ],
)
def test_bad_arguments(arguments, error):
    done = run(MODEX, "conform", *arguments)
    assert (done.returncode, done.stdout) == (2, "") and error in done.stderr


def test_hydra_4_cuts_values_silently(tmp_path):
    launcher = launch_command("hydra4", (0, 1), tmp_path)
    results = check_on_two_hosts(launcher, "pmi1/value-limit", "pmi1/value-overflow")
    assert results["pmi1/value-limit"]["longest"] == 1023
    expect(results["pmi1/value-overflow"], "fail", "silently cut to 1023 bytes")


def test_slurm_limits_the_whole_line(tmp_path):
    launcher = launch_command("srun-pmi2", (0, 1), tmp_path)
    limit = check_on_two_hosts(launcher, "pmi1/value-limit", slurm=True)["pmi1/value-limit"]
    assert (limit["verdict"], limit["promised"], limit["line"]) == ("fail", 1023, 1024)
