"""One program, linked with libmodex alone, under every real launcher."""

import struct

import pytest

from harness import (
    APART,
    LAUNCHERS,
    ON_BOTH_TRANSPORTS,
    PEERS,
    PMI_LAUNCHERS,
    ROOT,
    in_cluster,
    lines,
    need,
    ok,
    our_lines,
    program,
    under,
)

API, PROCESS, ROUNDS = program("api"), program("process"), program("rounds")
BACKENDS = {name: "pmi1" if name in PMI_LAUNCHERS else "pmix" for name in LAUNCHERS} | {
    "srun-pmi2": "pmi2"
}


@pytest.mark.parametrize("launcher", LAUNCHERS)
@ON_BOTH_TRANSPORTS
def test_every_call(launcher):
    done = under(launcher, API, "tour", 0, 1, 893, 1023, 1024, 1025, 1 << 20)
    assert (ok(done), our_lines(done)) == (f"{BACKENDS[launcher]} 0 0 1 1\nok 4\n", [])


@pytest.mark.parametrize(
    ("launcher", "asked", "used"),
    [
        ("hydra4", "pmi2", "pmi2"),
        ("hydra5", "pmi2", "pmi2"),
        ("hydra-intel", "pmi2", "pmi1"),
        ("srun-pmi2", "pmi1", "pmi1"),
    ],
)
@ON_BOTH_TRANSPORTS
def test_the_launchers_other_protocol(launcher, asked, used):
    done = under(launcher, "env", f"MODEX_BACKEND={asked}", API, "tour", 1024, 100_000)
    assert ok(done) == f"{used} 0 0 1 1\nok 4\n"


@pytest.mark.parametrize("backend", ["pmi1", "pmi2"])
@pytest.mark.parametrize("launcher", ["hydra4", "hydra5"])
@ON_BOTH_TRANSPORTS
def test_pmi_port(launcher, backend):
    done = under(launcher, "-pmi-port", "env", f"MODEX_BACKEND={backend}", API, "tour")
    assert ok(done) == f"{backend} 0 0 1 1\nok 4\n"


@pytest.mark.parametrize("peer", ["ompi5", "pmix6"])
@pytest.mark.parametrize("launcher", ["prterun", "srun-pmix"])
@ON_BOTH_TRANSPORTS
def test_newer_libpmix(launcher, peer):
    library = PEERS / peer / "lib/libpmix.so.2"
    need(library.exists(), peer)
    done = under(launcher, "env", f"MODEX_LIBPMIX={library}", API, "tour", 100_000)
    assert ok(done).endswith("pmix 0 0 1 1\nok 4\n")


@ON_BOTH_TRANSPORTS
def test_cards_past_what_one_fence_of_slurm_carries():
    assert ok(under("srun-pmix", API, "sizes", 6 << 20)) == "ok 4\n"


@pytest.mark.parametrize("launcher", LAUNCHERS)
@ON_BOTH_TRANSPORTS
def test_a_cyclic_and_uneven_layout(launcher):
    done = under(launcher, API, "tour", hosts=(0, 1, 2, 0, 1, 0))
    assert ok(done) == f"{BACKENDS[launcher]} 0 1 2 0 1 0\nok 6\n"


def test_a_plane_layout():
    done = in_cluster(
        4, "srun", "--mpi=pmi2", "-N4", "-n16", "-mplane=2", API, "layout", slurm=True
    )
    assert ok(done) == "pmi2" + " 0 0 1 1 2 2 3 3" * 2 + "\nok 16\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "mpirun4"])
@pytest.mark.parametrize("hosts", [(0,), (0, 0, 0)], ids=["one-rank", "one-host"])
def test_the_smallest_jobs(launcher, hosts):
    done = under(launcher, API, "tour", hosts=hosts)
    assert ok(done) == f"{BACKENDS[launcher]}{' 0' * len(hosts)}\nok {len(hosts)}\n"


@pytest.mark.parametrize("launcher", ["hydra5", "srun-pmi2"])
def test_ranks_of_a_host_in_separate_network_namespaces(launcher):
    done = under(launcher, *APART, API, "tour")
    assert ok(done) == f"{BACKENDS[launcher]} 0 1 2 3\nok 4\n"


@pytest.mark.parametrize("launcher", LAUNCHERS)
@ON_BOTH_TRANSPORTS
def test_real_cards(launcher, tmp_path):
    paths = []
    for file in sorted((ROOT / "tests/cards").glob("*.bin")):
        rest = file.read_bytes()
        for number in range(4):
            (size,) = struct.unpack_from("<I", rest)
            paths.append(tmp_path / f"{file.stem}.{number}")
            paths[-1].write_bytes(rest[4 : 4 + size])
            rest = rest[4 + size :]
    assert len(paths) == 32
    assert ok(under(launcher, API, "files", *paths)) == "ok 4\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun"])
@ON_BOTH_TRANSPORTS
def test_init_after_finalize(launcher):
    assert ok(under(launcher, PROCESS, "cycles", 50)) == "ok 4\n"


@pytest.mark.parametrize("launcher", ["hydra4", "prterun"])
@ON_BOTH_TRANSPORTS
def test_a_handle_outlives_a_note_that_comes_late(launcher):
    assert ok(under(launcher, PROCESS, "late-notes")) == "ok 4\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
@ON_BOTH_TRANSPORTS
def test_fork(launcher):
    assert ok(under(launcher, PROCESS, "forks")) == "ok 4\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix", "prterun"])
@ON_BOTH_TRANSPORTS
def test_pthread_exit_in_main_ends_the_process(launcher):
    assert lines(under(launcher, PROCESS, "end-main-thread", timeout=20)) == ["finalized"] * 4


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_names(launcher, transport):
    offered = "no names" if (launcher, transport) == ("srun-pmix", "launcher") else "names"
    assert ok(under(launcher, API, "names")) == f"{offered}\nok 4\n"


@pytest.mark.parametrize(
    "launch", [["mpiexec.mpich", "-hosts", "n1,n2"], ["mpirun.openmpi", "--host", "n1,n2:2"]]
)
def test_application_numbers(launch):
    done = in_cluster(2, *launch, "-n", 1, API, "appnum", 0, ":", "-n", 2, API, "appnum", 1)
    assert lines(done) == ["ok 3"]


@pytest.mark.parametrize("hosts", [(0, 0), (0, 0, 1, 1)], ids=["one-host", "two-hosts"])
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_a_second_program_in_one_task_is_refused(launcher, hosts):
    twice = '"$@" && echo first && "$@" && echo second'
    done = under(launcher, "sh", "-c", twice, "sh", ROUNDS, 1, 100, hosts=hosts, timeout=20)
    cause = "after we offered PMI" if launcher in PMI_LAUNCHERS else "an earlier program"
    assert done.returncode not in (0, 124) and cause in done.stderr
    assert "first" in done.stdout and "second" not in done.stdout


def test_only_slurm_decides_when_a_pmix_fence_has_waited_too_long():
    """The tasks cannot see a limit in mpi.conf; here they see a shorter one than Slurm has."""
    late = ["env", "SLURM_PMIX_TIMEOUT=1", program("fault"), "sleep7000", 3]
    done = under("srun-pmix", *late, env={"MODEX_TRANSPORT": "launcher"})
    assert [line.split(":")[0] for line in lines(done)] == [
        f"{rank} MODEX_OK MODEX_OK" for rank in range(4)
    ]
