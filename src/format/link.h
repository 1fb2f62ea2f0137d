/* The messages between hubs. They are frames, with these types and numbers. */
#ifndef MDX_FORMAT_LINK_H
#define MDX_FORMAT_LINK_H

#include "format/frame.h"

/* These numbers are on the wire. */
enum mdx_link_message {
    /* While the tree grows; between neighbours. */
    MDX_LINK_JOIN = 64,     /* body: where the sender takes children of its own */
    MDX_LINK_ADOPTED = 65,  /* the receiver is the sender's child */
    MDX_LINK_REDIRECT = 66, /* body: where to try in place of the sender, which is full */
    MDX_LINK_REGISTER = 67, /* body: a registration, on its way to the root */
    MDX_LINK_PLAN = 68,     /* body: the plan. The job uses links */
    MDX_LINK_FALLBACK = 69, /* the job uses the launcher */
    MDX_LINK_GIVE_UP = 70,  /* body: a fault that ends the joining */
    MDX_LINK_TIME_OUT = 71, /* for the root: a rank will wait no longer */

    /* For links outside the tree. */
    MDX_LINK_CALL = 72,   /* body: where the sender waits for the receiver to connect */
    MDX_LINK_DIRECT = 73, /* opens such a link; the number is 1 in the answer */

    /* Rounds. The body is a tag, a witness and bundles. */
    MDX_LINK_GATHER = 80, /* towards the coordinator */
    MDX_LINK_SPREAD = 81, /* from it */
    MDX_LINK_PIECES = 82, /* of an all-to-all, for the receiver's ranks */

    /* Stalls. */
    MDX_LINK_INQUIRE = 84, /* body: an inquiry, for the coordinator */
    MDX_LINK_ROLL = 85,    /* body: the same, from it to each host of the group */
    MDX_LINK_ABSENT = 86,  /* body: its purpose, and the members that are not in the round */

    /* Names, and cards on demand. */
    MDX_LINK_REQUEST = 88,
    MDX_LINK_ANSWER = 89,

    /* Spawned jobs, by their number. */
    MDX_LINK_JOB = 90,       /* to all. body: its processes, their hosts and the request */
    MDX_LINK_JOB_READY = 91, /* for the root. The group is a status, and the body its sentence */
    MDX_LINK_JOB_START = 92, /* to all */
    MDX_LINK_JOB_ENDED = 93, /* for the root: the sender's ranks of it have */
    MDX_LINK_JOB_OVER = 94,  /* to all: it has ended, or will not start */

    /* The job's end. */
    MDX_LINK_FAULT = 96,   /* body: a fault, for the root */
    MDX_LINK_AGREED = 97,  /* body: the fault that counts */
    MDX_LINK_LEFT = 98,    /* a rank below the sender has ended */
    MDX_LINK_CLOSING = 99, /* some rank has ended */
    MDX_LINK_DONE = 100,   /* every rank below the sender has ended */
    MDX_LINK_END = 101,    /* every rank has */
};

/* As `to`: the receiver and every host below it. */
#define MDX_ALL_HOSTS UINT32_MAX

static inline uint64_t mdx_link_group(const struct mdx_frame *frame)
{
    return (uint64_t)frame->link.group_high << 32 | frame->link.group_low;
}

static inline struct mdx_frame mdx_link_frame(enum mdx_link_message type, uint64_t group,
                                              uint32_t number)
{
    return (struct mdx_frame){
        .type = (uint8_t)type,
        .link = {.group_low = (uint32_t)group, .group_high = (uint32_t)(group >> 32), number}};
}

#endif
