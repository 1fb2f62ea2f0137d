#include "client/channel.h"

#include "base/descriptor.h"
#include "base/identity.h"
#include "base/limits.h"
#include "base/socket.h"
#include "base/text.h"
#include "format/fault.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum { READ_MOST = 1 << 20 };
static const char whom[] = "this host's hub";

struct mdx_wait mdx_wait_for_hub(uint32_t timeout_ms)
{
    struct mdx_wait wait = mdx_wait_for(timeout_ms);
    if (timeout_ms) {
        wait.deadline += MDX_HUB_CHECK_MS;
        wait.overtime_ms = MDX_HUB_OVERTIME_MS;
    }
    return wait;
}

/* By a signal or a debugger. The state follows the name, which may hold any byte. */
static bool is_stopped(pid_t process)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%jd/stat", (intmax_t)process);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, text, sizeof text - 1);
    mdx_close(&fd);
    text[size < 0 ? 0 : size] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && name_end[1] && (name_end[2] == 'T' || name_end[2] == 't');
}

bool mdx_channel_extend(const struct mdx_channel *channel, struct mdx_wait *wait)
{
    if (wait->overtime_ms <= 0 || is_stopped(mdx_peer_process(channel->fd)))
        return false;
    wait->overtime_ms -= MDX_HUB_CHECK_MS;
    wait->deadline = mdx_wait_now(wait) + MDX_HUB_CHECK_MS;
    return true;
}

modex_status_t mdx_channel_open(struct mdx_channel *channel, const char *address, const char *token,
                                struct mdx_frame hello, struct mdx_wait *wait)
{
    *channel = MDX_NO_CHANNEL;
    hello.type = MDX_HELLO;
    hello.body = mdx_text(token);
    modex_status_t status = mdx_connect(address, wait, &channel->fd);
    return status == MODEX_OK ? mdx_channel_send(channel, &hello, wait) : status;
}

void mdx_channel_close(struct mdx_channel *channel)
{
    mdx_slot_close(&channel->board);
    mdx_close(&channel->fd);
    mdx_close(&channel->passed);
    mdx_buffer_free(&channel->in);
}

/* Fills `parts` with the header and then the body, and returns the body's size. */
static size_t lay_out(struct mdx_frame frame, const struct mdx_span *body, size_t count,
                      uint8_t header[MDX_FRAME_HEADER], struct mdx_span *parts)
{
    parts[0] = mdx_span(header, MDX_FRAME_HEADER);
    frame.body.size = 0;
    for (size_t i = 0; i < count; i++) {
        parts[1 + i] = body[i];
        frame.body.size += body[i].size;
    }
    mdx_frame_header(&frame, header);
    return frame.body.size;
}

modex_status_t mdx_channel_send_parts(struct mdx_channel *channel, struct mdx_frame frame,
                                      const struct mdx_span *body, size_t count,
                                      struct mdx_wait *wait)
{
    uint8_t header[MDX_FRAME_HEADER];
    struct mdx_span parts[MDX_SEND_PARTS_MAX];
    lay_out(frame, body, count, header, parts);
    pthread_mutex_lock(&channel->sending);
    modex_status_t status;
    do
        status = mdx_send_parts(channel->fd, parts, 1 + count, wait, whom);
    while (status == MODEX_TIMED_OUT && mdx_channel_extend(channel, wait));
    pthread_mutex_unlock(&channel->sending);
    return status == MODEX_PEER_LOST ? MODEX_OK : status;
}

modex_status_t mdx_channel_send(struct mdx_channel *channel, const struct mdx_frame *frame,
                                struct mdx_wait *wait)
{
    return mdx_channel_send_parts(channel, *frame, &frame->body, 1, wait);
}

modex_status_t mdx_channel_hand_in(struct mdx_channel *channel, struct mdx_frame frame,
                                   const struct mdx_span *body, size_t count, struct mdx_wait *wait)
{
    uint8_t header[MDX_FRAME_HEADER];
    struct mdx_span parts[MDX_SEND_PARTS_MAX];
    if (!channel->board.slot || lay_out(frame, body, count, header, parts) > MDX_SLOT_BODY_MAX)
        return mdx_channel_send_parts(channel, frame, body, count, wait);
    return mdx_slot_fill(&channel->board, parts, 1 + count)
               ? mdx_channel_send(channel, &(struct mdx_frame){.type = MDX_RING}, wait)
               : MODEX_OK;
}

/* The socket is empty, since the hub has answered all that came before. */
modex_status_t mdx_channel_send_descriptor(struct mdx_channel *channel,
                                           const struct mdx_frame *frame, int passed)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    pthread_mutex_lock(&channel->sending);
    bool failed =
        mdx_try_send(channel->fd, &(struct mdx_span){header, sizeof header}, 1, passed) < 0 &&
        errno != EPIPE && errno != ECONNRESET;
    modex_status_t status =
        failed ? mdx_fail_system("pass the cards to this host's hub") : MODEX_OK;
    pthread_mutex_unlock(&channel->sending);
    return status;
}

static modex_status_t hub_has_gone(const struct mdx_channel *channel)
{
    if (channel->hub_rank < 0)
        return mdx_fail(MODEX_PEER_LOST, "the hub on %s has ended", mdx_this_host().text);
    return mdx_fail(MODEX_PEER_LOST, "rank %d on %s ended, and this host's hub with it",
                    channel->hub_rank, mdx_this_host().text);
}

/* What is posted for a rank comes before whatever is on its socket: the hub may have ended since.
 */
static modex_status_t read_more(struct mdx_channel *channel, size_t most, struct mdx_wait *wait)
{
    for (int ready = -1; channel->board.slot && channel->in.size == 0 && ready != channel->fd;) {
        modex_status_t status = mdx_await_event(channel->board.events, &ready, wait, whom);
        if (status == MODEX_OK)
            status = mdx_slot_take(&channel->board, &channel->in, &channel->passed);
        if (status != MODEX_OK || channel->in.size > 0)
            return status;
    }
    return mdx_receive(channel->fd, &channel->in, most, &channel->passed, wait, whom);
}

static modex_status_t read_frame(struct mdx_channel *channel, struct mdx_frame *frame,
                                 struct mdx_wait *wait)
{
    wait->preempted = false;
    if (!channel->in_frame)
        mdx_buffer_clear(&channel->in);
    for (;;) {
        struct mdx_span in = mdx_buffer_span(&channel->in);
        size_t needed;
        enum mdx_step step = mdx_frame_step(&in, UINT64_MAX, frame, &needed);
        channel->in_frame = step == MDX_NEED_MORE;
        if (step != MDX_NEED_MORE)
            return step == MDX_MESSAGE ? MODEX_OK
                                       : mdx_fail(MODEX_CORRUPT, "%s sent no modex frame", whom);
        modex_status_t status =
            read_more(channel, mdx_min(needed - channel->in.size, READ_MOST), wait);
        if (status == MODEX_PEER_LOST)
            return wait->preempted ? status : hub_has_gone(channel);
        if (status != MODEX_OK && !(status == MODEX_TIMED_OUT && mdx_channel_extend(channel, wait)))
            return status;
    }
}

/* False for a frame that is not about the board. */
static bool take_board(struct mdx_channel *channel, const struct mdx_frame *frame)
{
    if (frame->version != MDX_FRAME_VERSION || channel->board.slot)
        return false;
    if (frame->type == MDX_BULLETIN && channel->board.bulletin < 0) {
        channel->board.bulletin = mdx_mark_private(mdx_channel_take_descriptor(channel));
        return true;
    }
    if (frame->type != MDX_SLOT)
        return false;
    mdx_slot_open(&channel->board, channel->passed, frame->slot.offset, channel->fd);
    mdx_close(&channel->passed);
    return true;
}

modex_status_t mdx_channel_receive(struct mdx_channel *channel, struct mdx_frame *frame,
                                   struct mdx_wait *wait)
{
    channel->reach = MDX_STRANDED;
    modex_status_t status;
    do
        status = read_frame(channel, frame, wait);
    while (status == MODEX_OK && take_board(channel, frame));
    if (status == MODEX_OK && frame->version != MDX_FRAME_VERSION)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "this program's libmodex is %s than the \"modex run\" or \"modex exec\" "
                        "that started it; use one release for both, or " MDX_OTHER_DOOR_CURE,
                        frame->version < MDX_FRAME_VERSION ? "newer" : "older");
    if (status != MODEX_OK || frame->type != MDX_FAIL)
        return status;
    char text[MDX_ERROR_MAX];
    mdx_escape_into(text, sizeof text, frame->body);
    if (frame->fail.reach < MDX_STRANDED)
        channel->reach = (enum mdx_reach)frame->fail.reach;
    return mdx_fail(mdx_failure_from_wire(frame->fail.status), "%s", text);
}

modex_status_t mdx_channel_unexpected(const struct mdx_frame *frame)
{
    return mdx_fail(MODEX_CORRUPT, "%s sent an unexpected frame of type %d", whom, frame->type);
}

modex_status_t mdx_channel_expect(struct mdx_channel *channel, enum mdx_frame_type type,
                                  struct mdx_frame *frame, struct mdx_wait *wait)
{
    modex_status_t status = mdx_channel_receive(channel, frame, wait);
    return status == MODEX_OK && frame->type != type ? mdx_channel_unexpected(frame) : status;
}

int mdx_channel_take_descriptor(struct mdx_channel *channel)
{
    int fd = channel->passed;
    channel->passed = -1;
    return fd;
}
