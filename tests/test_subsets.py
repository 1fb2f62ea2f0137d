"""Subsets, cards on demand and names: on one host, and across hosts."""

import pytest

from harness import LAUNCHERS, MODEX, modex_run, ok, our_lines, program, run, under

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
