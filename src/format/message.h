/* The messages between hubs: a header with each type's own fields, then a body. Every number in
 * this file is on the wire; protocol/links.md specifies them. */
#ifndef MDX_FORMAT_MESSAGE_H
#define MDX_FORMAT_MESSAGE_H

#include "base/span.h"

enum { MDX_MESSAGE_HEADER = 44, MDX_MESSAGE_WORDS = 3 };

enum mdx_message_type {
    /* Wire-up, between neighbours. */
    MDX_MSG_JOIN = 1,      /* body: where the sender takes children of its own */
    MDX_MSG_ADOPTED = 2,   /* the receiver is the sender's child */
    MDX_MSG_REDIRECT = 3,  /* body: where to try in place of the sender, which is full */
    MDX_MSG_REGISTER = 4,  /* body: a registration, on its way to the root */
    MDX_MSG_NODE_MAP = 5,  /* body: the node map. The job uses links */
    MDX_MSG_BARRIER = 6,   /* pass a barrier of the launcher */
    MDX_MSG_PASSED = 7,    /* the sender and all below it have */
    MDX_MSG_FALLBACK = 8,  /* the job uses the launcher */
    MDX_MSG_GIVE_UP = 9,   /* body: a fault that ends the joining */
    MDX_MSG_TIME_OUT = 10, /* for the root: a rank will wait no longer */

    /* Between neighbours, from the node map on. */
    MDX_MSG_ALERT = 16,   /* to all: some rank has ended */
    MDX_MSG_OUTAGE = 17,  /* to all on one side of a link. body: a fault, if the far hub has left */
    MDX_MSG_QUERY = 18,   /* upwards: asks for a sweep. body: a tag, and a subset's members */
    MDX_MSG_SWEEP = 19,   /* downwards, with the same */
    MDX_MSG_FOUND = 20,   /* the answer. body: the missing members, or the earliest fault */
    MDX_MSG_FAULT = 21,   /* upwards. body: a fault */
    MDX_MSG_VERDICT = 22, /* downwards. body: the fault that counts */
    MDX_MSG_VACANT = 23,  /* the sender's ranks have ended. body: the fault, should one be needed;
                           * none once it has spawned ranks again */
    MDX_MSG_DONE = 24,    /* upwards: so have all below it */
    MDX_MSG_END = 25,     /* downwards: so have all */
    MDX_MSG_DEATH =
        26, /* of one of the sender's ranks. body: the fault, should the sender die too */
    MDX_MSG_NUMBERED = 27, /* body: labels, and a message on its way to or from the root */
    MDX_MSG_REJOIN = 28,   /* the first on a new link to the root: the sender has lost its parent */
    MDX_MSG_ASK_STATUS = 30, /* to all, for `modex status` */
    MDX_MSG_STATUS = 31,     /* towards the host that has asked. body: a host's report */

    /* From here on a message has an address, and some round or request depends on it. */
    MDX_MSG_GATHER = 32, /* up the group's tree. body: a tag, and bundles or counts of pieces */
    MDX_MSG_SPREAD = 33, /* down it, with the same */
    MDX_MSG_PIECES = 34, /* of an all-to-all. body: a tag, and a bundle for the receiver's ranks */
    MDX_MSG_REQUEST = 35,
    MDX_MSG_ANSWER = 36,
    MDX_MSG_CALL = 37,     /* body: where the sender waits for a direct link */
    MDX_MSG_RESENT = 38,   /* body: a message that a direct link may not have delivered */
    MDX_MSG_CHUNK = 39,    /* body: the next bytes of a large round's bundles */
    MDX_MSG_RECEIVED = 40, /* up the group's tree: the sender and all below it have every chunk */

    /* Spawned jobs. */
    MDX_MSG_JOB = 48,       /* to all. body: its processes, their hosts and the request */
    MDX_MSG_JOB_READY = 49, /* for the root. body: the sentence about a failure */
    MDX_MSG_JOB_START = 50, /* to all */
    MDX_MSG_JOB_ENDED = 51, /* for the root: the sender's ranks of it have */
    MDX_MSG_JOB_OVER = 52,  /* to all: it has ended, or will not start */

    /* Only within an MDX_MSG_NUMBERED. */
    MDX_MSG_LOST = 56,         /* for the root. body: a fault */
    MDX_MSG_LOSS = 57,         /* to all, with the same */
    MDX_MSG_MOVED = 58,        /* to all: a host is the root's child from now on */
    MDX_MSG_CONTRIBUTION = 59, /* for the root. body: a tag, and a bundle */
    MDX_MSG_RESULT = 60,       /* to those that have contributed. body: the tag, and all bundles */
};

/* As the process of a loss: all on the fault's host. */
#define MDX_WHOLE_HOST UINT32_MAX

/* As `to`: the receiver and every host below it. */
#define MDX_ALL_HOSTS UINT32_MAX

enum mdx_link_state { MDX_LINK_UP, MDX_LINK_SILENT, MDX_LINK_LEFT, MDX_LINK_DEAD };

struct mdx_message {
    uint32_t type;
    uint32_t to, from; /* hosts */
    union {
        uint64_t words[MDX_MESSAGE_WORDS];
        struct {
            uint32_t hub; /* the sender's; in a redirect, the one to try */
        } wire_up;
        struct {
            uint32_t child, state; /* the link goes by the host at its lower end */
            uint64_t age_ms;
        } outage;
        struct {
            uint64_t group;
            uint32_t sequence;
            uint16_t purpose;
            uint8_t fatal;     /* a time-out ends the ranks */
            uint8_t waiting;   /* in the answer: some rank is still in the round */
            uint32_t age_ms;   /* of the wait */
            uint32_t spent_us; /* what the receiver may take; in the answer, what it has taken */
        } sweep;
        struct {
            uint32_t fatal;   /* after a fatal fault, and with the files removed */
            uint32_t partial; /* some host with ranks cannot be told */
            uint32_t jobs;    /* of how many jobs the ranks have ended */
        } end;
        struct {
            uint64_t group;
            uint32_t sequence, witness; /* a process that is in the round */
            uint64_t size;              /* of all chunks */
        } round;
        struct {
            uint32_t ticket, status;
            uint32_t is_routine; /* every job makes it once, so it is no sign of more to come */
        } request;
        struct {
            uint64_t link;
            uint32_t hub;
            uint32_t is_shared; /* the sender has used more than rounds of the whole job */
        } call;
        struct {
            uint64_t offset; /* in the direct link's stream */
        } resent;
        struct {
            uint32_t number, status;
        } job;
        struct {
            uint32_t asker, ticket; /* a host, and its client's number */
        } status;
        struct {
            uint32_t labels;
        } numbered;
        struct {
            uint32_t parent_state, parent_was_vacant;
        } rejoin;
        struct {
            uint32_t process;
        } loss;
        struct {
            uint32_t host;
        } moved;
        struct {
            uint64_t group;
            uint32_t sequence, witness;
            uint32_t lost, hosts; /* members, and hosts that have any other */
        } star;
    };
    struct mdx_span body;
};

static inline bool mdx_message_is_routed(const struct mdx_message *message)
{
    return message->type >= MDX_MSG_GATHER;
}

/* Its sender stays until it is acknowledged. */
static inline bool mdx_message_is_needed(const struct mdx_message *message)
{
    return mdx_message_is_routed(message) || message->type == MDX_MSG_NODE_MAP ||
           message->type == MDX_MSG_FALLBACK;
}

void mdx_message_header(const struct mdx_message *message, uint8_t header[MDX_MESSAGE_HEADER]);
/* Returns the length of the body. */
uint64_t mdx_message_read_header(const uint8_t header[MDX_MESSAGE_HEADER],
                                 struct mdx_message *message);
/* Consumes one whole message or nothing. One past the largest round is refused from its header. */
enum mdx_step mdx_message_step(struct mdx_span *in, struct mdx_message *message);

#endif
