"""Each version of PMIx: its headers build modex, and its library serves and is served.

tools/get-peers finds only some versions. MODEX_TEST_PMIX=PREFIX:PREFIX adds your own.
"""

import json
import os
import re
import shlex
from pathlib import Path

import pytest

from harness import BUILD, MODEX, PEERS, ROOT, lines, modex_run, need, ok, program, run, under

OWN = [Path(name) for name in os.environ.get("MODEX_TEST_PMIX", "").split(":") if name]
HEADERS = {prefix.name: prefix for prefix in OWN if (prefix / "include").exists()}
for name in {"pmix5-headers", *(peer.name for peer in PEERS.glob("pmix*-headers"))}:
    HEADERS[name] = PEERS / name / "usr/lib/x86_64-linux-gnu/pmix2"
LIBRARIES = [PEERS / "ompi5", PEERS / "pmix6"]
LIBRARIES += [prefix for prefix in OWN if (prefix / "lib/libpmix.so.2").exists()]
API = program("api")


@pytest.fixture(autouse=True)
def with_pmix():
    need(program("pmix_client").exists(), "a build with PMIx")


@pytest.fixture(params=LIBRARIES, ids=os.path.basename)
def loading(request):
    need(request.param.exists(), request.param.name)
    return ["env", f"MODEX_LIBPMIX={request.param}/lib/libpmix.so.2"]


@pytest.mark.parametrize("name", sorted(HEADERS))
def test_headers(name, tmp_path):
    prefix = HEADERS[name]
    need((prefix / "include/pmix.h").exists(), name)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    users = [e for e in entries if re.search(r"\bpmix_\w+_t\b", Path(e["file"]).read_text())]
    assert str(ROOT / "src/launcher/libpmix.c") in [entry["file"] for entry in users]
    for entry in users:
        compiler, *words = shlex.split(entry["command"])
        words[words.index("-o") + 1] = tmp_path / "object"
        words.append("-Werror" if entry["file"].startswith(f"{ROOT}/src/") else "-Wno-error")
        ok(run(compiler, "-isystem", prefix / "include", *words, cwd=entry["directory"]))


def test_the_library_on_both_sides(loading):
    job = [MODEX, "run", "-n", 3, "env", "MODEX_BACKEND=pmix", API]
    assert ok(run(*loading, *job, "tour", 100_000)) == "pmix 0 0 0\nok 3\n"
    assert ok(run(*loading, *job, "names")) == "names\nok 3\n"


def test_the_library_as_a_server_on_two_hosts(loading):
    done = under("hydra4", *loading, MODEX, "exec", program("pmix_client"), hosts=(0, 1, 0))
    assert lines(done) == ["0 3 0,2", "1 3 1", "2 3 0,2"]


def test_the_library_as_a_client(loading):
    done = modex_run(3, *loading, "MODEX_BACKEND=pmix", API, "tour")
    assert ok(done) == "pmix 0 0 0\nok 3\n"
