"""All that a server tells its clients, beside PRRTE and Hydra. A difference needs a reason."""

import os
import re
import sys

import pytest

from harness import (
    MODEX,
    PEERS,
    ROOT,
    build_with_mpi,
    in_cluster,
    lines,
    modex_run,
    need,
    ok,
    program,
    python_rank,
    run,
)

EXEC = [MODEX, "exec"]
OMPI5 = PEERS / "ompi5"
OPEN_MPIS_KEYS = ["OMPI_APP_SIZES", "OMPI_FIRST_RANKS"]

# How a key may differ: in its value alone, by being absent, by being absent for what lies on
# another host, or by being ours alone.
VALUE, ABSENT, REMOTE, EXTRA = "value", "absent", "remote", "extra"
PMIX_DIFFERENCES = {
    "OMPI_FIRST_RANKS": {VALUE: "PRRTE gives 0 for every application"},
    "pmix.aldr": {VALUE: "PRRTE gives 0 for every application"},
    "pmix.alias": {ABSENT: "modex knows a host by one name"},
    "pmix.fqdn": {ABSENT: "absent means false"},
    "pmix.anlmap": {EXTRA: "spares an MPICH on PMIx a query for each host"},
    "pmix.app.argv": {REMOTE: "only a host with ranks of the application has its command line"},
    "pmix.wdir": {REMOTE: "the same"},
    "pmix.cpuset": {REMOTE: "a binding means nothing on another host"},
    "pmix.locstr": {REMOTE: "the same"},
    "pmix.reinc": {REMOTE: "always 0, and not worth a key for each rank of the job"},
    "pmix.node.size": {REMOTE: "PRRTE's is garbage for some hosts; pmix.local.size is there"},
    "pmix.bindto": {ABSENT: "the launcher's policy, of which modex sees the result"},
    "pmix.mapby": {ABSENT: "the same"},
    "pmix.rankby": {ABSENT: "the same"},
    "pmix.ndosub": {EXTRA: "modex counts the CPUs, and PRRTE the slots that it was given"},
    "pmix.nodeid": {VALUE: "PRRTE counts its own host too", EXTRA: "the asker's, for the job"},
    "pmix.num.nodes": {VALUE: "PRRTE counts each host once for each application or daemon"},
    "pmix.tdir.rmclean": {EXTRA: "modex removes the folders"},
} | {
    f"pmix.{key}": {VALUE: "each server has its own names and folders"}
    for key in ("jobid", "nsdir", "pdir", "tmpdir", "srv.nspace", "srv.rank", "srvr.uri")
}


def pmix_facts(folder, *wrapper):
    """{(asker, subject, key): value} of two programs, on a host with 3 ranks and one with 1."""
    header = PEERS / "pmix5-headers/usr/lib/x86_64-linux-gnu/pmix2/include/pmix_common.h"
    need(header.exists() and program("pmix_dump").exists(), "ompi5 and PMIx's headers")
    keys = set(re.findall(r'^#define +PMIX_\w+ +"(pmix\.[^"]+)"', header.read_text(), re.M))
    (folder / "keys").write_text("\n".join([*sorted(keys), *OPEN_MPIS_KEYS]))
    library = OMPI5 / "lib/libpmix.so.2"
    client = [*wrapper, "env", f"LD_PRELOAD={library}", program("pmix_dump")]
    prterun = [OMPI5 / "bin/prterun", "--host", "n1:3,n2:1", "--map-by", "slot", "--bind-to"]
    prterun += ["hwthread:overload-allowed", "--personality", "ompi"]
    job = ["-n", 2, *client, ":", "-n", 2, *client]
    ok(in_cluster(2, *prterun, *job, cwd=folder, env={"MODEX_LIBPMIX": library}))
    said = [(rank, (folder / str(rank)).read_text().splitlines()) for rank in range(4)]
    words = [(rank, *line.split(" ", 2)) for rank, lines in said for line in lines]
    return {fact[:3]: fact[3] for fact in words}


def is_remote(asker, subject):
    on_n1 = {"n1", "app0", "rank0", "rank1", "rank2"}
    return subject in (on_n1 if asker == 3 else {"n2", "rank3"})


def difference(fact, ours, theirs):
    asker, subject, key = fact
    if fact not in ours:
        listed = REMOTE in PMIX_DIFFERENCES.get(key, {})
        return REMOTE if listed and is_remote(asker, subject) else ABSENT
    if fact not in theirs:
        # libpmix shows a key of the job for its applications too.
        return None if subject[:3] == "app" and (asker, "job", key) in ours else EXTRA
    if ours[fact] == theirs[fact]:
        return None
    return VALUE if ours[fact].split(":")[0] == theirs[fact].split(":")[0] else "type"


def test_every_key_of_prrte(tmp_path):
    theirs, ours = pmix_facts(tmp_path), pmix_facts(tmp_path, *EXEC)
    assert len(theirs) > 500
    unexplained = {
        fact: (ours.get(fact), theirs.get(fact))
        for fact in ours.keys() | theirs.keys()
        if difference(fact, ours, theirs) not in {None, *PMIX_DIFFERENCES.get(fact[2], {})}
    }
    assert unexplained == {}

    def numbers(key, subjects):
        return [
            [int(ours[asker, each, key].split(":")[1]) for each in subjects] for asker in (0, 3)
        ]

    assert numbers("pmix.nodeid", [f"rank{rank}" for rank in range(4)]) == [[0, 0, 0, 1]] * 2
    assert numbers("pmix.aldr", ["app0", "app1"]) == [[0, 2]] * 2
    assert numbers("pmix.num.nodes", ["job"]) == [[2]] * 2


PMI_DIFFERENCES = {
    "init.pmi_subversion": "1.2 only for clients that are known to take it",
    "get_my_kvsname.kvsname": "each server has its own names",
    "get_universe_size.size": "modex gives the job's size, and Hydra -1",
    "universeSize.value": "the same",
    "PMI_process_mapping.value": "the same hosts, in the form that every MPI reads",
    "PMI_hwloc_xmlfile.value": "each server has its own files",
}
# A rank that is alone on its host is quicker by itself.
ABSENT_FOR_A_LONE_RANK = "PMI_hwloc_xmlfile.rc"


def pmi_facts(*wrapper):
    """{(rank, name): value} of the attributes whose names Hydra's programs hold."""
    hydra = PEERS / "mpich5/bin"
    need(hydra.exists(), "mpich5")
    programs = b"".join((hydra / name).read_bytes() for name in ("mpiexec", "hydra_pmi_proxy"))
    keys = {key.decode() for key in re.findall(rb"\0(PMI_[a-z]\w+)", programs)} | {"universeSize"}
    assert "PMI_hwloc_xmlfile" in keys
    script = f"""
        def show(name, reply):
            for field in reply.keys() - {{"cmd", "msg"}}:
                value = reply[field] == "0" if field == "rc" else reply[field]
                say(RANK, f"{{name}}.{{field}}", value)
        show("init", init1())
        for name in ("get_maxes", "get_appnum", "get_universe_size", "get_my_kvsname"):
            show(name, reply := pmi1(f"cmd={{name}}"))
        for key in {sorted(keys)}:
            show(key, pmi1(f"cmd=get kvsname={{reply['kvsname']}} key={{key}}"))
        barrier(); finalize()
    """
    place = ["sh", "-c", 'MODEX_RANK=$PMI_RANK MODEX_SIZE=$PMI_SIZE exec "$@"', "sh"]
    each = ["-n", 2, *wrapper, *place, *python_rank(script)]
    said = lines(in_cluster(2, hydra / "mpiexec", "-hosts", "n1:3,n2:1", *each, ":", *each))
    return {(rank, name): value for rank, name, value in (line.split(" ", 2) for line in said)}


def test_every_attribute_of_hydra():
    theirs, ours = pmi_facts(), pmi_facts(*EXEC)
    assert {name for _, name in ours} == {name for _, name in theirs}
    differences = {fact for fact in theirs if ours.get(fact) != theirs[fact]}
    unexplained = {fact for fact in differences if fact[1] not in PMI_DIFFERENCES}
    assert unexplained == {("3", ABSENT_FOR_A_LONE_RANK)}
    assert ours["0", "PMI_process_mapping.value"] == "(vector,(0,1,3),(1,1,1))"


def need_hwloc():
    need(
        run(sys.executable, "-c", "import ctypes; ctypes.CDLL('libhwloc.so.15')").returncode == 0,
        "hwloc",
    )


def test_the_topology_is_one_file_for_both_versions_of_pmi():
    need_hwloc()
    script = """
        if RANK == 0:
            init1(); file = get("PMI_hwloc_xmlfile"); finalize()
        else:
            init2(); reply = pmi2("cmd=info-getjobattr;thrid=7;key=PMI_hwloc_xmlfile;")
            assert reply["thrid"] == "7"
            file = reply["value"]; pmi2("cmd=finalize;")
        say(file, open(file).read().count('type="PU"'))
    """
    (said,) = set(lines(modex_run(3, *python_rank(script))))
    file, cpus = said.split()
    assert int(cpus) == os.cpu_count() and not os.path.exists(file)
    script = 'init1(); say(get("PMI_hwloc_xmlfile")); finalize()'
    users_own = {"HWLOC_SYNTHETIC": "pu:3"}
    assert lines(modex_run(2, *python_rank(script), env=users_own)) == ["None"] * 2


@pytest.mark.parametrize(("ranks", "own_discoveries"), [(1, 1), (3, 0)])
def test_ranks_of_mpich_discover_no_topology_of_their_own(ranks, own_discoveries):
    need_hwloc()
    job = ["env", "HWLOC_COMPONENTS_VERBOSE=1", build_with_mpi("mpich5", ROOT / "tests/mpi/ring.c")]
    done = in_cluster(1, MODEX, "run", "-n", ranks, *job)
    ok(done)
    sources = re.findall(r"Final list of enabled discovery components: (\w+)", done.stderr)
    assert len(sources) >= ranks
    assert len(sources) - sources.count("xml") == own_discoveries, sources
