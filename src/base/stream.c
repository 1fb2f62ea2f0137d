#include "base/stream.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sys/socket.h>

enum { READ_LEAST = 4096, READ_MOST = 1 << 20, BACKLOG_MAX = 1 << 20 };

struct mdx_queued {
    STAILQ_ENTRY(mdx_queued) next;
    struct mdx_slice slice;
    int passing; /* goes out with the first byte */
    uint8_t copy[];
};

static void dequeue(struct mdx_stream *stream)
{
    struct mdx_queued *first = STAILQ_FIRST(&stream->out);
    STAILQ_REMOVE_HEAD(&stream->out, next);
    stream->queued -= first->slice.span.size;
    mdx_blob_drop(first->slice.blob);
    mdx_close(&first->passing);
    free(first);
}

void mdx_stream_close(struct mdx_stream *stream)
{
    while (!STAILQ_EMPTY(&stream->out))
        dequeue(stream);
    if (stream->readable)
        event_free(stream->readable);
    if (stream->writable)
        event_free(stream->writable);
    mdx_blob_drop(stream->in);
    if (stream->ops)
        mdx_close(&stream->passed);
    mdx_close(&stream->fd);
}

void mdx_stream_drop(struct mdx_stream *stream, int error)
{
    stream->error = stream->error ? stream->error : error;
    stream->dropped = true;
    event_active(stream->readable, EV_READ, 0);
}

static bool is_backed_up(const struct mdx_stream *stream)
{
    return stream->ops->throttles && stream->queued > BACKLOG_MAX;
}

/* A handler that has kept part of the input keeps all of it, and we go on in a new blob. */
static void keep_only(struct mdx_stream *stream, struct mdx_span rest)
{
    struct mdx_blob *old = stream->in;
    if (old->owners == 1) {
        mdx_buffer_consume(&old->bytes, old->bytes.size - rest.size);
        return;
    }
    stream->in = mdx_blob_new();
    if (stream->in)
        mdx_write(&stream->in->bytes, rest);
    if (!stream->in || stream->in->bytes.failed)
        mdx_stream_drop(stream, ENOMEM);
    mdx_blob_drop(old);
}

static void handle_input(struct mdx_stream *stream)
{
    if (stream->dropped)
        return;
    struct mdx_span in = mdx_buffer_span(&stream->in->bytes);
    while (!stream->dropped && !is_backed_up(stream) && in.size > 0 &&
           stream->ops->step(stream->owner, &in))
        stream->wanted = 0;
    keep_only(stream, in);
    stream->paused = is_backed_up(stream);
    if (stream->paused)
        event_del(stream->readable);
}

static void note_sender(struct mdx_stream *stream)
{
    union {
        struct cmsghdr header;
        uint8_t room[CMSG_SPACE(sizeof(struct ucred))];
    } control;
    struct msghdr message = {.msg_iov = &(struct iovec){&(uint8_t){0}, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    struct ucred sender;
    if (recvmsg(stream->fd, &message, MSG_PEEK | MSG_DONTWAIT) <= 0 || !CMSG_FIRSTHDR(&message))
        return;
    memcpy(&sender, CMSG_DATA(&control.header), sizeof sender);
    stream->sender = sender.pid;
}

/* Memory is taken as bytes come, never on a header's word. */
static void take_input(struct mdx_stream *stream)
{
    struct mdx_buffer *in = &stream->in->bytes;
    size_t due = stream->wanted > in->size ? stream->wanted - in->size : in->size;
    size_t size = mdx_min(mdx_max(due, READ_LEAST), READ_MOST);
    uint8_t *room = mdx_buffer_reserve(in, size);
    if (stream->notes_sender)
        note_sender(stream);
    int *passed = stream->notes_sender ? NULL : &stream->passed;
    ssize_t got = room ? mdx_try_receive(stream->fd, room, size, 0, passed) : -1;
    int error = !room ? ENOMEM : got < 0 ? errno : 0;
    if (got > 0)
        in->size += (size_t)got;
    else if (error != EAGAIN && error != EINTR)
        mdx_stream_drop(stream, error);
}

void mdx_stream_read(struct mdx_stream *stream)
{
    if (!stream->dropped)
        take_input(stream);
    handle_input(stream);
    if (stream->dropped)
        stream->ops->ended(stream->owner, stream->error);
}

static void on_readable(int fd, short events, void *stream)
{
    (void)fd, (void)events;
    mdx_stream_read(stream);
}

/* A peer that has gone takes everything: what it sent before is still to be read. */
static size_t try_send(struct mdx_stream *stream, const struct mdx_span *parts, size_t count,
                       int passed)
{
    ssize_t sent = mdx_try_send(stream->fd, parts, count, passed);
    if (sent >= 0 || errno == EAGAIN)
        return sent < 0 ? 0 : (size_t)sent;
    if (errno != EPIPE && errno != ECONNRESET)
        mdx_stream_drop(stream, errno);
    return SIZE_MAX;
}

/* True once nothing is left. */
static bool send_queued(struct mdx_stream *stream)
{
    for (struct mdx_queued *first; (first = STAILQ_FIRST(&stream->out)); dequeue(stream)) {
        struct mdx_span *unsent = &first->slice.span;
        size_t sent = mdx_min(try_send(stream, unsent, 1, first->passing), unsent->size);
        if (sent > 0)
            mdx_close(&first->passing);
        mdx_advance(unsent, sent);
        stream->queued -= sent;
        if (unsent->size > 0)
            return false;
    }
    return true;
}

static void on_writable(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_stream *stream = context;
    if (!send_queued(stream))
        return;
    event_del(stream->writable);
    if (stream->paused && event_add(stream->readable, NULL) == 0)
        handle_input(stream);
}

/* Returns an errno, or 0. */
static int enqueue(struct mdx_stream *stream, struct mdx_slice slice, int passed)
{
    struct mdx_queued *queued = malloc(sizeof *queued + (slice.blob ? 0 : slice.span.size));
    if (!queued)
        return ENOMEM;
    queued->passing = passed < 0 ? -1 : fcntl(passed, F_DUPFD_CLOEXEC, 0);
    if (passed >= 0 && queued->passing < 0) {
        free(queued);
        return EMFILE;
    }
    if (slice.blob)
        mdx_blob_share(slice.blob);
    else
        slice.span.data = memcpy(queued->copy, slice.span.data, slice.span.size);
    queued->slice = slice;
    STAILQ_INSERT_TAIL(&stream->out, queued, next);
    stream->queued += slice.span.size;
    return event_add(stream->writable, NULL) == 0 ? 0 : ENOMEM;
}

void mdx_stream_send(struct mdx_stream *stream, const struct mdx_slice *parts, size_t count,
                     int passed)
{
    if (stream->dropped)
        return;
    struct mdx_span spans[MDX_SEND_PARTS_MAX];
    size_t tried = STAILQ_EMPTY(&stream->out) ? mdx_min(count, MDX_COUNT(spans)) : 0;
    for (size_t i = 0; i < tried; i++)
        spans[i] = parts[i].span;
    size_t sent = tried ? try_send(stream, spans, tried, passed) : 0;
    passed = sent > 0 ? -1 : passed;
    for (size_t i = 0; i < count; i++) {
        struct mdx_slice rest = parts[i];
        sent = mdx_advance(&rest.span, sent);
        if (rest.span.size == 0)
            continue;
        int error = enqueue(stream, rest, passed);
        if (error) {
            mdx_stream_drop(stream, error);
            return;
        }
        passed = -1;
    }
}

modex_status_t mdx_stream_open(struct mdx_stream *stream, struct event_base *loop, int fd,
                               const struct mdx_stream_ops *ops, void *owner)
{
    *stream = (struct mdx_stream){
        .ops = ops, .owner = owner, .fd = fd, .passed = -1, .in = mdx_blob_new()};
    STAILQ_INIT(&stream->out);
    stream->readable = event_new(loop, fd, EV_READ | EV_PERSIST, on_readable, stream);
    stream->writable = event_new(loop, fd, EV_WRITE | EV_PERSIST, on_writable, stream);
    /* With room for the first read, a shortage shows while the owner can still tell the peer. */
    bool ready = stream->in && mdx_buffer_reserve(&stream->in->bytes, READ_LEAST) &&
                 stream->readable && stream->writable && event_add(stream->readable, NULL) == 0;
    return ready ? MODEX_OK : mdx_no_memory();
}
