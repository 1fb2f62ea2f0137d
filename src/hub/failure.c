/* What follows a fault: ranks get an error, one host prints it, and the supervisor ends the job. */
#include "hub/hub.h"

#include "base/log.h"
#include "base/wait.h"

#include <stdio.h>

enum {
    AGREE_MS = 500,           /* for the hosts to settle which fault came first */
    AGREE_TIME_OUT_MS = 1200, /* for each host to name its own missing ranks */
    HANDLE_MS = 1500,         /* for ranks to act on an error before they are ended */
};

struct mdx_fault mdx_fault_now(modex_status_t status, bool fatal)
{
    struct mdx_fault fault = {status, 1, fatal, mdx_wall_clock_us(), ""};
    mdx_escape_into(fault.text, sizeof fault.text, mdx_text(mdx_error()));
    return fault;
}

static enum mdx_reach reach(const struct mdx_hub *hub)
{
    if (!hub->members || hub->exchange.carrying ||
        (hub->exchange.closed && hub->layout.host_count > 1))
        return MDX_STRANDED;
    return hub->layout.host_count == 1 ? MDX_TOLD : MDX_UNTOLD;
}

static void set_fault(struct mdx_hub *hub, const struct mdx_fault *fault, enum mdx_reach reached)
{
    hub->failure.fault = *fault;
    hub->failure.reach = reached;
    hub->failure.at = mdx_now_ms();
    mdx_hub_review_soon(hub);
}

void mdx_hub_raise(struct mdx_hub *hub, const struct mdx_fault *fault)
{
    struct mdx_failure *failure = &hub->failure;
    bool worse = hub->config.supervisor && fault->fatal && !failure->fault.fatal;
    if (failure->fault.status != MODEX_OK && !worse)
        return;
    set_fault(hub, fault, reach(hub));
    failure->unprinted = true;
}

void mdx_hub_fail(struct mdx_hub *hub, modex_status_t status)
{
    struct mdx_fault fault = mdx_fault_now(status, false);
    mdx_hub_raise(hub, &fault);
}

void mdx_hub_end_job(struct mdx_hub *hub, modex_status_t status, int exit_code, const char *cause)
{
    mdx_set_error("%s", cause);
    struct mdx_fault fault = mdx_fault_now(status, true);
    fault.exit_code = mdx_exit_code(exit_code);
    mdx_hub_raise(hub, &fault);
}

void mdx_hub_abort(struct mdx_hub *hub, int rank, int code, struct mdx_span message)
{
    mdx_set_abort_error(rank, mdx_hub_host(hub), code, message);
    struct mdx_fault fault = mdx_fault_now(MODEX_PEER_LOST, true);
    fault.exit_code = mdx_exit_code(code);
    mdx_hub_raise(hub, &fault);
}

void mdx_failure_agree(struct mdx_hub *hub, const struct mdx_fault *fault, bool ours)
{
    struct mdx_failure *failure = &hub->failure;
    if (failure->fault.fatal && !fault->fatal)
        return;
    bool fresh = failure->fault.status == MODEX_OK;
    if (fresh && fault->fatal && fault->status == MODEX_TIMED_OUT && hub->config.supervisor)
        mdx_stall_report_ours(hub);
    failure->unprinted = ours && (fresh || failure->unprinted);
    failure->ends_all = fault->fatal;
    set_fault(hub, fault, MDX_TOLD);
}

/* After a death the ranks get no error: each would print it, and hide the one line that counts. */
static void tell_ranks(struct mdx_hub *hub)
{
    const struct mdx_fault *fault = &hub->failure.fault;
    if (hub->config.supervisor && fault->fatal && fault->status == MODEX_PEER_LOST)
        return;
    for (int own = 0; own <= 1; own++) { /* the hub's own rank last, as with a table */
        struct mdx_connection *connection;
        TAILQ_FOREACH (connection, &hub->connections, link)
            if (connection->door->fail && !connection->told &&
                (connection->rank == hub->config.own_rank) == own) {
                connection->told = true;
                hub->failure.ranks_told |= connection->role == MDX_ROLE_RANK;
                connection->door->fail(connection, fault);
            }
    }
}

/* PMI and PMIx clients cannot be trusted to notice an error. */
static void make_fatal_for_foreign_doors(struct mdx_hub *hub)
{
    for (int i = 0; !hub->failure.fault.fatal && i < hub->layout.local_size; i++)
        if (hub->members[i].open[MDX_DOOR_PMI] || hub->members[i].open[MDX_DOOR_PMIX]) {
            hub->failure.fault.fatal = hub->failure.unprinted = true;
            hub->failure.at = hub->now;
        }
}

static void print_once(struct mdx_failure *failure)
{
    if (failure->unprinted)
        mdx_say("%s", failure->fault.text);
    failure->unprinted = false;
}

static void end_the_ranks(struct mdx_hub *hub)
{
    struct mdx_failure *failure = &hub->failure;
    bool timed_out = failure->fault.status == MODEX_TIMED_OUT;
    if (timed_out)
        print_once(failure);
    /* Also where no word can pass: the launcher may be killing us for another host's fault. */
    if (hub->layout.host_count > 1 && failure->reach != MDX_TOLD &&
        !mdx_hub_is_due(hub, failure->at + (timed_out ? AGREE_TIME_OUT_MS : AGREE_MS)))
        return;
    print_once(failure);
    if (failure->ranks_told && failure->fault.status != MODEX_PEER_LOST &&
        hub->departed < hub->layout.local_size && !mdx_hub_is_due(hub, failure->at + HANDLE_MS))
        return;
    failure->stopped = hub->exchange.closed = true;
    hub->config.supervisor->stop(hub->config.supervisor->context, hub);
}

void mdx_failure_review(struct mdx_hub *hub)
{
    struct mdx_failure *failure = &hub->failure;
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    if (failure->fault.status != MODEX_OK)
        tell_ranks(hub);
    if (!supervisor || !hub->members || hub->finished)
        return;
    if (failure->fault.status != MODEX_OK)
        make_fatal_for_foreign_doors(hub);
    if (failure->fault.fatal && !failure->stopped)
        end_the_ranks(hub);
    bool settled = failure->fault.fatal ? failure->stopped
                                        : hub->exchange.closed || hub->layout.host_count == 1;
    hub->finished = settled && hub->departed == hub->layout.local_size;
    if (hub->finished)
        supervisor->finished(supervisor->context, hub);
}
