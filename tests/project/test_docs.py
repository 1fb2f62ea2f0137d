"""The manual against the product."""

import re
import shutil

import pytest

from harness import MODEX, ROOT, WITH_LIBMODEX, lines, modex_run, need, ok, run

PAGES = [
    page for each in ("*.md", "docs/*.md", "protocol/*.md") for page in sorted(ROOT.glob(each))
]
COMMANDS = ["run", "exec", "status", "doctor", "conform", "bench"]


def text(name):
    return (ROOT / name).read_text().replace("\\-", "-")


def sources():
    """With adjacent string literals joined."""
    joined = "".join(path.read_text() for path in sorted(ROOT.glob("src/**/*.[ch]")))
    return re.sub(r'"[\s\\]+"', "", joined)


def test_the_programs_that_the_pages_show_run(tmp_path):
    outputs = []
    for page in PAGES:
        for source in re.findall(r"```c\n(.*?)```", page.read_text(), re.DOTALL):
            strict = ["-std=c11", "-Wall", "-Wextra", "-Werror", "-xc", "-", "-o", tmp_path / "a"]
            ok(run("cc", *strict, *WITH_LIBMODEX, input=source))
            outputs.append(lines(modex_run(2, tmp_path / "a")))
    assert outputs == [
        ["rank 0 read: hello from 1", "rank 1 read: hello from 0"],
        ["rank 0 is at /ring-7", "rank 1 is at /ring-7"],
        ["rank 0 gave 5 bytes"] * 2,
        ["rank 0 maps /segment", "rank 1 maps /segment"],
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/([\w-]+\.md)\)", text("README.md"))) == {
        page.name for page in ROOT.glob("docs/*.md")
    }


def test_every_function_is_documented():
    functions = re.findall(r"MODEX_API .*?(modex_\w+)\(", text("include/modex.h"))
    assert len(functions) > 40
    for page in ("man/modex.3", "docs/api.md"):
        assert set(functions) <= set(re.findall(r"\w+", text(page)))


def test_every_variable_is_documented():
    variables = set(re.findall(r'"(MODEX_[A-Z_]*[A-Z])(?:"|=%)', sources()))
    variables -= set(re.findall(r"MODEX_\w+", text("include/modex.h").partition("typedef enum")[2]))
    assert "MODEX_LIBPMIX" in variables
    for page in ("man/modex.1", "docs/command.md"):
        assert variables <= set(re.findall(r"\w+", text(page)))


def complete(*words):
    script = """source "$0"; _command_offset() { COMPREPLY=("from ${COMP_WORDS[$1]}"); }
                COMP_WORDS=(modex "$@") COMP_CWORD=$#; _modex; echo "${COMPREPLY[*]}" """
    return ok(run("bash", "-c", script, ROOT / "completions/modex.bash", *words)).strip()


@pytest.mark.parametrize("command", COMMANDS)
def test_every_option_is_documented_and_completed(command):
    options = set(re.findall(r"^  (?:-h, )?(--[\w-]+)", ok(run(MODEX, command, "--help")), re.M))
    assert set(complete(command, "--").split()) == options | {"--help"}
    page = "docs/conformance.md" if command == "conform" else "docs/command.md"
    for name in ("man/modex.1", page):
        assert options - {"--help"} <= set(re.findall(r"--[\w-]+", text(name)))


def test_completion():
    assert complete("") == " ".join([*COMMANDS, "--help", "--version"])
    assert complete("run", "--doors", "pmi") == "pmi1 pmi2 pmix"
    assert complete("run", "-n", "") == ""
    assert complete("run", "-bind-to", "s") == "socket"
    assert complete("run", "-l", "-genv", "A", "1", "--tag-output", "a.o") == "from a.o"
    assert complete("run", "-n", "4", "a.o") == "from a.o"
    assert complete("exec", "--timeout", "=", "4", "ls", "-") == "from ls"
    assert complete("conform", "--json", "--", "srun", "-") == "from srun"


@pytest.mark.parametrize("page", ["man/modex.1", "man/modex.3"])
def test_man_pages_are_well_formed(page):
    need(shutil.which("groff"), "groff")
    assert run("groff", "-man", "-ww", "-z", ROOT / page).stderr == ""


def test_the_messages_in_troubleshooting_are_the_programs():
    cells = re.findall(r"^\| (`.*?) \|", text("docs/troubleshooting.md"), re.MULTILINE)
    quoted = [message for cell in cells for message in re.findall(r"`(.*?)`", cell)]
    everything = sources()
    assert len(quoted) > 50
    assert [message for message in quoted if message not in everything] == []
