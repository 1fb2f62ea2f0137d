#include "client/errand.h"

#include "base/log.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

enum { LAST_WORDS_MS = 2000 };

struct carrying {
    struct mdx_seat *seat;
    struct mdx_wait *wait;
};

static modex_status_t ask_for_another_barrier(void *context)
{
    const struct carrying *carrying = context;
    return mdx_channel_send(&carrying->seat->link, &(struct mdx_frame){.type = MDX_AGAIN},
                            carrying->wait);
}

/* The hub speaks during a gather only to end it. */
static modex_status_t carry(struct mdx_seat *seat, struct mdx_span bundle, struct mdx_wait *wait)
{
    struct mdx_wait interruptible = *wait;
    struct mdx_gather how = {&seat->layout, seat->settings.round_max + MODEX_CARD_MAX,
                             ask_for_another_barrier, &(struct carrying){seat, wait}};
    struct mdx_buffer all = {0};
    interruptible.interrupter = seat->link.fd;
    modex_status_t status = mdx_gather(&seat->uplink, &how, bundle, &all, &interruptible);
    wait->notice = interruptible.notice;
    if (status == MODEX_OK)
        status = mdx_channel_send(
            &seat->link, &(struct mdx_frame){.type = MDX_GATHERED, .body = mdx_buffer_span(&all)},
            wait);
    mdx_buffer_free(&all);
    return status == MODEX_PEER_LOST ? MODEX_OK : status;
}

/* The other hosts read it when they reach the barrier, which may be long after we have gone. */
static void leave_word(struct mdx_uplink *uplink, struct mdx_span bundle)
{
    struct mdx_wait wait = mdx_wait_for(LAST_WORDS_MS);
    if (mdx_publish(uplink, bundle, &wait) != MODEX_OK ||
        mdx_barrier_enter(uplink, &wait) != MODEX_OK)
        mdx_trace("cannot tell the other hosts: %s", mdx_error());
}

static modex_status_t ask_launcher(struct mdx_seat *seat, const struct mdx_frame *frame,
                                   struct mdx_wait *wait)
{
    struct mdx_buffer strings = {0};
    struct mdx_buffer found = {0};
    mdx_write_string(&strings, frame->body);
    mdx_write_zeros(&strings, 1);
    modex_status_t status = mdx_buffer_status(&strings);
    if (status == MODEX_OK) {
        const char *name = (const char *)strings.data;
        status = mdx_uplink_ask(&seat->uplink, (enum mdx_question)frame->ask.question, name,
                                name + strlen(name) + 1, &found, wait);
    }
    struct mdx_frame answer = {.type = MDX_ANSWER,
                               .answer = {status},
                               .body = status == MODEX_OK ? mdx_buffer_span(&found)
                                                          : mdx_text(mdx_error())};
    status = mdx_channel_send(&seat->link, &answer, wait);
    mdx_buffer_free(&strings);
    mdx_buffer_free(&found);
    return status;
}

modex_status_t mdx_report_to_hub(struct mdx_seat *seat, modex_status_t status,
                                 struct mdx_wait *wait)
{
    if (status == MODEX_OK || mdx_now_ms() >= wait->deadline)
        return status;
    mdx_set_error("rank %d on %s: %s", seat->rank, mdx_layout_where(&seat->layout, seat->rank),
                  mdx_error());
    struct mdx_frame frame = {
        .type = MDX_FAIL, .fail.status = status, .body = mdx_text(mdx_error())};
    return mdx_channel_send(&seat->link, &frame, wait);
}

modex_status_t mdx_run_errands(struct mdx_seat *seat, struct mdx_frame *frame,
                               struct mdx_wait *wait)
{
    for (;;) {
        modex_status_t status = mdx_channel_receive(&seat->link, frame, wait);
        if (status != MODEX_OK || !seat->uplink.state)
            return status;
        if (frame->type == MDX_CARRY && frame->carry.last)
            leave_word(&seat->uplink, frame->body);
        else if (frame->type == MDX_CARRY)
            status = carry(seat, frame->body, wait);
        else if (frame->type == MDX_FOLLOW)
            status = mdx_barrier_enter(&seat->uplink, wait);
        else if (frame->type == MDX_ASK)
            status = ask_launcher(seat, frame, wait);
        else
            return MODEX_OK;
        status = mdx_report_to_hub(seat, status, wait);
        if (status != MODEX_OK)
            return status;
    }
}
