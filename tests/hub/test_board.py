"""A host's board, with one rank that uses it by hand beside ranks that use libmodex."""

import pytest

from harness import BUILD, SANITIZED, have_namespaces, lines, modex_run, need, ok, python_rank

pytestmark = pytest.mark.skipif(SANITIZED, reason="Python lacks the sanitizers' runtime")

COMMON = f"""
import ctypes, mmap, select, sys

class Bytes(ctypes.Structure):
    _fields_ = [("data", ctypes.c_void_p), ("size", ctypes.c_size_t)]

def init():
    global library, job
    library, job = ctypes.CDLL({str(BUILD / "lib/libmodex.so.1")!r}), ctypes.c_void_p()
    library.modex_card.restype = Bytes
    assert library.modex_init(ctypes.byref(job)) == 0

def allgather(card):
    cards = ctypes.c_void_p()
    assert library.modex_allgather(job, card, ctypes.c_size_t(len(card)), ctypes.byref(cards)) == 0
    views = [library.modex_card(cards, rank) for rank in range(SIZE)]
    copies = [ctypes.string_at(view.data, view.size) for view in views]
    library.modex_cards_free(cards)
    return copies

def finalize():
    assert library.modex_finalize(job) == 0

def take_slot():
    global hub, bulletin, head, slot
    hub = connect_to_hub()
    hub.send(frame(HELLO, RANK, RANK_ROLE, SIZE, 0, 1, body=os.environ["MODEX_TOKEN"].encode()))
    bulletin = socket.socket(fileno=socket.recv_fds(hub, 32, 1)[1][0])
    header, (memory,), *_ = socket.recv_fds(hub, 32, 1)
    head = mmap.mmap(memory, 4)
    slot = mmap.mmap(memory, 8192, offset=int.from_bytes(header[4:8], "little"))
    assert next_frame(hub)[0] == WELCOME

def fill(content, state=1):
    slot[8 : 8 + len(content)] = content
    slot[0] = state

def ring():
    hub.send(frame(42))
"""


def job(ranks, script, *wrapper, **options):
    return modex_run(ranks, *wrapper, *python_rank(COMMON + script), **options)


def test_cards_on_either_side_of_a_slots_size_meet_in_one_round():
    script = """
init()
for size in range(8120, 8170, 3):
    expected = [bytes([size % 251 + rank]) * (size + 5 * rank) for rank in range(SIZE)]
    assert allgather(expected[RANK]) == expected
    assert allgather(b"") == [b""] * SIZE
finalize()
say("ok")
"""
    assert ok(job(4, script)) == "ok\n" * 4


def test_ranks_in_namespaces_of_their_own_share_the_board():
    need(have_namespaces(), "namespaces")
    script = """
init()
say(b"".join(allgather(b"%d" % RANK)).decode(), "modex-board" in open("/proc/self/maps").read())
finalize()
"""
    container = ["unshare", "--pid", "--fork", "--mount-proc", "--ipc"]
    assert ok(job(3, script, *container)) == "012 True\n" * 3


def test_a_rank_that_spoils_the_countdown_and_takes_the_bulletin_only_delays_the_others():
    script = """
if RANK == 0:
    take_slot()
    for damage in (bytes(4), b"\\xff" * 4, b"\\x99\\0\\0\\0"):
        fill(frame(ARRIVE, 2))
        ring()
        while not select.select([bulletin, hub], [], [], 0.001)[0]:
            head[:] = damage
        with contextlib.suppress(BlockingIOError):
            bulletin.recv(1)
        assert next_frame(hub)[:2] == (RESULT, 1)
    hub.send(frame(ARRIVE, 5, 0, 0, 0, 1))
    assert next_frame(hub)[0] == RESULT
else:
    init()
    for number in range(3):
        cards = allgather(b"%d.%d" % (number, RANK))
        assert cards == [b"", *(b"%d.%d" % (number, rank) for rank in range(1, SIZE))]
    finalize()
say("ok")
"""
    assert ok(job(4, script)) == "ok\n" * 4


def test_the_bulletin_does_not_keep_a_table():
    script = """
take_slot()
fill(frame(ARRIVE, 1))
ring()
say(next_frame(hub)[0])
hub.send(frame(ARRIVE, 5, 0, 0, 0, 1))
say(next_frame(hub)[0], slot[0], select.select([bulletin], [], [], 0)[0])
"""
    assert ok(job(1, script)) == "4\n4 0 []\n"


@pytest.mark.parametrize(
    ("content", "why"),
    [
        ("b'junk' * 8", "the slot of rank 0 holds no arrival"),
        ("frame(8, 3)", "the slot of rank 0 holds no arrival"),
        ("frame(ARRIVE, 2, length=8153)", "the slot of rank 0 holds no arrival"),
        ("frame(ARRIVE, 2, length=8152, body=b'junk')", "rank 0 sent a malformed round"),
    ],
)
def test_nonsense_in_a_slot_is_refused(content, why):
    done = job(1, f"take_slot(); fill({content}); ring(); say(next_frame(hub))")
    assert lines(done) == [f"(5, 10, '{why}')"]


@pytest.mark.parametrize(("state", "is_in_round"), [(0, False), (1, True)])
def test_a_rank_that_dies_has_arrived_only_if_its_slot_is_whole(state, is_in_round):
    script = f"""
if RANK == 0:
    take_slot()
    fill(frame(ARRIVE, 2), {state})
    os._exit(7)
time.sleep(30)
"""
    done = job(2, script)
    assert done.returncode == 7 and "rank 0" in done.stderr
    assert ("allgather" in done.stderr) == is_in_round, done.stderr


def test_a_stall_report_does_not_name_ranks_that_the_hub_has_not_heard_from(tmp_path):
    script = f"""
if RANK == 0:
    take_slot()
    fill(frame(ARRIVE, 2))
    open("{tmp_path}/0", "w").close()
elif RANK == 1:
    init()
    open("{tmp_path}/1", "w").close()
else:
    take_slot()
    while len(os.listdir("{tmp_path}")) < 2:
        time.sleep(0.01)
    hub.send(frame(ARRIVE, 2, 0, 0, 300))
    say(next_frame(hub)[2])
    os._exit(1)
time.sleep(30)
"""
    said = job(3, script).stdout
    assert said.startswith("rank 1 on ") and "(connected) did not reach" in said
