"""modex doctor."""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import (
    APART,
    LAUNCHERS,
    MODEX,
    MPIS,
    ROOT,
    build_with_mpi,
    have_namespaces,
    in_cluster,
    modex_run,
    need,
    ok,
    our_lines,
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
    problem = json.loads(done.stdout)["problems"][0]
    assert "the launcher damaged" in problem["problem"]
    assert "modex conform" in problem["cure"]
    assert json.loads(done.stdout)["doors"] == []  # trying them would outlast the other rank
    assert not re.search(r"(rank 1 on \S+: )\1", done.stderr)


def test_a_missing_rank_is_no_hang():
    script = '[ $PMI_RANK = 1 ] || exec "$@"'
    done = under_mock(2, "none", "sh", "-c", script, "sh", *DOCTOR, "--timeout", 0.5)
    assert "timed out waiting for all 2 ranks" in done.stdout


def documented_matrix():
    """By MPI, the launchers under which docs/mpi.md says that it needs no modex exec."""
    text = (ROOT / "docs/mpi.md").read_text()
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
    assert f"PROBLEM   {problem}" in done.stdout and done.stdout.count("PROBLEM") == 1


def report_of(done):
    report = json.JSONDecoder().raw_decode(done.stdout)[0]
    assert (done.returncode != 0) == bool(report["problems"]), done.stderr
    return report


def problems(done):
    return [(each["problem"], each["cure"]) for each in report_of(done)["problems"]]


def mpi_program(mpi):
    return build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")


def test_every_host_is_examined_and_equal_findings_are_folded(tmp_path):
    library = tmp_path / "lib/libneeded.so"
    (tmp_path / "bin").mkdir()
    library.parent.mkdir()
    ok(run("cc", "-shared", "-xc", "/dev/null", "-o", library))
    linking = [
        f"-L{library.parent}",
        "-Wl,--no-as-needed",
        "-lneeded",
        f"-Wl,-rpath,{library.parent}",
    ]
    ok(run("cc", "-xc", "-", "-o", tmp_path / "bin/a", *linking, input="int main(void) {}"))
    script = """
        $CLUSTER_RSH n2 mount -t tmpfs none $0/bin
        $CLUSTER_RSH n3 mount -t tmpfs none $0/lib
        $CLUSTER_RSH n4 mount -t tmpfs none $0/lib
        $CLUSTER_RSH n4 mount -t tmpfs -o size=1m none /dev/shm
        job="mpiexec.mpich -hosts n1,n2,n3,n4 -ppn 2 -n 8 $1 doctor"
        $job --json $0/bin/a -x; $job $0/bin/a"""
    need(shutil.which("mpiexec.mpich"), "mpiexec.mpich")
    done = in_cluster(4, "sh", "-c", script, tmp_path, MODEX)
    assert [(each["problem"][:25], each["hosts"]) for each in report_of(done)["problems"]] == [
        (f'there is no program "{tmp_path}'[:25], ["n2"]),
        ("the program needs libneed", ["n3", "n4"]),
        ("/dev/shm has less than 4 ", ["n4"]),
    ]
    assert "is not found\n  on      n3, n4\n  cure" in done.stdout
    assert our_lines(done) == []


def test_hosts_with_different_mpis():
    first, second = ([*DOCTOR, "--json", mpi_program(mpi)] for mpi in ("mpich4", "ompi4"))
    ((problem, _),) = problems(modex_run(1, *first, ":", "-n", 1, *second))
    assert problem == "the program loads Open MPI 4 or older, but rank 0's loads MPICH"


def test_a_door_that_cannot_open_is_a_problem_for_those_that_may_need_it():
    need(have_namespaces(), "user and network namespaces")
    for words in [], ["ls"], [mpi_program("ompi4")]:
        ((problem, cure),) = problems(run(*APART, *DOCTOR, "--json", *words))
        assert re.match("the pmix door cannot open.*no network interface is up", problem)
        assert "ip link set lo up" in cure
    for binary in mpi_program("mpich4"), program("api"):
        done = run(*APART, *DOCTOR, "--json", binary)
        closed = [each["name"] for each in report_of(done)["doors"] if each["error"]]
        assert (closed, problems(done), done.stderr) == (["pmix"], [], "")


def test_open_mpi_needs_libpmix_and_an_unknown_program_does_not():
    env = {"MODEX_LIBPMIX": "/absent.so"}
    assert problems(run(*DOCTOR, "--json", "ls", env=env)) == []
    ((problem, cure),) = problems(run(*DOCTOR, "--json", mpi_program("ompi4"), env=env))
    assert "/absent.so" in problem and "MODEX_LIBPMIX" in cure


def test_the_programs_arguments_are_its_own(tmp_path):
    ran = tmp_path / "ran"
    assert "problems  none" in ok(run(*DOCTOR, "touch", ran, "--json", "--bad"))
    assert "problems  none" in ok(run(*DOCTOR, "--", "ls", "--json"))
    assert problems(run(*DOCTOR, "ls", "--timeout", 5, "--json")) == []
    assert not ran.exists()


def test_it_sees_through_exec_and_wrappers():
    binary = mpi_program("mpich4")
    words = ["env", "A=1", MODEX, "exec", "--timeout", 9, "nice", "-n", 1, binary, "-x"]
    report = report_of(under("prterun", *DOCTOR, "--json", *words))
    assert (report["program"]["path"], report["program"]["needs_exec"]) == (str(binary), True)
    assert report["problems"] == []


@pytest.mark.parametrize(
    ("words", "problem", "cure"),
    [
        ("MODEX exec env -i API", "env drops PMI_FD", "drop env's -i"),
        ("MODEX exec unshare -rn API", "a network of its own", "drop --net"),
        ("MODEX exec --doors=pmi2 MPICH", "needs the pmi1 door", "--doors"),
        ("MODEX exec --doors=none API", "--doors takes", "modex exec --help"),
        ("env -u A absent/modex exec API", 'no program "absent/modex"', "every host"),
        ("taskset -c 0 ./absent", 'no program "./absent"', "every host"),
        ("./script", "needs /absent/python", "install it"),
        ("mpiexec.other -n 2 API", "mpiexec.other is a launcher", "after the launcher"),
        ("podman run image API", "was not examined", "inside the container"),
    ],
)
def test_a_command_line_that_would_fail(words, problem, cure, tmp_path):
    need("unshare" not in words or have_namespaces(), "user and network namespaces")
    (tmp_path / "script").write_text("#! /absent/python -u\n")
    (tmp_path / "script").chmod(0o755)
    known = {"MODEX": MODEX, "API": program("api")}
    words = [
        mpi_program("mpich4") if each == "MPICH" else known.get(each, each)
        for each in words.split()
    ]
    found, *_ = problems(run(*DOCTOR, "--json", *words, cwd=tmp_path))
    assert problem in found[0] and cure in found[1]


def test_ranks_that_have_lost_their_launcher_are_no_jobs_of_one():
    ((problem, _),) = problems(modex_run(1, "env", "-i", *DOCTOR, "--json"))
    assert problem.startswith("modex run started this process, but its variables are gone")


@pytest.mark.parametrize(
    ("env", "cure"),
    [
        ({"PMI_FD": 9, "PMI_RANK": 0, "PMI_SIZE": 2}, "pass that descriptor on"),
        ({"PMIX_NAMESPACE": "a", "PMIX_RANK": 0, "MODEX_LIBPMIX": "/absent"}, "libpmix"),
        ({"MODEX_BACKEND": "pmi1"}, "unset MODEX_BACKEND"),
    ],
)
def test_the_cure_fits_the_cause(env, cure):
    assert cure in problems(run(*DOCTOR, "--json", env=env))[0][1]


def test_links_that_are_demanded_and_cannot_be_made():
    done = under_mock(2, "none", *APART, *DOCTOR, "--json", env={"MODEX_TRANSPORT": "tcp"})
    assert "reach each other by TCP" in problems(done)[0][1]


def test_a_served_job_whose_door_is_closed():
    need(have_namespaces(), "user and network namespaces")
    done = run(*APART, MODEX, "run", "-n", 1, *DOCTOR, "--json", mpi_program("ompi4"))
    assert "the door that it needs is closed" in report_of(done)["program"]["verdict"]


def test_a_user_with_no_name_and_no_home():
    need(os.geteuid() == 0, "root")
    nameless = ["env", "-u", "HOME", "setpriv", "--reuid=54321", "--regid=54321", "--clear-groups"]
    step = {"SLURM_JOB_ID": 1, "SLURM_STEP_ID": 0, "SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0}
    with tempfile.TemporaryDirectory() as public:  # that user may not see the build folder
        Path(public).chmod(0o755)
        doctor = [*nameless, shutil.copy(MODEX, public), "doctor", "--json"]
        alone, in_step = (problems(run(*doctor, env=env)) for env in ({}, step))
    assert in_step and all("HOME is not set" in what for what, _ in alone + in_step)
    assert all("set HOME" in cure for _, cure in alone + in_step)


def firewall(host, hook, rule):
    kind = "nat" if hook == "postrouting" else "filter"
    chain = f"add chain ip t c {{ type {kind} hook {hook} priority 0; }}"
    return f"$CLUSTER_RSH {host} \"nft 'add table ip t; {chain}; add rule ip t c {rule}'\""


def diagnosed(before, *command, hosts=3, env=None):
    """What doctor finds once a script has changed the network; Hydra talks only to the head."""
    need("nft" not in before or shutil.which("nft"), "nft")
    names = ",".join(f"n{host + 1}" for host in range(hosts))
    job = ["mpiexec.mpich", "-hosts", names, "-n", 2 * hosts, *command, *DOCTOR, "--json"]
    report = report_of(in_cluster(hosts, "sh", "-ec", f'{before}\n"$@"', "-", *job, env=env))
    found = report["problems"] + report["warnings"]
    return [(each["hosts"], each["problem"], each["cure"]) for each in found]


def test_a_sound_network_gets_no_warning():
    assert diagnosed("") == []


def test_a_refusal_and_silence_are_told_apart():
    refusing = firewall("n1", "input", "ip saddr 192.0.2.3 ip protocol tcp reject with tcp reset")
    dropping = firewall("n2", "input", "ip saddr 192.0.2.1 tcp flags syn / syn,ack drop")
    silence, refusal = diagnosed(f"{refusing}\n{dropping}")
    assert silence[0] == ["n1"] and re.search(r"n2 at 192\.0\.2\.2:\d+ get no answer", silence[1])
    assert refusal[0] == ["n3"] and re.search(r"n1 at 192\.0\.2\.1:\d+ are refused", refusal[1])
    assert "drops" in silence[2] and "rejects" in refusal[2]


def test_an_mtu_mismatch_is_named():
    """The bridge keeps its 1500 bytes, but would pass packets that are yet to be segmented."""
    jumbo = "for n in n1 n2; do $CLUSTER_RSH $n ip link set eth0 mtu 9000 gso_max_segs 1; done"
    found = diagnosed(jumbo, hosts=2)
    mismatches = [(hosts, "mtu 1500" in cure) for hosts, what, cure in found if "MTU" in what]
    assert mismatches == [(["n1"], True), (["n2"], True)]


def test_nat_is_named():
    translating = firewall("n2", "postrouting", "ip daddr 192.0.2.1 snat to 192.0.2.102")
    before = f"$CLUSTER_RSH n2 ip addr add 192.0.2.102/32 dev lo\n{translating}"
    ((hosts, what, cure),) = diagnosed(before, hosts=2)
    assert hosts == ["n2"] and "NAT is in the way" in what and "192.0.2.102" in what
    assert "--network host" in cure


def test_containers_that_have_one_address_are_named():
    bridges = """for n in n1 n2; do $CLUSTER_RSH $n "ip link add docker0 up type bridge
        ip addr add 198.51.100.2/24 dev docker0"; done"""
    found = diagnosed(bridges, hosts=2, env={"MODEX_INTERFACE": "docker"})
    assert [(hosts, "NAT" in what) for hosts, what, _ in found] == [(["n1"], True), (["n2"], True)]


def test_kernel_tables_that_are_too_small_for_the_job():
    small = """$CLUSTER_RSH n2 'echo 1 >/proc/sys/net/core/somaxconn'
        $CLUSTER_RSH n3 'cd /proc/sys/net/ipv4; mount -t tmpfs none neigh; mkdir neigh/default
            echo 2 >neigh/default/gc_thresh3'"""
    backlog, neighbours = diagnosed(small)
    assert backlog[0] == ["n2"] and "net.core.somaxconn is 1" in backlog[1]
    assert neighbours[0] == ["n3"] and "gc_thresh3" in neighbours[2]


def test_an_interface_that_is_absent_is_named_even_on_one_host():
    ((_, what, _),) = diagnosed("", hosts=1, env={"MODEX_INTERFACE": "ib0"})
    assert "MODEX_INTERFACE=ib0" in what and "eth0 192.0.2.1/24" in what
