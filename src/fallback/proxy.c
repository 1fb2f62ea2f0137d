#include "fallback/proxy.h"

#include "base/limits.h"
#include "base/log.h"
#include "format/node_map.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

struct carrying {
    struct mdx_proxy *proxy;
    struct mdx_wait *wait;
};

static modex_status_t ask_for_another_barrier(void *context)
{
    const struct carrying *carrying = context;
    struct mdx_proxy *proxy = carrying->proxy;
    carrying->wait->interrupter = -1; /* no frame may be left half sent */
    modex_status_t status =
        proxy->send(proxy->channel, &(struct mdx_frame){.type = MDX_AGAIN}, carrying->wait);
    carrying->wait->interrupter = proxy->fd;
    return status;
}

/* The hub speaks during a gather only to end it. */
static modex_status_t carry(struct mdx_proxy *proxy, struct mdx_span bundle, struct mdx_wait *wait)
{
    int interrupter = wait->interrupter;
    struct mdx_gather how = {proxy->layout, proxy->round_max + MODEX_CARD_MAX,
                             ask_for_another_barrier, &(struct carrying){proxy, wait}};
    struct mdx_buffer all = {0};
    wait->interrupter = proxy->fd;
    wait->preempted = false;
    modex_status_t status = mdx_gather(proxy->uplink, &how, bundle, &all, wait);
    wait->interrupter = interrupter;
    if (status == MODEX_OK)
        status = proxy->send(
            proxy->channel,
            &(struct mdx_frame){.type = MDX_GATHERED, .body = mdx_buffer_span(&all)}, wait);
    mdx_buffer_free(&all);
    return wait->preempted ? MODEX_OK : status;
}

/* The other hosts read it when they reach the barrier, which may be long after we have gone. */
static void publish_last_bundle(struct mdx_uplink *uplink, struct mdx_span bundle)
{
    struct mdx_wait wait = mdx_wait_for(MDX_LAST_BARRIER_MS);
    if (mdx_publish(uplink, bundle, &wait) != MODEX_OK ||
        mdx_barrier_enter(uplink, &wait) != MODEX_OK)
        mdx_trace("cannot tell the other hosts: %s", mdx_error());
}

static modex_status_t ask_launcher(struct mdx_proxy *proxy, const struct mdx_frame *frame,
                                   struct mdx_wait *wait)
{
    struct mdx_request request = mdx_frame_request(frame);
    struct mdx_buffer found = {0};
    modex_status_t status = mdx_uplink_ask(proxy->uplink, &request, &found, wait);
    struct mdx_frame answer = {.type = MDX_LAUNCHER_ANSWER,
                               .answer.status = status,
                               .body = status == MODEX_OK ? mdx_buffer_span(&found)
                                                          : mdx_text(mdx_error())};
    status = proxy->send(proxy->channel, &answer, wait);
    mdx_buffer_free(&found);
    return status;
}

bool mdx_proxy_is_order(const struct mdx_frame *frame)
{
    return frame->type == MDX_CARRY || frame->type == MDX_FOLLOW ||
           frame->type == MDX_LAUNCHER_REQUEST;
}

modex_status_t mdx_proxy_obey(struct mdx_proxy *proxy, const struct mdx_frame *order,
                              struct mdx_wait *wait)
{
    if (order->type == MDX_FOLLOW)
        return mdx_barrier_enter(proxy->uplink, wait);
    if (order->type == MDX_LAUNCHER_REQUEST)
        return ask_launcher(proxy, order, wait);
    if (!order->carry.last)
        return carry(proxy, order->body, wait);
    publish_last_bundle(proxy->uplink, order->body);
    return MODEX_OK;
}

/* Each registration reveals the next leader: the lowest rank that has no host yet. */
static modex_status_t collect_registrations(struct mdx_proxy *proxy, struct mdx_span own,
                                            struct mdx_buffer *node_map, struct mdx_wait *wait)
{
    uint64_t most = 2 * (MDX_ERROR_MAX + (uint64_t)proxy->uplink->size * sizeof(uint32_t));
    struct mdx_layout_builder builder;
    modex_status_t status = mdx_layout_begin(&builder, proxy->uplink->size);
    while (status == MODEX_OK && builder.next_leader < builder.size) {
        size_t start = node_map->size;
        struct mdx_registration host = {0};
        if (builder.next_leader == proxy->uplink->rank)
            mdx_write(node_map, own);
        status = builder.next_leader == proxy->uplink->rank
                     ? mdx_buffer_status(node_map)
                     : mdx_collect(proxy->uplink, builder.next_leader, most, node_map, wait);
        struct mdx_span added = mdx_buffer_span(node_map);
        mdx_advance(&added, start);
        if (status == MODEX_OK)
            status = mdx_layout_add(
                &builder, mdx_registration_read(&added, &host) ? host.roster : mdx_span(NULL, 0));
    }
    mdx_layout_builder_free(&builder);
    return status;
}

static modex_status_t lead(struct mdx_proxy *proxy, struct mdx_span registration, bool other_hosts,
                           struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = proxy->uplink;
    struct mdx_buffer node_map = {0};
    modex_status_t status = other_hosts ? mdx_publish(uplink, registration, wait) : MODEX_OK;
    if (status == MODEX_OK && other_hosts)
        status = mdx_barrier_enter(uplink, wait);
    if (status == MODEX_OK && other_hosts)
        status = mdx_pass_barrier(uplink, wait);
    if (status == MODEX_OK)
        status = collect_registrations(proxy, registration, &node_map, wait);
    if (status == MODEX_OK)
        status = proxy->send(
            proxy->channel,
            &(struct mdx_frame){.type = MDX_NODE_MAP, .body = mdx_buffer_span(&node_map)}, wait);
    mdx_buffer_free(&node_map);
    return status;
}

modex_status_t mdx_proxy_join(struct mdx_proxy *proxy, const struct mdx_frame *order,
                              struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = proxy->uplink;
    bool other_hosts = order->fallback.local_size < (uint32_t)proxy->uplink->size;
    modex_status_t status = MODEX_OK;
    uplink->sequence = order->fallback.sequence;
    if (order->fallback.leader == (uint32_t)proxy->uplink->rank)
        status = lead(proxy, order->body, other_hosts, wait);
    else if (other_hosts)
        status = mdx_barrier_enter(uplink, wait);
    uplink->sequence++;
    return status;
}
