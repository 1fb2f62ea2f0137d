"""What modex spares a real MPI at its start: discoveries, gets, probes and a delayed ACK."""

import json
import os
import re
import shutil
from itertools import pairwise
from pathlib import Path

import pytest

from harness import (
    MODEX,
    PEERS,
    ROOT,
    build_with_mpi,
    in_cluster,
    lines,
    modex_run,
    need,
    ok,
    run,
    under,
)

EXEC = [MODEX, "exec"]
NO_PROBES = ["OMPI_MCA_btl=^ofi,openib,uct", "OMPI_MCA_mtl=^ofi,psm,psm2"]
LEFT_OUT = {"OMPI_MCA_btl": "^ofi,usnic", "OMPI_MCA_mtl": "^ofi,psm,psm2"}
INTELS_PROVIDERS = {"FI_PROVIDER_PATH": PEERS / "impi/lib"}


def allreduce(mpi):
    return build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")


def discovery_sources(done):
    """For each topology that hwloc has loaded, its first source."""
    return re.findall(r"Final list of enabled discovery components: (\w+)", done.stderr)


def in_cpuset(cpu):
    """A prefix that shows hwloc a cgroup with that one CPU, of version 1 or 2."""
    script = """
        mount -t tmpfs tmpfs /sys/fs/cgroup
        for top in /sys/fs/cgroup /sys/fs/cgroup/cpuset; do
            own=$top$(cat /proc/self/cpuset)
            mkdir -p $own
            echo cpuset >$top/cgroup.controllers
            echo $0 | tee $top/cpuset.cpus.effective $own/cpuset.cpus.effective >$own/cpuset.cpus
        done
        exec "$@"
    """
    return ["unshare", "--mount", "sh", "-ec", script, cpu]


@pytest.mark.parametrize("mpi", ["mpich5", "ompi4", "ompi5"])
def test_ranks_share_one_discovery_and_see_their_own_cgroup(mpi, tmp_path):
    need(os.cpu_count() > 1 and Path("/proc/self/cpuset").exists(), "two CPUs, and cpusets")
    spy = tmp_path / "spy.so"
    ok(run("cc", "-shared", "-fPIC", "-o", spy, ROOT / "tests/hwloc_spy.c"))
    rank = ["env", "HWLOC_COMPONENTS_VERBOSE=1", f"LD_PRELOAD={spy}", *NO_PROBES, allreduce(mpi)]
    done = in_cluster(1, *in_cpuset(0), MODEX, "run", "-n", 2, *in_cpuset(1), *rank)
    assert ok(done) == "2 1 1\n"
    assert set(discovery_sources(done)) == {"xml"}
    assert set(re.findall(r"topology with CPUs (\S+)", done.stderr)) == {"1"}


def test_a_wrapper_discovers_no_topology_for_its_uplink():
    libpmix = PEERS / "ompi5/lib/libpmix.so.2"
    need(libpmix.exists(), "ompi5")
    settings = ["env", "HWLOC_COMPONENTS_VERBOSE=1", f"MODEX_LIBPMIX={libpmix}"]
    done = under("srun-pmix", *settings, *EXEC, "--doors", "native", "echo", "ran", hosts=(0, 0))
    assert (lines(done), discovery_sources(done)) == (["ran"] * 2, [])


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5"])
def test_the_pmix_server_delays_no_acknowledgement(mpi, tmp_path):
    """One that is delayed holds the next message of a finalize back for 40 ms."""
    trace = ["strace", "-ff", "-yy", "-o", tmp_path / "calls", "--seccomp-bpf"]
    trace += ["-e", "trace=accept4,setsockopt,write,writev,sendmsg"]
    assert ok(in_cluster(1, *trace, MODEX, "run", "-n", 1, allreduce(mpi))) == "1 0 1\n"
    threads = [path.read_text() for path in tmp_path.iterdir()]
    (port,) = re.findall(r"^accept4\(\d+<TCP:\[([\d.:]+)\]", "".join(threads), re.MULTILINE)[:1]
    on_port = rf"^(\w+)\(\d+<TCP:\[{port}->.*?\]>, (SOL_TCP, TCP_QUICKACK)?"
    calls = [call for text in threads for call in re.findall(on_port, text, re.MULTILINE)]
    after_replies = [
        then for (name, _), (_, then) in pairwise([*calls, ("", "")]) if name != "setsockopt"
    ]
    assert len(after_replies) > 2 and all(after_replies)


def gets_by_rank(hosts, hidden_on, folder):
    """On the host `hidden_on`, a script keeps modex from seeing what the program links."""
    wrapper = f"""[ $(hostname) = {hidden_on} ] && export A=$1 && set -- sh -c 'exec $A'
        exec "$0" exec "$@" >{folder}/$PMI_RANK 2>&1"""
    launch = [PEERS / "mpich5/bin/mpiexec.hydra", "-ppn", 2, "-n", 2 * hosts]
    launch += ["-hosts", ",".join(f"n{host + 1}" for host in range(hosts))]
    done = in_cluster(
        hosts, *launch, "env", "PMI_DEBUG=1", "sh", "-c", wrapper, MODEX, allreduce("mpich5")
    )
    said = [(folder / str(rank)).read_text() for rank in range(2 * hosts)]
    assert ok(done) == "" and f"{2 * hosts} {hosts * (2 * hosts - 1)} {hosts}\n" in said[0]
    return [text.count("cmd=get ") for text in said]


@pytest.mark.parametrize("hidden_on", ["none", "n2"])
def test_mpich_5_makes_one_get_for_each_host(hidden_on, tmp_path):
    assert 3 < max(gets_by_rank(3, hidden_on, tmp_path)) <= 3 + 5


def test_all_hosts_keep_the_classic_limit_where_the_first_cannot_tell(tmp_path):
    assert max(gets_by_rank(2, "n1", tmp_path)) > 2 * 9


def need_no_fabric():
    need(not list(Path("/sys/class").glob("infiniband/*")), "a machine with no RDMA device")


@pytest.fixture
def given(tmp_path):
    """Starts a program of Open MPI with those files, and gives what it finds of our variables."""
    need_no_fabric()
    program = build_with_mpi("ompi4", ROOT / "tests/mpi/variables.c")

    def start(site="", user="", override="", env=None, outside=(), inside=()):
        (tmp_path / ".openmpi").mkdir()
        (tmp_path / ".openmpi/mca-params.conf").write_text(user)
        (tmp_path / "openmpi-mca-params-override.conf").write_text(override)
        if site is not None:
            (tmp_path / "openmpi-mca-params.conf").write_text(site)
        env = {"OPAL_SYSCONFDIR": tmp_path, "HOME": tmp_path} | (env or {})
        done = run(*outside, MODEX, "run", "-n", 1, *inside, program, *LEFT_OUT, env=env)
        return dict(line.split("=", 1) for line in lines(done))

    return start


@pytest.mark.parametrize(
    ("settings", "btl"),
    [
        ({}, "^ofi,usnic"),
        ({"site": "btl = ^uct,openib,ofi\n"}, "^uct,openib,ofi,usnic"),
        ({"site": "btl = ^uct\n", "user": "btl=^tcp\n"}, "^tcp,ofi,usnic"),
        ({"site": "btl = self,vader,ofi\n"}, None),
        ({"override": "btl = ^uct\n"}, None),
        ({"site": "btl = ^uct\n", "env": {"OMPI_MCA_btl": "^tcp"}}, "^tcp"),
        ({"inside": ["--mca", "btl", "self,tcp"]}, "self,tcp"),
    ],
)
def test_what_is_left_out_is_merged_and_yields(given, settings, btl):
    found = given(**settings)
    assert (found.get("OMPI_MCA_btl"), found["OMPI_MCA_mtl"]) == (btl, LEFT_OUT["OMPI_MCA_mtl"])


@pytest.mark.parametrize(
    "settings",
    [
        {"site": None},
        {"user": "pml = cm\n"},
        {"site": "pml = ^ob1\n"},
        {"env": {"OMPI_MCA_mtl_ofi_provider_include": "tcp"}},
        {"env": {"FI_PROVIDER": "tcp"}},
        {"env": {"FI_PROVIDER_PATH": "/opt/psm3"}},
        {"env": {"PSM2_DEVICES": "self,shm"}},
        {"inside": ["--mca", "pml", "cm"]},
        {"inside": ["-x", "OPAL_SYSCONFDIR=/elsewhere"]},
        {"inside": ["env"]},
    ],
    ids=str,
)
def test_nothing_is_left_out_where_somebody_may_want_it(given, settings):
    assert given(**settings) == {}


@pytest.mark.parametrize("user", ["libmpi.so", "openmpi/mca_mtl_ofi.so"])
@pytest.mark.parametrize(("setting", "count"), [("PSM3_TCP_PORT_RANGE", 0), ("PSM3_RDMA", 2)])
def test_nothing_is_left_out_where_psm3_can_use_ethernet(given, tmp_path, user, setting, count):
    """On a mock of Open MPI, whose libfabric has that setting."""
    lib = tmp_path / "lib"
    (lib / "openmpi").mkdir(parents=True)
    linking = [f"-L{lib}", f"-Wl,--no-as-needed,-rpath,{lib}"]

    def library(name, *needs):
        source = f'const char text[] = "{setting}";'
        ok(run("cc", "-shared", "-xc", "-", "-o", lib / name, *linking, *needs, input=source))

    for name in ("libfabric.so", "libopen-pal.so", "libmpi.so"):
        library(name)
    library(user, "-lfabric")
    program = tmp_path / "show"
    source = "int main(int n, char **w) { int execvp(); return execvp(w[1], w + 1); }"
    ok(run("cc", "-xc", "-", "-o", program, *linking, "-lmpi", "-lopen-pal", input=source))
    assert len(given(inside=[program])) == count


def test_nothing_is_left_out_beside_a_fabric(given):
    device = 'mount -t tmpfs tmpfs /sys/class; mkdir -p /sys/class/infiniband/mlx5_0; exec "$@"'
    private = ["unshare", "--map-root-user", "--mount"]
    need(run(*private, "true").returncode == 0, "user and mount namespaces")
    assert given(outside=[*private, "sh", "-ec", device, "sh"]) == {}


@pytest.mark.parametrize(("hosts", "count"), [((0, 0), 2), ((0, 1), 0)])
def test_only_a_job_on_one_host_leaves_anything_out(hosts, count):
    need_no_fabric()
    program = build_with_mpi("ompi4", ROOT / "tests/mpi/variables.c")
    done = under("hydra4", *EXEC, program, "OMPI_MCA_mtl", hosts=hosts)
    assert lines(done) == ["OMPI_MCA_mtl=^ofi,psm,psm2"] * count


@pytest.mark.parametrize(
    ("mpi", "launcher"), [("ompi4", "mpirun4"), ("ompi5", "prterun"), ("impi", "hydra-intel")]
)
def test_the_same_transports_are_chosen(mpi, launcher):
    need_no_fabric()
    env = {f"OMPI_MCA_{framework}_base_verbose": 30 for framework in ("btl", "mtl", "pml")}
    env |= INTELS_PROVIDERS | {"I_MPI_DEBUG": 2, "FI_LOG_LEVEL": "info"} if mpi == "impi" else {}
    theirs = under(launcher, allreduce(mpi), hosts=(0, 0), env=env)
    ours = in_cluster(1, MODEX, "run", "-n", 2, allreduce(mpi), env=env)
    said = [ok(done) + done.stderr for done in (theirs, ours)]
    choice = r"Using \w+ btl|component \w+ selected|of component \w+ returned success"
    choice += r"|libfabric provider: \S+"
    assert set(re.findall(choice, said[0])) == set(re.findall(choice, said[1])) != set()
    probe = "registering provider: (psm3|verbs)" if mpi == "impi" else "loaded component (psm2|ofi)"
    assert [bool(re.search(probe, text)) for text in said] == [True, False]


def test_intel_mpi_keeps_its_providers_where_the_user_names_one():
    program = build_with_mpi("impi", ROOT / "tests/mpi/variables.c")
    done = modex_run(1, program, "FI_PROVIDER_PATH", env=INTELS_PROVIDERS | {"FI_PROVIDER": "psm3"})
    assert ok(done) == f"FI_PROVIDER_PATH={PEERS}/impi/lib\n"


def test_doctor_lists_what_is_set():
    need_no_fabric()
    program = build_with_mpi("ompi4", ROOT / "tests/mpi/variables.c")
    given = lines(modex_run(1, program, *LEFT_OUT))
    assert len(given) == 2

    def doctor(*words):
        return run(MODEX, "doctor", *words).stdout

    assert sorted(json.loads(doctor("--json", program))["program"]["sets"]) == given
    assert all(f" {variable}\n" in doctor(program) for variable in given)
    assert json.loads(doctor("--json", shutil.which("env"), program))["program"]["sets"] == []
