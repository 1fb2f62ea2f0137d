#include "client/link.h"

#include "base/descriptor.h"
#include "base/identity.h"
#include "base/socket.h"
#include "base/text.h"
#include "format/fault.h"

enum { READ_MOST = 1 << 20 };
static const char whom[] = "this host's hub";

modex_status_t mdx_link_open(struct mdx_link *link, const char *address, const char *token,
                             struct mdx_frame hello, struct mdx_wait *wait)
{
    *link = MDX_NO_LINK;
    hello.type = MDX_HELLO;
    hello.body = mdx_text(token);
    modex_status_t status = mdx_connect(address, wait, &link->fd);
    return status == MODEX_OK ? mdx_link_send(link, &hello, wait) : status;
}

void mdx_link_close(struct mdx_link *link)
{
    mdx_close(&link->fd);
    mdx_close(&link->passed);
    mdx_buffer_free(&link->in);
}

modex_status_t mdx_link_send(struct mdx_link *link, const struct mdx_frame *frame,
                             struct mdx_wait *wait)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    pthread_mutex_lock(&link->sending);
    modex_status_t status =
        mdx_send(link->fd, mdx_span(header, sizeof header), frame->body, wait, whom);
    pthread_mutex_unlock(&link->sending);
    return status == MODEX_PEER_LOST ? MODEX_OK : status;
}

static modex_status_t hub_has_gone(const struct mdx_link *link)
{
    if (link->hub_rank < 0)
        return mdx_fail(MODEX_PEER_LOST, "the hub on %s has ended", mdx_this_host().text);
    return mdx_fail(MODEX_PEER_LOST, "rank %d on %s ended, and this host's hub with it",
                    link->hub_rank, mdx_this_host().text);
}

static modex_status_t read_frame(struct mdx_link *link, struct mdx_frame *frame,
                                 struct mdx_wait *wait)
{
    mdx_buffer_clear(&link->in);
    for (;;) {
        struct mdx_span in = mdx_buffer_span(&link->in);
        size_t needed;
        enum mdx_step step = mdx_frame_step(&in, UINT64_MAX, frame, &needed);
        if (step != MDX_NEED_MORE)
            return step == MDX_MESSAGE ? MODEX_OK
                                       : mdx_fail(MODEX_CORRUPT, "%s sent no modex frame", whom);
        modex_status_t status =
            mdx_receive(link->fd, &link->in, mdx_min(needed - link->in.size, READ_MOST),
                        &link->passed, wait, whom);
        if (status == MODEX_PEER_LOST)
            return hub_has_gone(link);
        if (status != MODEX_OK)
            return status;
    }
}

modex_status_t mdx_link_receive(struct mdx_link *link, struct mdx_frame *frame,
                                struct mdx_wait *wait)
{
    link->reach = MDX_STRANDED;
    modex_status_t status = read_frame(link, frame, wait);
    if (status != MODEX_OK || frame->type != MDX_FAIL)
        return status;
    char text[MDX_ERROR_MAX];
    mdx_escape_into(text, sizeof text, frame->body);
    if (frame->fail.reach < MDX_STRANDED)
        link->reach = (enum mdx_reach)frame->fail.reach;
    return mdx_fail(mdx_failure_from_wire(frame->fail.status), "%s", text);
}

modex_status_t mdx_link_unexpected(const struct mdx_frame *frame)
{
    return mdx_fail(MODEX_CORRUPT, "%s sent an unexpected frame of type %d", whom, frame->type);
}

modex_status_t mdx_link_expect(struct mdx_link *link, enum mdx_frame_type type,
                               struct mdx_frame *frame, struct mdx_wait *wait)
{
    modex_status_t status = mdx_link_receive(link, frame, wait);
    return status == MODEX_OK && frame->type != type ? mdx_link_unexpected(frame) : status;
}

int mdx_link_take_descriptor(struct mdx_link *link)
{
    int fd = link->passed;
    link->passed = -1;
    return fd;
}
