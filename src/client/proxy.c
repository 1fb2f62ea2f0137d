#include "client/proxy.h"

#include "base/log.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

enum { LAST_WORDS_MS = 2000 };

struct carrying {
    struct mdx_client *client;
    struct mdx_wait *wait;
};

static modex_status_t ask_for_another_barrier(void *context)
{
    const struct carrying *carrying = context;
    struct mdx_channel *channel = &carrying->client->channel;
    carrying->wait->interrupter = -1; /* no frame may be left half sent */
    modex_status_t status =
        mdx_channel_send(channel, &(struct mdx_frame){.type = MDX_AGAIN}, carrying->wait);
    carrying->wait->interrupter = channel->fd;
    return status;
}

/* The hub speaks during a gather only to end it. */
static modex_status_t carry(struct mdx_client *client, struct mdx_span bundle,
                            struct mdx_wait *wait)
{
    int interrupter = wait->interrupter;
    struct mdx_gather how = {&client->layout, client->settings.round_max + MODEX_CARD_MAX,
                             ask_for_another_barrier, &(struct carrying){client, wait}};
    struct mdx_buffer all = {0};
    wait->interrupter = client->channel.fd;
    wait->preempted = false;
    modex_status_t status = mdx_gather(&client->bootstrap.uplink, &how, bundle, &all, wait);
    wait->interrupter = interrupter;
    if (status == MODEX_OK)
        status = mdx_channel_send(
            &client->channel,
            &(struct mdx_frame){.type = MDX_GATHERED, .body = mdx_buffer_span(&all)}, wait);
    mdx_buffer_free(&all);
    return wait->preempted ? MODEX_OK : status;
}

/* The other hosts read it when they reach the barrier, which may be long after we have gone. */
static void leave_word(struct mdx_uplink *uplink, struct mdx_span bundle)
{
    struct mdx_wait wait = mdx_wait_for(LAST_WORDS_MS);
    if (mdx_publish(uplink, bundle, &wait) != MODEX_OK ||
        mdx_barrier_enter(uplink, &wait) != MODEX_OK)
        mdx_trace("cannot tell the other hosts: %s", mdx_error());
}

static modex_status_t ask_launcher(struct mdx_client *client, const struct mdx_frame *frame,
                                   struct mdx_wait *wait)
{
    struct mdx_request ask = mdx_frame_request(frame);
    struct mdx_buffer found = {0};
    modex_status_t status = mdx_uplink_ask(&client->bootstrap.uplink, &ask, &found, wait);
    struct mdx_frame answer = {.type = MDX_LAUNCHER_ANSWER,
                               .answer.status = status,
                               .body = status == MODEX_OK ? mdx_buffer_span(&found)
                                                          : mdx_text(mdx_error())};
    status = mdx_channel_send(&client->channel, &answer, wait);
    mdx_buffer_free(&found);
    return status;
}

modex_status_t mdx_proxy_report(struct mdx_client *client, modex_status_t status, const char *cause,
                                struct mdx_wait *wait)
{
    if (status == MODEX_OK || status == MODEX_INTERRUPTED || mdx_wait_is_over(wait))
        return status;
    struct mdx_fault fault = mdx_fault(status, false, "rank %d on %s: %s", client->rank,
                                       mdx_layout_where(&client->layout, client->rank), cause);
    struct mdx_frame frame = {
        .type = MDX_PROXY_FAILED, .fail.status = status, .body = mdx_text(fault.text)};
    return mdx_channel_send(&client->channel, &frame, wait);
}

modex_status_t mdx_proxy_serve(struct mdx_client *client, struct mdx_frame *frame,
                               struct mdx_wait *wait)
{
    for (;;) {
        modex_status_t status = mdx_channel_receive(&client->channel, frame, wait);
        if (status != MODEX_OK || !client->bootstrap.uplink.state)
            return status;
        if (frame->type == MDX_CARRY && frame->carry.last)
            leave_word(&client->bootstrap.uplink, frame->body);
        else if (frame->type == MDX_CARRY)
            status = carry(client, frame->body, wait);
        else if (frame->type == MDX_FOLLOW)
            status = mdx_barrier_enter(&client->bootstrap.uplink, wait);
        else if (frame->type == MDX_ASK_LAUNCHER)
            status = ask_launcher(client, frame, wait);
        else
            return MODEX_OK;
        status = mdx_proxy_report(client, status, mdx_error(), wait);
        if (status != MODEX_OK)
            return status;
    }
}
