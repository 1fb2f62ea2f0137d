#include "fallback/launcher.h"

#include "base/limits.h"
#include "base/log.h"
#include "core/core.h"
#include "core/stall.h"
#include "fallback/outcome.h"

#include <stdlib.h>

enum {
    STEADY_POLLS = 8,
    POLL_SHARE = 64, /* of the time since the last round, which keeps a long job's polls few */
};

enum barrier_state {
    IDLE,
    CARRYING_ROUND,
    CARRYING_POLL,
    CARRYING_FAULT,
    CARRYING_LEAVE,
    CLOSED, /* there will be no more barriers */
};

struct launcher {
    struct mdx_core *core;
    struct mdx_proxies proxies;
    enum barrier_state state;
    uint32_t number; /* of the next exchange of bundles */
    int64_t last_at, last_at_us;
    int64_t last_round_at;
    bool holds_fault; /* until the other hosts have it; it has been printed */
    unsigned polls;   /* since the last round */
    bool share_clock; /* the next bundle tells how long we have waited */
    uint32_t asked;   /* the number of the request that the leader has, or 0 */
    struct mdx_codec codec;
    /* Where a task has failed, and the barriers have been given up to let it go: */
    struct mdx_fault failed_task; /* not fatal until then */
    int failed_host;
    int64_t missed_since; /* when a round here began to need it, or 0 */
};

static struct mdx_round *next_round(const struct launcher *launcher)
{
    const struct mdx_group *world = TAILQ_FIRST(&launcher->core->jobs)->world;
    return mdx_round_find(launcher->core, world, world->completed);
}

static bool clock_is_shared(const struct launcher *launcher)
{
    const struct mdx_round *round = next_round(launcher);
    return round && round->awaited_elsewhere;
}

static void send_follow(const struct launcher *launcher, int first)
{
    for (int index = first; index < launcher->core->layout.local_size; index++)
        launcher->proxies.send(launcher->proxies.context, index,
                               &(struct mdx_frame){.type = MDX_FOLLOW});
}

/* Ranks enter the launcher's barrier by themselves as they arrive; wrappers must be told. */
static void carry(struct launcher *launcher, enum barrier_state state, struct mdx_bundle head,
                  struct mdx_span payload)
{
    struct mdx_core *core = launcher->core;
    struct mdx_buffer bundle = {0};
    head.number = launcher->number;
    modex_status_t status = mdx_bundle_write(&bundle, &head, payload, &launcher->codec);
    bool last = state == CARRYING_FAULT && !mdx_is_supervised(core);
    if (status == MODEX_OK) {
        mdx_trace("exchange %u: %zu bytes leave this host as %zu", head.number, payload.size,
                  bundle.size);
        struct mdx_frame frame = {
            .type = MDX_CARRY, .carry = {last}, .body = mdx_buffer_span(&bundle)};
        bool sent = launcher->proxies.send(launcher->proxies.context, 0, &frame);
        launcher->state = sent && !last ? state : CLOSED;
        if (sent && mdx_is_supervised(core))
            send_follow(launcher, 1);
    } else {
        launcher->state = state == CARRYING_FAULT ? CLOSED : IDLE;
        mdx_failure_raise_error(core, status, mdx_error());
    }
    mdx_buffer_free(&bundle);
}

static void carry_fault(struct launcher *launcher, enum barrier_state state,
                        const struct mdx_fault *fault)
{
    uint8_t room[MDX_FAULT_MAX];
    /* All hosts leave a barrier at about one time, so that stands in for a common clock. */
    carry(launcher, state,
          (struct mdx_bundle){.tag.kind = state == CARRYING_LEAVE ? MDX_LEAVE : MDX_FAULT},
          mdx_fault_pack(fault, launcher->last_at_us, room));
}

static void carry_poll(struct launcher *launcher)
{
    const struct mdx_round *round = next_round(launcher);
    int64_t waited = round && round->stall.since ? launcher->core->now - round->stall.since + 1 : 0;
    launcher->share_clock = false;
    carry(launcher, CARRYING_POLL,
          (struct mdx_bundle){.tag.kind = MDX_PENDING, .count = (uint32_t)waited},
          mdx_span(NULL, 0));
}

/* Slurm gives a PMIx fence up after a while, and hangs a host that enters it later. So a barrier
 * that the job can do without must come well within that time of the last one. */
static int64_t optional_barrier_window(const struct launcher *launcher)
{
    uint32_t limit = launcher->proxies.barrier_limit_ms;
    return limit ? limit - limit / 10 : INT64_MAX / 2;
}

/* A host whose ranks all stall cannot know that others wait for them, so wrappers poll each other.
 * They do it ever more rarely, since a launcher keeps every key and a job may run for days. */
static bool poll_is_due(struct launcher *launcher)
{
    const struct mdx_settings *settings = &launcher->core->settings;
    uint32_t patience = settings->timeout_ms;
    if (patience == 0 || (settings->stall_ms > 0 && settings->stall_ms < patience))
        patience = settings->stall_ms;
    if (!mdx_is_supervised(launcher->core) || patience == 0 || clock_is_shared(launcher))
        return false;
    unsigned polls = launcher->polls;
    int64_t interval = (int64_t)mdx_max(patience / 2, MDX_SHORTEST_POLL_MS)
                       << (polls < STEADY_POLLS ? 0 : mdx_min(polls - STEADY_POLLS + 1, 24));
    return interval < optional_barrier_window(launcher) &&
           mdx_is_due(launcher->core, launcher->last_at + interval);
}

/* A task that has failed cannot go before the other hosts know that there will be no more barriers,
 * which they learn only in one. So wrappers never stop polling. Where a round waits, such an end is
 * a fault and takes the launcher's abort, unless --grace is to leave the ranks their time. */
static bool failure_poll_is_due(struct launcher *launcher)
{
    struct mdx_core *core = launcher->core;
    int64_t interval = MDX_POLL_MS + (launcher->last_at - launcher->last_round_at) / POLL_SHARE;
    int64_t most = optional_barrier_window(launcher) / 2;
    return mdx_is_supervised(core) && (core->settings.has_grace || !clock_is_shared(launcher)) &&
           mdx_is_due(core, launcher->last_at + (interval < most ? interval : most));
}

/* One departure rules out any further round. Ranks, unlike wrappers, cannot enter a barrier before
 * they exit, so they must all be there. */
static bool is_leaving(const struct mdx_core *core)
{
    return core->ended >= (mdx_is_supervised(core) ? 1 : core->rank_count);
}

static void end_well(struct launcher *launcher)
{
    launcher->state = CLOSED;
    mdx_core_release(launcher->core);
}

static void leave(struct launcher *launcher)
{
    if (launcher->core->now - launcher->last_at < optional_barrier_window(launcher)) {
        struct mdx_fault cause = mdx_departure_fault(launcher->core);
        carry_fault(launcher, CARRYING_LEAVE, &cause);
    } else {
        end_well(launcher);
    }
}

static void carry_what_is_due(struct launcher *launcher)
{
    struct mdx_core *core = launcher->core;
    const struct mdx_round *round = next_round(launcher);
    if (!mdx_is_healthy(core))
        carry_fault(launcher, CARRYING_FAULT, &core->failure.fault);
    else if (core->life == MDX_STARTING)
        return; /* the order to start would interrupt the leader */
    else if (round && round->state == MDX_ROUND_CONTRIBUTED && !launcher->share_clock)
        carry(launcher, CARRYING_ROUND,
              (struct mdx_bundle){.tag = round->tag, .count = round->shared.count},
              mdx_buffer_span(&round->shared.bytes));
    else if (is_leaving(core))
        leave(launcher);
    else if (launcher->share_clock || poll_is_due(launcher) || failure_poll_is_due(launcher))
        carry_poll(launcher);
}

/* No barrier is left to agree on who speaks, so most hosts give two others a head start. */
static void miss_failed_task(struct launcher *launcher)
{
    struct mdx_core *core = launcher->core;
    const struct mdx_round *round = next_round(launcher);
    if (!launcher->missed_since && round && mdx_round_has_waiter(round))
        launcher->missed_since = core->now;
    int turn = core->layout.here == (launcher->failed_host == 0) ? 1 : 2;
    if (launcher->missed_since &&
        mdx_is_due(core, launcher->missed_since + (int64_t)turn * MDX_HEAD_START_MS))
        mdx_failure_raise(core, &launcher->failed_task);
}

static void progress(void *context)
{
    struct launcher *launcher = context;
    struct mdx_core *core = launcher->core;
    uint32_t limit = launcher->proxies.barrier_limit_ms;
    if (launcher->state == CARRYING_LEAVE && limit && core->ended == core->rank_count &&
        mdx_is_due(core, launcher->last_at + limit + MDX_LAUNCHER_MS))
        end_well(launcher);
    if (core->life >= MDX_STOPPING)
        launcher->state = CLOSED;
    if (launcher->state == IDLE)
        carry_what_is_due(launcher);
    if (launcher->failed_task.fatal && mdx_is_healthy(core))
        miss_failed_task(launcher);
    if (launcher->state == CLOSED && core->failure.state == MDX_REPORTED)
        mdx_failure_settle(core, &core->failure.fault, !launcher->holds_fault, MDX_STRANDED);
    if (launcher->state == CLOSED && mdx_is_supervised(core))
        mdx_core_release(core);
}

/* It goes out with the next progress, like any other bundle. */
static void contribute(void *launcher, struct mdx_round *round)
{
    (void)launcher, (void)round;
}

/* Without a rank's proxy, the launcher's barrier can carry no word to the other hosts. */
static void report(void *context, const struct mdx_fault *fault)
{
    struct launcher *launcher = context;
    struct mdx_core *core = launcher->core;
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->state == MDX_RANK_ENDED && !rank->ending.known)
            launcher->state = CLOSED;
    launcher->holds_fault = core->settings.has_grace && fault->fatal &&
                            fault->kind != MDX_FAULT_RANK_SIGNALLED && launcher->state != CLOSED;
    if (launcher->holds_fault)
        core->actions.say(core->actions.context, fault->text);
    else
        mdx_failure_settle(core, fault, true, launcher->state == IDLE ? MDX_UNTOLD : MDX_STRANDED);
}

static struct mdx_fault blame_another_host(const struct mdx_core *core,
                                           const struct mdx_stall_report *report)
{
    struct mdx_buffer who = {0};
    mdx_printf(&who, "a rank on %s",
               core->layout.host_count == 2 ? mdx_core_host_name(core, 1 - core->layout.here)
                                            : "another host");
    struct mdx_fault fault = mdx_stall_fault(core, report, mdx_buffer_span(&who));
    mdx_buffer_free(&who);
    return fault;
}

/* Where the missing rank's host may not know of the wait, the first two hosts speak up, later:
 * one of them may be that host. */
static void watch(void *context, struct mdx_round *round)
{
    struct mdx_core *core = ((struct launcher *)context)->core;
    struct mdx_stall_report report;
    if (!mdx_round_is_full(round)) {
        mdx_stall_watch_here(core, round);
        return;
    }
    int64_t deadline = mdx_stall_due(core, round, MDX_FOR_TIME_OUT, &report);
    if (deadline != MDX_NEVER &&
        mdx_is_due(core, deadline + (mdx_is_supervised(core) ? MDX_HEAD_START_MS : 0))) {
        struct mdx_fault fault = blame_another_host(core, &report);
        mdx_failure_raise(core, &fault);
        return;
    }
    deadline = mdx_stall_due(core, round, MDX_FOR_NOTICE, &report);
    if (deadline != MDX_NEVER && !round->stall.noticed && !round->awaited_elsewhere &&
        core->layout.here < 2 && mdx_is_due(core, deadline + core->settings.stall_ms)) {
        round->stall.noticed = true;
        core->actions.say(core->actions.context, blame_another_host(core, &report).text);
    }
}

/* Another host has timed out: adds this host's missing ranks to the report. */
static void name_own_missing(const struct launcher *launcher)
{
    struct mdx_core *core = launcher->core;
    struct mdx_group *world = TAILQ_FIRST(&core->jobs)->world;
    struct mdx_round *round = mdx_round_open(core, world, world->completed);
    struct mdx_buffer missing = {0};
    struct mdx_buffer who = {0};
    struct mdx_stall_report report;
    if (!round || mdx_round_is_full(round))
        return;
    round->awaited_elsewhere = true;
    mdx_stall_due(core, round, MDX_FOR_TIME_OUT, &report);
    mdx_stall_find_missing(core, world, round->sequence, &report, &missing);
    mdx_stall_name(core, &missing, &who);
    core->actions.say(core->actions.context,
                      mdx_stall_fault(core, &report, mdx_buffer_span(&who)).text);
    mdx_buffer_free(&missing);
    mdx_buffer_free(&who);
}

/* A round's bundle has no room for a waiting time, so one more exchange brings it. */
static void take_poll(struct launcher *launcher, const struct mdx_outcome *outcome)
{
    struct mdx_group *world = TAILQ_FIRST(&launcher->core->jobs)->world;
    launcher->polls++;
    launcher->share_clock = outcome->some_ready;
    struct mdx_round *round =
        outcome->waited_ms > 0 ? mdx_round_open(launcher->core, world, world->completed) : NULL;
    if (round) {
        mdx_round_start_clock(round, launcher->last_at - outcome->waited_ms);
        round->awaited_elsewhere = true;
    }
}

static void take_fault(struct launcher *launcher, const struct mdx_outcome *outcome)
{
    struct mdx_core *core = launcher->core;
    launcher->state = CLOSED;
    if (mdx_is_healthy(core) && outcome->fault.fatal && outcome->fault.status == MODEX_TIMED_OUT &&
        mdx_is_supervised(core))
        name_own_missing(launcher);
    mdx_failure_settle(core, &outcome->fault,
                       outcome->reporter == core->layout.here && !launcher->holds_fault, MDX_TOLD);
}

static void obey(struct launcher *launcher, const struct mdx_outcome *outcome, bool carried_round)
{
    struct mdx_core *core = launcher->core;
    if (outcome->kind == MDX_COMPLETE && carried_round) {
        launcher->polls = 0;
        launcher->last_round_at = core->now;
        mdx_round_complete(core, next_round(launcher), outcome->bundles,
                           (size_t)core->layout.host_count);
    } else if (outcome->kind == MDX_NOT_YET) {
        take_poll(launcher, outcome);
    } else if (outcome->kind == MDX_ALL_LEFT || outcome->kind == MDX_TASK_FAILED) {
        launcher->failed_task = outcome->fault;
        launcher->failed_host = outcome->reporter;
        if (mdx_is_supervised(core) && launcher->proxies.needs_closing_barrier)
            send_follow(launcher, 0);
        end_well(launcher);
    } else if (outcome->kind == MDX_FAILED) {
        take_fault(launcher, outcome);
    }
}

static void take_bundles(struct launcher *launcher, struct mdx_span bundles)
{
    struct mdx_core *core = launcher->core;
    if (launcher->state == IDLE || launcher->state == CLOSED)
        return;
    bool carried_round = launcher->state == CARRYING_ROUND;
    struct mdx_outcome outcome;
    /* Ranks enter no barrier after a failed round, so only wrappers can pass a new fault on. */
    launcher->state = mdx_is_supervised(core) ? IDLE : CLOSED;
    launcher->last_at = core->now;
    launcher->last_at_us = core->now_us;
    bool was_healthy = mdx_is_healthy(core);
    modex_status_t status = mdx_outcome_decide(&outcome, bundles, core, launcher->number++);
    if (status == MODEX_OK)
        obey(launcher, &outcome, carried_round);
    else
        mdx_failure_raise_error(core, status, mdx_error());
    if (status == MODEX_OK && outcome.kind == MDX_COMPLETE && was_healthy == mdx_is_healthy(core))
        launcher->state = IDLE;
    mdx_outcome_free(&outcome);
}

/* Leaving never turns a job that ended well into a failure. */
static void take_failure(struct launcher *launcher, const struct mdx_frame *frame)
{
    if (launcher->state == CARRYING_LEAVE) {
        end_well(launcher);
    } else if (!launcher->core->released) {
        struct mdx_fault fault = mdx_fault(mdx_failure_from_wire(frame->fail.status), true, "%.*s",
                                           MDX_SPAN_ARGS(frame->body));
        launcher->state = CLOSED;
        mdx_failure_raise(launcher->core, &fault);
    }
}

/* A frame would interrupt a leader that is in the launcher's barrier. */
static modex_status_t forward(void *context, int host, uint32_t number,
                              const struct mdx_request *request)
{
    (void)host;
    struct launcher *launcher = context;
    modex_status_t status = mdx_launcher_can_answer(request);
    if (status != MODEX_OK)
        return status;
    if (launcher->state == CARRYING_LEAVE)
        return mdx_needs_links("using names after a rank of this host has ended");
    if (launcher->asked || (launcher->state != IDLE && launcher->state != CLOSED))
        return MODEX_BAD_STATE;
    struct mdx_frame frame = {
        .type = MDX_LAUNCHER_REQUEST,
        .request.kind = request->kind,
        .body = mdx_span(request->key.data, request->key.size + 1 + request->value.size)};
    if (!launcher->proxies.send(launcher->proxies.context, 0, &frame))
        return mdx_fail(MODEX_PEER_LOST, "this host's way to the launcher has ended");
    launcher->asked = number;
    return MODEX_OK;
}

bool mdx_launcher_receive(struct mdx_core *core, const struct mdx_frame *frame)
{
    struct launcher *launcher = core->transport.state;
    uint32_t asked = launcher->asked;
    switch (frame->type) {
    case MDX_AGAIN:
        send_follow(launcher, 1);
        return true;
    case MDX_GATHERED:
        take_bundles(launcher, frame->body);
        return true;
    case MDX_PROXY_FAILED:
        take_failure(launcher, frame);
        return true;
    case MDX_LAUNCHER_ANSWER:
        launcher->asked = 0;
        mdx_request_answered(core, asked, mdx_status_from_wire(frame->answer.status), frame->body);
        return true;
    default:
        return false;
    }
}

static void release(void *launcher)
{
    mdx_codec_free(&((struct launcher *)launcher)->codec);
    free(launcher);
}

modex_status_t mdx_launcher_open(struct mdx_core *core, struct mdx_proxies proxies)
{
    static const struct mdx_transport_ops ops = {
        MDX_THROUGH_LAUNCHER, contribute, watch, report, forward, NULL, progress, .free = release};
    struct launcher *launcher = malloc(sizeof *launcher);
    if (!launcher)
        return mdx_no_memory();
    *launcher = (struct launcher){core, proxies, .last_round_at = core->now, .last_at = core->now,
                                  .last_at_us = core->now_us};
    core->transport = (struct mdx_transport){&ops, launcher};
    return MODEX_OK;
}
