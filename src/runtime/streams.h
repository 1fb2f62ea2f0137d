/* The standard output and error of the host server of `modex exec`. It has none of its own, and
 * borrows those of a task that still runs, so that a task's pipes close when the task ends. */
#ifndef MDX_RUNTIME_STREAMS_H
#define MDX_RUNTIME_STREAMS_H

#include "door/pmix.h"

struct mdx_streams {
    struct mdx_hub *hub;
    const struct mdx_pmix_door *pmix; /* whose helper writes to them too */
    int lender;                       /* the rank whose wrapper was asked last */
    struct event *on_answer;          /* NULL unless that is still due */
};

/* Does not wait: lines go to the old streams until the new ones have come. */
void mdx_streams_borrow(struct mdx_streams *streams, int rank);
void mdx_streams_close(struct mdx_streams *streams);

/* A wrapper's answer to MDX_LEND_STREAMS. Takes `socket`. */
void mdx_streams_lend(int socket);

#endif
