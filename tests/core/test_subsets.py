"""Subsets, cards on demand and names: on one host, and across hosts."""

import pytest

from harness import LAUNCHERS, MODEX, SANITIZED, modex_run, ok, our_lines, program, run, under

SUBSETS = program("subsets")
SCENARIOS = [["halves"], ["refusals"], ["ends", 30, 5000], ["on-demand"], ["name-bytes"]]
LINKS = {"MODEX_TRANSPORT": "tcp"}
SCATTERED = (0, 1, 2, 0, 0, 1, 3)
HOMES = pytest.mark.parametrize("home", [[], [MODEX, "exec"]], ids=["library", "exec"])


@pytest.mark.parametrize("scenario", ["halves", "refusals", "on-demand", "name-bytes"])
def test_with_no_launcher(scenario):
    assert ok(run(SUBSETS, scenario)) == "ok 1\n"


@pytest.mark.parametrize("scenario", [*SCENARIOS, ["overlapping"], ["interrupts"]], ids=str)
def test_on_one_host(scenario):
    assert ok(modex_run(7, SUBSETS, *scenario)) == "ok 7\n"


@HOMES
@pytest.mark.parametrize("scenario", [*SCENARIOS, ["overlapping"]], ids=str)
def test_across_hosts(home, scenario):
    assert ok(under("hydra4", *home, SUBSETS, *scenario, hosts=SCATTERED, env=LINKS)) == "ok 7\n"


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_names_hold_any_bytes_under_every_launcher(launcher):
    assert ok(under(launcher, SUBSETS, "name-bytes")) == "ok 4\n"


@HOMES
def test_a_handle_outlives_a_card_that_comes_late(home):
    assert ok(under("hydra4", *home, SUBSETS, "late-card")) == (
        'timed out waiting for the card "late" of rank 3 on n2\nok 4\n'
    )


@HOMES
def test_without_links_what_crosses_hosts_is_refused_with_its_cause(home):
    done = under("hydra4", *home, SUBSETS, "without-links", env={"MODEX_TRANSPORT": "launcher"})
    *refusals, end = ok(done).splitlines()
    assert (len(refusals), end) == (2, "ok 4")
    assert all("needs TCP links" in line and "modex doctor" in line for line in refusals)


def test_a_member_that_has_ended_is_named():
    done = under("hydra4", MODEX, "exec", SUBSETS, "deserter")
    (line,) = our_lines(done)
    assert done.returncode != 0
    assert line.startswith("rank 3 on n2 exited with status 0")


def test_ranks_that_cope_with_a_subsets_error_are_not_aborted():
    assert ok(under("hydra4", SUBSETS, "disagreement", env=LINKS)) == "coped\n" * 4


@pytest.mark.parametrize("launcher", [[], [MODEX, "run", "-n", 1]], ids=["alone", "run"])
def test_a_subset_uses_names_while_the_job_has_a_round_open(launcher):
    assert ok(run(*launcher, SUBSETS, "names-beside-a-round")) == "ok 1\n"


@pytest.mark.parametrize("home", ["run", "library"])
def test_the_hub_raises_its_descriptor_limit_for_subsets(home):
    limited = ["sh", "-c", 'ulimit -Sn 100 && exec "$@"', "sh"]
    if home == "run":
        done = run(*limited, MODEX, "run", "-n", 8, SUBSETS, "many", 40)
    else:
        done = under("hydra4", *limited, SUBSETS, "many", 40, hosts=(0,) * 8)
    assert ok(done) == "ok 8\n"


def test_a_host_says_once_that_its_ranks_wait_for_a_card():
    done = modex_run(5, SUBSETS, "slow-publisher", env={"MODEX_STALL_NOTICE": "0.7"})
    assert ok(done) == "ok 5\n"
    (line,) = (line for line in our_lines(done) if "card" in line)
    assert 'still waiting for the card "slow" of rank 4' in line


@pytest.mark.skipif(SANITIZED, reason="sanitizers need the address space")
def test_hundreds_of_rounds_begin_in_opposite_orders_with_no_room_for_threads():
    limited = ["sh", "-c", 'ulimit -v 1000000; exec "$@"', "-", SUBSETS, "opposite-orders", 280]
    assert ok(modex_run(2, *limited)) == "ok 2\n"
    assert ok(under("hydra4", *limited, hosts=(0, 1), env=LINKS)) == "ok 2\n"


@pytest.mark.parametrize("size", [16_000, 5_000_001])
def test_a_begin_does_not_wait_for_the_hub(size):
    assert ok(modex_run(2, SUBSETS, "stopped-hub", size)) == "ok 2\n"


def test_a_finalize_that_frees_its_handle_never_says_bad_state():
    assert ok(run(SUBSETS, "finalize-after-leave")) == "MODEX_PEER_LOST\n"
