#include "core/core.h"

#include "core/spawn.h"
#include "core/stall.h"

modex_status_t mdx_core_open(struct mdx_core *core)
{
    TAILQ_INIT(&core->jobs);
    TAILQ_INIT(&core->ranks);
    TAILQ_INIT(&core->rounds);
    TAILQ_INIT(&core->requests);
    core->life = mdx_is_supervised(core) ? MDX_STARTING : MDX_SERVING;
    return mdx_job_add(core, 0, core->layout.size, (const void *)core->layout.host_of);
}

void mdx_core_close(struct mdx_core *core)
{
    if (core->transport.ops && core->transport.ops->free)
        core->transport.ops->free(core->transport.state);
    for (struct mdx_round *round = TAILQ_FIRST(&core->rounds), *later; round; round = later) {
        later = TAILQ_NEXT(round, next);
        mdx_round_free(core, round);
    }
    mdx_request_clear(core);
    mdx_store_clear(&core->store);
    mdx_groups_clear(core);
    mdx_losses_clear(core);
}

/* The order counts: a departure explains more than the stall that it causes. */
int64_t mdx_core_progress(struct mdx_core *core)
{
    do {
        core->changed = false;
        core->next_due = MDX_NEVER;
        mdx_departure_progress(core);
        mdx_request_progress(core, mdx_spawn_ask);
        mdx_round_progress(core);
        mdx_stall_progress(core);
        core->transport.ops->progress(core->transport.state);
        mdx_spawn_progress(core);
        mdx_failure_progress(core);
    } while (core->changed);
    return core->next_due;
}

bool mdx_core_has_failed(const struct mdx_core *core)
{
    if (mdx_is_healthy(core))
        return false;
    bool has_finalized = !mdx_is_supervised(core) && TAILQ_EMPTY(&core->rounds);
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        has_finalized &= !rank->open[MDX_DOOR_NATIVE];
    return !has_finalized;
}

void mdx_core_forget(struct mdx_core *core, const void *client)
{
    struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next)
        for (int index = 0; index < round->group->layout.local_size; index++)
            if (round->places[index].waiter.client == client)
                round->places[index].waiter.client = NULL;
    struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->exiting == client)
            rank->exiting = NULL;
    mdx_request_forget(core, client);
}
