/* Messages of any size through any uplink. */
#ifndef MDX_LAUNCHER_GATHER_H
#define MDX_LAUNCHER_GATHER_H

#include "format/layout.h"
#include "launcher/uplink.h"

/* Enters the launcher's barrier, after finishing any earlier one. Every rank must. */
MDX_MUST_USE modex_status_t mdx_barrier_enter(struct mdx_uplink *uplink, struct mdx_wait *wait);
/* Does nothing outside a barrier. */
MDX_MUST_USE modex_status_t mdx_barrier_finish(struct mdx_uplink *uplink, struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait);
/* While joining: as finish, but sure that every rank has entered, also where barriers are lazy. */
MDX_MUST_USE modex_status_t mdx_pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_barrier_timed_out(int size);

/* Publishes a short message under the current sequence number, for after the next barrier. */
MDX_MUST_USE modex_status_t mdx_publish(struct mdx_uplink *uplink, struct mdx_span message,
                                        struct mdx_wait *wait);
/* Appends what `sender` published. */
MDX_MUST_USE modex_status_t mdx_collect(struct mdx_uplink *uplink, int sender, uint64_t most,
                                        struct mdx_buffer *out, struct mdx_wait *wait);

struct mdx_gather {
    const struct mdx_layout *layout;
    uint64_t total_max;
    /* Called before each barrier but the first, which the host's other ranks must enter too. */
    modex_status_t (*again)(void *context);
    void *context;
};

/* The allgather among the hosts' leaders. Appends each host's message behind its 64-bit length,
 * and moves on to the next sequence number. */
MDX_MUST_USE modex_status_t mdx_gather(struct mdx_uplink *uplink, const struct mdx_gather *how,
                                       struct mdx_span mine, struct mdx_buffer *all,
                                       struct mdx_wait *wait);

#endif
