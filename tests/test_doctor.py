"""modex doctor."""

import json
import re

import pytest

from harness import (
    LAUNCHERS,
    MODEX,
    MPIS,
    ROOT,
    build_with_mpi,
    modex_run,
    ok,
    program,
    run,
    under,
    under_mock,
)

DOCTOR = [MODEX, "doctor"]


def standings(report):
    return {each["name"]: each["standing"] for each in report["backends"]}


def test_alone():
    report = json.loads(ok(run(*DOCTOR, "--json")))
    others = ["native", "pmi2", "pmi1", "pmix", "slurm", "pals", "torchrun", "rendezvous"]
    assert standings(report) == dict.fromkeys(others, "rejected") | {"none": "chosen"}
    assert report["backends"][0]["reason"] == "MODEX_HUB is not set"
    assert (report["job"]["ranks"], report["problems"]) == (1, [])


def test_only_rank_0_reports():
    text = ok(modex_run(3, *DOCTOR))
    assert text.count("3 ranks on 1 host") == text.count("arrived exact") == 1
    assert "native     chosen" in text


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_under_a_launcher(launcher):
    report = json.loads(ok(under(launcher, *DOCTOR, "--json", hosts=(0, 1, 0))))
    job, limits = report["job"], report["limits"]
    assert (job["hosts"], job["host_of_rank"]) == (["n1", "n2"], [0, 1, 0])
    assert standings(report)[job["backend"]] == "chosen"
    assert "unknown" not in job["launcher"]
    assert job["exchange_ms"] > 0
    assert limits["launcher_value_bytes"] > 900
    assert limits["launcher_fence_seconds"] == (300 if launcher == "srun-pmix" else 0)
    assert "PMIx" in report["libpmix"]["version"]


def test_slurms_limit_is_named():
    assert "after 300 s (SLURM_PMIX_TIMEOUT)" in ok(under("srun-pmix", *DOCTOR))


def test_a_launcher_that_offers_nothing():
    done = run(*DOCTOR, env={"MV2_COMM_WORLD_SIZE": 4})
    assert done.returncode == 1
    assert re.search(r"PROBLEM +this is one of several tasks.*\n  cure .*RENDEZVOUS", done.stdout)


def test_every_mpi_needs_exec_where_there_is_no_pmi():
    done = under("srun-none", *DOCTOR, build_with_mpi("mpich4", ROOT / "tests/mpi/allreduce.c"))
    assert "slurm      chosen" in done.stdout and "it needs modex exec here" in done.stdout


def test_a_launcher_that_damages_cards():
    done = under_mock(2, "segment-changed", "unshare", "-rn", *DOCTOR, "--json")
    (problem,) = json.loads(done.stdout)["problems"]
    assert "the launcher damaged" in problem["problem"]
    assert "modex conform" in problem["cure"]


def test_a_missing_rank_is_no_hang():
    script = '[ $PMI_RANK = 1 ] || exec "$@"'
    done = under_mock(2, "none", "sh", "-c", script, "sh", *DOCTOR, "--timeout", 0.5)
    assert "timed out waiting for all 2 ranks" in done.stdout


def documented_matrix():
    """By MPI, the launchers under which docs/launchers.md says that it needs no modex exec."""
    text = (ROOT / "docs/launchers.md").read_text()
    rows = re.findall(r"^\| `(\w+)` \| ((?:(?:right|alone|fails) \| ?){9})$", text, re.MULTILINE)
    return {
        mpi: {name for index, name in enumerate(LAUNCHERS) if cells.split()[2 * index] == "right"}
        for mpi, cells in rows
    }


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_it_knows_which_mpi_needs_exec(launcher):
    names = ["MPICH", "MPICH", "MVAPICH", "Intel MPI", "Open MPI 4 or older", "Open MPI"]
    for mpi, name in zip(MPIS, names, strict=True):
        binary = build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")
        done = under(launcher, *DOCTOR, "--json", binary, hosts=(0,))
        report = json.JSONDecoder().raw_decode(done.stdout)[0]
        needs = launcher not in documented_matrix()[mpi]
        assert (report["program"]["mpi"], report["program"]["needs_exec"]) == (name, needs)
        assert ["modex exec" in each["cure"] for each in report["problems"]] == [True] * needs


def test_programs_without_mpi():
    assert "it links libmodex" in ok(run(*DOCTOR, program("api")))
    assert "it links no known MPI" in ok(run(*DOCTOR, "ls"))
    assert "it links no known MPI" in ok(run(*DOCTOR, MODEX))


def test_a_programs_name_stays_text(tmp_path):
    script = tmp_path / '-a "b"\n\x1b[2J$(touch x)'
    script.write_text("#!/bin/sh\ntouch ran\n")
    script.chmod(0o755)
    report = json.loads(ok(run(*DOCTOR, "--json", script, cwd=tmp_path)))
    assert report["program"]["path"] == str(script)
    assert r"\x0a\x1b[2J" in ok(run(*DOCTOR, script, cwd=tmp_path))
    assert list(tmp_path.iterdir()) == [script]


@pytest.mark.parametrize(
    ("words", "env", "problem"),
    [
        (["no-such-program"], {}, 'there is no program "no-such-program"'),
        ([], {"MODEX_TIMEOUT": "soon"}, "MODEX_TIMEOUT must be"),
    ],
)
def test_a_problem_gives_status_1(words, env, problem):
    done = run(*DOCTOR, *words, env=env)
    assert done.returncode == 1
    assert f"PROBLEM   {problem}" in done.stdout
