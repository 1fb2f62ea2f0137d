"""Slurm's plug-in, in the test hosts' Slurm."""

import json
import shlex
import shutil
import tempfile
import textwrap
from pathlib import Path

import pytest

from harness import (
    BUILD,
    MODEX,
    MPIS,
    PEERS,
    ROOT,
    SANITIZED,
    build_with_mpi,
    in_cluster,
    need,
    ok,
    our_lines,
    run,
)

PLUGIN = BUILD / "lib/modex/spank_modex.so"
ALONE = "1 0 1"
TOGETHER = "2 1 2"
# Errors are kept apart, since srun reports each time that it waits for the last step's CPUs.
SUBMIT = """sbatch -Q -o out -e err job
    while [ "$(squeue -h -n job)" ]; do sleep 0.1; done; cat out; cat err >&2"""


def allreduce(mpi="mpich4"):
    return build_with_mpi(mpi, ROOT / "tests/mpi/allreduce.c")


def at_site(text, arguments="default=on", plugin=PLUGIN, env=None, **options):
    """Runs a script in an allocation of two hosts. $m is modex, and $mpi an MPI program."""
    need(PLUGIN.exists(), "Slurm's headers, for the plug-in")
    if SANITIZED:
        pytest.skip("Slurm cannot load a plug-in that needs a sanitizer")
    env = {"CLUSTER_PLUGSTACK": f"optional {plugin} {arguments}", "m": MODEX} | (env or {})
    env |= {"mpi": allreduce()} if "$mpi" in text else {}
    allocation = ["salloc", "-Q", "-N2", "--ntasks-per-node=8", "env", "-u", "SLURM_NTASKS"]
    allocation += ["-u", "SLURM_NPROCS", "-u", "SLURM_NTASKS_PER_NODE"]
    script = ["bash", "-ec", textwrap.dedent(text)]
    return in_cluster(2, *allocation, *script, slurm=True, env=env, **options)


def said(done):
    return ok(done).splitlines()


@pytest.fixture
def copy():
    """An installation of its own, which any user can read."""
    need(PLUGIN.exists(), "Slurm's headers, for the plug-in")
    with tempfile.TemporaryDirectory() as folder:
        prefix = Path(folder)
        prefix.chmod(0o755)
        for file in (PLUGIN, MODEX):
            (prefix / file.relative_to(BUILD)).parent.mkdir(parents=True)
            shutil.copy(file, prefix / file.relative_to(BUILD))
        yield prefix


def test_one_unedited_batch_script_runs_every_mpi_directly_and_from_a_script(tmp_path):
    steps = [f"srun {front}{allreduce(mpi)}\n" for mpi in MPIS for front in ("", "env ")]
    (tmp_path / "job").write_text("#!/bin/sh\n#SBATCH -N2 -n4\nset -e\n" + "".join(steps))
    done = at_site(f"cd {tmp_path}; {SUBMIT}", timeout=240)
    assert (said(done), our_lines(done)) == (["4 6 2"] * 2 * len(MPIS), [])


def test_it_takes_the_place_of_slurms_own_pmi_and_pmix():
    ompi = allreduce("ompi4")
    done = at_site(f"""
        srun -n2 --mpi=pmix $mpi
        srun -n2 --mpi=pmi2 sh -c "$mpi; {ompi}; {ompi}"
        srun -n2 --export=NONE $mpi
        srun -n1 -N1 $mpi : -n1 -N1 $mpi
        echo "0-1 $mpi" >$CLUSTER_DIR/programs; srun -n2 --multi-prog $CLUSTER_DIR/programs
        srun -n1 -N1 {ompi}""")
    assert said(done) == [TOGETHER] * 7 + [ALONE]


def test_the_options():
    steps = """
        srun -n2 $mpi | uniq; srun -n2 --modex $mpi; srun -n2 --no-modex $mpi | uniq
        srun -n2 --no-modex --modex $mpi"""
    done = at_site(steps, arguments="default=yes")
    assert said(done) == [ALONE, TOGETHER, ALONE, TOGETHER]
    assert 'takes default=on or default=off, not "default=yes"' in done.stderr
    assert said(at_site(steps)) == [TOGETHER, TOGETHER, ALONE, TOGETHER]


def test_doctor_knows_whether_the_step_would_be_served():
    done = at_site("""
        srun -n2 $m doctor $mpi
        srun -n2 --no-modex $m doctor $mpi || echo failed""")
    served, _, alone = ok(done).partition("Slurm's plug-in serves it here")
    assert "cannot use this launcher" not in served
    assert "cannot use this launcher" in alone and alone.endswith("failed\n")


def test_a_batch_scripts_option_holds_for_its_steps(tmp_path):
    script = f"#!/bin/sh\n#SBATCH -N2 --modex\nsrun {allreduce()}; srun --no-modex {allreduce()}\n"
    (tmp_path / "job").write_text(script)
    done = at_site(f"cd {tmp_path}; {SUBMIT}", arguments="")
    assert said(done) == [TOGETHER, ALONE, ALONE]


def test_slurms_tasks_are_the_ranks(tmp_path):
    """--debugger-test prints MPIR_proctable, and stops the tasks as a debugger would."""
    done = at_site(f"""
        srun -n2 --debugger-test $mpi 2>{tmp_path}/table &
        until [ $(grep -c pid: {tmp_path}/table) = 2 ]; do sleep 0.02; done
        for pid in $(grep -oP 'pid:\\K\\d+' {tmp_path}/table); do
            until [ $(readlink /proc/$pid/exe) = $mpi ] && grep -q '^State:.T' /proc/$pid/status
            do sleep 0.02; done
            kill -CONT $pid
        done
        wait $!
        srun -n2 perl -e 'print "children ", wait, "\\n"' | uniq
        srun -n2 sh -c '$mpi; exit $SLURM_PROCID' || echo status $?""")
    assert said(done) == [TOGETHER, "children -1", TOGETHER, "status 1"]
    assert "n2: task 1: Exited with exit code 1" in done.stderr


def test_accounting_charges_each_rank_for_itself():
    """Rank 1 alone holds 100 MB, and the wrappers and the hub are charged to no task."""
    hold = "perl -e '$a = 1; $a x= 1e8 * $ENV{SLURM_PROCID}; mkdir qq(held$ENV{SLURM_PROCID});"
    hold += " select undef, undef, undef, 0.02 until -e q(go)'"
    done = at_site(
        """
        cd $CLUSTER_DIR; srun -n2 sh -c "$mpi; exec $hold" &
        until [ -e held0 -a -e held1 ]; do sleep 0.02; done
        sstat -nP --noconvert -j $SLURM_JOB_ID.0 -o ntasks,maxrsstask,maxrss,averss
        : >go; wait $!""",
        env={"CLUSTER_SLURM_CONF": "JobAcctGatherType=jobacct_gather/linux", "hold": hold},
    )
    (account,) = set(said(done)) - {TOGETHER}
    tasks, largest, most, mean = map(int, account.split("|"))
    assert (tasks, largest) == (2, 1) and 100e6 < most < 110e6 and 2 * mean - most < 10e6


def test_a_step_that_would_wait_for_its_wrappers_is_not_served(tmp_path):
    """A second plug-in gives this Slurm the option of a newer one."""
    need(PLUGIN.exists(), "Slurm's headers, for the plug-in")
    source = """#include <slurm/spank.h>
        SPANK_PLUGIN(newer, 1)
        int slurm_spank_init(spank_t spank, int count, char **words) { return 0; }
        struct spank_option spank_options[] = {{"wait-for-children", 0, ""}, {0}};"""
    ok(run("cc", "-shared", "-fPIC", "-xc", "-", "-o", tmp_path / "newer.so", input=source))
    done = at_site(
        """
        srun -n2 --wait-for-children $mpi | uniq
        srun -n2 --wait-for --modex $mpi || echo refused
        srun -n2 --wait=9 sh -c $mpi --wait-for-children""",
        arguments=f"default=on\nrequired {tmp_path}/newer.so",
    )
    assert said(done) == [ALONE, "refused", TOGETHER]
    assert done.stderr.count("cannot serve a step with --wait-for-children") == 2


def test_a_wrapper_that_has_nothing_to_do_outlives_its_task():
    """An earlier end would make slurmstepd sleep."""
    done = at_site("srun -n1 -N1 sh -c 'sleep 0.3; ps -o stat=,comm= --ppid $PPID'")
    assert sorted(line.split()[1] for line in said(done) if line[0] != "Z") == ["modex", "sh"]


@pytest.mark.parametrize("front", ["", "env"], ids=["directly", "from a script"])
def test_an_abort_ends_the_step_and_is_named(front):
    done = at_site(f"srun -n4 {front} $mpi abort")
    assert done.returncode == 128 + 15
    assert our_lines(done) == ["rank 3 on n2 aborted the job with status 7"]


def test_a_rank_that_fails_is_named_with_its_status():
    late = "[ $SLURM_PROCID = 0 ] || { $mpi exit; exit 3; }; exec $mpi"
    done = at_site(f"srun -n2 sh -c '{late}'")
    (line,) = our_lines(done)
    assert line.startswith("rank 1 on n2 exited with status 3")
    assert "n2: task 1: Exited with exit code 3" in done.stderr


def test_a_host_that_ends_first_harms_no_other_and_hides_no_failure():
    done = at_site("""
        for status in 0 3; do
            srun -n2 sh -c "$mpi; [ \\$SLURM_PROCID = 1 ] || exit $status; sleep 1.5; echo on" || :
        done
        srun -n2 -K sh -c "$mpi; [ \\$SLURM_PROCID = 1 ] || exit 3; sleep 100" || echo killed""")
    assert said(done) == [TOGETHER, "on", TOGETHER, "on", TOGETHER, "killed"]


def test_a_step_that_is_no_mpi_waits_for_no_other_host(tmp_path):
    done = at_site(f"""
        slurmd=$(cat $CLUSTER_DIR/slurm/n2.pid); kill -STOP $slurmd
        srun -n2 sh -c 'touch {tmp_path}/$SLURM_PROCID' &
        until [ -e {tmp_path}/0 ]; do sleep 0.02; done
        while ps -eo stat=,comm= | grep -q '^[^Z]* modex$'; do sleep 0.02; done
        ls {tmp_path}; kill -CONT $slurmd; wait $!""")
    assert said(done) == ["0"]


def test_a_signal_to_the_step_leaves_a_scripts_doors_open(tmp_path):
    done = at_site(f"""
        srun -n2 sh -c 'trap ": >{tmp_path}/got$SLURM_PROCID" USR1; : >{tmp_path}/$SLURM_PROCID
            until [ -e {tmp_path}/got$SLURM_PROCID ]; do sleep 0.02; done 2>/dev/null; $mpi' &
        until [ -e {tmp_path}/0 -a -e {tmp_path}/1 ]; do sleep 0.02; done
        scancel -s USR1 $SLURM_JOB_ID.0; wait $!""")
    assert said(done) == [TOGETHER]


def test_what_is_left_alone_finds_no_door(tmp_path):
    """Nor does a step or job that a served task starts, unless it asks."""
    need(shutil.which("script") and shutil.which("mpiexec.mpich"), "script and Hydra")
    (tmp_path / "doors").write_text("#!/bin/sh\necho doors $(env | grep -c '^PMI\\|_SECRET')\n")
    (tmp_path / "doors").chmod(0o755)
    done = at_site(f"""
        cd {tmp_path}
        srun -n2 ./doors | uniq
        srun -n1 -N1 ./doors
        script -qc 'srun -n2 --pty ./doors' /dev/null | grep -ao 'doors [0-9]*'
        first() {{ srun -n2 sh -c "[ \\$SLURM_PROCID = 1 ] || $1"; }}
        first 'srun --overlap -n2 ./doors | uniq'
        first 'sbatch -Q -N1 -o out doors'
        while [ "$(squeue -h -n doors)" ]; do sleep 0.1; done; cat out
        first 'srun --overlap --mpi=pmi2 -n2 $mpi'
        first 'srun --overlap --modex -n2 $mpi'
        srun -n2 $m exec --torch sh -c '$mpi; [ $RANK ]'
        env -u HYDRA_LAUNCHER_EXEC mpiexec.mpich -launcher slurm -n 2 -ppn 1 $mpi""")
    assert said(done) == ["doors 13", *["doors 0"] * 4, *[TOGETHER] * 4]


def test_a_step_from_an_interactive_shell_is_served():
    need(shutil.which("script"), "script")
    done = at_site(
        """script -qc "srun -n1 -N1 --pty sh -c 'srun --overlap -N2 -n2 $mpi'" /dev/null"""
    )
    assert TOGETHER in ok(done)


def test_only_the_hooks_run_as_root_and_status_sees_the_job(copy):
    need(shutil.which("setpriv"), "setpriv")
    (copy / "home").mkdir()
    (copy / "home").chmod(0o777)
    shutil.copy(allreduce(), copy / "mpi")
    user = "setpriv --reuid=65534 --regid=65534 --clear-groups"
    task = "./mpi; : >home/$SLURM_PROCID; until [ -e go ]; do sleep 0.02; done"
    done = at_site(
        f"""
        cd {copy}; unset ${{!SLURM_JOB*}} TMPDIR
        HOME=$PWD/home {user} srun -N2 sh -c {shlex.quote(task)} >&2 &
        until [ -e home/0 -a -e home/1 ]; do sleep 0.02; done
        ps -eo ruid=,euid=,suid=,rgid=,comm= | grep ' modex' | xargs -L1 | cut -d' ' -f-4 | uniq
        $CLUSTER_RSH n2 {user} bin/modex status --json; : >go; wait $!""",
        plugin=copy / "lib/modex/spank_modex.so",
    )
    users, _, status = ok(done).partition("\n")
    (job,) = json.loads(status)["jobs"]
    assert users == "65534 65534 65534 65534"
    assert [rank["state"] for rank in job["ranks"]] == ["finalized"] * 2


def test_a_step_says_why_modex_cannot_start(copy):
    (copy / "bin/modex").chmod(0o644)
    done = at_site(
        "srun -n2 echo ran; srun -N1 -n1 -w n1 --modex echo ran || echo failed",
        plugin=copy / "lib/modex/spank_modex.so",
    )
    assert said(done) == ["ran", "ran", "failed"]
    cause = f"cannot start {copy}/lib/modex/../../bin/modex on n1: Permission denied"
    assert {cause, f"{cause}; the step runs as with --no-modex"} <= set(our_lines(done))


def test_a_bad_setting_fails_only_a_step_that_needs_modex():
    done = at_site(
        "srun -n2 echo ran; srun -n2 $mpi || echo failed; srun -n2 env $mpi || echo failed",
        env={"MODEX_TIMEOUT": "soon"},
    )
    assert said(done) == ["ran", "ran", "failed", "failed"]
    assert len(our_lines(done)) >= 2 and all("MODEX_TIMEOUT" in line for line in our_lines(done))


def test_it_compiles_against_newer_headers(tmp_path):
    headers = PEERS / "slurm-headers/usr/include"
    need(headers.exists(), "slurm-headers")
    strict = ["-std=c11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Wconversion", "-Werror"]
    paths = ["-isystem", headers, f"-I{ROOT}/src", '-DMDX_BIN_FROM_LIB="."']
    source = ROOT / "src/cli/slurm/plugin.c"
    ok(run("cc", *strict, *paths, "-shared", "-fPIC", source, "-o", tmp_path / "spank_modex.so"))
