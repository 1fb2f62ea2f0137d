"""Unmodified MPIs under modex run and modex exec, and beside libmodex in one process."""

import re
import shutil

import pytest

from harness import (
    MODEX,
    MPIS,
    ON_BOTH_TRANSPORTS,
    PEERS,
    ROOT,
    WITH_LIBMODEX,
    build_with_mpi,
    have_cluster,
    in_cluster,
    need,
    ok,
    our_lines,
    run,
    under,
)

EXEC = [MODEX, "exec"]


def allreduce(mpi):
    return build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")


def on_one_host(*command, **options):
    """In a cluster too, where the MPIs find a network that works."""
    return in_cluster(1, MODEX, "run", "-n", 4, *command, **options)


@pytest.mark.parametrize("mpi", MPIS)
def test_any_mpi_under_any_launcher(mpi, transport):
    allreduce(mpi)
    need(have_cluster() and shutil.which("srun"), "test hosts with Slurm")
    matrix = [ROOT / "tools/mpi-matrix", "--mpi", mpi, "--", *EXEC]
    done = run(*matrix, env={"MODEX_PEERS": PEERS, "MODEX_MATRIX_TIMEOUT": 40}, timeout=400)
    assert ok(done).endswith("9 of 9 right\n" if transport == "tcp" else "7 of 7 right\n")


@pytest.mark.parametrize(("mpi", "launcher"), [("mpich5", "prterun"), ("ompi4", "hydra5")])
@pytest.mark.parametrize(
    "hosts", [(0, 1, 2, 0, 1, 2), (0, 0, 0, 1, 2, 2)], ids=["cyclic", "uneven"]
)
def test_three_hosts(mpi, launcher, hosts):
    assert ok(under(launcher, *EXEC, allreduce(mpi), hosts=hosts)) == "6 15 3\n"


@pytest.mark.parametrize("mpi", MPIS)
def test_modex_run(mpi):
    done = on_one_host(allreduce(mpi), env={"PMIX_NAMESPACE": "old"})
    assert (ok(done), our_lines(done)) == ("4 6 1\n", [])


@pytest.mark.parametrize("mpi", MPIS)
def test_abort_ends_the_job_and_leaves_no_file(mpi):
    script = '"$@"; echo $?; ls -A -I "mpich_shm_*" /dev/shm'  # MPICH 5 gives no choice
    done = in_cluster(1, "sh", "-c", script, "sh", MODEX, "run", "-n", 4, allreduce(mpi), "abort")
    assert ok(done) == "7\n"
    (line,) = our_lines(done)
    assert line.startswith("rank 3 on head aborted the job with status 7")


@pytest.mark.parametrize(("mpi", "launcher"), [("mpich4", "srun-pmix"), ("ompi5", "hydra4")])
@ON_BOTH_TRANSPORTS
def test_abort_across_hosts(mpi, launcher):
    done = under(launcher, *EXEC, allreduce(mpi), "abort")
    assert done.returncode == 7
    (line,) = our_lines(done)
    assert line.startswith("rank 3 on n2 aborted the job with status 7")


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_open_mpi_with_a_shared_topology(mpi):
    assert ok(in_cluster(1, MODEX, "run", "-n", 8, allreduce(mpi))) == "8 28 1\n"


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_open_mpi_without_libpmix_is_no_silent_singleton(mpi):
    done = on_one_host(allreduce(mpi), env={"MODEX_LIBPMIX": "/absent.so"})
    assert (done.returncode != 0, done.stdout) == (True, "")
    # Open MPI 4 prints through a daemon, which sometimes loses the text.
    assert mpi == "ompi4" or "modex_cannot_serve_PMIx" in done.stderr


def test_mvapich_through_pmi2():
    done = under("mpirun4", *EXEC, "env", "MPIR_CVAR_PMI_VERSION=2", allreduce("mvapich"))
    assert ok(done) == "4 6 2\n"


@pytest.mark.parametrize(("mpi", "server"), [("ompi4", "ompi5"), ("ompi5", "pmix6")])
def test_open_mpi_on_a_newer_libpmix(mpi, server):
    library = PEERS / server / "lib/libpmix.so.2"
    need(library.exists(), server)
    done = under("hydra4", "env", f"MODEX_LIBPMIX={library}", *EXEC, allreduce(mpi))
    assert ok(done) == "4 6 2\n"


MELT = """
lattice fcc 0.8442
region box block 0 6 0 6 0 6
create_box 1 box
create_atoms 1 box
mass 1 1.0
velocity all create 3.0 87287 loop geom
pair_style lj/cut 2.5
pair_coeff 1 1 1.0 1.0
fix 1 all nve
thermo 10
run 30
"""


def test_lammps_gives_the_result_that_its_own_launcher_gives(tmp_path):
    need(shutil.which("lmp"), "LAMMPS")
    (tmp_path / "melt").write_text(MELT)
    lammps = ["lmp", "-log", "none", "-in", tmp_path / "melt"]

    def result(done):
        assert "on 4 procs for 30 steps" in ok(done)
        return re.search(r"Step Temp.*(?=Loop time)", done.stdout, re.DOTALL)[0]

    expected = result(under("mpirun4", *lammps))
    assert len(expected.splitlines()) == 5
    assert result(on_one_host(*lammps)) == expected
    assert result(under("srun-pmi2", *EXEC, *lammps)) == expected


@pytest.mark.parametrize(
    "scenario", [["sizes", 0, 1025, 1 << 20], ["last-put-wins"], ["host-only"]]
)
def test_the_api_through_the_callers_allgather(scenario):
    binary = build_with_mpi("mpich5", ROOT / "tests/mpi/callback.c", *WITH_LIBMODEX)
    assert ok(under("hydra5", binary, *scenario, hosts=(0, 1, 0))) == "ok 3\n"


def test_an_allgather_that_fails_is_an_error():
    binary = build_with_mpi("mpich5", ROOT / "tests/mpi/callback.c", *WITH_LIBMODEX)
    done = under("hydra5", "env", "CALLS_LEFT=9", binary, "last-put-wins", timeout=20)
    assert done.returncode not in (0, 124)
    assert "allgather failed with 17" in done.stderr


ORDERS = ["MXxm", "MXmx", "XMxm", "XMmx", "XxMm", "MmXx"]


def beside(mpi):
    return build_with_mpi(mpi, ROOT / "tests/mpi/beside.c", *WITH_LIBMODEX)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("mpi", ["mpich4", "ompi5"])
def test_every_order_under_modex(mpi, order):
    assert ok(on_one_host(beside(mpi), order)) == "ok 4\n"
    assert ok(under("srun-pmi2", *EXEC, beside(mpi), order)) == "ok 4\n"


def test_mpi_init_inside_a_begun_round_under_modex_run():
    assert ok(on_one_host(beside("mpich4"), "XBMbxm")) == "ok 4\n"


@ON_BOTH_TRANSPORTS
@pytest.mark.parametrize("home", [[], EXEC], ids=["library", "exec"])
def test_mpi_init_inside_a_begun_round(home):
    assert ok(under("hydra4", *home, beside("mpich4"), "XBMbxm")) == "ok 4\n"


def documented_orders():
    """The cells of the table in docs/beside-mpi.md."""
    text = (ROOT / "docs/beside-mpi.md").read_text()
    rows = re.findall(r"^\| `(\w+)` under `([\w-]+)` \| (.*) \|$", text, re.MULTILINE)
    assert rows
    return [
        (mpi, launcher, order, cell)
        for mpi, launcher, cells in rows
        for order, cell in zip(ORDERS, cells.split(" | "), strict=True)
    ]


@pytest.mark.parametrize(("mpi", "launcher", "order", "cell"), documented_orders())
def test_an_order_under_a_bare_launcher_works_or_is_refused(mpi, launcher, order, cell):
    done = under(launcher, beside(mpi), order, timeout=20)
    if cell == "works":
        assert ok(done) == "ok 4\n"
    else:
        assert done.returncode not in (0, 124)
        assert re.search(r"refused: .*modex exec", done.stderr)
