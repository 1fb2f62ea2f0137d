/* The messages between a hub and its PMIx helper. They travel as frames. */
#ifndef MDX_DOOR_PMIX_MESSAGE_H
#define MDX_DOOR_PMIX_MESSAGE_H

#include "format/frame.h"

enum mdx_pmix_message_type {
    /* From the hub. */
    MDX_PMIX_FIRST_JOB = 48, /* with the layout. body: the folder, libpmix's file, a description */
    MDX_PMIX_SPAWNED_JOB,    /* body: its hosts, its id, its description */
    MDX_PMIX_JOB_GONE,
    MDX_PMIX_FENCED, /* with the table, unless it is empty */
    MDX_PMIX_STREAM, /* with what is to be the standard stream that `ticket` numbers */
    MDX_PMIX_LOST,   /* `ticket` has the flags below; `status` is the exit status, or -1 */

    /* From the helper. */
    MDX_PMIX_READY, /* the process may start. body: its variables, each ended by NUL */
    MDX_PMIX_CONNECTED,
    MDX_PMIX_FINALIZED,
    MDX_PMIX_HUNG_UP, /* only in a job that survives */
    MDX_PMIX_ABORTED, /* body: a message */
    MDX_PMIX_FENCE,   /* body: a name, NUL, runs of members, the host's bytes */
    MDX_PMIX_FAILED,  /* body: a sentence */

    /* From either. */
    MDX_PMIX_REQUEST, /* body: as mdx_request_write has it */
    MDX_PMIX_ANSWER,  /* body: the value, or a sentence */
};

enum {
    MDX_PMIX_BY_SIGNAL = 1,
    MDX_PMIX_NEVER_CAME = 2, /* a rank of this host that has not connected */
};

/* In a table, in place of the bytes of a host that did not reach the fence in time. */
#define MDX_PMIX_TIMED_OUT_MARK "modex: this host came too late"

struct mdx_pmix_message {
    enum mdx_pmix_message_type type;
    uint32_t ticket; /* of a fence or a request, which its answer repeats */
    int process;     /* of a job, the first; in the answer to a look-up, the publisher */
    int parent;      /* of a spawned job */
    uint32_t timeout_ms;
    union {
        int status;            /* of an answer, or the exit status of an abort */
        int time_out_is_fatal; /* of a fence */
        int survives;          /* of the first job */
    };
    struct mdx_span body;
};

static inline struct mdx_frame mdx_pmix_frame(struct mdx_pmix_message message)
{
    return (struct mdx_frame){.type = (uint8_t)message.type,
                              .words = {message.ticket, (uint32_t)message.process,
                                        (uint32_t)message.parent, message.timeout_ms,
                                        (uint32_t)message.status},
                              .body = message.body};
}

static inline struct mdx_pmix_message mdx_pmix_message_of(const struct mdx_frame *frame)
{
    const uint32_t *words = frame->words;
    return (struct mdx_pmix_message){(enum mdx_pmix_message_type)frame->type,
                                     words[0],
                                     (int)words[1],
                                     (int)words[2],
                                     words[3],
                                     {(int)words[4]},
                                     frame->body};
}

#endif
