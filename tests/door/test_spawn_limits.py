"""Who may start processes: nobody with --no-spawn, and no other host if the secret was public."""

import pytest
from test_spawn import SPAWN, as_file, parent, under_exec, under_run

from harness import MODEX, lines, our_lines, under

# Rank 1, on the second host, asks for a process on each.
ASK = """
        init1()
        for host in ("localhost", "n1") if RANK == 1 else ():
            say(host, spawn(shell(1, "echo child on $(hostname)", host=host)) == "0")
        barrier(); finalize()
"""


@pytest.mark.parametrize("start", [under_run, under_exec])
def test_no_spawn(start):
    done = start("--no-spawn", *parent(ASK.replace(', "n1"', ",")))
    assert lines(done) == ["localhost False"]
    (said,) = our_lines(done)
    assert "--no-spawn" in said


@pytest.mark.parametrize("secret", ["", "0123456789abcdef"])
def test_a_secret_that_others_could_read_starts_nothing_on_another_host(secret, tmp_path):
    job = [MODEX, "exec", as_file(tmp_path, SPAWN + ASK)]
    done = under("torchrun", *job, hosts=(0, 1), env={"MODEX_SECRET": secret})
    remote = ["child on n1", "n1 True"] if secret else ["n1 False"]
    assert lines(done) == sorted(["child on n2", "localhost True", *remote])
    assert ["set MODEX_SECRET" in line for line in our_lines(done)] == ([] if secret else [True])
