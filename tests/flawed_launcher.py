"""A launcher with a correct PMI-1 and PMI-2 server, and flaws to switch on.

    flawed_launcher.py RANKS FLAW[,FLAW...] PROGRAM...

It is written from protocol/pmi1.md and pmi2.md and shares no code with modex. The flaw "two-hosts"
is none: it puts the odd ranks on the second host of tools/cluster. If REQUEST_LOG names a file, it
gets a line of JSON for each request.
"""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import sys
import threading
import time

SIZE = int(sys.argv[1])
FLAWS = set(sys.argv[2].split(","))
JOB = "j" * 200 if "long-name" in FLAWS else "job-7"
HOSTS = [rank % 2 if "two-hosts" in FLAWS else 0 for rank in range(SIZE)]

changed, started = threading.Condition(), threading.Event()
ending = threading.Lock()  # whoever takes it decides the status
store, attributes, fences, children = {}, {}, [0] * SIZE, []


def flawed(default, **choices):
    """`default`, or the choice that is named after a flaw in force."""
    return next((v for name, v in choices.items() if name.replace("_", "-") in FLAWS), default)


def end_job(status):
    started.wait()
    ending.acquire()
    for child in children:
        child.kill()
    os._exit(status)


def hang():
    threading.Event().wait()


def mapping():
    triples = "".join(f",({host},1,1)" for host in HOSTS)
    return flawed(
        f"(vector{triples})",
        mapping_absent=None,
        mapping_garbled="(vector,(0,1)",
        mapping_apart=f"(vector,(0,{SIZE},1))",
        mapping_joined=f"(vector,(0,1,{SIZE}))",
        mapping_short="(vector,(0,1,1))",
        mapping_long="(vector" + ",(0,1,1)" * 90 + ")",
    )


def put(key, value):
    """Whether it is accepted."""
    if flawed(False, die_on_empty=not value, die_past_2000=len(value) > 2000):
        time.sleep(0.05)
        end_job(9)
    too_long = len(value) > flawed(sys.maxsize, refuse_past_1023=1023, refuse_past_700=700)
    if "refuse-yet-store" in FLAWS and len(value) > 1023:
        store[key], too_long = value[:1023], True
    if too_long or ("refuse-duplicates" in FLAWS and key in store):
        return False
    if "refuse-punctuation" in FLAWS and set(value) & set(";=/ \\"):
        return False
    old = store.get(key)
    store[key[: flawed(None, cut_keys_at_40=40, cut_keys_at_63=63)]] = flawed(
        value,
        cut_at_1023=value[:1023],
        damage=value[:50] + "?" + value[51:] if len(value) > 50 else value,
        first_wins=value if old is None else old,
        overwrite_in_place=value + (old or "")[len(value) :],
        drop_backslashes=value.replace("\\", ""),
        seven_bits="".join(chr(ord(c) & 0x7F | 0x40) if c > "\x7f" else c for c in value),
        cut_at_space=value.split(" ")[0],
    )
    return True


def spoil_segment(key):
    """Of modex's keys, mxSEQUENCE.SENDER.INDEX, a long message's second segment is spoiled."""
    stem, _, index = key.rpartition(".")
    value = store[key]
    if index != "1" or f"{stem}.2" not in store:
        return value
    sender = stem.partition(".")[2]
    older = [text for name, text in store.copy().items() if name.endswith(f".{sender}.1")]
    return flawed(
        value,
        segment_cut=value[:-5],
        segment_changed=value[:9] + "AB"[value[9] == "A"] + value[10:],
        segment_missing=None,
        segment_stale=older[0],
        segment_swapped=store[f"{stem}.2"],
    )


def get(key):
    if key in store and any(flaw.startswith("segment-") for flaw in FLAWS):
        return spoil_segment(key)
    if key == "PMI_process_mapping":
        return mapping()
    if key not in store and "hang-on-miss" in FLAWS:
        hang()
    return store.get(key, flawed(None, invent_values="unknown"))


class Session:
    def __init__(self, rank, connection):
        self.rank, self.connection = rank, connection
        self.pending, self.pmi2, self.reads = "", False, 0

    def read_more(self):
        data = self.connection.recv(65536)
        if not data:
            raise EOFError
        self.pending += data.decode("latin-1")
        self.reads += 1

    def take(self, size):
        while len(self.pending) < size:
            self.read_more()
        taken, self.pending = self.pending[:size], self.pending[size:]
        return taken

    def request(self):
        self.reads = 0
        if self.pmi2:
            fields = self.take(int(self.take(6))).split(";")[:-1]
        else:
            while "\n" not in self.pending:
                self.read_more()
            self.line = self.take(self.pending.index("\n") + 1)
            front, marker, value = self.line[:-1].partition(" value=")
            fields = front.split() + [f"value={value}"] * bool(marker)
        if "no-pipelining" in FLAWS:
            self.pending = ""
        request = dict(field.split("=", 1) for field in fields)
        if "REQUEST_LOG" in os.environ:
            entry = request | {"rank": self.rank, "reads": self.reads, "line": len(self.line)}
            with changed, open(os.environ["REQUEST_LOG"], "a") as log:
                print(json.dumps(entry), file=log)
        return request

    def reply(self, command, **fields):
        words = [f"{name}={value}" for name, value in ({"cmd": command, "rc": 0} | fields).items()]
        if command == "response_to_init" and "init-without-rc" in FLAWS:
            words.remove("rc=0")
        body = ";".join(words) + ";"
        text = f"{len(body):<6}{body}" if self.pmi2 else " ".join(words) + "\n"
        self.connection.sendall(text.encode("latin-1"))

    def reply_with(self, command, value):
        if value is None:
            self.reply(command, **({"found": "FALSE"} if self.pmi2 else {"rc": 1}))
        elif self.pmi2 or "found-behind-value" in FLAWS:
            self.reply(command, value=value, found="TRUE")
        else:
            self.reply(command, value=value)

    def await_others(self):
        with changed:
            changed.wait_for(lambda: min(fences) >= fences[self.rank])

    def fence(self):
        if "die-before-abort" in FLAWS and "abort" in sys.argv:
            end_job(7)
        with changed:
            fences[self.rank] += 1
            changed.notify_all()
        # The early fence is the one in which conform keeps a rank late.
        if not ("lazy-fence" in FLAWS or ("early-fence" in FLAWS and fences[self.rank] == 3)):
            self.await_others()

    def put(self, request):
        if "lose-split-puts" in FLAWS and self.reads > 1:
            return 0
        if "line-limit" in FLAWS and len(self.line) > 1024:
            return 0
        return 0 if put(request["key"], request["value"]) else 1

    def get(self, request):
        if "lazy-fence" in FLAWS and request["key"] not in store:
            self.await_others()
        return get(request["key"])

    def attribute(self, request):
        key = (flawed(HOSTS[self.rank], shared_attributes=0), request["key"])
        with changed:
            if "value" in request:
                attributes[key] = request["value"]
                changed.notify_all()
            changed.wait_for(lambda: key in attributes or "attributes-never-wait" in FLAWS)
            return attributes.get(key)

    def init(self, request):
        pmi2 = request["pmi_version"] == "2"
        if pmi2 and "die-on-pmi2" in FLAWS:
            end_job(9)
        pmi2 = pmi2 and "no-pmi2" not in FLAWS
        minor = 0 if pmi2 else flawed(1, version_1_2=2)
        self.reply("response_to_init", pmi_version=1 + pmi2, pmi_subversion=minor)
        self.pmi2 = pmi2

    def answer(self, request):
        command = request["cmd"]
        response = f"{command}-response"
        if f"ignore-{command}" in FLAWS:
            return
        match command:
            case "init":
                self.init(request)
            case "initack":
                self.rank = int(request["pmiid"])
                self.reply("initack")
                for setting in ({"size": SIZE}, {"rank": self.rank}, {"debug": 0}):
                    self.reply("set", **setting)
            case "fullinit":
                self.rank = self.rank if "port" not in FLAWS else int(request["pmirank"])
                self.reply(response, rank=told_rank(self.rank), size=told_size(), appnum=0)
            case "get_maxes":
                name = flawed(256, tiny_names=4, huge_names=1024)
                value = flawed(1024, odd_maxes=1023, tiny_values=128)
                self.reply("maxes", kvsname_max=name, keylen_max=64, vallen_max=value)
            case "get_appnum":
                self.reply("appnum", appnum=0)
            case "get_universe_size":
                self.reply("universe_size", size=SIZE)
            case "get_my_kvsname":
                self.reply("my_kvsname", kvsname=JOB)
            case "job-getid":
                self.reply(response, jobid=JOB)
            case "put" | "kvs-put":
                self.reply(response if self.pmi2 else "put_result", rc=self.put(request))
            case "get" | "kvs-get" | "info-getjobattr":
                self.reply_with(response if self.pmi2 else "get_result", self.get(request))
            case "barrier_in" | "kvs-fence":
                self.fence()
                self.reply(response if self.pmi2 else "barrier_out")
            case "info-putnodeattr" | "info-getnodeattr":
                self.reply_with(response, self.attribute(request))
            case "lookup_name":  # as Flux does
                self.reply("lookup_result", rc=-1, msg="command not implemented")
            case "finalize":
                finalized.set()  # first, since the reply lets the job end
                name = response if self.pmi2 else "finalize_ack"
                self.reply(flawed(name, odd_goodbye="bye\x1b[2J#SKIP"))
            case "abort":
                end_job(flawed(int(request.get("exitcode", 1)), abort_succeeds=0, abort_137=137))

    def serve(self):
        try:
            while True:
                request = self.request()
                # A rank may have aborted and gone while its barrier was open.
                with contextlib.suppress(BrokenPipeError):
                    self.answer(request)
        except (EOFError, ConnectionError):
            pass


def told_rank(rank):
    return flawed(rank, all_rank_0=0)


def told_size():
    return flawed(SIZE, wrong_size=SIZE + 1)


def in_background(work):
    threading.Thread(target=work, daemon=True).start()


def start(rank):
    command = sys.argv[3:]
    if "two-hosts" in FLAWS:
        command = [os.environ["CLUSTER_RSH"], f"n{HOSTS[rank] + 1}", shlex.join(command)]
    if "port" in FLAWS:
        listener = socket.create_server(("127.0.0.1", 0))
        given = {"PMI_PORT": f"127.0.0.1:{listener.getsockname()[1]}", "PMI_ID": str(rank)}
        in_background(lambda: Session(None, listener.accept()[0]).serve())
        return subprocess.Popen(command, env=os.environ | given)
    ours, theirs = socket.socketpair()
    given = {"PMI_FD": theirs.fileno(), "PMI_RANK": told_rank(rank), "PMI_SIZE": told_size()}
    in_background(Session(rank, ours).serve)
    with theirs:
        return subprocess.Popen(
            command,
            env=os.environ | {name: str(value) for name, value in given.items()},
            pass_fds=flawed([theirs.fileno()], closed_descriptor=[]),
        )


finalized = threading.Event()
children += [start(rank) for rank in range(SIZE)]
started.set()
statuses = [child.wait() for child in children]
ending.acquire()
if finalized.is_set() and "linger" in FLAWS:
    hang()
sys.exit(1 if any(statuses) or (finalized.is_set() and "fail-good-jobs" in FLAWS) else 0)
