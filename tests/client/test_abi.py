"""What a released program relies on. The lists here may grow; nothing in them may change."""

import re

import pytest

from harness import BUILD, ROOT, ok, run

LIBRARY = BUILD / "lib/libmodex.so.1"
INCLUDE = ROOT / "include"

SYMBOLS = {
    "MODEX_1.0": """
        abort allgather allgather_begin alltoall appnum backend broadcast card cards_free error
        fence fence_begin finalize get host_count host_name host_of init init_with job_id
        local_rank local_ranks local_size name_lookup name_publish name_unpublish note_post
        note_read options_create options_free options_set_allgather options_set_backend
        options_set_sole_client options_set_timeout poll_fd put put_local rank set_timeout size
        status_name test version wait
    """,
    "MODEX_1.1": """
        fetch job_rank leave local_rank_of name_lookup_bytes name_publish_bytes
        options_set_interrupt publish release release_launcher retain subset transport
    """,
    "MODEX_1.2": "lost options_set_survive shrink survives",
}
# In the order of their numbers, from 0.
STATUSES = """
    OK NOT_FOUND NOT_HERE INVALID BAD_STATE TOO_BIG NO_MEMORY SYSTEM NO_LAUNCHER LAUNCHER_FAILED
    CORRUPT TIMED_OUT PEER_LOST MISMATCH DENIED UNSUPPORTED EXISTS INTERRUPTED
"""


def defined(*words):
    return set(ok(run("nm", "--defined-only", "--format=just-symbols", *words)).split())


def test_exported_symbols_and_their_versions():
    pinned = {f"modex_{name}@@{tag}" for tag, names in SYMBOLS.items() for name in names.split()}
    public = {name for name in defined("--dynamic", LIBRARY) if "MODEX_PRIVATE" not in name}
    assert public - SYMBOLS.keys() == pinned


def test_the_header_declares_what_is_exported():
    declared = re.findall(r"^MODEX_API .*?(modex_\w+)\(", (INCLUDE / "modex.h").read_text(), re.M)
    assert set(declared) == {f"modex_{name}" for name in " ".join(SYMBOLS.values()).split()}


def test_the_static_library_keeps_to_its_prefixes():
    names = defined("--extern-only", BUILD / "lib/libmodex.a")
    assert "modex_init" in names
    assert [name for name in names if not name.startswith(("modex_", "mdx_"))] == []


def test_soname_and_dependencies():
    dynamic = ok(run("readelf", "-d", LIBRARY))
    assert "soname: [libmodex.so.1]" in dynamic
    assert "NODELETE" in dynamic
    assert not re.search(r"NEEDED.*lib(pmi|mpi|slurm)", dynamic)


def test_status_numbers():
    header = (INCLUDE / "modex.h").read_text()
    numbers = {name: int(number) for name, number in re.findall(r"MODEX_(\w+) = (\d+),", header)}
    assert numbers == {name: number for number, name in enumerate(STATUSES.split())}


@pytest.mark.parametrize(
    ("compiler", "language", "standard"),
    [("cc", "c", "c99"), ("c++", "c++", "c++11"), ("c++", "c++", "c++20")],
)
def test_headers_compile_and_link(compiler, language, standard, tmp_path):
    source = """
        #include <modex.h>
        #include <modex/pmi.h>
        #include <modex/pmi2.h>
        #include <stdio.h>
        int main(void)
        {
            PMI_BOOL initialized;
            printf("%s %d %d", modex_status_name(MODEX_EXISTS), PMI_Initialized(&initialized),
                   PMI2_Initialized());
        }
    """
    strict = [f"-std={standard}", "-Wall", "-Wextra", "-Wpedantic", "-Werror", f"-I{INCLUDE}"]
    libraries = [LIBRARY, BUILD / "lib/modex/libpmi.so", BUILD / "lib/modex/libpmi2.so"]
    rpath = f"-Wl,-rpath,{BUILD}/lib:{BUILD}/lib/modex"
    binary = tmp_path / "program"
    words = [*strict, "-o", binary, "-x", language, "-", "-x", "none", *libraries, rpath]
    ok(run(compiler, *words, input=source))
    assert ok(run(binary)) == "MODEX_EXISTS 0 0"
