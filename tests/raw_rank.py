"""What a rank written in Python needs to speak PMI, and modex's own frames, by hand."""

import contextlib
import functools
import os
import socket
import struct
import time  # noqa: F401 (for the scripts)

RANK = int(os.environ["MODEX_RANK"])
SIZE = int(os.environ["MODEX_SIZE"])
HELLO, WELCOME, ARRIVE, RESULT, FAIL = 1, 2, 3, 4, 5
RANK_ROLE = 5


def say(*words):
    os.write(1, " ".join(map(str, words)).encode() + b"\n")


@functools.cache
def pmi_stream():
    return socket.socket(fileno=int(os.environ["PMI_FD"])).makefile("rwb")


def send(text):
    pmi_stream().write(text.encode())
    pmi_stream().flush()


def pmi1_line(request):
    send(request + "\n")
    return pmi_stream().readline().decode().removesuffix("\n")


def pmi1(request):
    front, marker, value = pmi1_line(request).partition(" value=")
    fields = dict(word.split("=", 1) for word in front.split())
    return fields | ({"value": value} if marker else {})


def pmi2(request):
    send(f"{len(request):<6}{request}")
    reply = pmi_stream().read(int(pmi_stream().read(6))).decode()
    return dict(word.split("=", 1) for word in reply.split(";")[:-1])


def init1():
    return pmi1("cmd=init pmi_version=1 pmi_subversion=1")


def init2():
    assert pmi1("cmd=init pmi_version=2 pmi_subversion=0")["pmi_version"] == "2"
    return pmi2(f"cmd=fullinit;pmirank={RANK};threaded=FALSE;")


def put(key, value):
    return pmi1(f"cmd=put kvsname=job key={key} value={value}")["rc"]


def get(key):
    return pmi1(f"cmd=get kvsname=job key={key}").get("value")


def barrier():
    assert pmi1("cmd=barrier_in")["cmd"] == "barrier_out"


def finalize():
    assert pmi1("cmd=finalize")["cmd"] == "finalize_ack"


def flood():
    """Sends requests and reads no reply, until the hub stops listening."""
    door = socket.fromfd(int(os.environ["PMI_FD"]), socket.AF_UNIX, socket.SOCK_STREAM)
    door.settimeout(0.3)
    with contextlib.suppress(TimeoutError):
        while True:
            door.sendall(b"cmd=get_maxes\n" * 999)


def connect_to_hub():
    hub = socket.socket(socket.AF_UNIX)
    hub.connect("\0" + os.environ["MODEX_HUB"])
    return hub


def frame(kind, *words, body=b"", length=None, version=2):
    padded = (*words, 0, 0, 0, 0, 0)[:5]
    return struct.pack("<2sBB5IQ", b"MX", version, kind, *padded, length or len(body)) + body


def hello(token=None, **options):
    token = token or os.environ["MODEX_TOKEN"].encode()
    return frame(HELLO, RANK, RANK_ROLE, SIZE, body=token, **options)


def next_frame(hub):
    """Its type, first word and body."""
    _, _, kind, first, *_, length = struct.unpack("<2sBB5IQ", hub.recv(32, socket.MSG_WAITALL))
    return kind, first, hub.recv(length, socket.MSG_WAITALL).decode() if length else ""
