#include "core/loss.h"

#include "core/blame.h"
#include "core/failure.h"
#include "core/round.h"
#include "core/spawn.h"

#include <stdlib.h>

void mdx_loss_report(struct mdx_core *core, struct mdx_rank *rank, const struct mdx_fault *fault)
{
    if (!rank || rank->standing != MDX_IN_JOB)
        return;
    rank->standing = MDX_LOSS_REPORTED;
    core->changed = true;
    core->transport.ops->lose(core->transport.state, rank->process, fault);
}

static bool add_to(struct mdx_core *core, struct mdx_dict *set, int number)
{
    struct mdx_entry entry = {.key = mdx_span(&number, sizeof number)};
    if (mdx_dict_set(set, entry) != MODEX_OK || core->losses.list.failed)
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
    return mdx_is_healthy(core);
}

/* False if it was lost before. Nobody waits any more for a lost rank to join. */
static bool record(struct mdx_core *core, int process, const struct mdx_fault *fault)
{
    struct mdx_loss loss = {process, fault->kind, fault->ending};
    struct mdx_job *job = mdx_job_of(core, process);
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (mdx_is_lost(core, process))
        return false;
    mdx_write(&core->losses.list, mdx_span(&loss, sizeof loss));
    if (!add_to(core, &core->losses.processes, process))
        return false;
    if (job)
        job->has_losses = true;
    if (job && rank) {
        rank->standing = MDX_LOST;
        rank->lost_unjoined = !rank->joined;
        job->joined += !rank->joined;
        rank->joined = true;
    }
    return true;
}

static void announce(struct mdx_core *core, size_t first, struct mdx_fault fault)
{
    if (core->layout.here == 0 && first < mdx_loss_count(core) &&
        fault.kind != MDX_FAULT_HOST_LEFT) {
        mdx_fault_word(&fault, core);
        mdx_set_error("%s; the job goes on", fault.text);
        core->actions.say(core->actions.context, mdx_error());
    }
    for (size_t end = mdx_loss_count(core); first < end; first++) {
        struct mdx_loss loss = *mdx_loss_at(core, first);
        core->actions.lose(core->actions.context, &loss);
    }
    mdx_round_take_losses(core);
    core->changed = true;
}

void mdx_loss_take_process(struct mdx_core *core, int process, const struct mdx_fault *fault)
{
    if (mdx_is_healthy(core) && record(core, process, fault))
        announce(core, mdx_loss_count(core) - 1, *fault);
}

void mdx_loss_take_host(struct mdx_core *core, const struct mdx_fault *fault)
{
    size_t first = mdx_loss_count(core);
    if (!mdx_is_healthy(core) || !add_to(core, &core->losses.hosts, fault->host))
        return;
    const struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next) {
        bool is_over = job->spawned && job->spawned->state >= MDX_SPAWNED_OVER;
        for (int rank = 0; !is_over && rank < job->size; rank++)
            if (job->hosts[rank] == fault->host)
                record(core, job->first + rank, fault);
    }
    mdx_spawn_lose_host(core, fault->host);
    if (mdx_is_healthy(core))
        announce(core, first, *fault);
}

void mdx_losses_clear(struct mdx_core *core)
{
    mdx_buffer_free(&core->losses.list);
    mdx_dict_clear(&core->losses.processes);
    mdx_dict_clear(&core->losses.hosts);
}

int mdx_group_count_lost(const struct mdx_core *core, struct mdx_group *group)
{
    if (group->losses_counted == mdx_loss_count(core) || !group->local)
        return group->lost;
    group->losses_counted = mdx_loss_count(core);
    group->lost = group->surviving_hosts = 0;
    for (int member = 0; member < group->layout.size; member++)
        group->lost += mdx_is_lost(core, mdx_group_process(group, member));
    return group->lost;
}

bool mdx_group_survives_here(const struct mdx_group *group)
{
    for (int index = 0; index < group->layout.local_size; index++)
        if (group->local[index]->standing != MDX_LOST)
            return true;
    return false;
}

int mdx_group_count_surviving_hosts(const struct mdx_core *core, struct mdx_group *group)
{
    if (mdx_group_count_lost(core, group) == 0)
        return group->layout.host_count;
    if (group->surviving_hosts > 0)
        return group->surviving_hosts;
    bool *is_counted = calloc((size_t)group->layout.host_count, sizeof *is_counted);
    if (!is_counted)
        return -1;
    for (int member = 0; member < group->layout.size; member++) {
        int host = mdx_layout_host_of(&group->layout, member);
        if (!is_counted[host] && !mdx_is_lost(core, mdx_group_process(group, member)))
            group->surviving_hosts += is_counted[host] = true;
    }
    free(is_counted);
    return group->surviving_hosts;
}
