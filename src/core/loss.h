/* Ranks that a job has lost and goes on without. Every host takes the same losses in the same
 * order, and in one order with the results of rounds. So all agree on how each round ends. */
#ifndef MDX_CORE_LOSS_H
#define MDX_CORE_LOSS_H

#include "core/state.h"

/* A rank of this host has gone. It is lost once the transport has put that in order. */
void mdx_loss_report(struct mdx_core *core, struct mdx_rank *rank, const struct mdx_fault *fault);
/* From the transport, in the job's order. Host 0 prints the fault. */
void mdx_loss_take_process(struct mdx_core *core, int process, const struct mdx_fault *fault);
/* The same for every process of the fault's host. */
void mdx_loss_take_host(struct mdx_core *core, const struct mdx_fault *fault);
void mdx_losses_clear(struct mdx_core *core);

static inline size_t mdx_loss_count(const struct mdx_core *core)
{
    return core->losses.list.size / sizeof(struct mdx_loss);
}

/* In the job's order. Valid until the next loss. */
static inline const struct mdx_loss *mdx_loss_at(const struct mdx_core *core, size_t index)
{
    return (const struct mdx_loss *)(const void *)core->losses.list.data + index;
}

static inline bool mdx_is_lost(const struct mdx_core *core, int process)
{
    return mdx_dict_find(&core->losses.processes, mdx_span(&process, sizeof process));
}

static inline bool mdx_host_is_lost(const struct mdx_core *core, int host)
{
    return mdx_dict_find(&core->losses.hosts, mdx_span(&host, sizeof host));
}

/* Of its members. */
int mdx_group_count_lost(const struct mdx_core *core, struct mdx_group *group);
/* Whether it has a member on this host that is not lost. */
bool mdx_group_survives_here(const struct mdx_group *group);
/* Those with a member that is not lost; -1 without memory. */
int mdx_group_count_surviving_hosts(const struct mdx_core *core, struct mdx_group *group);

#endif
