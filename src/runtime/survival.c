#include "runtime/survival.h"

#include "core/loss.h"

/* Then nobody has gone on, and the job is no success. */
static bool all_were_killed(const struct mdx_core *core)
{
    int killed = 0;
    for (size_t i = 0; i < mdx_loss_count(core); i++) {
        const struct mdx_loss *loss = mdx_loss_at(core, i);
        killed += loss->process < core->layout.size && (loss->ending.signal || !loss->ending.known);
    }
    return killed == core->layout.size;
}

/* A rank that has never joined may be any program, and so its death counts. mpirun also overlooks
 * a death after finalize, which is no loss. */
bool mdx_loss_is_overlooked(const struct mdx_core *core, const struct mdx_rank *rank)
{
    if (!rank->ending.signal || rank->open[MDX_DOOR_PMI])
        return false;
    if (rank->standing == MDX_IN_JOB)
        return rank->finalized_pmix && !rank->signalled && !core->failure.fault.fatal;
    return rank->joined && !rank->lost_unjoined && !all_were_killed(core);
}

int mdx_survival_status(const struct mdx_core *core, const struct mdx_job *job)
{
    int status = 0;
    for (int index = 0; status == 0 && index < job->local_size; index++)
        if (!mdx_loss_is_overlooked(core, &job->ranks[index]))
            status = mdx_ending_status(job->ranks[index].ending);
    return status;
}
