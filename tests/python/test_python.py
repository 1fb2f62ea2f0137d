"""The Python package, built from its source archive and installed outside the checkout."""

import re
import shutil
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest

from harness import MODEX, PEERS, ROOT, SANITIZED, in_cluster, lines, need, ok, run, under

RANKS = ROOT / "tests/python_ranks.py"
TOUR = ["layout", "rounds", "halves", "outside_rounds", "subsets"]
TORCH_PYTHON = PEERS / "torch/bin/python"
STRICT = "-Wall -Wextra -Wpedantic -Wconversion -Wshadow -Wcast-qual -Wmissing-prototypes -Werror"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer"
BARE_PYTHON = pytest.mark.skipif(SANITIZED, reason="another Python lacks the sanitizers' runtime")


def need_modules(*names):
    for name in names:
        need(run(sys.executable, "-c", f"import {name}").returncode == 0, f"Python's {name}")


def sanitize_python(prefix):
    """Links the interpreter anew, with the sanitizers' runtime. Python frees little at exit."""
    main = (
        "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
    )
    main += '\nconst char *__asan_default_options(void) { return "detect_leaks=0"; }'
    library = f"-lpython{sysconfig.get_config_var('LDVERSION')}"
    python = prefix / "bin/python"
    python.unlink()
    ok(run("gcc", *SANITIZE.split(), "-rdynamic", "-xc", "-", "-o", python, library, input=main))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """A virtual environment with the package. Its source is gone by the time that it is used."""
    need_modules("ensurepip", "setuptools", "wheel")
    headers = sysconfig.get_path("include")
    need(Path(headers, "Python.h").exists(), "Python's headers")
    work, prefix = tmp_path_factory.mktemp("work"), tmp_path_factory.mktemp("venv")
    unwanted = shutil.ignore_patterns(".*", "build", "build-*", "*.egg-info", "fuzz")
    shutil.copytree(ROOT, work / "source", ignore=unwanted)
    ok(run(sys.executable, "-m", "venv", "--system-site-packages", prefix))
    archive = f"from setuptools import build_meta; build_meta.build_sdist({str(work)!r})"
    ok(run(prefix / "bin/python", "-c", archive, cwd=work / "source"))
    offline = ["--no-index", "--no-build-isolation", "--no-cache-dir"]
    flags = {"CFLAGS": f"-isystem {headers} {STRICT}"}
    if SANITIZED:  # CMake takes these too, for the library and the command
        flags = {"CC": "gcc", "CFLAGS": f"-isystem {headers} {SANITIZE}", "LDFLAGS": SANITIZE}
    build = [prefix / "bin/pip", "wheel", *offline, "-w", work, *work.glob("*.tar.gz")]
    ok(run(*build, env=flags, timeout=600))
    ok(run(prefix / "bin/pip", "install", *offline, *work.glob("*.whl")))
    shutil.rmtree(work)
    if SANITIZED:
        sanitize_python(prefix)
    return prefix


@pytest.fixture
def python(prefix):
    return prefix / "bin/python"


@pytest.fixture
def for_torch(prefix):
    """The same build, in the newer Python that has PyTorch."""
    need(sys.version_info >= (3, 11), "a Python whose stable ABI has buffers")
    (package,) = prefix.glob("lib/*/site-packages/modex")
    (prefix / "alone").mkdir(exist_ok=True)
    shutil.copytree(package, prefix / "alone/modex", dirs_exist_ok=True)
    return {"PYTHONPATH": prefix / "alone"}


def job_of(ranks, python, text, **options):
    words = [python, "-c", "import modex, os, sys, time\n" + textwrap.dedent(text)]
    return run(python.with_name("modex"), "run", "-n", ranks, *words, cwd="/", **options)


def test_it_brings_the_library_and_the_command(prefix, python, tmp_path):
    version = ok(run(MODEX, "--version"))
    assert ok(run(prefix / "bin/modex", "--version")) == version
    assert lines(run(prefix / "bin/modex-run", "-n", 2, "printenv", "MODEX_RANK")) == ["0", "1"]
    show = "print(modex.__version__, modex.get_include(), modex.get_library_dir())"
    number, include, library = ok(job_of(1, python, show)).split()
    assert number in version and library.startswith(str(prefix))
    assert f"{library}/libmodex" in ok(job_of(1, python, "print(open('/proc/self/maps').read())"))
    linking = [f"-L{library}", "-l:libmodex.so.1", f"-Wl,-rpath,{library}"]
    linking += SANITIZE.split() if SANITIZED else []
    ok(run("cc", f"-I{include}", ROOT / "examples/hello.c", "-o", tmp_path / "hello", *linking))
    assert len(lines(run(prefix / "bin/modex", "run", "-n", 2, tmp_path / "hello"))) == 2


def test_it_covers_the_header(python):
    header = (ROOT / "include/modex.h").read_text()
    source = "".join(path.read_text() for path in ROOT.glob("python/extension/*.c"))
    unused = set(re.findall(r"MODEX_API .*?(modex_\w+)\(", header)) - set(
        re.findall(r"\w+", source)
    )
    assert unused == {"modex_init", "modex_name_lookup", "modex_name_publish", "modex_status_name"}
    show = """
        print(*sorted(kind.status for kind in modex.Error.__subclasses__()))
        assert all(kind.__name__ in modex.__all__ for kind in modex.Error.__subclasses__())
        assert all(getattr(modex.Job, name).__doc__ for name in dir(modex.Job) if name[0] != "_")"""
    statuses = re.findall(r"^    MODEX_\w+ = ([1-9]\d*),", header, re.MULTILINE)
    assert ok(job_of(1, python, show)).split() == statuses


def test_its_type_hints_reach_users(python, tmp_path):
    (tmp_path / "user.py").write_text("import modex\nn: int = modex.init().allgather(b'')[0]\n")
    done = run(PEERS / "lint/bin/mypy", "--python-executable", python, "user.py", cwd=tmp_path)
    assert re.findall(r'expression has type "(\w+)', done.stdout) == ["memoryview"]


def test_survivors_shrink_and_go_on(python):
    script = """
        import select
        with modex.init(survive=True) as job:
            assert job.survives and job.lost() == ()
            job.fence()
            if job.rank == 1:
                raise ValueError("on purpose")
            assert select.select([job], [], [])[0] == [job] and job.lost() == (1,)
            try:
                job.fence()
            except modex.PeerLostError:
                with job.shrink() as team:
                    print([bytes(card) for card in team.allgather(b"%d" % job.rank)])
    """
    done = job_of(3, python, script, env={"MODEX_SURVIVE": 1})
    assert done.stdout == "[b'0', b'2']\n" * 2, done.stderr
    assert "left the job: ValueError: on purpose; the job goes on" in done.stderr


def test_a_further_loss_ends_the_block_of_a_team_and_not_its_ranks(python):
    script = """
        with modex.init(survive=True) as job:
            while True:
                try:
                    with job.shrink() as team:
                        if team.size > 2 and team.rank == 0:
                            os.kill(os.getpid(), 9)
                        print([bytes(card) for card in team.allgather(b"%d" % job.rank)])
                    break
                except modex.PeerLostError:
                    continue
    """
    done = job_of(4, python, script, env={"MODEX_SURVIVE": 1})
    assert done.stdout == "[b'2', b'3']\n" * 2, done.stderr


def test_alone(python):
    assert ok(run(python, RANKS, *TOUR)) == "ok 1\n" * len(TOUR)


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix", "srun-none", "ssh-port"])
def test_every_call(python, launcher):
    assert ok(under(launcher, python, RANKS, *TOUR)) == "ok 4\n" * len(TOUR)


@pytest.mark.parametrize(
    "scenario",
    ["buffers", "refusals", "lifetimes", "threads", "interruptions", "handlers", "workers"],
)
def test_pythons_habits(python, scenario):
    need_modules("numpy")
    done = run(MODEX, "run", "-n", 2, python, "-Xdev", RANKS, scenario)
    assert (ok(done), done.stderr) == ("ok 2\n", "")


@pytest.mark.parametrize("launcher", ["hydra4", "srun-none"])
def test_workers_under_a_bare_launcher(python, launcher):
    assert ok(under(launcher, python, RANKS, "workers", hosts=(0, 1))) == "ok 2\n"


@pytest.mark.parametrize("launcher", ["hydra4", "mpirun4", "ssh-folder"])
@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["bare", "exec"])
def test_an_exception_ends_the_job_and_names_its_rank(python, launcher, wrapper):
    text = """if True:
        import modex
        with modex.init() as job:
            job.fence()
            if job.rank == 2:
                raise ValueError("no data")
            job.fence()"""
    done = under(launcher, *wrapper, python, "-c", text, timeout=20)
    assert done.returncode not in (0, 124)
    assert re.search(r"rank 2 .*ValueError: no data", done.stdout + done.stderr), done.stderr


def test_the_others_learn_of_an_exception_that_its_rank_survives(python, tmp_path):
    text = """if True:
        import modex, os, time
        try:
            with modex.init() as job:
                job.fence() if job.rank == 0 else dict()["\\ud800"]
        except modex.PeerLostError as error:
            print(error, flush=True)
            os.mkdir("told")
        except KeyError:
            while not os.path.exists("told"):
                time.sleep(0.02)"""
    done = under("ssh-port", python, "-c", text, hosts=(0, 1), cwd=tmp_path, timeout=20)
    assert re.search(r"rank 1 .*KeyError", ok(done))


@pytest.mark.parametrize(
    "call",
    ["fence()", "allgather(b'')", "broadcast(root=1)", "subset([0, 1]).fence()", "finalize()"],
)
def test_ctrl_c_ends_a_round(python, call):
    text = f"""
        sys.path.append({str(RANKS.parent)!r})
        from python_ranks import interrupted
        job = modex.init()
        time.sleep(30 * job.rank)
        interrupted(lambda: job.{call})
        print("interrupted", flush=True)
        job.leave()
        sys.exit(1)"""
    done = job_of(2, python, text, timeout=20)
    assert (done.returncode, done.stdout) == (1, "interrupted\n"), done.stderr


@pytest.mark.parametrize("launcher", ["hydra4", "srun-pmix", "srun-none", "ssh-port"])
@pytest.mark.parametrize("late", [0, 1])
def test_ctrl_c_ends_init(python, launcher, late, tmp_path):
    text = f"""if True:
        import modex, os, sys, time
        sys.path.append({str(RANKS.parent)!r})
        from python_ranks import interrupted
        if os.uname().nodename != "n{late + 1}":
            interrupted(modex.init)
            os.mkdir("interrupted")
        while not os.path.exists("interrupted"):
            time.sleep(0.02)
        os._exit(1)"""
    done = under(launcher, python, "-c", text, hosts=(0, 1), cwd=tmp_path, timeout=20)
    assert (tmp_path / "interrupted").exists(), done.stderr


def test_leaving_ends_the_wait_of_another_thread(python):
    text = """
        import concurrent.futures
        job = modex.init()
        time.sleep(30 * job.rank)
        waiting = concurrent.futures.ThreadPoolExecutor().submit(job.fence)
        time.sleep(0.2)
        import signal; signal.signal(signal.SIGTERM, signal.SIG_IGN)
        job.leave("enough")
        print(type(waiting.exception()).__name__, flush=True)"""
    assert job_of(2, python, text, timeout=20).stdout == "WaitInterruptedError\n"


def test_a_job_may_be_ended_again_after_a_subset_has_left(python):
    text = """if True:
        import modex
        job = modex.init()
        job.subset([job.rank]).leave()
        try:
            job.finalize()
        except modex.PeerLostError as error:
            print(error)
        job.finalize()
        job.leave()"""
    assert ok(run(python, "-c", text)) == "this process has left the job\n"


def test_exits_and_aborts(python):
    assert ok(job_of(2, python, "with modex.init(): sys.exit()")) == ""
    assert ok(job_of(2, python, "modex.init().fence()")) == ""
    text = "job = modex.init(); job.fence() if job.rank else (print('kept'), job.abort(7, 'a\\0b'))"
    done = job_of(2, python, text)
    assert (done.returncode, done.stdout) == (7, "kept\n") and "a\\x00b" in done.stderr


def test_os_exit_after_releasing_the_launcher(python):
    text = """if True:
        import modex, os, time
        with modex.init() as job:
            try:
                modex.release_launcher()
            except modex.BadStateError:
                job.fence()
            else:
                os._exit(1)
        modex.release_launcher()
        time.sleep(0.5 * job.rank)
        os.write(1, b"finished\\n")
        os._exit(0)"""
    assert ok(under("hydra4", python, "-c", text, hosts=(0, 1))) == "finished\n" * 2


def test_a_time_out_names_the_absent_rank(python):
    text = """
        job = modex.init()
        job.set_timeout(0.2)
        time.sleep(30 * job.rank)
        job.fence()"""
    assert "rank 1" in job_of(2, python, text, timeout=20).stderr


@pytest.mark.parametrize(
    ("allgather", "words"),
    [
        ("lambda mine: 1 / 0", "ZeroDivisionError"),
        ("lambda mine: [mine]", "gave 1 pieces for 2 ranks"),
        ("lambda mine: [mine + b'x', mine]", "bytes for rank 0"),
        ("lambda mine: modex.init(backend='none')", "cannot call modex"),
    ],
)
def test_an_allgather_that_fails(python, allgather, words):
    done = run(python, "-c", f"import modex; modex.init(rank=0, size=2, allgather={allgather})")
    assert done.returncode == 1 and words in done.stderr


@pytest.mark.parametrize("first", ["", "from mpi4py import MPI"], ids=["modex-first", "mpi-first"])
@pytest.mark.parametrize(
    "launch", [["mpirun4"], ["srun-none", MODEX, "exec"]], ids=["bare", "exec"]
)
def test_beside_mpi4py(python, launch, first):
    need_modules("mpi4py")
    start = f"{first}\nimport runpy; runpy.run_path({str(RANKS)!r}, run_name='__main__')"
    assert ok(under(*launch, python, "-c", start, "mpi4py")) == "ok 4\n"


@BARE_PYTHON
def test_beside_torch_distributed_under_torchrun(for_torch):
    done = under("torchrun", TORCH_PYTHON, RANKS, "torch_distributed", hosts=(0, 1), env=for_torch)
    assert ok(done) == "ok 2\n"


@BARE_PYTHON
def test_the_example_starts_gloo(for_torch):
    done = under("srun-none", TORCH_PYTHON, ROOT / "examples/gloo.py", hosts=(0, 1), env=for_torch)
    assert lines(done) == [f"rank {rank} of 2: the sum is 1" for rank in range(2)]


def test_the_programs_that_the_manual_shows_run(python):
    shown = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    need_modules("mpi4py", "numpy")
    outputs = [
        lines(in_cluster(1, MODEX, "run", "--survive", "-n", 2, python, "-c", text))
        for text in shown
    ]
    assert outputs == [
        ["rank 0 read: hello from 1", "rank 1 read: hello from 0"],
        ["[0 1 2]"] * 2,
        ["2 results; lost: ()"] * 2,
        ["callback"] * 2,
    ]
