#include "hub/progress.h"

#include "hub/board.h"
#include "hub/connection.h"
#include "hub/state.h"

#include <event2/event.h>

static void set_clock(struct mdx_hub *hub)
{
    hub->core.now = mdx_clock_read(&hub->progress.clock);
    hub->core.now_us = mdx_now_ns() / 1000;
}

static void ask_for_progress(struct mdx_hub *hub)
{
    if (!hub->progress.asked)
        event_active(hub->progress.event, EV_TIMEOUT, 0);
    hub->progress.asked = true;
}

struct mdx_core *mdx_hub_core(struct mdx_hub *hub)
{
    set_clock(hub);
    ask_for_progress(hub);
    return &hub->core;
}

void mdx_hub_fail(struct mdx_hub *hub, modex_status_t status, const char *cause)
{
    if (hub->stage == MDX_HUB_OPEN) {
        mdx_failure_raise_error(mdx_hub_core(hub), status, cause);
        return;
    }
    if (hub->stage != MDX_HUB_FAILED)
        hub->joining.fault = mdx_fault(status, true, "%s", cause);
    hub->stage = MDX_HUB_FAILED;
    if (hub->joining.overlay)
        mdx_overlay_give_up(hub->joining.overlay, &hub->joining.fault);
    ask_for_progress(hub);
}

void mdx_hub_enter_door(struct mdx_hub *hub, int rank, enum mdx_door door)
{
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    struct mdx_core *core = mdx_hub_core(hub);
    if (supervisor && supervisor->refusal) {
        struct mdx_fault fault = mdx_fault(MODEX_NO_LAUNCHER, true, "%s", supervisor->refusal);
        mdx_failure_raise(core, &fault);
    }
    mdx_rank_enter_door(core, rank, door);
}

/* While ranks wait we wake often, to tell time that passes from time for which we are stopped. */
static void wake_at(struct mdx_hub *hub, int64_t due)
{
    bool watched = !TAILQ_EMPTY(&hub->core.rounds) || !TAILQ_EMPTY(&hub->core.requests);
    int64_t ms = due - hub->core.now;
    ms = watched && ms > MDX_WATCH_MS ? MDX_WATCH_MS : ms;
    mdx_clock_rest(&hub->progress.clock, due == MDX_NEVER ? MDX_NEVER : ms);
    if (due != MDX_NEVER)
        evtimer_add(hub->progress.event, (&(struct timeval){ms / 1000, ms % 1000 * 1000}));
}

/* The PMIx server tells of a finalize before it lets the rank go on, but by another way than the
 * rank's end comes. So an end is judged only once all that the server has told is heard. */
static void hear_pmix_server(struct mdx_hub *hub)
{
    struct mdx_connection *server;
    while ((server = mdx_connections_pmix_server(&hub->connections)) &&
           mdx_is_readable(server->stream.fd))
        mdx_stream_read(&server->stream);
}

void mdx_hub_progress(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_hub *hub = context;
    if (hub->stage == MDX_HUB_OPEN) {
        bool by_timer = !hub->progress.asked;
        hub->progress.asked = true; /* this is the turn that the arrivals would ask for */
        set_clock(hub);
        mdx_board_collect(hub, by_timer);
    }
    hub->progress.asked = false;
    if (hub->stage == MDX_HUB_FAILED)
        mdx_connections_fail(&hub->connections, hub->config.own_rank, &hub->joining.fault,
                             MDX_STRANDED);
    if (hub->stage != MDX_HUB_OPEN)
        return;
    if (hub->core.ended > 0)
        hear_pmix_server(hub);
    int64_t due = mdx_core_progress(&hub->core);
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    if (supervisor && supervisor->progressed)
        supervisor->progressed(supervisor->context, hub, &hub->core);
    int64_t next_look = mdx_board_watch(hub);
    /* Adding a timer would cancel a turn that this one has asked for. */
    if (!hub->progress.asked)
        wake_at(hub, next_look < due ? next_look : due);
}
