"""The functions of libpmi.so.0 and libpmi2.so.0, on one host."""

import re

import pytest

from harness import modex_run, ok, program, run

CLIENTS = ["pmi1_client", "pmi2_client"]


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize(
    "scenario", ["exchange", "any-value", "rewrite", "walk", "names", "misuse", "again"]
)
def test_pmi1(scenario, ranks):
    done = modex_run(ranks, program("pmi1_client"), scenario)
    assert (ok(done), done.stderr) == (f"done: {ranks} ranks\n", "")


@pytest.mark.parametrize("ranks", [1, 4])
@pytest.mark.parametrize("scenario", ["exchange", "ring", "any-value", "arrays", "names", "misuse"])
def test_pmi2(scenario, ranks):
    done = modex_run(ranks, program("pmi2_client"), scenario)
    assert (ok(done), done.stderr) == (f"done: {ranks} ranks\n", "")


def test_no_launcher_is_a_job_of_one():
    assert ok(run(program("pmi2_client"), "mapping")) == "(vector,(0,1,1))\ndone: 1 ranks\n"


def test_many_ranks():
    assert ok(modex_run(200, program("pmi1_client"), "exchange")) == "done: 200 ranks\n"


@pytest.mark.parametrize("client", CLIENTS)
def test_what_is_not_supported_says_so(client):
    done = run(program(client), "extras")
    assert ok(done) == "done: 1 ranks\n"
    assert re.search(r"modex: PMI\w* is not supported", done.stderr)
    assert "modex: rank 0 cannot spawn: nobody can start processes; run the program" in done.stderr


@pytest.mark.parametrize("client", CLIENTS)
def test_a_failed_init_is_explained(client):
    done = run(program(client), env={"SLURM_STEP_NUM_TASKS": 4, "SLURM_PROCID": 2})
    assert done.returncode == 1
    assert "MODEX_RENDEZVOUS" in done.stderr


@pytest.mark.parametrize(("client", "status"), [("pmi1_client", 7), ("pmi2_client", 1)])
def test_abort(client, status):
    done = modex_run(4, program(client), "abort")
    assert done.returncode == status
    assert "out of luck" in done.stderr


def test_spawn_takes_the_arguments_of_mpich_too():
    done = modex_run(2, program("pmi2_client"), "spawn-as-mpich")
    assert ok(done) == "done: 2 ranks\n" * 2
    assert done.stderr.count("hostfile") == 2, done.stderr
