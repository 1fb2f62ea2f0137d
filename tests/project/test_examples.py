"""The programs in examples/, with real networks."""

import pytest

from harness import (
    BUILD,
    LAUNCHERS,
    ROOT,
    WITH_LIBMODEX,
    build_with_mpi,
    lines,
    modex_run,
    need,
    run,
    under,
)


def example(name):
    binary = BUILD / "examples" / name
    need(binary.exists(), f"the example {name}, which was not built")
    return binary


def all_heard(network):
    return [f"rank {rank} heard from 3 of 3 peers over {network}" for rank in range(4)]


def test_hello():
    assert lines(modex_run(4, example("hello"))) == [
        f"rank {rank} read: hello from rank {(rank + 1) % 4}" for rank in range(4)
    ]


def test_hello_alone():
    assert lines(run(example("hello"))) == ["rank 0 read: hello from rank 0"]


@pytest.mark.parametrize("transports", ["sm,self", "tcp"])
def test_ucx(transports):
    done = modex_run(4, example("ucx"), env={"UCX_TLS": transports, "UCX_NET_DEVICES": "lo"})
    assert lines(done) == all_heard("UCX")


@pytest.mark.parametrize("provider", ["shm", "tcp"])
def test_libfabric(provider):
    done = modex_run(4, example("libfabric"), env={"FI_PROVIDER": provider, "FI_TCP_IFACE": "lo"})
    assert lines(done) == all_heard("libfabric")


@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_ucx_on_two_hosts(launcher):
    assert lines(under(launcher, example("ucx"))) == all_heard("UCX")


@pytest.mark.parametrize(("mpi", "launcher"), [("mpich5", "hydra5"), ("ompi4", "mpirun4")])
def test_inside_mpi_on_two_hosts(mpi, launcher):
    binary = build_with_mpi(mpi, ROOT / "examples/inside_mpi.c", *WITH_LIBMODEX)
    assert lines(under(launcher, binary)) == [
        f"rank {rank}: sum 6, hosts 2, backend callback" for rank in range(4)
    ]
