/* A round's way through the hub: arrivals, the bundle for the leader, the verdict, the table. */
#include "hub/hub.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/wait.h"
#include "hub/assembly.h"
#include "hub/verdict.h"

enum { STEADY_PROBES = 8, SHORTEST_PROBE_MS = 100, LAPSE_SLACK_MS = 1000 };

modex_status_t mdx_hub_arrive(struct mdx_connection *connection, int rank, struct mdx_tag tag,
                              struct mdx_span records, uint32_t timeout_ms)
{
    struct mdx_hub *hub = connection->hub;
    mdx_hub_review_soon(hub);
    if (hub->failure.fault.status != MODEX_OK)
        return MODEX_OK;
    modex_status_t status = mdx_round_arrive(&hub->round, rank, tag, records);
    if (status == MODEX_BAD_STATE || status == MODEX_CORRUPT)
        return status;
    if (status != MODEX_OK) {
        mdx_hub_fail(hub, status);
        return MODEX_OK;
    }
    mdx_hub_member(hub, rank)->waiter = connection;
    connection->in_round = true;
    int64_t now = mdx_now_ms();
    mdx_stall_begin(hub, now);
    if (timeout_ms > 0 && now + timeout_ms < hub->stall.deadline)
        hub->stall.deadline = now + timeout_ms;
    return MODEX_OK;
}

static void deliver_to(struct mdx_member *member, int table)
{
    struct mdx_connection *connection = member ? member->waiter : NULL;
    if (!connection)
        return;
    member->waiter = NULL;
    if (connection->in_round) { /* the PMIx door waits for all ranks at once */
        connection->in_round = false;
        connection->door->deliver(connection, table);
    }
}

/* The hub's own rank comes last, since it may end the process as soon as it has its answer. */
static void deliver(struct mdx_hub *hub, int table)
{
    for (int i = 0; i < hub->layout.local_size; i++)
        if (hub->members[i].rank != hub->config.own_rank)
            deliver_to(&hub->members[i], table);
    deliver_to(mdx_hub_member(hub, hub->config.own_rank), table);
}

static modex_status_t complete(struct mdx_hub *hub, const struct mdx_bundle *bundles)
{
    int table;
    modex_status_t status = mdx_assemble(&hub->round, bundles, &hub->exchange.codec, &table);
    if (status != MODEX_OK)
        return status;
    mdx_round_reset(&hub->round);
    hub->rounds++;
    hub->stall = (struct mdx_stall){0};
    hub->exchange.probes = 0;
    hub->exchange.clock_shared = false;
    deliver(hub, table);
    mdx_close(&table);
    mdx_hub_review_soon(hub);
    return MODEX_OK;
}

static void send_follow(struct mdx_hub *hub, int first)
{
    for (int i = first; i < hub->layout.local_size; i++)
        if (hub->members[i].carrier)
            mdx_connection_send_frame(hub->members[i].carrier,
                                      &(struct mdx_frame){.type = MDX_FOLLOW}, -1);
}

void mdx_exchange_follow(struct mdx_hub *hub)
{
    send_follow(hub, 1);
}

/* Ranks enter the launcher's barrier by themselves as they arrive; keepers must be told. */
static void carry(struct mdx_hub *hub, struct mdx_bundle head, struct mdx_span payload)
{
    struct mdx_exchange *exchange = &hub->exchange;
    struct mdx_connection *leader = hub->members[0].carrier;
    struct mdx_buffer bundle = {0};
    head.number = exchange->number;
    modex_status_t status = mdx_bundle_write(
        &bundle, &head, payload, mdx_kind_is_round(head.tag.kind) ? &exchange->codec : NULL);
    bool last = head.tag.kind == MDX_FAULT && !hub->config.supervisor;
    exchange->closed = last || !leader || (status != MODEX_OK && head.tag.kind == MDX_FAULT);
    if (status == MODEX_OK && leader) {
        mdx_trace("exchange %u: %zu bytes leave this host as %zu", head.number, payload.size,
                  bundle.size);
        exchange->carrying = last ? 0 : head.tag.kind;
        struct mdx_frame frame = {
            .type = MDX_CARRY, .carry = {last}, .body = mdx_buffer_span(&bundle)};
        mdx_connection_send_frame(leader, &frame, -1);
        if (hub->config.supervisor)
            mdx_exchange_follow(hub);
    }
    mdx_buffer_free(&bundle);
    if (status != MODEX_OK)
        mdx_hub_fail(hub, status);
}

static void carry_fault(struct mdx_hub *hub, enum mdx_kind kind, const struct mdx_fault *fault)
{
    struct mdx_buffer payload = {0};
    mdx_fault_write(&payload, fault);
    carry(hub, (struct mdx_bundle){.tag.kind = kind}, mdx_buffer_span(&payload));
    mdx_buffer_free(&payload);
}

static void carry_probe(struct mdx_hub *hub)
{
    int64_t waited = hub->stall.since ? hub->now - hub->stall.since + 1 : 0;
    hub->exchange.share_clock = false;
    carry(hub, (struct mdx_bundle){.tag.kind = MDX_PENDING, .count = (uint32_t)waited},
          mdx_span(NULL, 0));
}

/* Slurm gives a PMIx fence up after a while, and hangs a host that enters it later. So a barrier
 * that the job can do without must come well within that time of the last one. */
static int64_t optional_barrier_window(const struct mdx_hub *hub)
{
    uint32_t limit = hub->config.barrier_limit_ms;
    return limit ? limit - limit / 10 : INT64_MAX / 2;
}

/* A host whose ranks all stall cannot know that others wait for them, so keepers compare notes.
 * They do it ever more rarely, since a launcher keeps every key and a job may run for days. */
static bool probe_is_due(struct mdx_hub *hub)
{
    const struct mdx_settings *settings = &hub->config.settings;
    uint32_t patience = settings->timeout_ms;
    if (patience == 0 || (settings->stall_ms > 0 && settings->stall_ms < patience))
        patience = settings->stall_ms;
    if (!hub->config.supervisor || patience == 0 || hub->exchange.clock_shared)
        return false;
    unsigned probes = hub->exchange.probes;
    int64_t interval = (int64_t)mdx_max(patience / 2, SHORTEST_PROBE_MS)
                       << (probes < STEADY_PROBES ? 0 : mdx_min(probes - STEADY_PROBES + 1, 24));
    return interval < optional_barrier_window(hub) &&
           mdx_hub_is_due(hub, hub->exchange.last_at + interval);
}

/* One departure rules out any further round. Ranks, unlike keepers, cannot enter a barrier before
 * they exit, so they must all be there. */
static bool leaving(const struct mdx_hub *hub)
{
    return hub->departed >= (hub->config.supervisor ? 1 : hub->layout.local_size);
}

static void end_well(struct mdx_hub *hub)
{
    hub->exchange.closed = hub->exchange.all_left = true;
    hub->exchange.carrying = 0;
    if (!hub->config.supervisor)
        deliver(hub, -1);
    mdx_hub_review_soon(hub);
}

static void review_alone(struct mdx_hub *hub)
{
    if (hub->failure.fault.status != MODEX_OK)
        return;
    if (mdx_round_is_complete(&hub->round)) {
        modex_status_t status = complete(hub, NULL);
        if (status != MODEX_OK)
            mdx_hub_fail(hub, status);
    } else if (leaving(hub) && !hub->exchange.closed) {
        end_well(hub);
    }
}

static void leave(struct mdx_hub *hub)
{
    if (hub->now - hub->exchange.last_at < optional_barrier_window(hub)) {
        struct mdx_fault cause = mdx_departure_fault(hub);
        carry_fault(hub, MDX_LEAVE, &cause);
    } else {
        end_well(hub);
    }
}

static void review_among_hosts(struct mdx_hub *hub)
{
    struct mdx_exchange *exchange = &hub->exchange;
    uint32_t limit = hub->config.barrier_limit_ms;
    if (exchange->carrying == MDX_LEAVE && limit && hub->departed == hub->layout.local_size &&
        mdx_hub_is_due(hub, exchange->last_at + limit + LAPSE_SLACK_MS))
        end_well(hub);
    if (exchange->carrying || exchange->closed)
        return;
    if (hub->failure.fault.status != MODEX_OK)
        carry_fault(hub, MDX_FAULT, &hub->failure.fault);
    else if (hub->config.supervisor && !hub->started)
        return; /* its order to start would interrupt the leader */
    else if (mdx_round_is_complete(&hub->round) && !exchange->share_clock)
        carry(hub, (struct mdx_bundle){.tag = hub->round.tag, .count = hub->round.shared.count},
              mdx_buffer_span(&hub->round.shared.bytes));
    else if (leaving(hub))
        leave(hub);
    else if (exchange->share_clock || probe_is_due(hub))
        carry_probe(hub);
}

void mdx_exchange_review(struct mdx_hub *hub)
{
    if (hub->layout.host_count == 1)
        review_alone(hub);
    else
        review_among_hosts(hub);
}

/* A round's bundle has no room for a waiting time, so one more exchange brings it. */
static void compare_notes(struct mdx_hub *hub, const struct mdx_verdict *verdict)
{
    hub->exchange.probes++;
    hub->exchange.share_clock = verdict->some_ready;
    if (verdict->waited_ms > 0) {
        mdx_stall_begin(hub, hub->exchange.last_at - verdict->waited_ms);
        hub->exchange.clock_shared = true;
    }
}

static modex_status_t obey(struct mdx_hub *hub, const struct mdx_verdict *verdict)
{
    bool healthy = hub->failure.fault.status == MODEX_OK;
    switch (verdict->outcome) {
    case MDX_COMPLETE:
        return healthy ? complete(hub, verdict->bundles) : MODEX_OK;
    case MDX_NOT_YET:
        compare_notes(hub, verdict);
        break;
    case MDX_ALL_LEFT:
        if (hub->config.supervisor && hub->config.needs_closing_barrier)
            send_follow(hub, 0);
        end_well(hub);
        break;
    case MDX_FAILED:
        hub->exchange.closed = true;
        mdx_failure_agree(hub, &verdict->fault, verdict->reporter == hub->layout.here);
        break;
    }
    return MODEX_OK;
}

void mdx_exchange_gathered(struct mdx_hub *hub, struct mdx_span bundles)
{
    struct mdx_exchange *exchange = &hub->exchange;
    if (!exchange->carrying)
        return;
    exchange->carrying = 0;
    exchange->last_at = mdx_now_ms();
    struct mdx_verdict verdict;
    modex_status_t status = mdx_verdict_reach(&verdict, bundles, &hub->layout, exchange->number++,
                                              hub->config.settings.round_max);
    if (status == MODEX_OK)
        status = obey(hub, &verdict);
    mdx_verdict_free(&verdict);
    if (status != MODEX_OK) {
        /* Ranks enter no barrier after a failed round, so only keepers can pass this on. */
        exchange->closed = !hub->config.supervisor;
        mdx_hub_fail(hub, status);
    }
    mdx_hub_review_soon(hub);
}

/* Leaving never turns a job that ended well into a failure. */
void mdx_exchange_broken(struct mdx_hub *hub, modex_status_t status)
{
    if (hub->exchange.carrying == MDX_LEAVE) {
        end_well(hub);
    } else if (!hub->exchange.all_left) {
        hub->exchange.closed = true;
        hub->exchange.carrying = 0;
        mdx_hub_end_job(hub, status, 1, mdx_error());
    }
}
