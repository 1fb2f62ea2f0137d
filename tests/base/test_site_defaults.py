"""The site's file of defaults: its forms, who beats it, and who reads it."""

import json

import pytest

from harness import MODEX, lines, modex_run, ok, our_lines, program, run


@pytest.fixture
def site(tmp_path):
    """Writes the file, and gives the variable that names it."""

    def write(text):
        (tmp_path / "modex.conf").write_bytes(text if isinstance(text, bytes) else text.encode())
        return {"MODEX_DEFAULTS": tmp_path / "modex.conf"}

    return write


def given(*options, env):
    show = 'echo "$MODEX_TIMEOUT|$MODEX_INTERFACE"'
    return ok(modex_run(1, *options, "sh", "-c", show, env=env)).strip()


@pytest.mark.parametrize(
    "text",
    [
        "MODEX_TIMEOUT=90\nMODEX_INTERFACE=ib0 eth*\n",
        "\ufeff# ours\r\n\r\nMODEX_TIMEOUT = 90  # s\r\n\tMODEX_INTERFACE =ib0 eth* ",
        "export MODEX_TIMEOUT='90'\rexport  MODEX_INTERFACE=\"ib0 eth*\" # it's fast\r",
        "MODEX_TIMEOUT=1\n#MODEX_PORTS=x\nMODEX_PORTS=\nMODEX_TIMEOUT=90\nMODEX_INTERFACE=ib0 eth*",
    ],
)
def test_the_forms_in_which_people_write_it(site, text):
    assert given(env=site(text)) == "90|ib0 eth*"


def test_the_user_beats_it(site):
    env = site("MODEX_TIMEOUT=90\nMODEX_INTERFACE=ib0\n")
    assert given(env=env | {"MODEX_TIMEOUT": 7}) == "7|ib0"
    assert given("--timeout", 8, env=env | {"MODEX_INTERFACE": ""}) == "8|"
    assert given(env={"MODEX_DEFAULTS": ""}) == "|"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nTIMEOUT=1", 'line 2: "TIMEOUT" is not among MODEX_TIMEOUT, '),
        ("MODEX_timeout=1", '"MODEX_timeout" is not among'),
        ("MODEX_TIMEOUT: 1", 'line 1: "MODEX_TIMEOUT: 1" is not NAME=VALUE'),
        ('MODEX_TIMEOUT="1', "must end with it"),
        ("MODEX_LIBPMIX=$HOME/libpmix.so", "no shell reads this file"),
        ("#\n\nMODEX_PORTS=7000..7099", 'not "7000..7099"; it is set on line 3 of'),
        ("MODEX_TIMEOUT=1".encode("utf-16"), "UTF-8 text"),
        pytest.param("#" * 70000, "at most 64 KiB", id="long"),
    ],
)
def test_a_mistake_is_named_by_the_command_and_the_library(site, text, words):
    env = site(text)
    for done in (modex_run(1, "true", env=env), run(program("api"), "sizes", 5, env=env)):
        assert done.returncode != 0
        assert words in done.stderr and str(env["MODEX_DEFAULTS"]) in done.stderr


def test_a_name_of_a_later_release_stops_no_job(site):
    env = site("MODEX_NEW=$(anything\nMODEX_TIMEOUT=90\nMODEX_SECRET=0123456789abcdef")
    ignored = "MODEX_NEW on line 1, MODEX_SECRET on line 3"
    done = modex_run(2, "sh", "-c", "echo $MODEX_TIMEOUT$MODEX_NEW", env=env)
    assert (lines(done), done.stderr.count(ignored)) == (["90"] * 2, 1)
    assert ok(run(program("api"), "sizes", 5, env=env)) == "ok 1\n"
    assert ignored in run(MODEX, "doctor", env=env).stdout


@pytest.mark.parametrize(("name", "words"), [("absent", "No such file"), (".", "Is a directory")])
def test_a_named_file_must_be_readable(tmp_path, name, words):
    done = modex_run(1, "true", env={"MODEX_DEFAULTS": tmp_path / name})
    assert done.returncode != 0 and words in our_lines(done)[0]


def test_the_library_follows_it(site):
    done = run(program("api"), "sizes", 5000, env=site("MODEX_ROUND_MAX=1K"))
    assert done.returncode != 0 and "MODEX_ROUND_MAX" in done.stderr


def test_no_rank_reads_it_and_an_inner_job_keeps_its_values(site):
    env = site("MODEX_TIMEOUT=90")
    spoil = ["sh", "-c", 'echo spoilt >"$0"; exec "$@"', env["MODEX_DEFAULTS"]]
    inner = [MODEX, "run", "-n", 1, "sh", "-c", 'echo $MODEX_TIMEOUT; exec "$@"', "sh"]
    done = modex_run(1, *spoil, *inner, program("api"), "sizes", 5, env=env)
    assert lines(done) == ["90", "ok 1"]


def test_doctor_shows_what_comes_from_it(site):
    env = site("MODEX_TIMEOUT=90\nMODEX_STALL_NOTICE=5") | {"MODEX_STALL_NOTICE": 9}
    found = json.loads(run(MODEX, "doctor", "--json", env=env).stdout)
    file = str(env["MODEX_DEFAULTS"])
    assert found["defaults"] == {"file": file, "ignored": None, "MODEX_TIMEOUT": "90"}
    assert found["limits"]["timeout_seconds"] == 90
