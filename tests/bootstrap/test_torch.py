"""Jobs under torchrun, and torch.distributed under --torch. Each start of PyTorch costs seconds."""

import shlex

import pytest

from harness import (
    EACH_HOST,
    MODEX,
    PEERS,
    TORCHRUN,
    in_cluster,
    lines,
    modex_run,
    ok,
    program,
    under,
)

API, ROUNDS = program("api"), program("rounds")
PYTHON = PEERS / "torch/bin/python"
C10D = ["--rdzv-backend", "c10d", "--rdzv-endpoint", "n1:29400", "--rdzv-id", "test"]
TWO_BY_TWO = [TORCHRUN, "--nnodes", 2, "--nproc-per-node", 2, *C10D]
ALLREDUCE = """
import torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.tensor(dist.get_rank() + 1)
dist.all_reduce(total)
print(f"{total.item()}\\n", end="", flush=True)
dist.barrier()
dist.destroy_process_group()"""


def test_c10d_with_a_restart_that_only_one_node_counts():
    """Rank 0 is killed with its contact info posted, and is the last to come the next time."""
    worker = f"""
        if mkdir ~/first.$RANK 2>/dev/null; then
            [ $RANK = 3 ] && sleep 0.5 && exit 1
            [ $RANK = 0 ] || exec sleep 60
            exec {API} layout
        fi
        [ $RANK = 0 ] && sleep 0.5
        echo restarts $TORCHELASTIC_RESTART_COUNT
        exec {API} layout"""
    launch = [*TWO_BY_TWO, "--max-restarts", 1, "--no-python"]
    done = in_cluster(2, EACH_HOST, "n1,n2", *launch, "sh", "-c", worker)
    assert lines(done) == ["ok 4", *["restarts 0"] * 2, *["restarts 1"] * 2, "torchrun 0 0 1 1"]


@pytest.mark.parametrize("mpi", ["pmi2", "pmix"])
def test_torchrun_under_srun(mpi):
    worker = f"{API} layout && {MODEX} exec {API} layout && {program('children')}"
    launch = ["srun", f"--mpi={mpi}", "-N2", "-n2", *TWO_BY_TWO, "--no-python"]
    done = in_cluster(2, *launch, "sh", "-c", worker, slurm=True)
    assert ok(done) == "torchrun 0 0 1 1\nok 4\nnative 0 0 1 1\nok 4\nok 4\n"


def test_torchrun_between_other_launchers():
    inner = [[MODEX, "run", "-n", 3], ["mpiexec.mpich", "-n", 4]]
    worker = f"{API} layout; [ $RANK = 1 ] || {{ " + "".join(
        f"{shlex.join(map(str, launch))} {API} layout; " for launch in inner
    )
    launch = [MODEX, "run", "-n", 1, TORCHRUN, "--standalone", "--nproc-per-node", 2, "--no-python"]
    done = in_cluster(1, *launch, "sh", "-c", worker + "}", *inner[1])
    assert ok(done) == "torchrun 0 0\nok 2\nnative 0 0 0\nok 3\npmi1 0 0 0 0\nok 4\n"


def test_without_the_agents_store():
    env = {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": 1}
    worker = f"[ $TORCHELASTIC_USE_AGENT_STORE = False ] && {API} layout"
    launch = [EACH_HOST, "n1,n2", *TWO_BY_TWO, "--no-python"]
    assert ok(in_cluster(2, *launch, "sh", "-c", worker, env=env)) == "torchrun 0 0 1 1\nok 4\n"


def test_the_store_of_an_agent_before_2_2_is_left_alone():
    """Only the variables of such an agent; nothing listens at the port."""
    env = {"TORCHELASTIC_RUN_ID": "none", "TORCHELASTIC_USE_AGENT_STORE": "True"}
    env |= {"MASTER_ADDR": "n1", "MASTER_PORT": 29500, "NCCL_ASYNC_ERROR_HANDLING": 1}
    env |= {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "MODEX_TIMEOUT": 10}
    worker = ["env", "RANK={}", *(f"{name}={value}" for name, value in env.items()), API, "layout"]
    assert ok(in_cluster(2, EACH_HOST, "n1,n2", *worker)) == "torchrun 0 1\nok 2\n"


def test_a_worker_that_never_comes_is_named():
    worker = f"""
        export MODEX_TIMEOUT=1
        [ $RANK = 2 ] || {ROUNDS} 1 1 2>&1
        touch ~/$RANK
        until [ -e ~/0 ] && [ -e ~/1 ]; do sleep 0.05; done
        [ $RANK = 0 ] || {ROUNDS} 1 1 2>&1
        true"""
    launch = [TORCHRUN, "--standalone", "--nproc-per-node", 3, "--no-python"]
    output = ok(in_cluster(1, *launch, "sh", "-c", worker))
    assert output.count("rank 2 did not join") == output.count("rank 0 has not come") == 2


@pytest.mark.parametrize(
    ("launcher", "env"),
    [("srun-none", {}), ("hydra5", {}), ("srun-pmix", {"MODEX_TRANSPORT": "launcher"})],
)
def test_the_variables_of_torch_distributed(launcher, env):
    show = "echo $RANK $WORLD_SIZE $LOCAL_RANK $LOCAL_WORLD_SIZE $MASTER_ADDR:$MASTER_PORT"
    env = env | {"RANK": 7, "MASTER_ADDR": "elsewhere", "MASTER_PORT": 1}
    done = under(launcher, MODEX, "exec", "--torch", "sh", "-c", show, hosts=(1, 0, 1), env=env)
    places, masters = zip(*(line.rsplit(" ", 1) for line in lines(done)), strict=True)
    assert places == ("0 3 0 2", "1 3 0 1", "2 3 1 2")
    (master,) = set(masters)
    assert master.split(":")[0] in ("n2", "192.0.2.2") and int(master.split(":")[1]) > 1023


def test_jobs_at_once_get_different_ports():
    show = ["sh", "-c", "echo $MASTER_PORT"]
    inner = shlex.join(map(str, [MODEX, "run", "--torch", "-n", 1, *show]))
    assert len(set(lines(modex_run(1, "--torch", "sh", "-c", f"{show[2]}; {inner}")))) == 2


def test_a_gloo_allreduce_under_srun():
    done = under("srun-none", MODEX, "exec", "--torch", PYTHON, "-c", ALLREDUCE, hosts=(0, 1, 1))
    assert ok(done) == "6\n" * 3


def test_a_gloo_allreduce_under_modex_run():
    done = in_cluster(1, MODEX, "run", "--torch", "-n", 2, PYTHON, "-c", ALLREDUCE)
    assert ok(done) == "3\n" * 2
