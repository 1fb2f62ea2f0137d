"""Release 1.0, built from git history: its programs and command lines work with today's modex."""

import json
import os
import platform
import re
import shutil

import pytest

from harness import APART, BUILD, MODEX, ROOT, lines, modex_run, need, ok, run, under, under_mock

COMMIT = "dabd20f8f1b6debe56a380607c660d16911390a3"
FOLDER = BUILD / "tests/release-1.0"
SOURCE = FOLDER / "source"
OLD_MODEX = FOLDER / "bin/modex"
BUILD_SECONDS = 600

API_SCENARIOS = [
    ["api", "sizes", 0, 1, 1023, 1024, 1025, 1 << 20],
    ["api", "last-put-wins", 21],
    ["api", "appnum", 0],
    ["process", "cycles", 10],
    ["process", "forks"],
    ["process", "manners"],
    ["process", "readers"],
    ["process", "await-absent-note"],
]
SHIM_SCENARIOS = {
    "pmi1_client": ["exchange", "any-value", "rewrite", "walk", "names", "misuse", "again"],
    "pmi2_client": ["exchange", "ring", "any-value", "arrays", "names", "misuse"],
}
LINKINGS = ["dynamic", "static"]


def release_has_pmix():
    return run("pkg-config", "--atleast-version=4.2", "pmix").returncode == 0


def build_libraries():
    ok(run("git", "-C", ROOT, "archive", "--output", FOLDER / "source.tar", COMMIT))
    ok(run("tar", "-xf", FOLDER / "source.tar", "-C", SOURCE))
    settings = ["-DCMAKE_BUILD_TYPE=None", "-DBUILD_TESTING=OFF", "-DMODEX_EXAMPLES=OFF"]
    ok(run("cmake", "-S", SOURCE, "-B", FOLDER, *settings, f"-DMODEX_PMIX={release_has_pmix()}"))
    ok(run("cmake", "--build", FOLDER, "--parallel", os.cpu_count(), timeout=BUILD_SECONDS))


def link(source, shim=None):
    """Both programs are linked against the release; the dynamic one then loads today's files."""
    include = [f"-I{SOURCE}/{folder}" for folder in ("include", "include/modex", "src")]
    compiler = ["cc", "-D_GNU_SOURCE", "-pthread", *include, SOURCE / "tests" / source]
    name = os.path.basename(source).removesuffix(".c")

    folder, library = ("lib/modex", shim) if shim else ("lib", "modex")
    shared = [f"-L{FOLDER / folder}", f"-l{library}", f"-Wl,-rpath,{BUILD / folder}"]
    ok(run(*compiler, "-o", FOLDER / f"{name}.dynamic", *shared))

    parts = [SOURCE / f"src/shim/{part}.c" for part in (shim, "kvs", "owners", "shim") if shim]
    others = ok(run("pkg-config", "--libs", "libevent_core", "libzstd", "libxxhash")).split()
    ok(run(*compiler, "-o", FOLDER / f"{name}.static", *parts, FOLDER / "lib/libmodex.a", *others))


@pytest.fixture(scope="module", autouse=True)
def release():
    """Built once for each build folder, since the commit never changes."""
    known = shutil.which("git") and run("git", "-C", ROOT, "cat-file", "-e", COMMIT).returncode == 0
    need(known, "the git history, to build release 1.0")
    glibc = tuple(map(int, platform.libc_ver()[1].split(".")))
    need(glibc >= (2, 34), "glibc 2.34, to build release 1.0")
    if (FOLDER / "complete").exists():
        return
    shutil.rmtree(FOLDER, ignore_errors=True)
    SOURCE.mkdir(parents=True)
    build_libraries()
    for name in ("api", "process", "rounds", "fault"):
        link(f"programs/{name}.c")
    link("shims/pmi1_client.c", "pmi")
    link("shims/pmi2_client.c", "pmi2")
    (FOLDER / "complete").touch()


def old(name, linking="static"):
    return FOLDER / f"{name}.{linking}"


def on_two_hosts(*command, **options):
    """A job of 2 ranks under the mock launcher, which every machine has."""
    return under_mock(2, "none", *APART, *command, **options)


@pytest.mark.parametrize("name", ["api", "pmi1_client", "pmi2_client"])
def test_which_libraries_are_loaded(name):
    def ours(linking):
        return re.findall(r"lib(?:modex|pmi2?)\.so\S* => (\S+)", ok(run("ldd", old(name, linking))))

    assert ours("static") == []
    assert len(ours("dynamic")) == (1 if name == "api" else 2)
    assert all(path.startswith(f"{BUILD}/lib/") for path in ours("dynamic"))


@pytest.mark.parametrize("linking", LINKINGS)
class TestPrograms:
    def test_the_tour_under_run(self, linking):
        assert ok(modex_run(4, old("api", linking), "tour")) == "native 0 0 0 0\nok 4\n"

    def test_the_tour_under_exec(self, linking):
        done = on_two_hosts(MODEX, "exec", old("api", linking), "tour", 100_000)
        assert ok(done) == "native 0 1\nok 2\n"

    @pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun"])
    def test_exec_under_a_launcher(self, linking, launcher):
        both = '"$0" tour 100000 && "$0" names'
        done = under(launcher, MODEX, "exec", "sh", "-c", both, old("api", linking))
        assert ok(done) == "native 0 0 1 1\nok 4\nnames\nok 4\n"

    @pytest.mark.parametrize("backend", ["pmi1", "pmi2", "pmix"])
    def test_the_tour_through_another_door(self, linking, backend):
        need(backend != "pmix" or release_has_pmix(), "PMIx 4.2 or later")
        done = modex_run(3, "env", f"MODEX_BACKEND={backend}", old("api", linking), "tour")
        assert ok(done) == f"{backend} 0 0 0\nok 3\n"

    @pytest.mark.parametrize("scenario", API_SCENARIOS, ids=lambda words: words[1])
    def test_api(self, linking, scenario):
        command = [old(scenario[0], linking), *scenario[1:]]
        assert ok(modex_run(3, *command)) == "ok 3\n"
        assert ok(on_two_hosts(MODEX, "exec", *command)) == "ok 2\n"

    @pytest.mark.parametrize("scenario", ["late-notes", "crossed-notes", "refusals"])
    def test_api_on_two_ranks(self, linking, scenario):
        done = modex_run(2, old("process", linking), scenario, env={"MODEX_ROUND_MAX": "1M"})
        assert ok(done) == "ok 2\n"

    def test_names(self, linking):
        assert ok(modex_run(3, old("api", linking), "names")) == "names\nok 3\n"

    def test_errors_keep_their_numbers(self, linking):
        said = lines(modex_run(3, old("fault", linking), "allgather", 1))
        assert [line.split(":")[0] for line in said] == [
            f"{rank} MODEX_MISMATCH MODEX_MISMATCH" for rank in range(3)
        ]

    @pytest.mark.parametrize("client", SHIM_SCENARIOS)
    def test_shims(self, linking, client):
        for scenario in SHIM_SCENARIOS[client]:
            done = modex_run(4, old(client, linking), scenario)
            assert (ok(done), done.stderr) == ("done: 4 ranks\n", ""), scenario
        done = on_two_hosts(MODEX, "exec", old(client, linking), "exchange")
        assert ok(done) == "done: 2 ranks\n"

    @pytest.mark.parametrize(("client", "status"), [("pmi1_client", 7), ("pmi2_client", 1)])
    def test_abort(self, linking, client, status):
        done = modex_run(4, old(client, linking), "abort")
        assert (done.returncode, "out of luck" in done.stderr) == (status, True)


def test_todays_library_with_no_launcher():
    assert ok(run(old("api", "dynamic"), "tour", 5000)) == "none 0\nok 1\n"


@pytest.mark.parametrize(
    ("launcher", "backend"), [("hydra4", "pmi1"), ("srun-pmi2", "pmi2"), ("prterun", "pmix")]
)
def test_todays_library_under_a_launcher(launcher, backend):
    done = under(launcher, old("api", "dynamic"), "tour", 100_000)
    assert ok(done) == f"{backend} 0 0 1 1\nok 4\n"


def test_both_linkings_in_one_job():
    mixed = 'if [ $MODEX_RANK = 1 ]; then exec "$0" tour; else exec "$1" tour; fi'
    command = ["sh", "-c", mixed, old("api"), old("api", "dynamic")]
    assert ok(modex_run(3, *command)) == "native 0 0 0\nok 3\n"
    assert ok(on_two_hosts(MODEX, "exec", *command)) == "native 0 1\nok 2\n"


@pytest.mark.parametrize("command", ["run", "exec", "doctor", "bench", "conform"])
def test_help_still_names_every_flag(command):
    def flags(modex):
        return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", ok(run(modex, command, "--help"))))

    assert set() < flags(OLD_MODEX) <= flags(MODEX)


@pytest.mark.parametrize("start", [["run", "-n", 1], ["run", "-np", 1], ["exec"]], ids=str)
def test_flags_of_a_job(start):
    ask = 'echo "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes" >&$PMI_FD'
    read = "read -r -u $PMI_FD; read -r -u $PMI_FD maxes; echo cmd=finalize >&$PMI_FD"
    script = f"{ask}; {read}; read -r -u $PMI_FD; echo $maxes hub=$MODEX_HUB."
    flags = ["--timeout", 30, "--doors", "pmi1,pmi2,pmix", "--pmi-value-max", "2K"]
    said = ok(run(MODEX, *start, *flags, "bash", "-c", script)).split()
    assert {"vallen_max=2048", "hub=."} <= set(said)


def test_the_time_out_flag():
    done = run(MODEX, "run", "-n", 2, "--timeout", 0.2, old("fault"), "sleep1500", 1)
    assert (done.returncode, "did not reach a fence" in done.stderr) == (1, True)


def test_variables_that_ranks_get():
    names = ["MODEX_RANK", "MODEX_SIZE", "MODEX_LOCAL_RANK", "MODEX_LOCAL_SIZE", "PMI_RANK"]
    present = ": ${MODEX_HUB:?} ${MODEX_TOKEN:?} ${MODEX_MARK:?} ${PMI_FD:?} ${PMI_SIZE:?}"
    command = ["sh", "-c", f"{present}; echo " + " ".join(f"${name}" for name in names)]
    assert lines(modex_run(2, *command)) == ["0 2 0 2 0", "1 2 1 2 1"]
    assert lines(on_two_hosts(MODEX, "exec", *command)) == ["0 2 0 1 0", "1 2 0 1 1"]


@pytest.mark.parametrize("linking", LINKINGS)
@pytest.mark.parametrize(
    ("setting", "words", "effect"),
    [
        ({"MODEX_TIMEOUT": 0.2}, ["fault", "sleep1500", 1], "did not reach a fence"),
        ({"MODEX_STALL_NOTICE": 0.2}, ["fault", "sleep1500", 1], "modex: "),
        ({"MODEX_ROUND_MAX": "1M"}, ["rounds", 1, 600_000], "MODEX_TOO_BIG"),
        ({"MODEX_LOG": 1}, ["rounds", 1, 1], "native"),
    ],
    ids=["timeout", "stall-notice", "round-max", "log"],
)
def test_variables_that_users_set(linking, setting, words, effect):
    done = modex_run(2, old(words[0], linking), *words[1:], env=setting)
    assert effect in done.stdout + done.stderr


def test_the_variable_that_names_libpmix():
    need(release_has_pmix(), "PMIx 4.2 or later")
    offer = {"PMIX_NAMESPACE": "job", "PMIX_RANK": 0, "MODEX_LIBPMIX": "/absent.so"}
    assert "/absent.so" in run(old("rounds", "dynamic"), 1, 1, env=offer).stderr


def shape(value, path=""):
    """The path and type of each value in a JSON document."""
    if isinstance(value, dict):
        return {each for key, item in value.items() for each in shape(item, f"{path}.{key}")}
    if isinstance(value, list):
        return {f"{path}[]"} | {each for item in value for each in shape(item, f"{path}[]")}
    return {f"{path}: {'number' if type(value) in (int, float) else type(value).__name__}"}


@pytest.mark.parametrize(
    ("ranks", "words"),
    [
        (0, "doctor --json --timeout 30"),
        (0, "doctor --json no-such-program"),
        (2, "doctor --json ls"),
        (2, "bench --json --sizes 0,1K --repeats 2 --incompressible"),
        (0, "bench --json --simulate 300 --per-host 10 --repeats 1"),
        (0, "conform --json --only pmi1 --timeout 60 --patience 5 -- MODEX run -n 2"),
    ],
)
def test_json_loses_no_key(ranks, words):
    def report(modex):
        command = [modex, *(modex if word == "MODEX" else word for word in words.split())]
        done = run(modex, "run", "-n", ranks, *command) if ranks else run(*command)
        return done.returncode, shape(json.loads(done.stdout))

    (old_status, old_shape), (status, new_shape) = report(OLD_MODEX), report(MODEX)
    assert (status, old_shape - new_shape) == (old_status, set())
