"""One rank that sends a transcript's requests to PMI_FD and checks the replies.

replaying_rank.py TRANSCRIPT whole|bytewise
"""

import os
import re
import socket
import sys
from pathlib import Path

server = socket.socket(fileno=int(os.environ["PMI_FD"]))
replies = server.makefile("rb")
transcript = Path(sys.argv[1]).read_text()


def is_frame(message):
    return not message.startswith("cmd=")


def fields_of(message):
    words = message[6:].split(";")[:-1] if is_frame(message) else message.split()
    return dict(word.split("=", 1) for word in words)


def is_hit(reply):
    return reply.get("rc", "0") == "0" and reply.get("found") != "FALSE"


def call(request, job_name):
    renamed = re.sub(r"\b(kvsname|jobid)=[^ ;]*", rf"\1={job_name}", request)
    data = (f"{len(renamed) - 6:<6}{renamed[6:]}" if is_frame(request) else renamed + "\n").encode()
    if renamed == request and is_frame(request):
        data = request.encode()  # with its own padding
    size = 1 if sys.argv[2] == "bytewise" else len(data)
    for start in range(0, len(data), size):
        server.sendall(data[start : start + size])
        os.sched_yield()
    if not is_frame(request):
        return fields_of(replies.readline().decode())
    length = replies.read(6)
    return fields_of((length + replies.read(int(length))).decode())


def check(request, recorded, reply):
    assert reply["cmd"] == recorded["cmd"]
    key = request.get("key", "")
    if key in ("PMI_hwloc_xmlfile", "PMI_mpi_memory_alloc_kinds", "universeSize"):
        return  # each server's own choice
    assert is_hit(reply) == is_hit(recorded)
    if is_hit(recorded):
        assert set(recorded) - {"msg", "tag"} <= set(reply)
    if is_hit(recorded) and "value" in recorded and key != "PMI_process_mapping":
        assert reply["value"] == recorded["value"]
    assert reply.get("rank") == recorded.get("rank")


sections = re.split(r"^rank \d+\n", transcript, flags=re.MULTILINE)[1:]
lines = [line[2:] for line in sections[int(os.environ["PMI_RANK"])].splitlines()]
name = None
for sent, received in zip(lines[::2], lines[1::2], strict=True):
    answer = call(sent, name)
    try:
        check(fields_of(sent), fields_of(received), answer)
    except AssertionError as error:
        error.args = (f"{sent}\nwas answered with {received}\nand now with {answer}",)
        raise
    name = answer.get("kvsname") or answer.get("jobid") or name
os.write(1, f"{len(lines) // 2}\n".encode())
