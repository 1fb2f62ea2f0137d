"""Runs a job on test hosts whose network a script has set up, or is upsetting."""

import re
import tempfile

from harness import MODEX, in_cluster, launch_command, need_peers, program

LINKS, SUBSETS = program("links"), program("subsets")
EXEC = [MODEX, "exec"]
TCP = {"MODEX_TRANSPORT": "tcp"}
# on HOST COMMAND runs there. bar HOST MATCH VERDICT adds a rule to its firewall, and unbar HOST
# removes all.
SHELL = """on() { $CLUSTER_RSH "$@"; }
bar() { on $1 "nft 'add table inet t; add chain inet t in { type filter hook input priority 0; };
                    add rule inet t in $2 $3'"; }
unbar() { on $1 nft flush ruleset; }
set -e
"""
# Launchers have all their own traffic with the head.
PEERS_ONLY = "'ip saddr 192.0.2.0/25'"
RESET = "reject with tcp reset"


def staged(before, *command, hosts=(0, 1, 2), after="", launcher="hydra4", **options):
    """Runs a job between two scripts on the head."""
    need_peers(["nft"] * bool(re.search(r"\bbar ", " ".join(map(str, [before, *command])))))
    with tempfile.TemporaryDirectory() as folder:
        job = [*launch_command(launcher, hosts, folder), *command]
        script = f'{SHELL}{before}\n"$@"\n{after}'
        slurm = launcher.startswith("srun")
        return in_cluster(max(hosts) + 1, "bash", "-c", script, "-", *job, slurm=slurm, **options)
