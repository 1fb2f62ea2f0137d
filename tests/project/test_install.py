"""Every way to get modex, each ending in a job that runs outside the checkout."""

import json
import os
import re
import shlex
import shutil
import tarfile

import pytest

from harness import BUILD, MODEX, ROOT, need, ok, run

HELLO = ROOT / "examples/hello.c"
GREETINGS = ["rank 0 read: hello from rank 1", "rank 1 read: hello from rank 0"]
BUILD_SECONDS = 600
CLIENTS = {"pmi": "pmi1_client", "pmi2": "pmi2_client"}


def cmake(*words, **options):
    return ok(run("cmake", *words, timeout=BUILD_SECONDS, **options))


def build(source, folder, *settings, **options):
    configured = cmake("-S", source, "-B", folder, *settings, **options)
    cmake("--build", folder, "--parallel", os.cpu_count())
    return configured


def greetings(modex, binary, **options):
    return sorted(ok(run(modex, "run", "-n", 2, binary, cwd="/", **options)).splitlines())


def release():
    return ok(run(MODEX, "--version")).split()[1]


def needed(binary):
    return set(re.findall(r"\(NEEDED\).*\[(.*?)\.so", ok(run("readelf", "-d", binary))))


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, then moved to another."""
    folder = tmp_path_factory.mktemp("install")
    cmake("--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.rglob("libmodex.so")).parent


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The source archive, unpacked."""
    folder = tmp_path_factory.mktemp("source")
    ok(run("cpack", "--config", BUILD / "CPackSourceConfig.cmake", "-B", folder))
    (archive,) = folder.glob("modex-*.tar.gz")
    with tarfile.open(archive) as contents:
        top = {name.split("/")[1] for name in contents.getnames() if "/" in name}
    assert {"CMakeLists.txt", "LICENSE", "check", "tests"} <= top
    assert not top & {".git", ".peers", "build", BUILD.name}
    ok(run("tar", "-xf", archive, "-C", folder))
    return folder / archive.name.removesuffix(".tar.gz")


def test_installed_files(prefix, libdir):
    for name in [
        "bin/modex",
        "bin/modex-run",
        "include/modex.h",
        "include/modex/pmi.h",
        "include/modex/pmi2.h",
        "share/man/man1/modex.1",
        "share/man/man3/modex.3",
        "share/bash-completion/completions/modex",
        "share/doc/modex/LICENSE",
        "share/doc/modex/NOTICE",
    ]:
        assert (prefix / name).is_file(), name
    for name in ["libmodex.so.1", "libmodex.a", "modex/libpmi.so.0", "modex/libpmi2.so.0"]:
        assert (libdir / name).is_file(), name
    assert not list(libdir.glob("libpmi*")), "a shim here would shadow Slurm's"


def pkg_config(libdir, *words):
    return shlex.split(ok(run("pkg-config", *words, env={"PKG_CONFIG_PATH": libdir / "pkgconfig"})))


def test_pkg_config(prefix, libdir, tmp_path):
    flags = pkg_config(libdir, "--cflags", "--libs", "modex")
    ok(run("cc", "-o", tmp_path / "hello", HELLO, *flags, f"-Wl,-rpath,{libdir}"))
    assert greetings(prefix / "bin/modex", tmp_path / "hello") == GREETINGS


def test_pkg_config_static(prefix, libdir, tmp_path):
    flags = pkg_config(libdir, "--static", "--cflags", "--libs", "modex")
    ok(run("cc", "-o", tmp_path / "hello", HELLO, "-Wl,-Bstatic", *flags, "-Wl,-Bdynamic"))
    assert "libmodex" not in needed(tmp_path / "hello")
    assert greetings(prefix / "bin/modex", tmp_path / "hello") == GREETINGS


@pytest.mark.parametrize(("shim", "client"), CLIENTS.items())
def test_pkg_config_of_a_shim(prefix, libdir, tmp_path, shim, client):
    flags = pkg_config(libdir, "--cflags", "--libs", f"modex-{shim}")
    ok(run("cc", "-o", tmp_path / client, ROOT / f"tests/shim/{client}.c", *flags))
    done = run(prefix / "bin/modex", "run", "-n", 2, tmp_path / client, "any-value")
    assert ok(done) == "done: 2 ranks\n"


@pytest.mark.parametrize("shim", CLIENTS)
def test_the_prefix_for_mpichs_configure(prefix, libdir, tmp_path, shim):
    """With the flags that its configure makes of --with-pmi1=PREFIX or --with-pmi2=PREFIX."""
    ours, client = libdir / "modex", tmp_path / "client"
    flags = [f"-I{ours}/include", f"-L{ours}/lib", f"-l{shim}", f"-Wl,-rpath,{ours}/lib"]
    ok(run("cc", "-o", client, ROOT / f"tests/shim/{CLIENTS[shim]}.c", *flags))
    assert f"lib{shim}" not in needed(client), "the loader could take Slurm's for it"
    assert ok(run(prefix / "bin/modex", "run", "-n", 2, client, "spawn")) == "done: 2 ranks\n" * 2


@pytest.mark.parametrize(("shim", "version"), [("pmi", "1"), ("pmi2", "2")])
def test_mpich_5_is_told_of_our_library_where_pmix_is_on_offer(libdir, shim, version):
    def told(**env):
        env["LD_PRELOAD"] = libdir / f"modex/lib/lib{shim}.so"
        return run("printenv", "MPIR_CVAR_PMI_VERSION", env=env).stdout.strip()

    assert told() == ""
    assert told(PMIX_NAMESPACE="job") == version
    assert told(PMIX_NAMESPACE="job", MPIR_CVAR_PMI_VERSION="1") == version
    assert told(PMIX_NAMESPACE="job", MPIR_CVAR_PMI_VERSION="x") == "x"


LOAD_MODULE = """
eval "$("$0" sh use "$1")"
before=$PATH
eval "$("$0" sh load modex)"
command -v mpirun mpiexec modex
mpirun -n 1 sh -c 'echo $MODEX_PORTS'
eval "$("$0" sh unload modex)"
[ "$PATH" = "$before" ] && echo "unloaded${MODEX_DEFAULTS-}"
"""


@pytest.mark.parametrize("linked", [False, True])
def test_modulefile(prefix, libdir, tmp_path, linked):
    tool = shutil.which("modulecmd") or shutil.which("/usr/share/lmod/lmod/libexec/lmod")
    need(tool, "Environment Modules or Lmod")
    modules = prefix / "share/modulefiles"
    if linked:
        (tmp_path / "modules/modex").mkdir(parents=True)
        (tmp_path / "modules/modex/1").symlink_to(modules / "modex" / release())
        modules = tmp_path / "modules"
    (prefix / "etc").mkdir(exist_ok=True)
    (prefix / "etc/modex.conf").write_text("MODEX_PORTS=7000-7099\n")
    (tmp_path / "mpirun").symlink_to(shutil.which("false"))
    env = {"HOME": tmp_path, "PATH": f"{tmp_path}:/usr/bin:/bin"}
    assert ok(run("bash", "-ec", LOAD_MODULE, tool, modules, env=env)).split() == [
        f"{libdir}/modex/bin/mpirun",
        f"{libdir}/modex/bin/mpiexec",
        f"{prefix}/bin/modex",
        "7000-7099",
        "unloaded",
    ]


def test_the_recipes_have_our_version():
    assert f"\nVersion:        {release()}\n" in (ROOT / "packaging/modex.spec").read_text()
    (recipe,) = ROOT.glob("packaging/spack/**/package.py")
    assert f'version("{release()}"' in recipe.read_text()


def test_find_package(prefix, tmp_path):
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DMODEX_SOURCE={ROOT}"]
    build(ROOT / "tests/consumers/package", tmp_path, *settings)
    assert "libmodex" in needed(tmp_path / "shared") - needed(tmp_path / "static")
    assert greetings(prefix / "bin/modex", tmp_path / "shared") == GREETINGS
    assert greetings(prefix / "bin/modex", tmp_path / "static") == GREETINGS
    assert ok(run(tmp_path / "shim", "any-value")) == "done: 1 ranks\n"


def test_portable_program_from_the_source_archive(source, tmp_path):
    build(source, tmp_path / "build", "-DBUILD_TESTING=OFF", "-DMODEX_PORTABLE=ON")
    cmake("--install", tmp_path / "build", "--prefix", tmp_path / "prefix")
    assert not (tmp_path / "build/tests").exists()
    assert "BUILD_TYPE:STRING=RelWithDebInfo" in (tmp_path / "build/CMakeCache.txt").read_text()
    alone = shutil.copy(tmp_path / "prefix/bin/modex", tmp_path)
    shutil.rmtree(tmp_path / "prefix")
    parts_of_glibc = ("ld-", "libdl", "libpthread")
    assert {name for name in needed(alone) if not name.startswith(parts_of_glibc)} == {"libc"}
    assert greetings(alone, tmp_path / "build/examples/hello") == GREETINGS


@pytest.fixture(scope="module")
def fetched(source, tmp_path_factory):
    """A project that fetches modex from a git URL, on a system that has no PMIx headers."""
    folder = tmp_path_factory.mktemp("fetched")
    repository = shutil.copytree(source, folder / "repository")
    git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email="]
    ok(run(*git, "init", "--initial-branch=main"))
    ok(run(*git, "add", "."))
    ok(run(*git, "commit", "--message=Source"))
    known = folder / "pkgconfig"
    known.mkdir()
    for module in ["libevent_core", "libsodium", "libzstd", "libxxhash"]:
        shutil.copy(
            f"{ok(run('pkg-config', '--variable=pcfiledir', module)).strip()}/{module}.pc", known
        )
    configured = build(
        ROOT / "tests/consumers/fetched",
        folder / "build",
        f"-DMODEX_URL=file://{repository}",
        "-DMODEX_WERROR=ON",
        "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON",
        env={"PKG_CONFIG_LIBDIR": known, "PKG_CONFIG_PATH": ""},
    )
    assert "PMIx support is off" in configured
    return folder / "build"


def test_fetch_content(fetched):
    assert greetings(fetched / "_deps/modex-build/bin/modex", fetched / "consumer") == GREETINGS


def test_fetch_content_leaks_nothing(fetched, tmp_path):
    source = fetched / "_deps/modex-src"
    commands = json.loads((fetched / "compile_commands.json").read_text())
    (own,) = [entry for entry in commands if not entry["file"].startswith(f"{source}/src/")]
    words = shlex.split(own["command"])
    assert [os.path.normpath(word) for word in words[1 : words.index("-o")]] == [
        f"-I{source}/include"
    ]
    assert "Total Tests: 0" in ok(run("ctest", "--test-dir", fetched, "--show-only"))
    cmake("--install", fetched, "--prefix", tmp_path)
    assert not list(tmp_path.iterdir())


def test_a_build_without_pmix_says_so_under_a_pmix_launcher(fetched):
    done = run(fetched / "consumer", env={"PMIX_NAMESPACE": "job", "PMIX_RANK": 0})
    assert done.returncode == 1
    assert "built without PMIx" in done.stderr


# The packages go into a private copy of /usr and of dpkg's records, which ends with the shell.
INSTALL_AND_RUN = """
mount -t tmpfs tmpfs layers
for folder in /usr /var/lib/dpkg; do
    layer=$PWD/layers$folder
    mkdir -p $layer/upper $layer/work
    mount -t overlay -o lowerdir=$folder,upperdir=$layer/upper,workdir=$layer/work overlay $folder
done
"$@" >&2
cc -o hello hello.c $(pkg-config --cflags --libs modex)
/usr/bin/modex run -n 2 ./hello
"""


def greetings_after(*install, folder):
    can_mount = os.geteuid() == 0 and run("unshare", "--mount", "true").returncode == 0
    need(can_mount, "root and mount namespaces, to install packages")
    (folder / "layers").mkdir()
    shutil.copy(HELLO, folder)
    done = run("unshare", "--mount", "sh", "-ec", INSTALL_AND_RUN, "sh", *install, cwd=folder)
    return sorted(ok(done).splitlines())


def test_debian_packages(tmp_path):
    need(shutil.which("dpkg-shlibdeps"), "dpkg-dev")
    ok(run("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path, timeout=BUILD_SECONDS))
    depends = {
        package.name.split("_")[0]: ok(run("dpkg-deb", "--field", package, "Depends"))
        for package in tmp_path.glob("*.deb")
    }
    assert depends.keys() - {"modex-slurm"} == {"modex", "libmodex1", "libmodex-dev"}
    assert "libzstd1" in depends["libmodex1"] and "libsodium-dev" in depends["libmodex-dev"]
    assert "libmodex1 (=" in depends["modex"] and "libmodex1 (=" in depends["libmodex-dev"]
    assert not re.search("pmi|mpi|slurm", "".join(depends.values()))
    dpkg = ["dpkg", "--install", "--no-triggers", "--log=/dev/null", *tmp_path.glob("*.deb")]
    assert greetings_after(*dpkg, folder=tmp_path) == GREETINGS


def test_rpm_packages(prefix, libdir, tmp_path):
    """From the spec's %install on, with our build. Only dpkg knows of the dependencies here."""
    need(shutil.which("rpmbuild") and (libdir / "modex/spank_modex.so").exists(), "rpm and Slurm")
    need((libdir / "modex/libmodex-pmix.so").exists(), "PMIx")
    unpacked = tmp_path / f"BUILD/modex-{release()}"
    unpacked.mkdir(parents=True)
    (unpacked / "build").symlink_to(BUILD)
    macros = [f"-D_topdir {tmp_path}", f"-D_dbpath {tmp_path}/db", "-D_binary_payload w0.gzdio"]
    macros.append(f"-D_libdir /usr/{libdir.relative_to(prefix)}")
    for stage in ("-bi", "-bb"):
        words = [stage, "--short-circuit", "--nodeps", *macros, ROOT / "packaging/modex.spec"]
        ok(run("rpmbuild", *words, timeout=BUILD_SECONDS))
    rpms = {rpm.name.rsplit("-", 2)[0]: rpm for rpm in tmp_path.glob("RPMS/*/*.rpm")}
    assert rpms.keys() == {"modex", "modex-libs", "modex-devel", "modex-slurm"}
    rpm = ["rpm", *macros]
    for package, name in [
        ("modex", "/modex/bin/mpirun"),
        ("modex", f"/modulefiles/modex/{release()}"),
        ("modex-libs", "/modex/libmodex-pmix.so"),
        ("modex-slurm", "/modex/spank_modex.so"),
    ]:
        assert f"{name}\n" in ok(run(*rpm, "-qpl", rpms[package]))
    assert "libpmi" not in ok(run(*rpm, "-qp", "--provides", "--requires", *rpms.values()))
    install = [*rpm, "--install", "--nodeps", "--noscripts", "--force-debian", *rpms.values()]
    assert greetings_after(*install, folder=tmp_path) == GREETINGS
