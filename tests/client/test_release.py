"""Earlier releases, built from git history: their programs and command lines work today."""

import json
import os
import platform
import re
import shutil

import pytest

from harness import (
    APART,
    BUILD,
    MODEX,
    ROOT,
    lines,
    modex_run,
    need,
    ok,
    our_lines,
    run,
    under,
    under_mock,
)

COMMITS = {
    "1.0": "dabd20f8f1b6debe56a380607c660d16911390a3",
    "1.1": "4b91e3384c280db79145e2b899aca8c1ec06ca5e",
}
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


def release_has_pmix():
    return run("pkg-config", "--atleast-version=4.2", "pmix").returncode == 0


def build_libraries(commit, folder):
    ok(run("git", "-C", ROOT, "archive", "--output", folder / "source.tar", commit))
    ok(run("tar", "-xf", folder / "source.tar", "-C", folder / "source"))
    settings = ["-DCMAKE_BUILD_TYPE=None", "-DBUILD_TESTING=OFF", "-DMODEX_EXAMPLES=OFF"]
    settings.append(f"-DMODEX_PMIX={release_has_pmix()}")
    ok(run("cmake", "-S", folder / "source", "-B", folder, *settings))
    ok(run("cmake", "--build", folder, "--parallel", os.cpu_count(), timeout=BUILD_SECONDS))


def link(folder, source, output, *libraries):
    include = [f"-I{folder}/source/{part}" for part in ("include", "include/modex", "src")]
    compiler = ["cc", "-D_GNU_SOURCE", "-pthread", *include, folder / "source/tests" / source]
    ok(run(*compiler, "-o", folder / output, *libraries))


def link_dynamically(folder, source, place="lib", library="modex"):
    """Against the release; the program then loads today's files."""
    shared = [f"-L{folder / place}", f"-l{library}", f"-Wl,-rpath,{BUILD / place}"]
    link(folder, source, os.path.basename(source).removesuffix(".c"), *shared)


@pytest.fixture(scope="module", params=COMMITS)
def old(request):
    """The folder of a release's programs. Built once, since the commit never changes."""
    commit, folder = COMMITS[request.param], BUILD / f"tests/releases/{request.param}"
    known = shutil.which("git") and run("git", "-C", ROOT, "cat-file", "-e", commit).returncode == 0
    need(known, "the git history, to build a release")
    glibc = tuple(map(int, platform.libc_ver()[1].split(".")))
    need(glibc >= (2, 34) or request.param != "1.0", "glibc 2.34, to build release 1.0")
    if (folder / "complete").exists():
        return folder
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "source").mkdir(parents=True)
    build_libraries(commit, folder)
    for name in ("api", "process", "rounds", "fault", "subsets"):
        if (folder / f"source/tests/programs/{name}.c").exists():
            link_dynamically(folder, f"programs/{name}.c")
    link_dynamically(folder, "shims/pmi1_client.c", "lib/modex", "pmi")
    link_dynamically(folder, "shims/pmi2_client.c", "lib/modex", "pmi2")
    needs = ["libevent_core", "libzstd", "libxxhash", "libsodium"]
    others = ok(run("pkg-config", "--libs", *needs)).split()
    link(folder, "programs/api.c", "static-api", folder / "lib/libmodex.a", *others)
    (folder / "complete").touch()
    return folder


def on_two_hosts(*command, **options):
    """A job of 2 ranks under the mock launcher, which every machine has."""
    return under_mock(2, "none", *APART, *command, **options)


@pytest.mark.parametrize("name", ["api", "pmi1_client", "pmi2_client"])
def test_todays_libraries_are_loaded(old, name):
    ours = re.findall(r"lib(?:modex|pmi2?)\.so\S* => (\S+)", ok(run("ldd", old / name)))
    assert len(ours) == (1 if name == "api" else 2)
    assert all(path.startswith(f"{BUILD}/lib/") for path in ours)


class TestPrograms:
    def test_the_tour_under_run(self, old):
        assert ok(modex_run(4, old / "api", "tour")) == "native 0 0 0 0\nok 4\n"

    def test_the_tour_under_exec(self, old):
        done = on_two_hosts(MODEX, "exec", old / "api", "tour", 100_000)
        assert ok(done) == "native 0 1\nok 2\n"

    @pytest.mark.parametrize("launcher", ["hydra4", "srun-pmi2", "prterun"])
    def test_exec_under_a_launcher(self, old, launcher):
        both = '"$0" tour 100000 && "$0" names'
        done = under(launcher, MODEX, "exec", "sh", "-c", both, old / "api")
        assert ok(done) == "native 0 0 1 1\nok 4\nnames\nok 4\n"

    @pytest.mark.parametrize("backend", ["pmi1", "pmi2", "pmix"])
    def test_the_tour_through_another_door(self, old, backend):
        need(backend != "pmix" or release_has_pmix(), "PMIx 4.2 or later")
        done = modex_run(3, "env", f"MODEX_BACKEND={backend}", old / "api", "tour")
        assert ok(done) == f"{backend} 0 0 0\nok 3\n"

    @pytest.mark.parametrize("scenario", API_SCENARIOS, ids=lambda words: words[1])
    def test_api(self, old, scenario):
        command = [old / scenario[0], *scenario[1:]]
        assert ok(modex_run(3, *command)) == "ok 3\n"
        assert ok(on_two_hosts(MODEX, "exec", *command)) == "ok 2\n"

    @pytest.mark.parametrize("scenario", ["late-notes", "crossed-notes", "refusals"])
    def test_api_on_two_ranks(self, old, scenario):
        done = modex_run(2, old / "process", scenario, env={"MODEX_ROUND_MAX": "1M"})
        assert ok(done) == "ok 2\n"

    def test_names(self, old):
        assert ok(modex_run(3, old / "api", "names")) == "names\nok 3\n"

    def test_errors_keep_their_numbers(self, old):
        said = lines(modex_run(3, old / "fault", "allgather", 1))
        assert [line.split(":")[0] for line in said] == [
            f"{rank} MODEX_MISMATCH MODEX_MISMATCH" for rank in range(3)
        ]

    @pytest.mark.parametrize("client", SHIM_SCENARIOS)
    def test_shims(self, old, client):
        for scenario in SHIM_SCENARIOS[client]:
            done = modex_run(4, old / client, scenario)
            assert (ok(done), done.stderr) == ("done: 4 ranks\n", ""), scenario
        done = on_two_hosts(MODEX, "exec", old / client, "exchange")
        assert ok(done) == "done: 2 ranks\n"

    @pytest.mark.parametrize(("client", "status"), [("pmi1_client", 7), ("pmi2_client", 1)])
    def test_abort(self, old, client, status):
        done = modex_run(4, old / client, "abort")
        assert (done.returncode, "out of luck" in done.stderr) == (status, True)


def test_todays_library_with_no_launcher(old):
    assert ok(run(old / "api", "tour", 5000)) == "none 0\nok 1\n"


@pytest.mark.parametrize(
    ("launcher", "backend"), [("hydra4", "pmi1"), ("srun-pmi2", "pmi2"), ("prterun", "pmix")]
)
def test_todays_library_under_a_launcher(old, launcher, backend):
    done = under(launcher, old / "api", "tour", 100_000)
    assert ok(done) == f"{backend} 0 0 1 1\nok 4\n"


@pytest.mark.parametrize("old", ["1.1"], indirect=True)
@pytest.mark.parametrize("scenario", ["halves", "overlapping", "on-demand", "name-bytes"])
def test_what_came_with_1_1(old, scenario):
    assert ok(modex_run(7, old / "subsets", scenario)) == "ok 7\n"


@pytest.mark.parametrize(
    "start",
    [lambda *words: modex_run(2, *words), lambda *words: on_two_hosts(MODEX, "exec", *words)],
    ids=["run", "exec"],
)
def test_a_static_program_is_refused_with_a_cure_that_works(old, start):
    refused = start("sh", "-c", 'exec "$0" tour 2>/dev/null', old / "static-api")
    said = [line for line in our_lines(refused) if "older libmodex" in line]
    assert refused.returncode == 1 and said, refused.stderr
    assert all('relink it, or start it as "env MODEX_BACKEND=pmi1 PROGRAM"' in s for s in said)
    cured = start("env", "MODEX_BACKEND=pmi1", old / "static-api", "tour")
    assert re.fullmatch(r"pmi1 0 [01]\nok 2\n", ok(cured))


def test_todays_library_under_an_old_hub_names_a_cure_that_works(old):
    start = [old / "bin/modex", "run", "-n", 2]
    refused = run(*start, old / "api", "tour")
    assert refused.returncode == 1 and "this program's libmodex is newer" in refused.stderr
    assert ok(run(*start, "env", "MODEX_BACKEND=pmi1", old / "api", "tour")) == "pmi1 0 0\nok 2\n"


@pytest.mark.parametrize("command", ["run", "exec", "doctor", "bench", "conform"])
def test_help_still_names_every_flag(old, command):
    def flags(modex):
        return set(re.findall(r"(?<![\w-])--?[a-z][a-z-]*", ok(run(modex, command, "--help"))))

    assert set() < flags(old / "bin/modex") <= flags(MODEX)


@pytest.mark.parametrize("start", [["run", "-n", 1], ["run", "-np", 1], ["exec"]], ids=str)
def test_flags_of_a_job(start):
    ask = 'echo "cmd=init pmi_version=1 pmi_subversion=1\ncmd=get_maxes" >&$PMI_FD'
    read = "read -r -u $PMI_FD; read -r -u $PMI_FD maxes; echo cmd=finalize >&$PMI_FD"
    script = f"{ask}; {read}; read -r -u $PMI_FD; echo $maxes hub=$MODEX_HUB."
    flags = ["--timeout", 30, "--doors", "pmi1,pmi2,pmix", "--pmi-value-max", "2K"]
    said = ok(run(MODEX, *start, *flags, "bash", "-c", script)).split()
    assert {"vallen_max=2048", "hub=."} <= set(said)


def test_the_time_out_flag(old):
    done = run(MODEX, "run", "-n", 2, "--timeout", 0.2, old / "fault", "sleep1500", 1)
    assert (done.returncode, "did not reach a fence" in done.stderr) == (1, True)


def test_variables_that_ranks_get():
    names = ["MODEX_RANK", "MODEX_SIZE", "MODEX_LOCAL_RANK", "MODEX_LOCAL_SIZE", "PMI_RANK"]
    present = ": ${MODEX_HUB:?} ${MODEX_TOKEN:?} ${MODEX_MARK:?} ${PMI_FD:?} ${PMI_SIZE:?}"
    command = ["sh", "-c", f"{present}; echo " + " ".join(f"${name}" for name in names)]
    assert lines(modex_run(2, *command)) == ["0 2 0 2 0", "1 2 1 2 1"]
    assert lines(on_two_hosts(MODEX, "exec", *command)) == ["0 2 0 1 0", "1 2 0 1 1"]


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
def test_variables_that_users_set(old, setting, words, effect):
    done = modex_run(2, old / words[0], *words[1:], env=setting)
    assert effect in done.stdout + done.stderr


def test_the_variable_that_names_libpmix(old):
    need(release_has_pmix(), "PMIx 4.2 or later")
    offer = {"PMIX_NAMESPACE": "job", "PMIX_RANK": 0, "MODEX_LIBPMIX": "/absent.so"}
    assert "/absent.so" in run(old / "rounds", 1, 1, env=offer).stderr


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
def test_json_loses_no_key(old, ranks, words):
    def report(modex):
        command = [modex, *(modex if word == "MODEX" else word for word in words.split())]
        done = run(modex, "run", "-n", ranks, *command) if ranks else run(*command)
        return done.returncode, shape(json.loads(done.stdout))

    (old_status, old_shape), (status, new_shape) = report(old / "bin/modex"), report(MODEX)
    assert (status, old_shape - new_shape) == (old_status, set())
