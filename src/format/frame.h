/* The native protocol between a hub and its clients: a header with five numbers, then a body.
 * Every number in this file is on the wire. */
#ifndef MDX_FORMAT_FRAME_H
#define MDX_FORMAT_FRAME_H

#include "base/span.h"

enum { MDX_FRAME_HEADER = 32, MDX_FRAME_WORDS = 5, MDX_FRAME_VERSION = 1 };

enum mdx_frame_type {
    /* Between a program and its hub. These stay the same in every release. */
    MDX_HELLO = 1,   /* body: the token */
    MDX_WELCOME = 2, /* with the layout's descriptor */
    MDX_ARRIVE = 3,  /* body: records */
    MDX_RESULT = 4,  /* with the table's descriptor, unless the round was empty */
    MDX_FAIL = 5,    /* body: a sentence. From a leader: the launcher failed */
    MDX_ASK = 6,     /* body: a key, NUL, a value */
    MDX_ANSWER = 7,  /* body: the value, or a sentence */
    MDX_ABORT = 8,   /* body: a message */

    /* The same, for a hub that offers MDX_SUBSETS_AND_FETCHES. */
    MDX_SUBSET = 9,    /* body: a name, NUL, the members. Answered by a welcome */
    MDX_WITHDRAW = 10, /* answer the open request now */
    MDX_ABANDON = 11,  /* body: why the rank leaves the job */

    /* Between a hub and its launcher proxies: the processes that hold the launcher's connections.
     */
    MDX_ADMITTED = 16,
    MDX_ROLL_CALL = 17,  /* every rank of the host has joined by now */
    MDX_HOST_RANKS = 18, /* body, for the leader only: the host's registration */
    MDX_NODE_MAP = 19,   /* body: the plan */
    MDX_CARRY = 20,      /* body: the host's bundle */
    MDX_FOLLOW = 21,     /* enter the launcher's barrier */
    MDX_AGAIN = 22,      /* the bundles need one more barrier */
    MDX_GATHERED = 23,   /* body: each host's bundle behind its 64-bit length */
    MDX_EXITED = 24,     /* the rank has ended, or is about to */
    MDX_JOIN = 25,       /* body: what a wrapper knows of its rank, for the supervisor */
    MDX_CONTACT = 26,    /* body: the contact info */
    MDX_FALLBACK = 27,   /* body: the contact info. Go on through the launcher */

    /* Within one installation of the modex program. */
    MDX_START = 32,       /* body: the rank's variables, each ended by NUL; with its PMI socket */
    MDX_STOP = 33,        /* end the rank */
    MDX_END = 34,         /* the wrapper may go */
    MDX_PMIX_CLIENT = 35, /* a rank has opened or closed PMIx */
    MDX_SIGNALLED = 47,   /* from a wrapper: its rank has been asked from outside to end */

    /* For the PMIx helper, whose ranks are processes of any job. */
    MDX_MEET = 40, /* as an ask. body: a name, NUL, runs of members, the host's bytes */
    MDX_JOB = 41,  /* body: a spawned job's hosts, its id, NUL, its description */
    MDX_JOB_GONE = 42,
};

enum mdx_role {
    MDX_ROLE_RANK = 0,       /* a program whose hub was started for it */
    MDX_ROLE_PROXY_RANK = 1, /* a program that is its own launcher proxy */
    MDX_ROLE_WRAPPER = 2,    /* `modex exec`, the parent of a rank and its launcher proxy */
    MDX_ROLE_SUBSET = 4,     /* one more connection of a rank, for one subset */
};

/* In a welcome. */
enum { MDX_SUBSETS_AND_FETCHES = 1 };
enum mdx_transport_kind { MDX_NO_TRANSPORT = 1, MDX_LINKS = 2, MDX_THROUGH_LAUNCHER = 3 };

/* What the other hosts know of a failure. */
enum mdx_reach {
    MDX_UNTOLD = 0,   /* nothing yet; the barrier of this round can still tell them */
    MDX_TOLD = 1,     /* all of it */
    MDX_STRANDED = 2, /* nothing, and our bundle has already left */
};

/* How a wrapper ends. */
enum mdx_ending {
    MDX_END_AS_RANK = 0,    /* as its rank did */
    MDX_END_WITH_CODE = 1,  /* every host knows of the fault */
    MDX_END_BY_ABORT = 2,   /* it must abort the job through the launcher */
    MDX_END_AWAIT_KILL = 3, /* another wrapper does that */
};

struct mdx_frame {
    uint8_t version; /* as read; writing always states our own */
    uint8_t type;
    union {
        uint32_t words[MDX_FRAME_WORDS];
        struct {
            uint32_t rank, role, size, appnum, wants_remark;
        } hello;
        struct {
            uint32_t appnum, offers, transport; /* a hub of release 1.0 leaves the last two 0 */
        } welcome;
        struct {
            uint32_t kind, handle, root, timeout_ms, last_handle;
        } arrive;
        struct {
            uint32_t has_table, ticket;
        } result;
        struct {
            uint32_t status, reach;
        } fail;
        struct {
            uint32_t kind, handle, timeout_ms, rank, ticket; /* the last from the PMIx helper */
        } ask;
        struct {
            uint32_t status, ticket;
        } answer;
        struct {
            uint32_t code, rank;
        } abort;
        struct {
            uint32_t hub_rank;
        } admitted;
        struct {
            uint32_t count, leader;
        } host_ranks;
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
            uint32_t requested; /* as in fault.h; the body is then the fault's text */
        } stop;
        struct {
            uint32_t ending, code;
        } end;
        struct {
            uint32_t rank, open;
        } pmix_client;
        struct {
            uint32_t first, parent;
        } job;
        struct {
            uint32_t to, from, group_low, group_high, number;
        } link; /* see link.h */
    };
    struct mdx_span body;
};

void mdx_frame_header(const struct mdx_frame *frame, uint8_t header[MDX_FRAME_HEADER]);

/* Consumes one whole frame or nothing. `*needed` is the frame's size once its header is in, and
 * the header's size before; a body past `body_max` is refused from its header alone. */
enum mdx_step mdx_frame_step(struct mdx_span *in, uint64_t body_max, struct mdx_frame *frame,
                             size_t *needed);

#endif
