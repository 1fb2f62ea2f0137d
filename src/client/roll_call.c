#include "client/roll_call.h"

#include "format/node_map.h"
#include "launcher/gather.h"

#include <stdlib.h>

modex_status_t mdx_barrier_timed_out(int size)
{
    return mdx_fail(MODEX_TIMED_OUT,
                    "timed out waiting for all %d ranks to join the job; the launcher cannot say "
                    "which are missing, but \"modex exec\" can",
                    size);
}

modex_status_t mdx_pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status == MODEX_OK && uplink->ops->confirm) {
        int interrupter = wait->interrupter;
        wait->interrupter = -1; /* its answer must not be left unread */
        status = uplink->ops->confirm(uplink, wait);
        wait->interrupter = interrupter;
    }
    return status == MODEX_TIMED_OUT && mdx_wait_is_over(wait) ? mdx_barrier_timed_out(uplink->size)
                                                               : status;
}

static modex_status_t meet(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_enter(uplink, wait);
    return status == MODEX_OK ? mdx_pass_barrier(uplink, wait) : status;
}

/* Each registration reveals the next leader: the lowest rank that has no host yet. */
static modex_status_t collect_plan(struct mdx_client *client, struct mdx_span own,
                                   struct mdx_buffer *plan, struct mdx_wait *wait)
{
    uint64_t most = 2 * (MDX_ERROR_MAX + (uint64_t)client->size * sizeof(uint32_t));
    struct mdx_layout_builder builder;
    modex_status_t status = mdx_layout_begin(&builder, client->size);
    while (status == MODEX_OK && builder.next_leader < builder.size) {
        size_t start = plan->size;
        struct mdx_registration host = {0};
        if (builder.next_leader == client->rank)
            mdx_write(plan, own);
        status =
            builder.next_leader == client->rank
                ? mdx_buffer_status(plan)
                : mdx_collect(&client->bootstrap.uplink, builder.next_leader, most, plan, wait);
        struct mdx_span added = mdx_buffer_span(plan);
        mdx_advance(&added, start);
        if (status == MODEX_OK)
            status = mdx_layout_add(
                &builder, mdx_registration_read(&added, &host) ? host.roster : mdx_span(NULL, 0));
    }
    mdx_layout_builder_free(&builder);
    return status;
}

static modex_status_t lead(struct mdx_client *client, struct mdx_span registration,
                           bool other_hosts, struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = &client->bootstrap.uplink;
    struct mdx_buffer plan = {0};
    modex_status_t status = other_hosts ? mdx_publish(uplink, registration, wait) : MODEX_OK;
    if (status == MODEX_OK && other_hosts)
        status = meet(uplink, wait);
    if (status == MODEX_OK)
        status = collect_plan(client, registration, &plan, wait);
    if (status == MODEX_OK)
        status = mdx_channel_send(
            &client->channel,
            &(struct mdx_frame){.type = MDX_NODE_MAP, .body = mdx_buffer_span(&plan)}, wait);
    mdx_buffer_free(&plan);
    return status;
}

modex_status_t mdx_fallback_join(struct mdx_client *client, const struct mdx_frame *order,
                                 struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = &client->bootstrap.uplink;
    bool other_hosts = order->fallback.local_size < (uint32_t)client->size;
    modex_status_t status = MODEX_OK;
    uplink->sequence = order->fallback.sequence;
    if (order->fallback.leader == (uint32_t)client->rank)
        status = lead(client, order->body, other_hosts, wait);
    else if (other_hosts)
        status = mdx_barrier_enter(uplink, wait);
    uplink->sequence++;
    return status;
}
