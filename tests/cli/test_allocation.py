"""modex's mpirun in a batch job: placement beside the MPIs' own launchers, and the rest as on one
host. Starting Slurm takes seconds, so each fixture runs many cases in one batch script."""

import os
import random
import re
import shlex
import signal
import socket
import subprocess

import pytest

from harness import (
    BUILD,
    MODEX,
    MPIS,
    PEERS,
    ROOT,
    build_with_mpi,
    in_cluster,
    lines,
    need,
    ok,
    our_lines,
    program,
    run,
)

MPIRUN = BUILD / "lib/modex/bin/mpirun"
ALLREDUCE = ROOT / "tests/mpi/allreduce.c"
HOST = socket.gethostname()
WHERE = "sh -c 'echo ${PMI_RANK:-$OMPI_COMM_WORLD_RANK} $(hostname)'"


def sbatch(folder, script, *shape, hosts=2, timeout=240, **variables):
    """With our mpirun first in PATH, as a site's module has it."""
    (folder / "job.sh").write_text(script)
    path = {"PATH": f"{MPIRUN.parent}:{MODEX.parent}:{os.environ['PATH']}"}
    # sbatch --wait looks only after 2, 10 and 42 s.
    submit = 'sbatch -o job.out "$@" job.sh && while squeue -h | grep -q .; do sleep 0.3; done'
    words = ["sh", "-c", submit, "sh", *shape]
    ok(in_cluster(hosts, *words, slurm=True, env=path | variables, cwd=folder, timeout=timeout))
    return (folder / "job.out").read_text()


def run_cases(folder, cases, *shape, hosts=2):
    """Each case is shell text. Gives what each has done, by its name."""
    script = "#!/bin/bash\n" + "".join(
        f"timeout -k2 60 bash -c {shlex.quote(text)} >{n}.out 2>{n}.err; echo $? >{n}.status\n"
        for n, text in enumerate(cases.values())
    )
    sbatch(folder, script, *shape, hosts=hosts)
    return {
        name: subprocess.CompletedProcess(
            name,
            int((folder / f"{n}.status").read_text()),
            *((folder / f"{n}.{stream}").read_text() for stream in ("out", "err")),
        )
        for n, name in enumerate(cases)
    }


def hosts_of(done):
    """The digit of each rank's host, in the order of the ranks."""
    places = sorted((int(rank), host) for rank, host in map(str.split, lines(done)))
    assert [rank for rank, _ in places] == list(range(len(places)))
    return "".join(host.removeprefix("n") for _, host in places)


# ---- Placement, on n1 with 3 slots and n2 and n3 with 2 ----

HOST_FILES = {
    "bare": "n3\nn1\n",
    "repeated": "n2\nn1\nn2\n",
    "slots": "n2 slots=1\nn1 slots=2\n",
    "many": "n2 slots=4\nn1 slots=4\n",
    "colons": "n2:1\nn1:2\n",
}
LAUNCHERS = {
    "ompi4": ["mpirun.openmpi", "--bind-to", "none"],
    "ompi5": [PEERS / "ompi5/bin/mpirun", "--bind-to", "none"],
    "mpich5": [PEERS / "mpich5/bin/mpiexec.hydra"],
    "impi": [PEERS / "impi/bin/mpiexec.hydra"],
}
PLACEMENTS = [
    ("ompi5", "@", "1112233"),
    ("ompi5", "-n 4 @", "1112"),
    ("ompi5", "--map-by node @", "1231231"),
    ("ompi5", "-n 5 --map-by node --rank-by slot @", "11223"),
    ("ompi5", "-n 5 --rank-by node @", "12121"),
    ("ompi5", "-n 11 --oversubscribe @", "11111222333"),
    ("ompi5", "-n 9 --map-by node:oversubscribe @", "123123123"),
    ("ompi5", "-n 5 --map-by socket @", "11122"),
    ("ompi5", "--map-by ppr:1:node @", "123"),
    ("ompi5", "-N 2 -n 5 @", "11223"),
    ("ompi5", "--nolocal @", "2233"),
    ("ompi5", "--hostfile bare @", "33111"),
    ("ompi5", "--hostfile slots @", "211"),
    ("ompi5", "--hostfile many @", "22111"),
    ("ompi5", "--hostfile repeated --map-by seq @", "212"),
    ("ompi5", "-H n3:2,n2 @", "332"),
    ("ompi5", "-n 2 @ : -n 3 @", "11122"),
    ("ompi5", "-n 1 -H n3 @ : -n 2 -H n2:2 @", "322"),
    ("ompi5", "-N 2 -n 1 @ : -n 2 @", "111"),
    ("ompi4", "--hostfile bare @", "11133"),
    ("ompi4", "--map-by node --app programs", "12123"),
    ("mpich5", "-ppn 1 -configfile programs", "12312"),
    ("mpich5", "-n 1 @ : @", "11122331"),
    ("mpich5", "@", "1112233"),
    ("mpich5", "-n 9 @", "111223311"),
    ("mpich5", "-ppn 2 @", "112233"),
    ("mpich5", "-f bare -n 3 @", "313"),
    ("mpich5", "-f colons -n 5 @", "21121"),
    ("mpich5", "-f repeated -ppn 2 @", "221122"),
    ("impi", "-hosts n3,n2 -n 4 @", "3322"),
    ("impi", "-machinefile repeated -n 5 @", "21221"),
]


@pytest.fixture(scope="module")
def placed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("placed")
    for name, text in HOST_FILES.items():
        (folder / name).write_text(text)
    cases = {}
    for mpi, line, _ in PLACEMENTS:
        where = build_with_mpi(mpi, ROOT / "tests/mpi/where.c")
        (folder / f"{mpi}.programs").write_text(f"# two\n-n 2 {where}\n\n-n 3 {where}\n")
        words = line.replace("@", str(where)).replace("programs", f"{mpi}.programs")
        cases["ours", mpi, line] = f"mpirun {words}"
        cases["theirs", mpi, line] = f"{shlex.join(map(str, LAUNCHERS[mpi]))} {words}"
    return run_cases(folder, cases, "-N3", "-n7", hosts=3)


@pytest.mark.parametrize(("mpi", "line", "hosts"), PLACEMENTS)
def test_ranks_go_where_the_mpis_own_launcher_puts_them(placed, mpi, line, hosts):
    assert (hosts_of(placed["ours", mpi, line]), placed["ours", mpi, line].stderr) == (hosts, "")
    assert hosts_of(placed["theirs", mpi, line]) == hosts


# ---- The rest, on two hosts with two slots each ----

AWAIT = "await() { until [ $(cat $2 2>/dev/null | wc -c) -ge $1 ]; do sleep 0.05; done; }\n"
RANK_3 = "[ $MODEX_RANK = 3 ]"
CASES = {
    "n": f"modex run -n 4 {WHERE}",
    "ppn": f"modex run -ppn 2 {WHERE}",
    "one host": f"mpirun --host localhost -n 4 {WHERE}",
    "fits here": "mpirun -n 2 sh -c 'echo $PPID' & wait; echo $!",
    "other host": f"mpirun --host n2:2 {WHERE}",
    "in a step": f"srun -n2 -N2 mpirun -n 2 {WHERE}",
    "in a rank": f"mpirun -pernode mpirun -n 2 {WHERE}",
    "in a shell": "script -qec 'srun --pty -n1 bash shell.sh' /dev/null >/dev/null; cat in-shell",
    "address": f"mpirun -H 192.0.2.2:* {WHERE}",
    "files": "mpirun -pernode --output-filename log:nocopy --merge-stderr-to-stdout "
    "sh -c 'hostname >&2' && grep -r n log",
    "suspended": AWAIT + "set -m; mpirun sh -c 'echo $$ >>ids; echo >>began; "
    "until [ -e go ]; do sleep 0.1; done' & set +m; await 4 began; kill -TSTP $!; "
    "while ps -o s= -p $! $(cat ids) | grep -qv '[TD]'; do sleep 0.1; done; "
    "touch go; kill -CONT $!; while kill -0 $! 2>/dev/null; do sleep 0.1; done",
    "at once": "mpirun sh -c 'echo >>met; until [ $(wc -l <met) = 8 ]; do sleep 0.1; done' & "
    "mpirun sh -c 'echo >>met; until [ $(wc -l <met) = 8 ]; do sleep 0.1; done' && wait $!",
    "map": "mpirun --display-map --map-by node true",
    "stranger": "mpirun -H n1,n9 true",
    "programs": "mpirun -n 3 -env A 1 sh -c 'echo $MODEX_RANK $A' : -n 1 -wdir /usr pwd",
    "arguments": "modex run -pernode -- printf '[%s]\\n' : 'a  b' '' '$HOME'",
    "variables": "SLURM_LABELIO=1 SLURM_EXPORT_ENV=NONE A=1 mpirun -pernode sh -c "
    "'echo $A $SLURM_NTASKS $SLURM_TASKS_PER_NODE $SLURMD_NODENAME $SLURM_PROCID$SLURM_MPI_TYPE'",
    "streams": "mpirun -l -pernode sh -c 'echo out; echo errors >&2'",
    "order": f"mpirun sh -c '{RANK_3} && for i in 1 2 3; do echo a; echo b >&2; done; :' 2>&1",
    "long lines": "mpirun sh -c 'head -c 300000 /dev/zero | tr \"\\0\" $MODEX_RANK; echo'",
    "input": "mpirun -H n2,n1 cat <bytes | cmp - bytes",
    "unread input": "yes | mpirun true",
    "prompt": AWAIT + "{ await 6 asked; echo Ada; } | mpirun -H n2,n1 sh -c "
    "'[ $MODEX_RANK = 1 ] || { printf \"name? \"; read a; echo $a; }' >asked; cat asked",
    "reader leaves": "mpirun -H n2 yes | head -n 1",
    "full disk": "mpirun -H n2 echo a >/dev/full",
    "failure": f"mpirun sh -c '{RANK_3} && exit 3; exec sleep 100'",
    "crash": f"mpirun sh -c '{RANK_3} && kill -SEGV $$; exec sleep 100'",
    "abort": f"mpirun {program('fault')} abort 3",
    "absent": "mpirun no-such-program",
    "cannot bind": "mpirun --bind-to core:8192 true",
    "host dies": f"mpirun sh -c '{RANK_3} && kill -9 $PPID; exec sleep 100'",
    "survives": f"mpirun --survive sh -c '{RANK_3} && kill -9 $$; echo $MODEX_RANK'",
    "first host dies": "mpirun --survive -pernode sh -c '[ $MODEX_RANK = 1 ] || kill -9 $PPID'",
    "signals": AWAIT + 'mpirun sh -c \'trap "echo u" USR1; trap "sleep 0.5; echo t; exit" TERM; '
    "echo r; while :; do sleep 0.1 & wait; done' >heard & "
    "await 8 heard; kill -USR1 $!; await 16 heard; kill -TERM $!; wait $!; echo $?; cat heard",
    "killed": AWAIT + "mpirun sh -c 'echo $$ >>pids; echo >>up; exec sleep 100' & await 4 up; "
    "disown; kill -9 $!; while kill -0 $(cat pids) 2>/dev/null; do sleep 0.1; done",
    "time limit": f"mpirun --timeout 3 {program('fault')} sleep100000 3",
    "no links": f"MODEX_TRANSPORT=launcher mpirun --map-by node {BUILD}/examples/hello",
    "no srun": f"PATH=/absent {MPIRUN} /bin/true",
}


@pytest.fixture(scope="module")
def did(tmp_path_factory):
    folder = tmp_path_factory.mktemp("did")
    (folder / "bytes").write_bytes(random.Random(1).randbytes(1_000_000))
    (folder / "shell.sh").write_text(
        "mpirun -pernode hostname >in-shell\n"
        "srun --overlap -N1 -n1 -w n2 mpirun -ppn 1 printenv MODEX_SIZE >>in-shell\n"
    )
    return run_cases(folder, CASES, "-N2", "-n4")


@pytest.mark.parametrize(
    ("case", "output"),
    [
        ("n", "0 n1|1 n1|2 n2|3 n2"),
        ("ppn", "0 n1|1 n1|2 n2|3 n2"),
        ("one host", "0 n1|1 n1|2 n1|3 n1"),
        ("other host", "0 n2|1 n2"),
        ("in a step", "0 n1|0 n2|1 n1|1 n2"),
        ("in a rank", "0 n1|0 n2|1 n1|1 n2"),
        ("in a shell", "1|n1|n2"),
        ("address", "0 n2|1 n2"),
        ("files", "log/1/rank.0/stdout:n1|log/1/rank.1/stdout:n2"),
        ("at once", ""),
        ("programs", "/usr|0 1|1 1|2 1"),
        ("arguments", "[$HOME]|[$HOME]|[:]|[:]|[]|[]|[a  b]|[a  b]"),
        ("variables", "1 4 2(x2) n1|1 4 2(x2) n2"),
        ("input", ""),
        ("unread input", ""),
        ("prompt", "name? Ada"),
        ("killed", ""),
    ],
)
def test_jobs_that_end_well(did, case, output):
    assert "|".join(lines(did[case])) == output
    assert did[case].stderr == ""


def test_a_job_that_fits_this_host_needs_no_step(did):
    assert len(set(lines(did["fits here"]))) == 1


def test_the_map_is_shown(did):
    assert our_lines(did["map"]) == ["n1 runs ranks 0,2", "n2 runs ranks 1,3"]


def test_output_and_errors_stay_apart_or_in_order(did):
    assert lines(did["streams"]) == ["[0] out", "[1] out"]
    assert sorted(did["streams"].stderr.splitlines()) == ["[0] errors", "[1] errors"]
    assert ok(did["order"]) == "a\nb\n" * 3


def test_long_lines_stay_whole(did):
    assert lines(did["long lines"]) == [digit * 300_000 for digit in "0123"]


def test_a_writer_gets_sigpipe_once_the_reader_has_left(did):
    assert (ok(did["reader leaves"]), "SIGPIPE" in did["reader leaves"].stderr) == ("y\n", True)


@pytest.mark.parametrize(
    ("case", "status", "line"),
    [
        ("failure", 3, "rank 3 on n2 exited with status 3 before joining the exchange"),
        ("crash", 128 + signal.SIGSEGV, "rank 3 on n2 was killed by signal 11 .*"),
        ("abort", 7, "rank 3 on n2 aborted.*"),
        ("absent", 127, 'cannot run "no-such-program": No such file or directory'),
        ("cannot bind", 2, "on n[12]: cannot bind a rank to 8192 cores.*"),
        ("stranger", 2, '"n9" is no host of this Slurm allocation.*'),
        ("full disk", 1, "cannot write the ranks' output: No space left on device"),
        ("no srun", 127, 'cannot run "srun": .*--host localhost keeps it on this one'),
    ],
)
def test_a_failure_gives_its_status_and_one_line(did, case, status, line):
    assert did[case].returncode == status
    assert re.fullmatch(f"modex: {line}\n", did[case].stderr)


@pytest.mark.parametrize("case", ["host dies", "first host dies"])
def test_the_job_ends_when_a_hosts_modex_is_killed(did, case):
    assert did[case].returncode in (1, 128 + signal.SIGKILL)
    assert our_lines(did[case])


def test_the_others_survive_a_lost_rank(did):
    assert sorted(did["survives"].stdout.split()) == ["0", "1", "2"]
    assert ["rank 3 on n2" in line for line in our_lines(did["survives"])] == [True]


def test_signals_reach_every_rank_and_leave_it_time(did):
    assert (ok(did["signals"]).split(), did["signals"].stderr) == (["143", *"rrrruuuutttt"], "")


def test_ctrl_z_stops_every_rank(did):
    assert (did["suspended"].returncode, our_lines(did["suspended"])) == (0, [])


def test_the_time_limit_says_who_is_missing(did):
    done = did["time limit"]
    assert done.returncode == 1
    assert our_lines(done)[-1] == "the job has reached its time limit of 3 s"
    assert re.search("rank 3 on n2", done.stderr)


def test_hosts_that_cannot_link_go_through_slurm(did):
    assert len(lines(did["no links"])) == 4


def test_one_unedited_script_runs_every_mpi_on_two_hosts(tmp_path):
    programs = " ".join(str(build_with_mpi(mpi, ALLREDUCE)) for mpi in MPIS)
    script = f"""#!/bin/sh -e
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=2
for program in {programs}; do
    mpirun $program
done
"""
    assert sbatch(tmp_path, script) == "4 6 2\n" * len(MPIS)


def test_ranks_have_all_of_their_hosts_gpus(tmp_path):
    script = "#!/bin/sh\nmpirun sh -c 'echo $(hostname) $CUDA_VISIBLE_DEVICES'\n"
    output = sbatch(tmp_path, script, "-N2", "-n5", "--gpus-per-task=1", CLUSTER_GPUS=3)
    assert sorted(output.splitlines()) == ["n1 0,1,2"] * 3 + ["n2 0,1"] * 2


def test_from_a_login_host_and_in_a_batch_job_that_a_rank_submits(tmp_path):
    (tmp_path / "next.sh").write_text(f"#!/bin/sh\n{MPIRUN} {WHERE}\n")
    first = f"{MPIRUN} {WHERE} && ! {MPIRUN} -H localhost,n1 true && "
    first += f"{MPIRUN} -n 1 sbatch -Q -N2 -n2 -o next.out next.sh"
    script = 'salloc -N2 -n3 sh -c "$0" && while squeue -h | grep -q .; do sleep 0.3; done'
    done = in_cluster(2, "sh", "-c", script, first, slurm=True, cwd=tmp_path)
    assert hosts_of(done) == "112"
    assert '"head" is no host of this Slurm allocation' in done.stderr
    assert sorted((tmp_path / "next.out").read_text().splitlines()) == ["0 n1", "1 n2"]


# ---- Without Slurm ----


def shown_map(line, **variables):
    """What it would run, in an allocation whose srun is absent."""
    env = {"SLURM_JOB_ID": 1, "PATH": "/absent"} | variables
    return run(MPIRUN, "--display-map", *line.split(), "/bin/true", env=env)


@pytest.mark.parametrize(
    ("hosts", "slots", "expected"),
    [
        ("a[08-10],b", "1(x3),2", "a08 0|a09 1|a10 2|b 3-4"),
        ("r[1-2]n[1,3]x", "1(x4)", "r1n1x 0|r1n3x 1|r2n1x 2|r2n3x 3"),
        ("a.one,a.two", "1(x2)", "a.one 0|a.two 1"),
    ],
)
def test_slurms_lists(hosts, slots, expected):
    done = shown_map("", SLURM_JOB_NODELIST=hosts, SLURM_TASKS_PER_NODE=slots)
    assert "|".join(re.sub(" runs ranks?", "", line) for line in our_lines(done)[:-1]) == expected


@pytest.mark.parametrize(
    ("hosts", "slots"),
    [
        ("a[1-", "1"),
        ("a[2-1]", "1"),
        ("a[0-999999999]", "1"),
        ("a,b", "1"),
        ("a", "1(x9)"),
        ("a[0-999999999][]", "1"),
        ("a" + "[0,0]" * 50, "1"),
    ],
)
def test_damaged_lists_are_refused(hosts, slots):
    done = shown_map("", SLURM_JOB_NODELIST=hosts, SLURM_TASKS_PER_NODE=slots)
    assert (done.returncode, "SLURM_JOB_NODELIST" in done.stderr) == (2, True)


@pytest.mark.parametrize(
    ("system", "variable", "text"),
    [
        ("PBS", "PBS_NODEFILE", f"{HOST}\n{HOST}\nother\n"),
        ("Grid Engine", "PE_HOSTFILE", f"{HOST} 2 all.q UNDEFINED\nother 1 all.q UNDEFINED\n"),
        ("LSF", "LSB_MCPU_HOSTS", f"{HOST} 2 other 1 "),
    ],
)
def test_other_systems_hosts_are_refused_with_the_cure(system, variable, text, tmp_path):
    (tmp_path / "hosts").write_text(text)
    env = {variable: text if system == "LSF" else tmp_path / "hosts"}
    done = run(MPIRUN, "true", env=env)
    assert done.returncode == 2
    assert re.search(f'{system} allocation, but "other".*modex exec.*--host localhost', done.stderr)
    assert ok(run(MPIRUN, "-n", 2, "echo", env=env)) == "\n\n"
    assert ok(run(MPIRUN, "-n", 3, "--host", "localhost", "echo", env=env)) == "\n\n\n"


@pytest.mark.parametrize("name", ["mpirun", "mpiexec"])
@pytest.mark.parametrize(
    ("option", "env"), [(["--timeout", 1], {}), ([], {"MPIEXEC_TIMEOUT": 1})], ids=["option", "env"]
)
def test_a_deadlock_inside_the_mpi_ends_at_the_limit(name, option, env):
    done = run(MPIRUN.with_name(name), *option, "-n", 2, "sleep", 100, env=env)
    assert done.returncode == 1
    assert our_lines(done)[-1] == "the job has reached its time limit of 1 s"
    assert "2 ranks" in done.stderr


def test_without_slots_open_mpi_gets_a_rank_for_each_core():
    where = build_with_mpi("ompi4", ROOT / "tests/mpi/where.c")
    assert lines(in_cluster(1, MPIRUN, where)) == lines(in_cluster(1, "mpirun.openmpi", where))


def test_a_host_refuses_a_pattern_that_was_counted_on_other_cpus(tmp_path):
    """This srun runs each task with fewer CPUs than mpirun has."""
    need(len(os.sched_getaffinity(0)) > 1, "two CPUs")
    first = min(os.sched_getaffinity(0))
    srun = tmp_path / "srun"
    srun.write_text(f"#!/bin/sh\nSLURM_PROCID=0 exec taskset -c {first} {MODEX} run --step-task\n")
    srun.chmod(0o755)
    slurm = {"SLURM_JOB_NODELIST": "other", "SLURM_TASKS_PER_NODE": 2}
    done = shown_map("--map-by ppr:1:hwthread", PATH=f"{tmp_path}:{os.environ['PATH']}", **slurm)
    assert (done.returncode, "give ppr:COUNT:node" in done.stderr) == (2, True)
