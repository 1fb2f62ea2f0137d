/* The board: memory that a hub shares with its ranks. It has a head, and a slot for each rank.
 * protocol/board.md has the rules. */
#ifndef MDX_FORMAT_BOARD_H
#define MDX_FORMAT_BOARD_H

#include "format/frame.h"

#include <stdatomic.h>

enum {
    MDX_SLOT_SIZE = 8192,
    MDX_SLOT_BODY_MAX = MDX_SLOT_SIZE - 8 - MDX_FRAME_HEADER,
    MDX_SLOTS_MAX = 4096,
    MDX_BULLETIN_MAX = 2048, /* of a frame with its header */
};

struct mdx_board_head {
    _Atomic uint32_t countdown; /* of arrivals, until the hub wants to be woken */
};

enum mdx_slot_state {
    MDX_SLOT_IDLE,
    MDX_SLOT_ARRIVED,  /* set by the rank: the slot holds a frame */
    MDX_SLOT_BULLETIN, /* set by the hub: the rank's next frame is the bulletin */
    MDX_SLOT_PASSED,   /* set by the hub: its next frame is a result without a table */
};

struct mdx_board_slot {
    _Atomic uint32_t state;
    uint32_t spare;
    uint8_t frame[MDX_FRAME_HEADER + MDX_SLOT_BODY_MAX];
};

_Static_assert(sizeof(struct mdx_board_slot) == MDX_SLOT_SIZE && ATOMIC_INT_LOCK_FREE == 2,
               "a slot has one layout in every process");

/* Whether the rank that has counted down from `before` wakes the hub. Any rank may have damaged the
 * number, so only a plausible one lets it keep quiet. */
static inline bool mdx_board_must_ring(uint32_t before)
{
    return before <= 1 || before > MDX_SLOTS_MAX;
}

#endif
