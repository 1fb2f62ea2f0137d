/* The hub's side of PMIx's fences, connects and groups, each of which is one round.
 *
 * A round cannot be taken back, so one that reaches its PMIX_TIMEOUT is completed instead: the
 * hosts that are missing are told to enter it with a mark in place of their bytes. Every host then
 * finds the mark in its table, or none does, and the next fence begins afresh. */
#ifndef MDX_DOOR_COLLECTIVE_H
#define MDX_DOOR_COLLECTIVE_H

#include "door/pmix_message.h"
#include "hub/connection.h"

/* All zero is none. */
struct mdx_collectives {
    LIST_HEAD(, mdx_timed_collective) timed;
    struct {
        uint64_t group;
        uint32_t sequence;
        int64_t at;
    } last_relayed; /* time-out */
};

/* Takes an MDX_PMIX_FENCE of the helper. MODEX_UNSUPPORTED is for the helper to answer with. */
MDX_MUST_USE modex_status_t mdx_collective_enter(struct mdx_collectives *collectives,
                                                 struct mdx_connection *helper,
                                                 const struct mdx_pmix_message *message);
/* Takes the value of another host's MDX_PMIX_TIME_OUT. */
void mdx_collective_time_out(struct mdx_collectives *collectives, struct mdx_connection *helper,
                             struct mdx_span notice);
/* The round with that ticket is complete. */
void mdx_collective_end(struct mdx_collectives *collectives, uint32_t ticket);
void mdx_collectives_clear(struct mdx_collectives *collectives);

#endif
