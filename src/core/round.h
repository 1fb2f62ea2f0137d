/* This host's half of each open round: who has arrived, and with which cards. A round goes by its
 * group and its sequence in that group. */
#ifndef MDX_CORE_ROUND_H
#define MDX_CORE_ROUND_H

#include "core/group.h"

struct mdx_arrival {
    int process;
    struct mdx_tag tag;
    struct mdx_span records; /* they bear the process's number in the group */
    uint32_t timeout_ms;     /* 0 for no limit */
    struct mdx_waiter waiter;
    bool goes_on; /* without lost members; otherwise the round fails once there is one */
};

/* A failure is the caller's own and changes nothing. What fails the round is raised as a fault. */
MDX_MUST_USE modex_status_t mdx_round_arrive(struct mdx_core *core, struct mdx_group *group,
                                             const struct mdx_arrival *arrival);
struct mdx_round *mdx_round_find(const struct mdx_core *core, const struct mdx_group *group,
                                 uint32_t sequence);
/* Finds or opens a round that has not completed. NULL without memory, which is a fault. */
struct mdx_round *mdx_round_open(struct mdx_core *core, struct mdx_group *group, uint32_t sequence);
/* Somebody has waited in it since then. */
void mdx_round_start_clock(struct mdx_round *round, int64_t since);
/* From the transport: every host's cards are in. Frees the round, unless the job has failed. */
void mdx_round_complete(struct mdx_core *core, struct mdx_round *round,
                        const struct mdx_bundle *bundles, size_t count);
void mdx_round_free(struct mdx_core *core, struct mdx_round *round);
/* Whether a round with that tag can still take place here, for all that another host says of it. */
bool mdx_round_is_possible(const struct mdx_core *core, struct mdx_group *group,
                           struct mdx_tag tag);
/* Fails the rounds that need a member which has just been lost, and lets the others go on. */
void mdx_round_take_losses(struct mdx_core *core);
/* Hands each round that is full to the transport. */
void mdx_round_progress(struct mdx_core *core);
/* The notes and published cards that a round's handle has. */
struct mdx_scope_id mdx_round_scope(const struct mdx_group *group, struct mdx_tag tag);

static inline bool mdx_round_is_full(const struct mdx_round *round)
{
    return round->arrived > 0 && round->arrived + round->excused == round->group->layout.local_size;
}

/* Whether a rank of this host that has not ended is in it. */
bool mdx_round_has_waiter(const struct mdx_round *round);

/* Sequences wrap round. */
static inline bool mdx_round_is_past(const struct mdx_group *group, uint32_t sequence)
{
    return (int32_t)(sequence - group->completed) < 0;
}

/* Of two processes in different rounds. */
struct mdx_fault mdx_mismatch_fault(const struct mdx_core *core, int process, struct mdx_tag tag,
                                    int other, struct mdx_tag other_tag);

#endif
