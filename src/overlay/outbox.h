/* The messages of a link that the other end has yet to acknowledge. They form one stream of bytes,
 * which a new connection takes up where the acknowledgements stopped. */
#ifndef MDX_OVERLAY_OUTBOX_H
#define MDX_OVERLAY_OUTBOX_H

#include "base/blob.h"
#include "format/message.h"

#include <sys/queue.h>

struct mdx_outgoing {
    STAILQ_ENTRY(mdx_outgoing) next;
    uint64_t offset, size;
    size_t count;
    struct mdx_slice parts[]; /* the header first */
};

/* STAILQ_INIT the queue, and zero the rest. The numbers are offsets in the stream. */
struct mdx_outbox {
    STAILQ_HEAD(, mdx_outgoing) queue;
    struct mdx_outgoing *unsent; /* holds `sent`; NULL at the end */
    uint64_t acknowledged, sent, end;
    uint64_t needed; /* the end of the last message that a round or a request depends on */
};

/* The body is `parts`. Those in a blob are not copied. False without memory. */
MDX_MUST_USE bool mdx_outbox_add(struct mdx_outbox *outbox, struct mdx_message message,
                                 const struct mdx_slice *parts, size_t count);
/* Copies the next unsent bytes, and returns their number. */
size_t mdx_outbox_take(struct mdx_outbox *outbox, uint8_t *room, size_t most);
/* `offset` is at most `end`. */
void mdx_outbox_acknowledge(struct mdx_outbox *outbox, uint64_t offset);
/* All that is not acknowledged is unsent again. */
void mdx_outbox_rewind(struct mdx_outbox *outbox);

#endif
