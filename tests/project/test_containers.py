"""docs/containers.md word for word, with real runtimes and as an ordinary user."""

import re
import shutil
import tempfile
from pathlib import Path

import pytest

from harness import MODEX, PEERS, ROOT, SANITIZED, build_with_mpi, in_cluster, need, ok, run

pytestmark = pytest.mark.skipif(SANITIZED, reason="sanitizers do not run in these images")

BLOCKS = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/containers.md").read_text(), re.DOTALL)
DOCTOR = [block for block in BLOCKS if "modex doctor" in block]
RECIPES = [block for block in BLOCKS if block not in DOCTOR]
# The hosts get what the page names, also from a clone that the user cannot read.
AS_A_USER = """
    for host in n1 n2; do
        $CLUSTER_RSH $host "mount -t tmpfs tmpfs /run/cluster/sys &&
            mkdir -p /run/cluster/sys/{apptainer,modex/bin} && cp '$1' /run/cluster/sys/modex/bin &&
            mount --bind '$2' /run/cluster/sys/apptainer && mount --rbind /run/cluster/sys /opt"
    done
    exec setpriv --reuid=65534 --regid=65534 --clear-groups \\
        env HOME="$PWD" USER=nobody TMPDIR=/tmp PATH="/opt/modex/bin:/opt/apptainer/bin:$PATH" \\
        SLURM_JOB_NUM_NODES=2 SLURM_NTASKS=4 sh -ec "$3"
"""


def with_libraries(*files):
    return {*map(str, files), *re.findall(r"(/\S+) \(0x", ok(run("ldd", *files)))}


def make_image(image, mpi, binary):
    """A folder, since an ordinary user may have no FUSE for an image file."""
    patterns = {
        "mpich4": ["*/ucx/libuct_cma.so.0"],
        "ompi4": ["*/openmpi/lib/openmpi3/*.so", "*/pmix2/lib/pmix/*.so"],
    }
    found = [each for pattern in patterns[mpi] for each in Path("/usr/lib").glob(pattern)]
    plug_ins = [each for each in found if not re.match("mca_.*(uc[xt]|ofi|psm|openib)", each.name)]
    (image / "usr/lib").mkdir(parents=True)
    (image / "lib").symlink_to("usr/lib")
    for file in with_libraries("/bin/sh", binary, MODEX, *plug_ins) - {str(binary), str(MODEX)}:
        (image / file[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, image / file[1:])
    for folder in "dev", "etc", "home", "mnt", "proc", "sys", "tmp", "var/tmp", "opt/modex/bin":
        (image / folder).mkdir(parents=True)
    for file in "etc/passwd", "etc/group", "etc/hosts", "etc/resolv.conf", "opt/modex/bin/modex":
        (image / file).touch()


@pytest.fixture(scope="module")
def as_a_user():
    need((PEERS / "apptainer").exists() and shutil.which("ch-run"), "Apptainer and Charliecloud")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        Path(scratch).chmod(0o755)

        def start(mpi, script):
            home = Path(scratch) / mpi
            if not home.exists():
                binary = build_with_mpi(mpi, ROOT / "tests/mpi/ring.c")
                make_image(home / "image", mpi, binary)
                (home / "image.sif").symlink_to("image")
                shutil.copy(binary, home / "a.out")
                home.chmod(0o777)
            words = ["bash", "-c", AS_A_USER, "bash", MODEX, PEERS / "apptainer", script]
            return in_cluster(2, *words, slurm=True, cwd=home, timeout=40)

        yield start


@pytest.mark.parametrize("mpi", ["mpich4", "ompi4"])
def test_the_recipes_work(as_a_user, mpi):
    assert len(RECIPES) == 3
    assert ok(as_a_user(mpi, "".join(f"({each})\n" for each in RECIPES))) == "ring of 4\n" * 3


@pytest.mark.parametrize("mpi", ["mpich4", "ompi4"])
def test_ranks_find_each_other_behind_a_clean_environment(as_a_user, mpi):
    """-e is --cleanenv. Without modex, each rank is a job of its own."""
    job = "apptainer exec -e --env UCX_TLS=tcp,self --env OMPI_MCA_btl=tcp,self image ./a.out"
    done = as_a_user(mpi, f"srun --mpi=pmi2 modex exec {job}")
    assert (ok(done), done.stderr) == ("ring of 4\n", "")
    if mpi == "mpich4":  # Open MPI alone wants its daemon, which the image lacks
        assert ok(as_a_user(mpi, f"srun --mpi=pmi2 {job}")) == "ring of 1\n" * 4


def test_doctor_passes_the_recipes(as_a_user):
    examined = [each.replace("--mpi=pmi2", "--mpi=pmi2 modex doctor") for each in RECIPES]
    text = ok(as_a_user("mpich4", "".join(f"({each})\n" for each in examined)))
    assert text.count("links MPICH") == text.count("problems  none") == 3


def problems(done):
    assert done.returncode == 1, done.stdout + done.stderr
    return "\n".join(re.findall(r"^(?:PROBLEM|  cure) +(.*)", done.stdout, re.MULTILINE))


@pytest.mark.parametrize("settings", ["", "UCX_POSIX_USE_PROC_LINK=n"])
def test_doctor_sees_what_kills_ucx(as_a_user, settings):
    (line,) = DOCTOR
    done = as_a_user("mpich4", f"{settings} {line.replace('modex doctor ', '')}")
    assert done.returncode not in (0, 124)
    assert ("process_vm_readv" if settings else "/fd/") in done.stdout + done.stderr
    found = problems(as_a_user("mpich4", f"{settings} {line}"))
    assert re.fullmatch(r".*user namespaces.*\n.*PROC_LINK=n and UCX_TLS=\^cma.*", found)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        ("--mpi=pmix modex doctor apptainer exec -e image.sif", "apptainer drops PMIX_RANK"),
        (
            "modex exec modex doctor apptainer exec -c -B $PWD --pwd $PWD image",
            "/dev/shm of their own",
        ),
        ("modex doctor modex exec ch-run image --", 'no program "./a.out" behind ch-run'),
        ("modex doctor modex exec ch-run -u 0 -c $PWD image --", "another user id"),
        ("modex doctor modex exec ch-run -c $PWD image --", "single_copy_mechanism=none"),
        (
            "modex exec sh -c 'apptainer exec -e -B /opt/modex image /opt/modex/bin/modex doctor'",
            "modex exec started this process, but its variables are gone",
        ),
    ],
    ids=["cleanenv", "contain", "no-program", "uid", "apart", "from-inside"],
)
def test_doctor_sees_what_a_container_keeps_out(as_a_user, words, problem):
    assert problem in problems(as_a_user("ompi4", f"srun --mpi=pmi2 {words} ./a.out"))
