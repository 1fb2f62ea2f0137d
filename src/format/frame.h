/* The native protocol between a hub and its clients: a header with five numbers, then a body.
 * Every number in this file is on the wire. */
#ifndef MDX_FORMAT_FRAME_H
#define MDX_FORMAT_FRAME_H

#include "base/span.h"

enum { MDX_FRAME_HEADER = 32, MDX_FRAME_WORDS = 5, MDX_FRAME_VERSION = 2 };

/* For a hub and a client of different versions. Set for "modex exec", the variable would apply to
 * that too. */
#define MDX_OTHER_DOOR_CURE "start it as \"env MODEX_BACKEND=pmi1 PROGRAM\""

enum mdx_frame_type {
    /* These two keep their numbers, and FAIL its fields, so that any release can read a refusal. */
    MDX_HELLO = 1, /* body: the token */
    MDX_FAIL = 5,  /* from the hub. body: a sentence */

    /* Between a program and its hub. */
    MDX_WELCOME = 2,         /* with the layout's descriptor */
    MDX_ARRIVE = 3,          /* body: records */
    MDX_RESULT = 4,          /* with the table's descriptor, unless the round was empty */
    MDX_REQUEST = 6,         /* body: a key, NUL, a value */
    MDX_ANSWER = 7,          /* body: the value, or a sentence */
    MDX_ABORT = 8,           /* body: a message */
    MDX_SUBSET = 9,          /* body: a name, NUL, the members. Answered by a welcome */
    MDX_WITHDRAW = 10,       /* answer the open request now */
    MDX_ABANDON = 11,        /* body: why the rank leaves the job */
    MDX_SPAWN_JOB = 12,      /* body: a spawn request. Gets an answer */
    MDX_ARRIVE_BY_FILE = 13, /* as MDX_ARRIVE, with the records in a sealed descriptor */
    MDX_EXITING = 14,        /* with a handle open. Gets a result once all ranks have ended */

    /* Where the job survives losses. */
    MDX_ROUND_FAILED = 100, /* in place of a result: it needs a lost rank. body: a sentence */
    MDX_WATCH = 101,        /* a watcher's first. body: ranks of its job, or none for all */
    MDX_NEWS = 102,         /* from the hub: one of those is lost, and has not been listed */
    MDX_LIST_LOST = 103,    /* gets an answer: their places among those, in the order of loss */

    /* The board. */
    MDX_BULLETIN = 40, /* from the hub, with the bulletin's socket */
    MDX_SLOT = 41,     /* from the hub, with the board's memory */
    MDX_RING = 42,     /* from a rank: look at the board */

    /* Joining. From a launcher proxy, a process that holds a connection to the launcher: */
    MDX_JOIN = 15,           /* body: what a wrapper knows of its rank, for the supervisor */
    MDX_CONTACT = 16,        /* body: the contact info that it has found */
    MDX_BARRIER_PASSED = 17, /* answers MDX_PASS_BARRIER */
    MDX_NODE_MAP = 18,       /* from the leader, after MDX_FALLBACK. body: every registration */
    MDX_JOIN_TIMED_OUT = 19, /* body: a sentence, for a hub that knows no better */
    MDX_PROXY_FAILED = 20,   /* at any time. body: a sentence */
    /* The hub's orders: */
    MDX_ADMITTED = 21,        /* the hub counts on this rank from now on */
    MDX_PUBLISH_CONTACT = 22, /* to rank 0. body: the contact info */
    MDX_FIND_ROOT = 23,       /* to the elected rank: answer with MDX_CONTACT */
    MDX_STOP_SEARCH = 24,     /* rank 0 is on this host */
    MDX_MOVE = 25,            /* to the host's other hub. body: the job's identity */
    MDX_PASS_BARRIER = 26,    /* one of the launcher's */
    MDX_FALLBACK = 27,        /* body, for the leader only: the host's registration */

    /* The launcher transport. */
    MDX_CARRY = 28,            /* body: the host's bundle */
    MDX_FOLLOW = 29,           /* enter the launcher's barrier */
    MDX_AGAIN = 30,            /* the bundles need one more barrier */
    MDX_GATHERED = 31,         /* body: each host's bundle behind its 64-bit length */
    MDX_LAUNCHER_REQUEST = 36, /* to the leader, as MDX_REQUEST */
    MDX_LAUNCHER_ANSWER = 37,  /* as MDX_ANSWER */

    /* Within one installation of the modex program. */
    MDX_START = 32,        /* body: the rank's variables, each ended by NUL; with its PMI socket */
    MDX_STOP = 33,         /* end the rank */
    MDX_END = 34,          /* the wrapper may go */
    MDX_EXITED = 38,       /* from a wrapper: its rank has ended. body: why it could not start */
    MDX_LEND_STREAMS = 39, /* to a wrapper, with a descriptor */
    MDX_SIGNALLED = 47,    /* from a wrapper: its rank has been asked from outside to end */
    MDX_STARTED = 60,      /* from a wrapper: its rank's process exists */

    /* Between `modex status` and a hub; see status.h. */
    MDX_ASK_STATUS = 61, /* in place of a hello */
    MDX_STATUS = 62,     /* body: a host's report. The first comes with the layout's descriptor */
};

/* A hub of version 1 checks no version, but refuses these numbers. */
enum mdx_role {
    MDX_ROLE_RANK = 5,       /* a program whose hub was started for it */
    MDX_ROLE_PROXY_RANK = 6, /* a program that is its own launcher proxy */
    MDX_ROLE_WRAPPER = 7,    /* `modex exec`, the parent of a rank and its launcher proxy */
    MDX_ROLE_SUBSET = 8,     /* one more connection of a rank, for one subset */
    MDX_ROLE_SPAWN = 9,      /* one more connection of a rank, for MDX_SPAWN_JOB */
    MDX_ROLE_WATCHER = 10,   /* one more connection of a rank, for the losses of one handle */
};

enum mdx_transport_kind { MDX_NO_TRANSPORT = 1, MDX_LINKS = 2, MDX_THROUGH_LAUNCHER = 3 };

/* What the other hosts know of a failure. */
enum mdx_reach {
    MDX_UNTOLD = 0,   /* nothing yet; the barrier of this round can still tell them */
    MDX_TOLD = 1,     /* all of it */
    MDX_STRANDED = 2, /* nothing, and our bundle has already left */
};

struct mdx_frame {
    uint8_t version; /* as read; writing always states our own */
    uint8_t type;
    union {
        uint32_t words[MDX_FRAME_WORDS];
        struct {
            uint32_t rank, role, size, appnum, wants_slot;
        } hello;
        struct {
            uint32_t offset;
        } slot;
        struct {
            uint32_t appnum, transport;
            uint32_t needs_barriers; /* the client takes part in the launcher's barriers */
            uint32_t survives;
        } welcome;
        struct {
            uint32_t kind, handle, root, timeout_ms, last_handle;
        } arrive;
        struct {
            uint32_t has_table;
            uint32_t lost, sequence; /* for a shrink: its lost members, and which one it is */
        } result;
        struct {
            uint32_t status, reach;
        } fail;
        struct {
            uint32_t kind, handle, timeout_ms, rank;
        } request;
        struct {
            uint32_t status;
        } answer;
        struct {
            uint32_t code, rank;
        } abort;
        struct {
            uint32_t hub_rank;
        } admitted;
        struct {
            uint32_t last_try; /* a rank of the host has timed out */
        } find_root;
        struct {
            uint32_t local_size, leader, sequence; /* the last is that of the first keys */
        } fallback;
        struct {
            uint32_t last; /* hand it to the launcher and wait for nothing */
        } carry;
        struct {
            uint32_t code, signal;
        } exited;
        struct {
            uint32_t rank;
        } start;
        struct {
            uint32_t rank, pid;
        } started;
        struct {
            uint32_t ticket;
        } status;
        struct {
            uint32_t requested; /* as in fault.h; the body is then the fault's text */
        } stop;
        struct {
            uint32_t ending, code;
        } end;
    };
    struct mdx_span body;
};

void mdx_frame_header(const struct mdx_frame *frame, uint8_t header[MDX_FRAME_HEADER]);

/* Consumes one whole frame or nothing. `*needed` is the frame's size once its header is in, and
 * the header's size before; a body past `body_max` is refused from its header alone. */
enum mdx_step mdx_frame_step(struct mdx_span *in, uint64_t body_max, struct mdx_frame *frame,
                             size_t *needed);

#endif
