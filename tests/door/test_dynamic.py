"""Real MPIs and PMIx clients beyond one fixed world: subsets, sessions, ports and spawn."""

import pytest

from harness import (
    MODEX,
    PEERS,
    ROOT,
    build_with_mpi,
    in_cluster,
    lines,
    need,
    ok,
    our_lines,
    program,
    under,
)

EXEC = [MODEX, "exec"]
SPAWNING_MPIS = ["mpich5", "ompi4", "ompi5"]
# MPICH's ports fail over UCX, under its own launcher too.
PORTS = {"MPIR_CVAR_CH4_NETMOD": "ofi"}
THROUGH_LAUNCHER = PORTS | {"MODEX_TRANSPORT": "launcher"}


def mpi_program(mpi, name):
    return build_with_mpi(mpi, ROOT / f"tests/mpi/{name}.c")


def on_one_host(*command, ranks=4, env=PORTS, **options):
    return in_cluster(1, MODEX, "run", "-n", ranks, *command, env=env, timeout=30, **options)


def on_two_hosts(*command, ranks=4, launcher="hydra4", env=PORTS, **options):
    hosts = [rank * 2 // ranks for rank in range(ranks)]
    return under(launcher, *EXEC, *command, hosts=hosts, env=env, timeout=30, **options)


EVERYWHERE = pytest.mark.parametrize("start", [on_one_host, on_two_hosts])


def pmix_client():
    need(program("pmix_dynamic").exists(), "PMIx's headers")
    return program("pmix_dynamic")


def quiet(done):
    assert our_lines(done) == []
    return ok(done)


@EVERYWHERE
@pytest.mark.parametrize("mpi", ["mpich5", "ompi5"])  # Open MPI 4 has no sessions
def test_sessions(mpi, start):
    assert quiet(start(mpi_program(mpi, "sessions"))) == "sessions: world 6, half 2\n"


def test_sessions_of_one_rank_behind_a_wrapper():
    done = on_one_host("env", "A=1", mpi_program("ompi5", "sessions"), ranks=1)
    assert quiet(done) == "sessions: world 0, half 0\n"


def test_sessions_behind_a_script_work_or_name_the_cure():
    done = on_one_host("sh", "-c", f"exec '{mpi_program('ompi5', 'sessions')}'")
    assert (done.returncode, done.stdout) == (0, "sessions: world 6, half 2\n") or any(
        line.endswith("name it in MODEX_LIBPMIX") for line in our_lines(done)
    )


@EVERYWHERE
@pytest.mark.parametrize("mpi", SPAWNING_MPIS)
def test_accept_and_connect(mpi, start):
    assert quiet(start(mpi_program(mpi, "accept"))) == "connected: 42\n"


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_connecting_to_another_job_is_explained(mpi):
    command = ["timeout", 5, MODEX, "run", "-n", 2, mpi_program(mpi, "connect"), "12345.0:678"]
    done = in_cluster(1, *command, env={"MODEX_STALL_NOTICE": 0.5}, timeout=30)
    (line,) = [line for line in our_lines(done) if "MPI_Comm_connect" in line]
    assert "started separately" in line and "start both programs as one job" in line


@pytest.mark.parametrize("mpi", [*SPAWNING_MPIS, "mvapich"])
def test_spawn_under_run(mpi):
    pmi2 = {"MPIR_CVAR_PMI_VERSION": 2} if mpi == "mvapich" else PORTS
    done = on_one_host(mpi_program(mpi, "spawn"), "count", ranks=2, env=pmi2)
    assert quiet(done) == "spawned: 2 + 2 ranks\n"


@pytest.mark.parametrize(
    ("mpi", "launcher"), [("mpich5", "srun-pmix"), ("ompi4", "hydra5"), ("ompi5", "srun-pmi2")]
)
def test_two_programs_with_their_hosts_folders_arguments_and_variables(mpi, launcher, tmp_path):
    command = [mpi_program(mpi, "spawn"), "programs", "n1"]
    env = PORTS | {"COLOUR": "red"}
    assert lines(on_two_hosts(*command, ranks=2, launcher=launcher, env=env, cwd=tmp_path)) == [
        "0 of 4, program 0, on n1 in /usr with [a b=c] and red",
        "1 of 4, program 0, on n1 in /usr with [a b=c] and red",
        f"2 of 4, program 1, on n2 in {tmp_path} with [$d] and red",
        f"3 of 4, program 1, on n1 in {tmp_path} with [$d] and red",
        "spawned: 2 + 4 ranks",
    ]


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_children_share_memory_on_a_host_that_is_not_their_parents(mpi):
    """Open MPI hands on its variables, and some name a folder that only its own host has."""
    done = on_two_hosts(mpi_program(mpi, "spawn"), "programs", "n2", ranks=2)
    assert (lines(done)[-1], done.stderr) == ("spawned: 2 + 4 ranks", "")


@pytest.mark.parametrize("mpi", SPAWNING_MPIS)
def test_grandchildren(mpi):
    done = on_two_hosts(mpi_program(mpi, "spawn"), "spawn", ranks=2)
    assert quiet(done) == "spawned: 2 + 4 ranks\n"


@pytest.mark.parametrize("mpi", SPAWNING_MPIS)
def test_a_spawn_that_cannot_start_is_an_error_with_a_cause(mpi):
    done = on_one_host(mpi_program(mpi, "spawn"), "try", "absent", ranks=1)
    assert done.stdout == "error\n"
    assert our_lines(done) == [
        'rank 0 on head cannot spawn: on head, there is no program "absent" that can be run'
    ]


@pytest.mark.parametrize("mpi", ["mpich5", "ompi5"])
def test_a_child_that_never_joins_its_waiting_parent_ends_the_job(mpi):
    done = on_one_host(mpi_program(mpi, "spawn"), "try", "true", ranks=1)
    assert done.returncode == 1
    (line,) = our_lines(done)
    assert line.endswith(
        "of spawned job 1 on head exited with status 0 before joining the exchange"
    )


@pytest.mark.parametrize(
    ("mpi", "scenario", "status", "cause"),
    [
        ("mpich5", "abort", 7, "aborted the job with status 7"),
        ("ompi5", "abort", 7, "aborted the job with status 7"),
        ("ompi4", "crash", 137, "was killed by signal 9 (SIGKILL)"),
    ],
)
def test_a_child_is_blamed(mpi, scenario, status, cause):
    done = on_two_hosts(mpi_program(mpi, "spawn"), scenario, ranks=2)
    assert done.returncode == status
    (line,) = our_lines(done)
    assert line.startswith(f"rank 1 of spawned job 1 on n1 {cause}")


@EVERYWHERE
def test_a_get_without_a_fence_and_a_fence_of_some(start):
    assert quiet(start(pmix_client(), "subset")).splitlines() == [
        "card of 3: ok 103",
        "fence: ok",
        "card of 2: ok 102",
    ]


def test_a_get_from_a_rank_that_ends_without_a_commit():
    assert quiet(on_two_hosts(pmix_client(), "departed")) == "card of 3: absent 0\n"


def test_pmix_connect_and_disconnect():
    assert quiet(on_two_hosts(pmix_client(), "connections")) == "connect: ok, disconnect: ok\n"


def test_names_of_any_type_with_ranges_and_waiting():
    assert quiet(on_two_hosts(pmix_client(), "names")).splitlines() == [
        "slow: ok 3 from 2",
        "never: late",
        "host: ok 1 from 1",
        "own: absent",
        "once: ok 2 from 3",
        "once: absent",
        "bytes: ok 3 bytes to z",
        "again: taken",
        "not ours: absent",
        "bytes: ok 3 bytes to z",
        "bytes: absent",
    ]


def test_the_members_of_a_group_share_a_context_id_that_no_other_has():
    said = lines(on_two_hosts(pmix_client(), "groups"))
    need(said, "the headers of PMIx 4")
    ids = dict(line.split() for line in said)
    assert (len(said), len(set(said)), len(set(ids.values()) - {"0"})) == (8, 4, 4)


def test_a_query_finds_no_process_sets():
    said = quiet(on_one_host(pmix_client(), "process-sets", ranks=1))
    need(said, "the headers of PMIx 4")
    assert said == "ok []\n"


def over_libpmix(peer, scenario):
    library = PEERS / peer / "lib/libpmix.so.2"
    need(library.exists(), peer)
    command = ["env", f"LD_PRELOAD={library}", pmix_client(), scenario]
    done = on_two_hosts(*command, env={"MODEX_LIBPMIX": library})
    need(ok(done), "the headers of PMIx 4")
    return done


@pytest.mark.parametrize("peer", ["ompi5", "pmix6"])
def test_the_members_of_a_group_read_each_others_info(peer):
    assert quiet(over_libpmix(peer, "group-info")) == "ok 201\nok 202\nok 203\n"


@pytest.mark.parametrize("peer", ["", "ompi5", "pmix6"])
def test_a_get_waits_for_a_key_of_a_later_commit(peer):
    done = over_libpmix(peer, "late") if peer else on_two_hosts(pmix_client(), "late")
    assert [line for line in quiet(done).splitlines() if "asking" not in line] == [
        "component: absent",
        "card of 3: ok 103",
        "card of 2: absent 0",
    ]


@pytest.mark.parametrize("peer", ["ompi5", "pmix6"])
def test_a_child_finds_its_parent_and_the_parent_its_host(peer):
    said = sorted(quiet(over_libpmix(peer, "spawn")).splitlines())
    assert said == ["hosts: n1,n2 and n2", "parent: ok 3"]


@pytest.mark.parametrize("peer", ["", "ompi5", "pmix6"])
def test_an_event_reaches_its_range_on_every_host(peer):
    done = over_libpmix(peer, "events") if peer else on_two_hosts(pmix_client(), "events")
    assert sorted(quiet(done).splitlines()) == [
        "1 hears from 0: all",
        "1 hears from 0: host",
        "2 hears from 0: all",
        "3 hears from 0: all",
        "3 hears from 0: you",
    ]


def test_a_fence_that_times_out_says_so_and_the_job_goes_on():
    done = on_two_hosts(pmix_client(), "time-outs-of-two")
    said = sorted(line for line in quiet(done).splitlines() if line.startswith(("fence", "next")))
    assert said == ["fence: late"] * 2 + ["next: ok"] * 4


@pytest.mark.parametrize("peer", [None, "ompi5", "pmix6"])
def test_every_member_hears_that_its_fence_timed_out(peer):
    done = over_libpmix(peer, "time-outs") if peer else on_two_hosts(pmix_client(), "time-outs")
    said = sorted(line for line in quiet(done).splitlines() if line.startswith(("fence", "next")))
    assert said == ["fence: late"] * 4 + ["next: ok"] * 8


def test_a_group_whose_members_are_not_all_named_is_refused():
    done = over_libpmix("pmix6", "open-group")
    assert lines(done) == ["refused"] * 4
    assert "must name all its members" in our_lines(done)[0]


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_open_mpi_fetches_its_cards_on_demand(mpi):
    lazy = {"OMPI_MCA_pmix_base_async_modex": 1, "OMPI_MCA_pmix_base_collect_data": 0}
    assert quiet(on_two_hosts(mpi_program(mpi, "allreduce"), env=lazy)) == "4 6 2\n"


def refusals(done):
    """What each line says to need links, with the cure."""
    assert done.returncode not in (124, 137)
    said = [line.partition(" needs TCP links") for line in our_lines(done)]
    assert all("modex doctor" in cure for _, found, cure in said if found)
    return sorted(what for what, found, _ in said if found)


def test_the_launcher_transport_refuses_subsets_and_gets():
    done = on_two_hosts(pmix_client(), "subset", env=THROUGH_LAUNCHER)
    assert ok(done) == "card of 3: refused 0\nfence: refused\n"
    assert refusals(done) == [
        "on n1, a fence or group of only some ranks, over several hosts,",
        "on n1, fetching a card from another host",
        "on n2, a fence or group of only some ranks, over several hosts,",
    ]


def test_the_launcher_transport_refuses_events():
    done = on_two_hosts(pmix_client(), "lone-event", env=THROUGH_LAUNCHER)
    assert refusals(done) == ["on n1, a PMIx event for other hosts"]


@pytest.mark.parametrize("mpi", ["mpich5", "ompi5"])
def test_the_launcher_transport_refuses_spawn(mpi):
    done = on_two_hosts(mpi_program(mpi, "spawn"), "count", ranks=2, env=THROUGH_LAUNCHER)
    assert done.returncode != 0
    assert "rank 0 on n1 cannot spawn: starting processes" in refusals(done)


@pytest.mark.parametrize("name", ["accept", "sessions"])
def test_the_launcher_transport_refuses_open_mpis_ports_and_groups(name):
    done = on_two_hosts(mpi_program("ompi5", name), env=THROUGH_LAUNCHER)
    assert done.returncode != 0
    assert refusals(done)
