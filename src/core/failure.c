#include "core/failure.h"

#include "base/limits.h"
#include "core/blame.h"

#include <signal.h>

void mdx_failure_raise(struct mdx_core *core, const struct mdx_fault *fault)
{
    struct mdx_failure *failure = &core->failure;
    bool worse = mdx_is_supervised(core) && fault->fatal && !failure->fault.fatal;
    struct mdx_fault raised = *fault;
    if (!raised.latest_us)
        raised.earliest_us = raised.latest_us = core->now_us;
    bool is_first = failure->state == MDX_HEALTHY || worse;
    if (!is_first && (failure->state != MDX_REPORTED || (failure->fault.fatal && !fault->fatal) ||
                      !mdx_fault_precedes(&raised, &failure->fault)))
        return;
    mdx_fault_word(&raised, core);
    failure->fault = raised;
    if (!is_first)
        return;
    failure->state = MDX_REPORTED;
    failure->at = core->now;
    core->changed = true;
    core->transport.ops->report(core->transport.state, &failure->fault);
}

void mdx_failure_raise_error(struct mdx_core *core, modex_status_t status, const char *cause)
{
    struct mdx_fault fault = mdx_fault(status, false, "%s", cause);
    mdx_failure_raise(core, &fault);
}

void mdx_failure_settle(struct mdx_core *core, const struct mdx_fault *fault, bool ours,
                        enum mdx_reach reach)
{
    struct mdx_failure *failure = &core->failure;
    if ((mdx_is_supervised(core) && failure->fault.fatal && !fault->fatal) ||
        core->life >= MDX_STOPPING)
        return;
    failure->unprinted =
        ours && (failure->state != MDX_SETTLED || failure->unprinted || !failure->fault.fatal);
    failure->state = MDX_SETTLED;
    failure->fault = *fault;
    mdx_fault_word(&failure->fault, core);
    if (!fault->fatal)
        memcpy(failure->error, failure->fault.text, sizeof failure->error);
    failure->reach = reach;
    failure->at = core->now;
    core->changed = true;
}

/* PMI and PMIx clients cannot be trusted to notice an error. */
static void make_fatal_for_foreign_doors(struct mdx_core *core)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (!core->failure.fault.fatal && (rank->open[MDX_DOOR_PMI] || rank->open[MDX_DOOR_PMIX])) {
            struct mdx_fault fault = core->failure.fault;
            fault.fatal = true;
            mdx_failure_raise(core, &fault);
        }
}

static void print_once(struct mdx_core *core)
{
    if (core->failure.unprinted && core->failure.fault.kind != MDX_FAULT_RANK_SIGNALLED)
        core->actions.say(core->actions.context, core->failure.fault.text);
    core->failure.unprinted = false;
}

static void enter(struct mdx_core *core, enum mdx_life life)
{
    core->life = life;
    core->changed = true;
    core->actions.enter(core->actions.context, life);
}

static bool may_be_request(const struct mdx_fault *fault)
{
    int signal = fault->kind == MDX_FAULT_RANK_ENDED ? fault->ending.signal : 0;
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM ||
           signal == SIGUSR1 || signal == SIGUSR2;
}

/* A launcher signals its processes one by one, so a rank may die before its parent has the signal.
 * The rank's end has been reported with its true time; only the blame waits. */
static bool is_cause_clear(struct mdx_core *core)
{
    struct mdx_fault *fault = &core->failure.fault;
    const struct mdx_rank *rank;
    if (!may_be_request(fault))
        return true;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->signalled) {
            fault->kind = MDX_FAULT_RANK_SIGNALLED;
            mdx_fault_word(fault, core);
            return true;
        }
    return mdx_is_due(core, core->failure.at + MDX_SIGNAL_MS);
}

static void stop_ranks(struct mdx_core *core)
{
    const struct mdx_failure *failure = &core->failure;
    bool timed_out = failure->fault.status == MODEX_TIMED_OUT;
    if (!is_cause_clear(core))
        return;
    if (timed_out)
        print_once(core);
    if (failure->reach != MDX_TOLD &&
        !mdx_is_due(core, failure->at + (timed_out ? MDX_UNTOLD_TIME_OUT_MS : MDX_UNTOLD_MS)))
        return;
    print_once(core);
    if (!failure->ranks_told || failure->fault.status == MODEX_PEER_LOST ||
        core->ended == core->rank_count || mdx_is_due(core, failure->at + MDX_HANDLE_MS))
        enter(core, MDX_STOPPING);
}

static void act_on_fault(struct mdx_core *core)
{
    struct mdx_failure *failure = &core->failure;
    bool ends_ranks = mdx_is_supervised(core) && failure->fault.fatal;
    /* After a death the ranks get no error: each would print it, and hide the line that counts. */
    if (!ends_ranks || failure->fault.status != MODEX_PEER_LOST)
        failure->ranks_told |=
            core->actions.fail(core->actions.context, &failure->fault, failure->reach);
    if (ends_ranks && core->life < MDX_STOPPING)
        stop_ranks(core);
    else if (mdx_is_supervised(core) && core->life < MDX_STOPPING)
        make_fatal_for_foreign_doors(core);
}

void mdx_failure_progress(struct mdx_core *core)
{
    if (core->failure.state == MDX_SETTLED)
        act_on_fault(core);
    if (core->ended < core->rank_count || core->life == MDX_FINISHED ||
        (core->failure.state == MDX_REPORTED && core->life < MDX_STOPPING))
        return;
    bool doomed = mdx_is_supervised(core) && core->failure.fault.fatal;
    if (core->life == MDX_STOPPING)
        enter(core, MDX_STOPPED);
    else if (core->released && (!doomed || core->life == MDX_STOPPED))
        enter(core, MDX_FINISHED);
}
