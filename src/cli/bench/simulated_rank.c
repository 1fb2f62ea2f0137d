#include "cli/bench/simulated_rank.h"

#include "base/thread.h"
#include "client/join.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

enum { PATIENCE_MS = 60000 };

static void reach(const struct mdx_simulated_host *host, struct mdx_milestone *milestone)
{
    if (++milestone->count == mdx_made_up_local_size(host->job, host->host))
        mdx_wakeup_post(milestone->wakeup);
}

static modex_status_t enter_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    (void)wait;
    struct mdx_simulated_host *host = uplink->state;
    host->operations++;
    reach(host, &host->in_barrier);
    return MODEX_OK;
}

static modex_status_t finish_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    return mdx_await(((struct mdx_simulated_host *)uplink->state)->in_barrier.wakeup, POLLIN, wait,
                     "the ranks");
}

static void close_uplink(struct mdx_uplink *uplink, bool goodbye)
{
    (void)uplink, (void)goodbye;
}

static modex_status_t offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                            struct mdx_wait *wait)
{
    (void)wait;
    struct mdx_simulated_host *host = bootstrap->uplink.state;
    host->operations++;
    mdx_write(&host->contact, contact);
    return mdx_buffer_status(&host->contact);
}

static modex_status_t obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                             struct mdx_wait *wait)
{
    (void)wait;
    struct mdx_simulated_host *host = bootstrap->uplink.state;
    host->operations++;
    mdx_write(contact, mdx_buffer_span(&host->contact));
    return mdx_buffer_status(contact);
}

/* From the hosts that follow this one. */
static modex_status_t fetch_peers(struct mdx_simulated_rank *rank)
{
    const struct mdx_made_up_job *job = rank->host->job;
    struct mdx_buffer card = {0};
    uint8_t *expected = malloc(job->cards.size + 1);
    struct mdx_request ask = {MDX_CARD_PUBLISH, .timeout_ms = PATIENCE_MS, .key = mdx_text("card"),
                              .value = mdx_span(expected, job->cards.size)};
    if (!expected)
        return mdx_no_memory();
    mdx_make_up_card(job->cards, rank->rank, expected);
    modex_status_t status = mdx_context_ask(&rank->context, &ask, (struct mdx_interrupt){0}, &card);
    ask.kind = MDX_CARD_AWAIT;
    ask.value.size = 0;
    for (int peer = 1; status == MODEX_OK && peer <= job->peers; peer++) {
        ask.process = (int)((rank->rank + (int64_t)peer * job->per_host) % job->ranks);
        card.size = 0;
        status = mdx_context_ask(&rank->context, &ask, (struct mdx_interrupt){0}, &card);
        mdx_make_up_card(job->cards, ask.process, expected);
        if (status == MODEX_OK &&
            !mdx_equal(mdx_buffer_span(&card), mdx_span(expected, job->cards.size)))
            status = mdx_fail(MODEX_CORRUPT, "the card of rank %d arrived changed", ask.process);
    }
    mdx_buffer_free(&card);
    free(expected);
    return status;
}

static modex_status_t allgather(struct mdx_simulated_rank *rank)
{
    struct mdx_contribution contribution = {.tag.kind = MDX_ALLGATHER, .timeout_ms = PATIENCE_MS};
    modex_status_t status =
        mdx_made_up_records(rank->host->job, rank->rank, 1, &contribution.records);
    if (status == MODEX_OK)
        status = mdx_context_arrive(&rank->context, &contribution, &rank->table);
    mdx_records_clear(&contribution.records);
    return status == MODEX_OK ? mdx_context_await_round(&rank->context, &contribution, &rank->table)
                              : status;
}

static void *run(void *context)
{
    struct mdx_simulated_rank *rank = context;
    struct mdx_simulated_host *host = rank->host;
    struct mdx_wait wait = mdx_wait_for(PATIENCE_MS);
    modex_status_t status = mdx_join_others(&rank->context.client, NULL, mdx_span(NULL, 0), &wait);
    reach(host, &host->joined);
    if (status == MODEX_OK)
        status = mdx_await(host->go.wakeup, POLLIN, &wait, "the simulation");
    if (status == MODEX_OK)
        status = host->job->peers ? fetch_peers(rank) : allgather(rank);
    if (status != MODEX_OK)
        rank->failure = mdx_fault(status, true, "%s", mdx_error());
    reach(host, &host->done);
    return NULL;
}

modex_status_t mdx_simulated_rank_start(struct mdx_simulated_rank *rank)
{
    static const struct mdx_uplink_ops uplink = {
        .enter = enter_barrier, .finish = finish_barrier, .close = close_uplink};
    static const struct mdx_bootstrap_ops bootstrap = {"simulated", .offer = offer,
                                                       .obtain = obtain};
    struct mdx_simulated_host *host = rank->host;
    struct mdx_client *client = &rank->context.client;
    rank->table = -1;
    rank->context.top = &rank->context;
    *client = MDX_NO_CLIENT;
    client->settings = host->settings;
    client->bootstrap =
        (struct mdx_bootstrap){&bootstrap, .rank = rank->rank, .size = host->job->ranks,
                               .uplink = {&uplink, .state = host}};
    snprintf(client->bootstrap.uplink.job_key, sizeof client->bootstrap.uplink.job_key, "%s",
             host->job_key);
    return mdx_thread_start(&rank->thread, run, rank);
}
