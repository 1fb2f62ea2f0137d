"""modex bench: what it reports, never how fast."""

import json

import pytest

from harness import MODEX, modex_run, ok, run, under

BENCH = [MODEX, "bench"]


def simulate(*words):
    return json.loads(ok(run(*BENCH, "--json", "--repeats", 1, "--simulate", *words)))


def test_under_a_launcher():
    done = under("hydra4", *BENCH, "--json", "--sizes", "0,893,2K", "--repeats", 3)
    report = json.loads(ok(done))
    assert (report["simulation"], report["backend"]) == (False, "pmi1")
    assert (report["ranks"], report["hosts"], report["repeats"]) == (4, 2, 3)
    assert [row["card_bytes"] for row in report["results"]] == [0, 893, 2048]
    assert all(0 < r["least_ms"] <= r["median_ms"] <= r["most_ms"] for r in report["results"])


def test_a_table_and_no_progress_in_a_log():
    done = modex_run(3, *BENCH, "--sizes", 100)
    title, _, row = ok(done).splitlines()
    assert title.startswith("3 ranks on 1 host through native")
    assert (row.split()[0], done.stderr) == ("100", "")


def test_progress_only_on_the_users_terminal(tmp_path):
    def on_terminal(command):
        return ok(run("script", "-qec", command, "/dev/null", cwd=tmp_path))

    bench = f"{MODEX} bench --sizes 9 --repeats 2"
    assert "9 bytes: 2 of 2" in on_terminal(bench)
    on_terminal(f"{MODEX} run -n 2 {bench} >log 2>&1")
    assert (tmp_path / "log").read_bytes().startswith(b"2 ranks on 1 host")


def test_a_simulation_says_that_it_is_one():
    assert ok(run(*BENCH, "--simulate", 300)).startswith("SIMULATION of one host of 300 ranks on 3")


@pytest.mark.parametrize(("ranks", "per_host", "hosts"), [(1, 128, 1), (1001, 10, 101)])
def test_simulated_shapes(ranks, per_host, hosts):
    report = simulate(ranks, "--per-host", per_host, "--sizes", "0,1,233")
    assert (report["simulation"], report["hosts"], len(report["results"])) == (True, hosts, 3)


def test_the_table_is_linear_and_the_launchers_work_is_not():
    small, large = (simulate(ranks)["results"][0] for ranks in (12_800, 128_000))
    assert 233 * 128_000 < large["table_bytes"] <= (233 + 32) * 128_000
    table, peak = (large[key] - small[key] for key in ("table_bytes", "peak_bytes"))
    assert table <= peak < 2 * table
    assert large["launcher_operations"] == small["launcher_operations"] == 128 + 1


def test_the_root_greets_every_host_and_keeps_few_links():
    root = simulate(8192, "--per-host", 4)["results"][0]["root"]
    assert root["connections"] == 2047
    assert root["descriptors"] < 64


def test_ranks_that_fetch_a_few_cards_pay_for_those_alone():
    small, large = (simulate(ranks, "--peers", 4)["results"][0] for ranks in (12_800, 1 << 20))
    layouts = 5 * ((1 << 20) - 12_800)
    assert large["table_bytes"] == 0
    assert 4 * 128 * 233 < large["bytes_received"] < small["bytes_received"] + 1.2 * layouts


def test_a_simulation_past_the_rounds_limit_is_refused():
    done = run(*BENCH, "--simulate", 1 << 20, "--sizes", "1M")
    assert (done.returncode, "MODEX_ROUND_MAX" in done.stderr) == (1, True)
