#include "door/collective.h"

#include "base/limits.h"
#include "base/timer.h"
#include "core/loss.h"
#include "core/requests.h"
#include "core/round.h"
#include "core/transport.h"
#include "hub/hub.h"
#include "hub/progress.h"
#include "hub/refusal.h"

#include <stdlib.h>

struct mdx_timed_collective {
    LIST_ENTRY(mdx_timed_collective) link;
    struct mdx_collectives *all;
    struct mdx_connection *helper;
    uint32_t ticket;
    struct mdx_timer timer;
    struct mdx_buffer notice; /* the round's sequence, and then its name and members */
};

/* Reads a name and the members. */
static modex_status_t find_group(struct mdx_hub *hub, struct mdx_span *in, struct mdx_group **group)
{
    struct mdx_span name = mdx_read_token(in, '\0');
    struct mdx_span runs;
    if (!mdx_read_sized(in, &runs))
        return mdx_fail(MODEX_CORRUPT, "the PMIx server has named no members");
    struct mdx_buffer members = {0};
    bool only = runs.size == 2 * sizeof(uint32_t);
    for (uint32_t first, count; mdx_read32(&runs, &first) && mdx_read32(&runs, &count);) {
        const struct mdx_job *job = mdx_job_of(mdx_hub_core(hub), (int)first);
        if (only && name.size == 0 && job && job->world && job->world->local &&
            first == (uint32_t)job->first && count == (uint32_t)job->size) {
            *group = job->world;
            return MODEX_OK;
        }
        for (uint32_t i = 0; i < count; i++)
            mdx_write32(&members, first + i);
    }
    modex_status_t status = mdx_buffer_status(&members);
    if (status == MODEX_OK)
        status = mdx_door_find_group(hub, mdx_buffer_span(&members), name, group);
    mdx_buffer_free(&members);
    return status;
}

/* libpmix calls once for the whole host, so its bytes travel as the first member's card. */
static modex_status_t arrive(struct mdx_core *core, struct mdx_group *group,
                             struct mdx_waiter waiter, uint32_t timeout_ms, struct mdx_span blob)
{
    struct mdx_records records = {0};
    if (blob.size > MODEX_CARD_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a PMIx fence takes at most %d bytes from a host, not %zu",
                        MODEX_CARD_MAX, blob.size);
    struct mdx_record card = {(uint32_t)mdx_layout_local_rank(&group->layout, 0), .card = blob};
    if (blob.size > 0)
        mdx_records_add(&records, &card);
    modex_status_t status = mdx_buffer_status(&records.bytes);
    struct mdx_arrival arrival = {.tag = {.kind = MDX_ALLGATHER, .door = MDX_DOOR_PMIX},
                                  .records = mdx_buffer_span(&records.bytes),
                                  .timeout_ms = timeout_ms,
                                  .waiter = waiter,
                                  .goes_on = true};
    for (int i = 0; status == MODEX_OK && i < group->layout.local_size; i++) {
        arrival.process = group->local[i]->process;
        status = mdx_round_arrive(core, group, &arrival);
        arrival = (struct mdx_arrival){.tag = arrival.tag, .goes_on = true};
    }
    mdx_records_clear(&records);
    return status;
}

/* In the group's numbers: the host of its first member that is not lost. */
static int leading_host(const struct mdx_core *core, const struct mdx_group *group)
{
    int member = 0;
    while (member + 1 < group->layout.size && mdx_is_lost(core, mdx_group_process(group, member)))
        member++;
    return mdx_layout_host_of(&group->layout, member);
}

/* The leading host passes the notice on to the others, once for all that time out together. */
static void spread(struct mdx_collectives *all, struct mdx_core *core,
                   const struct mdx_group *group, uint32_t sequence, struct mdx_span notice)
{
    struct mdx_request request = {MDX_PMIX_TIME_OUT, .key = mdx_text("fence"), .value = notice};
    if (all->last_relayed.at > 0 && all->last_relayed.group == group->id &&
        all->last_relayed.sequence == sequence &&
        core->now - all->last_relayed.at < MDX_RETRY_MS / 2)
        return;
    all->last_relayed.group = group->id;
    all->last_relayed.sequence = sequence;
    all->last_relayed.at = core->now;
    for (int host = 0; host < group->layout.host_count; host++)
        if (host != group->layout.here)
            mdx_request_notify(core, mdx_group_host(group, host), &request);
}

void mdx_collective_time_out(struct mdx_collectives *collectives, struct mdx_connection *helper,
                             struct mdx_span notice)
{
    struct mdx_core *core = mdx_hub_core(helper->hub);
    struct mdx_span rest = notice;
    struct mdx_group *group;
    uint32_t sequence;
    if (!mdx_read32(&rest, &sequence) || find_group(helper->hub, &rest, &group) != MODEX_OK)
        return;
    const struct mdx_round *round = mdx_round_find(core, group, group->completed);
    bool is_due = sequence == group->completed && mdx_group_survives_here(group);
    if (is_due && group->layout.here == leading_host(core, group))
        spread(collectives, core, group, sequence, notice);
    if (is_due && (!round || round->arrived == 0)) {
        modex_status_t status =
            arrive(core, group, (struct mdx_waiter){0}, 0, mdx_text(MDX_PMIX_TIMED_OUT_MARK));
        if (status != MODEX_OK)
            mdx_hub_fail(helper->hub, status, mdx_error());
    } else if (!round && mdx_group_is_subset(group)) {
        mdx_group_rest(group);
    }
}

/* Repeats, since a host that is still in an earlier round passes the notice over. */
static void expire(void *context)
{
    struct mdx_timed_collective *timed = context;
    struct mdx_hub *hub = timed->helper->hub;
    struct mdx_request request = {MDX_PMIX_TIME_OUT, .key = mdx_text("fence"),
                                  .value = mdx_buffer_span(&timed->notice)};
    struct mdx_span rest = request.value;
    struct mdx_group *group;
    mdx_advance(&rest, sizeof(uint32_t));
    if (!mdx_is_healthy(mdx_hub_core(hub)) || find_group(hub, &rest, &group) != MODEX_OK)
        return;
    int leader = leading_host(mdx_hub_core(hub), group);
    if (!mdx_timer_set(&timed->timer, MDX_RETRY_MS))
        mdx_hub_fail(hub, MODEX_NO_MEMORY, "out of memory");
    else if (group->layout.here == leader)
        mdx_collective_time_out(timed->all, timed->helper, request.value);
    else
        mdx_request_notify(mdx_hub_core(hub), mdx_group_host(group, leader), &request);
}

static modex_status_t start_timer(struct mdx_collectives *all, struct mdx_connection *helper,
                                  const struct mdx_pmix_message *message, uint32_t sequence,
                                  struct mdx_span members)
{
    struct mdx_timed_collective *timed = malloc(sizeof *timed);
    if (!timed)
        return mdx_no_memory();
    *timed = (struct mdx_timed_collective){.all = all, .helper = helper, .ticket = message->ticket};
    LIST_INSERT_HEAD(&all->timed, timed, link);
    mdx_write32(&timed->notice, sequence);
    mdx_write(&timed->notice, members);
    modex_status_t status = mdx_buffer_status(&timed->notice);
    if (status == MODEX_OK)
        status = mdx_timer_open(&timed->timer, mdx_hub_loop(helper->hub), expire, timed);
    return status == MODEX_OK && !mdx_timer_set(&timed->timer, message->timeout_ms)
               ? mdx_no_memory()
               : status;
}

/* Without links nobody can be told, and so a time-out ends the job. */
modex_status_t mdx_collective_enter(struct mdx_collectives *collectives,
                                    struct mdx_connection *helper,
                                    const struct mdx_pmix_message *message)
{
    struct mdx_core *core = mdx_hub_core(helper->hub);
    struct mdx_waiter waiter = {helper, message->ticket};
    struct mdx_span blob = message->body;
    struct mdx_group *group;
    modex_status_t status = find_group(helper->hub, &blob, &group);
    if (status != MODEX_OK)
        return status;
    struct mdx_round *open = mdx_round_find(core, group, group->completed);
    bool is_taken = open && open->places[0].present;
    if (is_taken && open->tag.door == MDX_DOOR_PMIX && !open->places[0].waiter.client) {
        open->places[0].waiter = waiter; /* it has just timed out */
        return MODEX_OK;
    }
    bool can_time_out = mdx_can_reach_each_host(core) && !message->time_out_is_fatal;
    status = arrive(core, group, waiter, can_time_out ? 0 : message->timeout_ms, blob);
    if (status != MODEX_OK || !can_time_out || message->timeout_ms == 0 ||
        !mdx_group_survives_here(group))
        return status;
    return start_timer(collectives, helper, message, group->completed + is_taken,
                       mdx_span(message->body.data, message->body.size - blob.size));
}

static void release(struct mdx_timed_collective *timed)
{
    LIST_REMOVE(timed, link);
    mdx_timer_close(&timed->timer);
    mdx_buffer_free(&timed->notice);
    free(timed);
}

void mdx_collective_end(struct mdx_collectives *collectives, uint32_t ticket)
{
    struct mdx_timed_collective *timed;
    LIST_FOREACH (timed, &collectives->timed, link)
        if (timed->ticket == ticket)
            break;
    if (timed)
        release(timed);
}

void mdx_collectives_clear(struct mdx_collectives *collectives)
{
    for (struct mdx_timed_collective *at = LIST_FIRST(&collectives->timed), *later; at;
         at = later) {
        later = LIST_NEXT(at, link);
        release(at);
    }
}
