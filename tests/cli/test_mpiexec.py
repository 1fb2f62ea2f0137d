"""modex run in the place of an mpiexec: command lines, binding and output."""

import gzip
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest

from harness import (
    APART,
    BUILD,
    MODEX,
    ROOT,
    build_with_mpi,
    environment,
    have_namespaces,
    in_cluster,
    lines,
    modex_run,
    need,
    ok,
    our_lines,
    run,
)

HOST = socket.gethostname()
CPUS = sorted(os.sched_getaffinity(0))[:2]


def mpiexec(line, **options):
    """SHOW stands for a program that prints its rank, A, B and its arguments."""
    show = ["sh", "-c", 'echo $MODEX_RANK $A $B "$@"', "sh"]
    words = [part for word in line.split() for part in (show if word == "SHOW" else [word])]
    return run(MODEX, "run", *words, **options)


@pytest.mark.parametrize(
    ("line", "output"),
    [
        ("-n 1 SHOW a : -np 2 SHOW b", "0 a|1 b|2 b"),
        ("-n1 SHOW : -env A 1 --np=1 SHOW", "0|1 1"),
        ("-n 1 SHOW : b", "0 : b"),
        ("-n 1 SHOW : -n many :", "0 : -n many :"),
        ("-n 1 SHOW : -x", "0 : -x"),
        ("-n 1 -- SHOW : -n 1 b", "0 : -n 1 b"),
        ("-n 1 SHOW -- : -n 1 b", "0 -- : -n 1 b"),
        ("-n 1 SHOW : -n 1 -- SHOW : -n 1 c", "0|1 : -n 1 c"),
        ("-x A=1 -n 1 -x B=2=3 SHOW : -n 1 SHOW", "0 1 2=3|1 1"),
        ("-x HOME -x UNSET -n 1 SHOW", "0"),
        ("-env A 1 -n 1 SHOW : -n 1 -genv A=2 -genv B 3 SHOW", "0 1 3|1 2 3"),
        ("-env A : -n 1 SHOW", "0 :"),
        ("--mca pml ob1 -n 1 true : -n 1 printenv OMPI_MCA_pml", "ob1"),
        ("-wdir /usr -n 1 pwd : -n 1 -wd /etc printenv PWD : -n 1 ./bin/pwd", "/etc|/usr|/usr"),
        ("-n 1 -wdir /usr pwd : -n 1 pwd", "/|/usr"),
        ("--oversubscribe --allow-run-as-root --map-by :OVERSUBSCRIBE -c 1 SHOW", "0"),
        (f"-hosts localhost:2,{HOST},127.0.0.1 -n 1 SHOW", "0"),
        ("-ppn 2 SHOW", "0|1"),
        ("--map-by ppr:2:node SHOW", "0|1"),
        ("-H localhost:2 SHOW", "0|1"),
        ("-H localhost SHOW a : -n 1 -H localhost SHOW b", "0 a|1 b"),
        ("-pernode --stdin none SHOW", "0"),
        ("-d -n 1 SHOW", "0"),
        ("-n 1 -d SHOW", "0"),
        ("-v --prefix /opt/mpi -np 1 --display-map -display-devel-map SHOW", "0"),
        ("-bootstrap slurm -launcher ssh -rmk user -iface ib0 -perhost 2 SHOW", "0|1"),
        ("--bind-to-socket --bysocket -np 1 --display bind,allocation SHOW", "0"),
        ("--output tag -n 1 SHOW", "[1,0]<stdout>: 0"),
        ("-H localhost:auto --ppr 1:node SHOW", "0"),
        ("-genv A 1 : -n 1 SHOW", "0 1"),
        ("-n 1 -gwdir /usr pwd : -n 1 pwd", "/usr|/usr"),
        ("-iface ib0 -n 1 printenv MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", "ib0"),
        ("-l -n 2 printf a\\nb", "[0] a|[0] b|[1] a|[1] b"),
        ("-timeout 5 -n 1 printenv MODEX_TIMEOUT", "5"),
    ],
)
def test_command_lines(line, output):
    assert "|".join(lines(mpiexec(line, cwd="/"))) == output


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("-hosts n1 -n 2 false", '"n1" is not this host'),
        ("--host localhost,n2:4 -n 2 SHOW", '"n2:4" is not this host'),
        ("-H localhost:many -n 2 SHOW", "no number of slots"),
        ("-hostfile /absent -n 2 SHOW", "No such file"),
        ("-f /dev/zero -n 2 SHOW", "no text"),
        ("-f /dev/null -n 2 SHOW", "names no host"),
        ("-hybrid-hosts -n 2 SHOW", "-hybrid-hosts"),
        ("-n 1 SHOW : --stdin all -n 1 SHOW", "--stdin"),
        ("-n 1 SHOW : -n 0 SHOW", "1 to"),
        ("-n 1 SHOW : -n 1", "give a program"),
        ("-n 1 : -n 1 SHOW", "give a program"),
        ("-n 16777216 SHOW : -n 1 SHOW", "at most"),
        ("-n 1 -env A", "needs a value"),
        ("-n 1 -x =1 SHOW", "names no variable"),
        ("-n 1 -wdir /absent SHOW", "No such file"),
        ("-n 1 -wdir /dev/null SHOW", "Not a directory"),
        ("-n 1 --bind-to gpu SHOW", "gpu"),
        ("-n 1 --bind-to core:8192 SHOW", "cannot bind"),
        ("-n 1 --map-by core:nolocal SHOW", "no host is left"),
        ("-n 1 --map-by core:dist SHOW", "core:dist"),
        ("-n 1 --cpu-set 8000 SHOW", "--cpu-set takes"),
        ("-n 1 --cpu-set 0, SHOW", "--cpu-set takes"),
        ("-n 1 --output file=x SHOW", "only tag"),
        ("-n 1 --rankfile ranks SHOW", "cannot follow --rankfile"),
        ("-n 1 -outfile-pattern out SHOW", "with %r"),
        ("-n 1 -outfile-pattern out.%r.% SHOW", "with %r"),
        ("--app /dev/null", "names no program"),
        ("--app /dev/null SHOW", "names a program too"),
        ("--app /absent", "No such file"),
        ("-n 1 SHOW : -n 1 --app /dev/null SHOW", "in place of all programs"),
        ("-npernode 0 SHOW", "1 to"),
        ("SHOW", "give the number of ranks"),
        ("-n 2 -H localhost --map-by core:nooversubscribe SHOW", "more than the 1 slots"),
        ("-n 1 --bind-to user:0,x SHOW", "user:0,x"),
        ("-n 1 SHOW : -n 1 -env I_MPI_PIN_DOMAIN core SHOW", "give it for all"),
        ("-n 1 SHOW : -n 1 --bind-to core SHOW", "give it with the first"),
        ("-n 1 -t SHOW", 'no option "-t"'),
        ("-n 1 -p SHOW", 'no option "-p"'),
        ("-n 1 --grace soon SHOW", "--grace"),
        ("-n 1 --tag-output=no SHOW", "takes no value"),
    ],
)
def test_what_it_cannot_do_is_refused(line, complaint):
    done = mpiexec(line)
    assert (done.returncode, done.stdout) == (2, "")
    (said,) = our_lines(done)
    assert complaint in said


def test_exec_takes_no_unknown_option_for_help():
    assert run(MODEX, "exec", "-hosts", "n1", "false").returncode == 2


@pytest.mark.parametrize(
    ("text", "slots"),
    [
        (f"# mine\r\n\nlocalhost slots=2 max_slots=4\n{HOST}:3 # too", 5),
        ("\ufefflocalhost\r\nLOCALHOST\r\n", 2),
        ("localhost\rlocalhost\rlocalhost\r", 3),
        ("// mine\n\tme@localhost\tslots = 2 port=22 // two\n+n0 cpu=1", 3),
        ("localhost max-slots=3", 3),
        ("localhost:2 user=me ifhn=eth0", 2),
    ],
)
def test_a_host_file_gives_the_number_of_ranks(text, slots, tmp_path):
    (tmp_path / "hosts").write_bytes(text.encode())
    assert len(lines(mpiexec("-machinefile hosts SHOW", cwd=tmp_path))) == slots


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("localhost\nlocalhost 4", 'line 2: cannot follow "4"'),
        ("localhost localhost", 'line 1: cannot follow "localhost"'),
        ("localhost:", "no number of slots"),
        ("localhost slots=", "no number of slots"),
        ("localhost binding=user:0", 'cannot follow "binding"'),
        ("^localhost", "is not this host"),
        ("localhost max_slots=1", "max_slots allow"),
    ],
)
def test_a_host_file_that_it_cannot_follow(text, complaint, tmp_path):
    (tmp_path / "hosts").write_text(text)
    done = mpiexec("--hostfile hosts -n 2 SHOW", cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert complaint in done.stderr


def test_under_the_launchers_names_every_colon_adds_a_program():
    line = "-H localhost:2 -np 0 echo a -- : -H localhost echo b"
    assert lines(run(BUILD / "lib/modex/bin/mpirun", *line.split())) == ["a --", "a --", "b"]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_file_of_programs(end, tmp_path):
    text = ["\ufeff# all", "-genv A 1", "", "-n 2\tprintenv A # two", "-H localhost echo a#b"]
    (tmp_path / "programs").write_bytes(end.join(text).encode())
    assert lines(mpiexec("-l -configfile programs", cwd=tmp_path)) == ["[0] 1", "[1] 1", "[2] a#b"]


def test_a_prefix_leads_the_ranks_paths():
    env = {"PATH": "/bin", "LD_LIBRARY_PATH": ""}
    done = mpiexec("--prefix /mpi -n 1 printenv PATH LD_LIBRARY_PATH", env=env)
    assert ok(done) == "/mpi/bin:/bin\n/mpi/lib\n"


@pytest.mark.parametrize(
    ("options", "output", "errors", "files"),
    [
        ("--merge-stderr-to-stdout", "o\ne\n", "", {}),
        (
            "--output-filename a/b",
            "o\n",
            "e\n",
            {"a/b/1/rank.0/stdout": "o\n", "a/b/1/rank.0/stderr": "e\n"},
        ),
        ("--output-filename a:nocopy --output merge", "", "", {"a/1/rank.0/stdout": "o\ne\n"}),
        ("-outfile-pattern %g.%r%%", "", "e\n", {"0.0%": "o\n"}),
        ("-errfile-pattern %h.%r", "o\n", "", {f"{HOST}.0": "e\n"}),
    ],
)
def test_output_goes_to_files(options, output, errors, files, tmp_path):
    for _ in range(2):
        done = run(
            MODEX, "run", *options.split(), "-n", 1, "sh", "-c", "echo o; echo e >&2", cwd=tmp_path
        )
    assert (ok(done), done.stderr) == (output, errors)
    found = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert {str(path.relative_to(tmp_path)): path.read_text() for path in found} == files


def test_a_file_for_output_that_cannot_be_made_ends_the_job():
    done = mpiexec("--output-filename /dev/null -n 2 SHOW")
    assert (done.returncode, "Not a directory" in done.stderr) == (1, True)


def test_a_second_program_that_is_absent_ends_the_job():
    done = mpiexec("-n 1 sleep 100 : -n 2 no-such-program")
    assert (done.returncode, len(our_lines(done))) == (127, 1)


def test_a_program_in_the_working_folder(tmp_path):
    shutil.copy(shutil.which("echo"), tmp_path / "a.out")
    assert ok(mpiexec("-n 1 a.out here", cwd=tmp_path)) == "here\n"


def test_the_variables_that_scripts_read():
    place = "$PMI_RANK $MPI_LOCALRANKID $PMI_SIZE $MPI_LOCALNRANKS"
    for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SIZE", "LOCAL_SIZE"):
        place += f" $OMPI_COMM_WORLD_{name}"
    done = modex_run(2, "sh", "-c", f"echo {place}")
    assert lines(done) == ["0 0 2 2 0 0 0 2 2", "1 1 2 2 1 1 1 2 2"]


def test_as_cmakes_mpiexec(tmp_path):
    need(shutil.which("mpicc.mpich"), "MPICH")
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.20)
        project(user C)
        find_package(MPI REQUIRED)
        add_executable(sum {ROOT}/tests/mpi/allreduce.c)
        target_link_libraries(sum MPI::MPI_C)
        enable_testing()
        add_test(NAME sum COMMAND ${{MPIEXEC_EXECUTABLE}} ${{MPIEXEC_NUMPROC_FLAG}} 3
            ${{MPIEXEC_PREFLAGS}} $<TARGET_FILE:sum>)""")
    settings = [f"-DMPIEXEC_EXECUTABLE={MODEX}-run", "-DMPIEXEC_PREFLAGS=--oversubscribe"]
    ok(run("cmake", "-S.", "-B.", "-DMPI_C_COMPILER=mpicc.mpich", *settings, cwd=tmp_path))
    ok(run("cmake", "--build", tmp_path))
    said = ok(in_cluster(1, "ctest", "-V", cwd=tmp_path))
    assert f"Test command: {MODEX}-run" in said
    assert "1: 3 3 1\n" in said


@pytest.mark.parametrize(
    ("machine", "flags", "bindings"),
    [
        ("cores", "", "ab ab ab"),
        ("cores", "--bind-to core", "a b a"),
        ("cores", "-bind-to core:2", "ab ab ab"),
        ("cores", "--bind-to socket", "ab ab ab"),
        ("cores", "--map-by slot:PE=1", "a b a"),
        ("cores", "--map-by core --bind-to none", "ab ab ab"),
        ("cores", "--cpu-set 1", "b b b"),
        ("cores", "--bind-to-core", "a b a"),
        ("cores", "--cpus-per-proc 1", "a b a"),
        ("sockets", "--bind-to-socket", "a b a"),
        ("sockets", "-npersocket 2", "a a b"),
        ("sockets", "--bind-to package", "a b a"),
        ("sockets", "--map-by socket", "a b a"),
        ("sockets", "--map-by ppr:2:socket --bind-to core", "a a b"),
        ("threads", "--bind-to core:overload-allowed", "ab ab ab"),
        ("threads", "--bind-to hwthread", "a b a"),
    ],
)
def test_binding(machine, flags, bindings, tmp_path):
    """The machine's two CPUs, a and b, are made to look like two cores, sockets or threads."""
    need(len(CPUS) == 2 and have_namespaces(), "two CPUs and user namespaces")
    both = ",".join(map(str, CPUS))
    for cpu in CPUS:
        folder = tmp_path / f"cpu{cpu}/topology"
        folder.mkdir(parents=True)
        (folder / "core_siblings_list").write_text(f"{cpu if machine == 'sockets' else both}\n")
        (folder / "thread_siblings_list").write_text(f"{both if machine == 'threads' else cpu}\n")
    disguise = f'mount --bind {tmp_path} /sys/devices/system/cpu && exec taskset -c {both} "$@"'
    look = f"""import os; names = dict(zip({CPUS}, "ab")); rank = os.environ["MODEX_RANK"]
print(rank, "".join(names[cpu] for cpu in sorted(os.sched_getaffinity(0))))"""
    job = [MODEX, "run", "-n", 3, *flags.split(), sys.executable, "-Sc", look]
    done = run(*APART[:2], "--mount", "sh", "-c", disguise, "sh", *job)
    assert " ".join(line.split()[1] for line in lines(done)) == bindings


def test_binding_stays_within_the_allowed_cpus():
    job = [MODEX, "run", "-n", 2, "--bind-to", "socket", "--report-bindings", "nproc"]
    done = run("taskset", "-c", CPUS[-1], *job)
    assert lines(done) == ["1", "1"]
    assert our_lines(done) == [f"rank {rank} is bound to CPUs {CPUS[-1]}" for rank in (0, 1)]


def test_tagged_output():
    done = modex_run(1, "--tag-output", "sh", "-c", "echo a; echo b >&2")
    assert (ok(done), done.stderr) == ("[1,0]<stdout>: a\n", "[1,0]<stderr>: b\n")


@pytest.mark.parametrize("mpi", ["ompi4", "ompi5", "mpich4"])
def test_the_last_line_before_an_abort_is_not_lost(mpi):
    done = in_cluster(
        1, MODEX, "run", "-n", 1, build_with_mpi(mpi, ROOT / "tests/mpi/last_words.c")
    )
    assert (done.returncode, done.stdout) == (7, "last words\n")


def test_only_a_program_that_cannot_mind_gets_a_terminal_unasked():
    kind = ["-L", "-c", "%F", "/dev/stdout"]
    assert ok(modex_run(1, "stat", *kind)) == "character special file\n"
    assert ok(modex_run(1, "--no-pty", "stat", *kind)) == "fifo\n"
    assert ok(modex_run(1, "env", "stat", *kind)) == "fifo\n"
    assert modex_run(1, "test", "-t", 1).returncode == 1
    assert modex_run(1, "--pty", "test", "-t", 1).returncode == 0
    packed = modex_run(1, "gzip", input=b"bytes", text=False)
    assert gzip.decompress(packed.stdout) == b"bytes"


def test_a_writer_gets_sigpipe_once_the_reader_has_left():
    script = '"$1" run -n 1 sh -c "while :; do echo y; done" | head -n 1'
    done = run("sh", "-c", script, "sh", MODEX, timeout=20)
    assert (done.stdout, "SIGPIPE" in done.stderr) == ("y\n", True)


def test_slow_writers_keep_their_lines():
    done = modex_run(3, "sh", "-c", "printf $MODEX_RANK-; sleep 1.7; echo $MODEX_RANK")
    assert lines(done) == ["0-0", "1-1", "2-2"]


def test_long_lines_stay_whole():
    script = 'head -c 3000000 /dev/zero | tr "\\0" $MODEX_RANK; echo'
    assert lines(modex_run(3, "sh", "-c", script)) == [digit * 3_000_000 for digit in "012"]


def start(*words):
    return subprocess.Popen(
        [MODEX, "run", *words],
        env=environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=True,
    )


@pytest.mark.parametrize(("rank", "frame"), [(0, "\\r1"), (1, "\\r1"), (1, "1\\r"), (0, "..")])
def test_a_bar_moves_while_the_job_runs(rank, frame):
    script = (
        f"[ $MODEX_RANK = {rank} ] && for i in $(seq 99); do printf '{frame}' >&2; sleep .2; done"
    )
    with start("-n", "2", "sh", "-c", f"{script}; true") as job:
        assert len(job.stderr.read(6)) == 6
        job.terminate()
        assert job.wait(10) == -signal.SIGTERM
        assert len(job.stderr.read()) < 100


@pytest.mark.parametrize(("grace", "saved"), [("30", b"saved\n"), ("0.1", b"")])
def test_grace_is_the_time_to_save(grace, saved):
    script = (
        "[ $MODEX_RANK = 0 ] && trap 'sleep 3.5; echo saved; exit' TERM; echo; sleep 100 & wait"
    )
    with start("-n", "2", "--grace", grace, "sh", "-c", script) as job:
        assert job.stdout.read(2) == b"\n\n"
        job.terminate()
        assert job.communicate(timeout=20) == (saved, b"")
        assert job.returncode == -signal.SIGTERM


def test_grace_also_follows_a_ranks_failure():
    saver = "trap 'sleep 0.6; echo saved; exit' TERM; kill -USR1 $PPID; while :; do sleep .1; done"
    done = run(
        *[MODEX, "run", "--grace", 20, "-n", 1, "sh", "-c"],
        "trap 'exit 3' USR1; while :; do sleep .1; done",
        *[":", "-n", 1, "sh", "-c", f"trap : USR1; sleep 0.3; {saver}"],
    )
    assert (done.returncode, done.stdout) == (3, "saved\n")


def test_no_rank_is_blamed_for_dying_of_a_signal_from_outside():
    with start("-n", "2", "sh", "-c", "echo; exec sleep 100") as job:
        assert job.stdout.read(2) == b"\n\n"
        job.send_signal(signal.SIGUSR2)
        assert job.communicate(timeout=20) == (b"", b"")
        assert job.returncode == -signal.SIGUSR2
