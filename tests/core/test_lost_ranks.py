"""Jobs that go on without lost ranks and hosts. MODEX_SURVIVOR_JOBS=500 runs the long form."""

import os
import random
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import (
    APART,
    BUILD,
    MODEX,
    eventually,
    in_cluster,
    marked_processes,
    modex_run,
    our_lines,
    program,
    run,
    under,
    under_mock,
)

JOBS = int(os.environ.get("MODEX_SURVIVOR_JOBS", "12"))
SURVIVOR = program("survivor")
SURVIVE = {"MODEX_SURVIVE": 1}
SECRET = {"MODEX_SECRET": "0123456789abcdef"}
# Kills the hub of the host that it runs on, and that host's ranks, which must not see it die.
KILL_HOST = """here=$(readlink /proc/self/ns/net) hub= ranks=
for p in /proc/[0-9]*; do
    [ "$(readlink $p/ns/net)" = "$here" ] || continue
    case $(cat $p/comm) in
    modex-hub | modex-server) hub="$hub ${p#/proc/}" ;;
    survivor) ranks="$ranks ${p#/proc/}" ;;
    esac
done 2>/dev/null
kill -STOP $hub; kill -KILL $ranks $hub"""


def teams(done):
    return [line for line in done.stdout.splitlines() if line.startswith("team")]


def check_team(done, size, lost):
    """Every survivor has printed the same team, and has finalized."""
    survivors = [rank for rank in range(size) if rank not in lost]
    said = f"{done.stdout}\n{done.stderr}"
    assert teams(done) == [f"team {' '.join(map(str, survivors))}"] * len(survivors), said
    assert "not so" not in done.stderr and done.returncode not in (124, -9), said


def losses(done):
    return sorted(line for line in our_lines(done) if line.endswith("; the job goes on"))


def by_themselves(size, folder, *command):
    """Starts the ranks as a launcher would that leaves survivors alone. No process may stay."""
    mark = uuid.uuid4()
    script = f'for r in $(seq 0 {size - 1}); do MODEX_RANK=$r "$@" & done; wait'
    place = {"MODEX_SIZE": size, "MODEX_RENDEZVOUS": folder, "TEST_MARK": mark}
    done = run("sh", "-c", script, "-", *command, env=place | SECRET)
    assert eventually(lambda: not marked_processes(mark)), "a hub has stayed"
    return done


@pytest.mark.parametrize(
    ("victim", "how", "words"),
    [
        (0, "kill", "was killed by signal 9"),
        (1, "leave", "left the job: on purpose"),
        (2, "exit", "exited with status 0 without finalizing"),
        (3, "fail", "exited with status 3 without finalizing"),
    ],
)
def test_what_the_header_promises(victim, how, words):
    done = modex_run(4, SURVIVOR, "promises", victim, how, env=SURVIVE)
    check_team(done, 4, {victim})
    (line,) = our_lines(done)
    assert line.startswith(f"rank {victim} on ") and words in line and line in losses(done)


@pytest.mark.parametrize(("victim", "how"), list(enumerate(["kill", "leave", "exit", "kill"])))
def test_the_option_alone_gives_the_hub_a_process_of_its_own(tmp_path, victim, how):
    done = by_themselves(4, tmp_path, SURVIVOR, "promises", victim, how)
    check_team(done, 4, {victim})
    assert len(losses(done)) == 1


def test_a_rank_shrinks_before_modex_has_heard_of_the_death():
    check_team(modex_run(3, SURVIVOR, "early", env=SURVIVE), 3, {1})


def test_no_wait_outside_rounds_outlasts_a_loss():
    check_team(modex_run(6, SURVIVOR, "waits", env=SURVIVE), 6, {3})
    check_team(under("ssh-folder", SURVIVOR, "waits", hosts=(0, 0, 1, 2, 2, 2)), 6, {3})


def test_without_a_loss_a_shrink_keeps_every_rank():
    check_team(modex_run(3, SURVIVOR, "none", env=SURVIVE), 3, set())
    check_team(run(SURVIVOR, "none"), 1, set())


def test_an_abort_still_ends_the_job():
    done = modex_run(4, SURVIVOR, "abort", env=SURVIVE)
    assert done.returncode == 7
    assert "aborted the job with status 7: on purpose" in our_lines(done)[-1]


def test_the_example():
    done = modex_run(4, BUILD / "examples/shrink", env=SURVIVE)
    assert done.stdout == "step 0: 4 of 4 ranks\nstep 1: 3 of 4 ranks\nstep 2: 3 of 4 ranks\n"


def test_the_option_is_refused_under_a_supervisor_without_it():
    done = modex_run(2, SURVIVOR, "none")
    assert done.returncode != 0 and "give modex the option --survive" in done.stderr


def test_the_variable_is_0_or_1():
    done = run(SURVIVOR, "none", env={"MODEX_SURVIVE": "maybe"})
    assert "MODEX_SURVIVE must be" in done.stderr


@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["library", "exec"])
def test_the_launcher_transport_is_refused_at_init(wrapper):
    env = SURVIVE | {"MODEX_TRANSPORT": "launcher"}
    done = under_mock(2, "none", *APART, *wrapper, SURVIVOR, "none", env=env)
    assert done.returncode != 0 and not teams(done)
    assert "to survive a lost rank, the hosts must reach each other by TCP" in done.stderr


def test_ranks_that_disagree_on_the_mode_are_told():
    only_first = '[ $MODEX_RANK = 0 ] && export MODEX_SURVIVE=1; exec "$@"'
    done = under("ssh-folder", "sh", "-c", only_first, "-", BUILD / "examples/hello", hosts=(0, 1))
    assert "rank 0 asks to survive a lost rank and rank 1 does not" in done.stderr
    assert done.returncode != 124


@pytest.mark.parametrize("wrapper", [[], [MODEX, "exec"]], ids=["library", "exec"])
def test_under_srun(wrapper):
    command = [*wrapper, SURVIVOR, "promises", 0, "kill"]
    done = under("srun-none", *command, hosts=(0, 0, 1, 2), env=SURVIVE)
    check_team(done, 4, {0})
    assert len(losses(done)) == 1


def test_a_host_dies():
    done = under("ssh-folder", SURVIVOR, "command", 2, 1, KILL_HOST, hosts=(0, 1, 1, 2))
    check_team(done, 4, {1, 2})
    assert losses(done) == ["the hub of host n2 (ranks 1-2) has died; the job goes on"]


def test_a_host_that_was_given_up_never_returns():
    outage = "ip link set eth0 down; sleep 5; ip link set eth0 up"
    command = [SURVIVOR, "command", 2, 1, outage]
    done = under("ssh-folder", *command, hosts=(0, 1, 2), env={"MODEX_LINK_TIMEOUT": 1})
    assert teams(done) == ["team 0 2"] * 2, done.stderr
    (line,) = losses(done)
    assert line.startswith("host n2 (rank 1) is down or cut off")
    assert "host n2 is out of the job" in done.stderr


def test_a_spawn_leaves_a_lost_host_out():
    script = r"""ask() { printf "$@" >&$PMI_FD; read -r reply <&$PMI_FD; }
        ask 'cmd=init pmi_version=1 pmi_subversion=1\n'
        ask 'cmd=barrier_in\n'
        [ $PMI_RANK = 1 ] && eval "$1"
        ask 'cmd=barrier_in\n'
        [ $PMI_RANK = 0 ] &&
            ask 'mcmd=spawn\nnprocs=4\ntotspawns=1\nspawnssofar=1\nexecname=hostname\nendcmd\n'
        ask 'cmd=barrier_in\n'
        ask 'cmd=finalize\n'"""
    task = [MODEX, "exec", "--survive", "bash", "-c", script, "-", f"{KILL_HOST} $$"]
    done = under("ssh-folder", *task, hosts=(0, 1, 2))
    assert sorted(done.stdout.split()) == ["n1", "n1", "n3", "n3"], done.stderr
    assert losses(done) == ["the hub of host n2 (rank 1) has died; the job goes on"]


def test_the_job_ends_with_the_host_of_rank_0():
    done = under("ssh-folder", SURVIVOR, "command", 2, 0, KILL_HOST, hosts=(0, 1, 2))
    assert not teams(done) and done.stderr.count("the hub of host n1 (rank 0) has died") == 2


def test_the_tree_heals_around_a_host_with_children():
    """Of 36 hosts, the root takes 32. The first of those that finds children dies."""
    size = 36
    is_parent = "[ $(ss -Htn state established | wc -l) -gt 2 ] || exit 0"
    one_parent = f'{is_parent}; mkdir "$HOME/struck" 2>/dev/null || exit 0; {KILL_HOST}'
    done = under(
        "ssh-folder", SURVIVOR, "command", size - 1, -1, one_parent, hosts=range(size), timeout=120
    )
    (line,) = losses(done)
    check_team(done, size, {int(line.split("(rank ")[1].split(")")[0])})


def draw_job(seed):
    dice = random.Random(seed)
    size = dice.randint(3, 6)
    return dice, size, dice.sample(range(size), dice.randint(1, min(3, size - 1)))


def test_random_kills_on_one_host(tmp_path):
    def one_job(seed):
        dice, size, victims = draw_job(seed)
        command = [SURVIVOR, "random", seed, *victims]
        (tmp_path / str(seed)).mkdir()
        done = (
            modex_run(size, *command, env=SURVIVE)
            if dice.random() < 0.5
            else by_themselves(size, tmp_path / str(seed), *command)
        )
        check_team(done, size, victims)
        assert len(losses(done)) == len(victims), done.stderr

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(one_job, range(JOBS // 2)))


def draw_hosts(seed):
    """Each rank's host and its words. Every other job loses whole hosts, but not that of rank 0."""
    dice, size, victims = draw_job(seed)
    hosts = [dice.randint(1, 4) for _ in range(size)]
    others = sorted(set(hosts) - {hosts[0]})
    doomed = dice.sample(others, dice.randint(1, len(others))) if others and seed % 2 else []
    if doomed:
        victims = [rank for rank in range(size) if hosts[rank] in doomed]
    wrapper = dice.choice(["", f"{MODEX} exec"])
    task = f"{wrapper} {SURVIVOR} random {seed} {' '.join(map(str, victims))}"
    return hosts, doomed, victims, task


def test_random_kills_on_four_hosts(tmp_path):
    """All in one cluster, which takes longer to make than a job does to run."""
    jobs = {seed: draw_hosts(seed) for seed in range(JOBS // 2, JOBS)}
    script = []
    for seed, (hosts, doomed, _, task) in jobs.items():
        (tmp_path / str(seed)).mkdir()
        for rank, host in enumerate(hosts):
            place = f"MODEX_RANK={rank} MODEX_SIZE={len(hosts)} MODEX_RENDEZVOUS={tmp_path}/{seed}"
            start = f"$CLUSTER_RSH n{host} env MODEX_SURVIVE=1 {place}"
            if host in doomed:  # its ranks may see their hub die, and complain
                script.append(f"{start} KILL_HUB=1 {task} >/dev/null 2>&1 &")
            else:
                script.append(f"{start} {task} >>{tmp_path}/{seed}.out 2>>{tmp_path}/{seed}.err &")
        script.append("wait")
    (tmp_path / "script").write_text("\n".join(script))
    done = in_cluster(4, "sh", tmp_path / "script", env=SECRET, timeout=60 + 2 * JOBS)
    for seed, (hosts, doomed, victims, _) in jobs.items():
        done.stdout, done.stderr = (
            (tmp_path / f"{seed}.{stream}").read_text() for stream in ("out", "err")
        )
        check_team(done, len(hosts), victims)
        assert len(losses(done)) == len(doomed or victims), f"seed {seed}: {done.stderr}"
