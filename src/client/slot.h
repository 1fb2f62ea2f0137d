/* A rank's side of its hub's board: its slot, and the bulletin. */
#ifndef MDX_CLIENT_SLOT_H
#define MDX_CLIENT_SLOT_H

#include "base/buffer.h"
#include "format/board.h"

#include <modex.h>

struct mdx_rank_slot {
    struct mdx_board_slot *slot; /* NULL without one */
    struct mdx_board_head *head;
    int bulletin;
    int events; /* an epoll: of each new bulletin, and of the rank's own socket */
};

#define MDX_NO_SLOT                  \
    {                                \
        .bulletin = -1, .events = -1 \
    }

/* Borrows `memory`; `own->bulletin` is set already. A rank for which this fails does without. */
void mdx_slot_open(struct mdx_rank_slot *own, int memory, uint32_t offset, int socket);
void mdx_slot_close(struct mdx_rank_slot *own);
/* The parts are a frame that fits. Returns whether the hub must be woken. */
bool mdx_slot_fill(const struct mdx_rank_slot *own, const struct mdx_span *parts, size_t count);
/* Appends the frame that the hub has posted for this rank, if any, and replaces `*passed`. */
MDX_MUST_USE modex_status_t mdx_slot_take(const struct mdx_rank_slot *own, struct mdx_buffer *in,
                                          int *passed);

#endif
