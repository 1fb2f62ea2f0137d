"""libpmi.so.0 and libpmi2.so.0 under real launchers, in place of Slurm's, and inside MPIs."""

import functools
import re
from pathlib import Path

import pytest

from harness import BUILD, ROOT, build_with_mpi, lines, need, ok, program, run, under

SHIMS = BUILD / "lib/modex"
SOURCES = ROOT / "tests/shim"
SLURM_HEADERS = Path("/usr/include/slurm")
CLIENTS = {"pmi": "pmi1_client", "pmi2": "pmi2_client"}
OURS_IN_PLACE = ["env", f"LD_LIBRARY_PATH={SHIMS}"]


def need_slurms(library):
    need((SLURM_HEADERS / f"{library}.h").exists(), f"Slurm's lib{library}")


@functools.cache
def built_against_slurm(library):
    need_slurms(library)
    binary = program(f"{CLIENTS[library]}.slurm")
    source = SOURCES / f"{CLIENTS[library]}.c"
    ok(run("cc", f"-I{SLURM_HEADERS}", "-o", binary, source, f"-l{library}"))
    return binary


@pytest.mark.parametrize("launcher", ["hydra4", "mpirun4"])
def test_mapping_and_clique_of_an_uneven_layout(launcher):
    done = under(launcher, program("pmi1_client"), "describe", "any-value", hosts=(0, 1, 0))
    mapping = "(vector,(0,2,1),(0,1,1))"
    assert lines(done) == [
        "done: 3 ranks",
        f"rank 0: {mapping} clique 0 2",
        f"rank 1: {mapping} clique 1",
        f"rank 2: {mapping} clique 0 2",
    ]


def test_a_mapping_too_long_for_mpi_libraries_is_absent():
    done = under("mpirun4", program("pmi2_client"), "mapping", hosts=(0, 1) * 84)
    assert ok(done) == "no mapping\ndone: 168 ranks\n"


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix"])
def test_a_node_attribute_is_waited_for_and_stays_on_its_host(launcher):
    assert lines(under(launcher, program("pmi2_client"), "node-attribute", "exchange")) == [
        "done: 4 ranks",
        "rank 0: x=n1 with 2 ranks",
        "rank 1: x=n1 with 2 ranks",
        "rank 2: x=n2 with 2 ranks",
        "rank 3: x=n2 with 2 ranks",
    ]


def exports(library):
    return set(ok(run("nm", "-D", "--defined-only", "--format=just-symbols", library)).split())


@pytest.mark.parametrize("library", CLIENTS)
def test_slurms_soname_and_symbols(library):
    need_slurms(library)
    soname = f"lib{library}.so.0"
    slurms = ok(run("cc", f"-print-file-name={soname}")).strip()
    assert exports(SHIMS / soname) == exports(slurms)
    assert f"soname: [{soname}]" in ok(run("readelf", "-d", SHIMS / soname))


def codes(header):
    macros = ok(run("cc", "-dM", "-E", header))
    return dict(re.findall(r"#define (PMI2?_(?:ERR_\w+|SUCCESS|FAIL|ID_NULL)) \(?(-?\d+)", macros))


@pytest.mark.parametrize("library", CLIENTS)
def test_slurms_codes(library):
    need_slurms(library)
    slurms = codes(SLURM_HEADERS / f"{library}.h")
    assert len(slurms) >= 16
    assert codes(ROOT / f"include/modex/{library}.h") == slurms


def test_slurms_own_library_meets_the_same_expectations():
    done = under("srun-pmi2", built_against_slurm("pmi2"), "exchange", "ring")
    assert ok(done) == "done: 4 ranks\n"


@pytest.mark.parametrize("launcher", ["hydra5", "prterun", "srun-pmix", "srun-pmi2"])
def test_in_place_of_slurms_libpmi2(launcher):
    client = built_against_slurm("pmi2")
    done = under(launcher, *OURS_IN_PLACE, client, "exchange", "ring", "mapping", "any-value")
    assert ok(done) == "(vector,(0,2,2))\ndone: 4 ranks\n"


def test_in_place_of_slurms_libpmi():
    done = under("prterun", *OURS_IN_PLACE, built_against_slurm("pmi"), "walk", "exchange")
    assert ok(done) == "done: 4 ranks\n"


RIGHT = "4 6 2\n"


@pytest.mark.parametrize(
    ("mpi", "launcher", "settings"),
    [
        ("impi", "prterun", [f"I_MPI_PMI_LIBRARY={SHIMS}/libpmi.so.0"]),
        ("impi", "mpirun4", [f"I_MPI_PMI_LIBRARY={SHIMS}/libpmi2.so.0"]),
        ("ompi4", "hydra4", [f"FLUX_PMI_LIBRARY_PATH={SHIMS}/libpmi.so.0", "FLUX_JOB_ID=1"]),
    ],
    ids=["impi-libpmi", "impi-libpmi2", "ompi4-libpmi"],
)
def test_an_mpi_under_a_launcher_that_fails_it(mpi, launcher, settings):
    binary = build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")
    assert RIGHT not in under(launcher, binary).stdout
    assert ok(under(launcher, "env", *settings, binary)) == RIGHT
