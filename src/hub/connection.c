#include "hub/connection.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "hub/hub.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/socket.h>

enum { READ_LEAST = 4096, READ_MOST = 1 << 20, BACKLOG_MAX = 1 << 20 };

void mdx_connection_free(struct mdx_connection *connection)
{
    TAILQ_REMOVE(&connection->hub->connections, connection, link);
    if (connection->door->closed)
        connection->door->closed(connection);
    mdx_hub_forget(connection);
    if (connection->readable)
        event_free(connection->readable);
    if (connection->writable)
        event_free(connection->writable);
    mdx_close(&connection->fd);
    mdx_close(&connection->passing);
    mdx_buffer_free(&connection->in);
    mdx_buffer_free(&connection->out);
    free(connection);
}

void mdx_connection_drop(struct mdx_connection *connection)
{
    connection->dropped = true;
    event_active(connection->readable, EV_READ, 0);
}

static void run_out_of_memory(struct mdx_connection *connection)
{
    if (connection->rank >= 0)
        mdx_hub_fail(connection->hub, mdx_no_memory());
    mdx_connection_drop(connection);
}

/* A client that does not read its answers is not heard until it does. */
static void handle_input(struct mdx_connection *connection)
{
    struct mdx_span in = mdx_buffer_span(&connection->in);
    while (!connection->dropped && connection->out.size <= BACKLOG_MAX && in.size > 0 &&
           connection->door->step(connection, &in))
        connection->wanted = 0;
    mdx_buffer_consume(&connection->in, connection->in.size - in.size);
    connection->paused = connection->out.size > BACKLOG_MAX;
    if (connection->paused)
        event_del(connection->readable);
}

/* Memory is taken as bytes come, never on a header's word. */
static void take_input(struct mdx_connection *connection)
{
    struct mdx_buffer *in = &connection->in;
    size_t due = connection->wanted > in->size ? connection->wanted - in->size : in->size;
    size_t size = mdx_min(mdx_max(due, READ_LEAST), READ_MOST);
    uint8_t *room = mdx_buffer_reserve(in, size);
    if (!room) {
        modex_status_t status = mdx_no_memory();
        struct mdx_fault fault = mdx_fault_now(status, false);
        if (connection->door->fail) /* the review would come too late */
            connection->door->fail(connection, &fault);
        run_out_of_memory(connection);
        return;
    }
    ssize_t got = recv(connection->fd, room, size, MSG_DONTWAIT);
    if (got > 0)
        in->size += (size_t)got;
    else if (got == 0 || (errno != EAGAIN && errno != EINTR))
        connection->dropped = true;
}

void mdx_connection_read(struct mdx_connection *connection)
{
    if (!connection->dropped)
        take_input(connection);
    handle_input(connection);
    if (connection->dropped)
        mdx_connection_free(connection);
}

static void on_readable(int fd, short events, void *connection)
{
    (void)fd, (void)events;
    mdx_connection_read(connection);
}

/* A client that has gone takes everything: what it sent before is still to be read. */
static size_t try_send(struct mdx_connection *connection, struct mdx_span head,
                       struct mdx_span tail, int passed)
{
    ssize_t sent = mdx_try_send(connection->fd, head, tail, passed);
    if (sent >= 0 || errno == EAGAIN)
        return sent < 0 ? 0 : (size_t)sent;
    if (errno != EPIPE && errno != ECONNRESET) {
        mdx_hub_fail(connection->hub, mdx_fail_system("answer a rank"));
        mdx_connection_drop(connection);
    }
    return head.size + tail.size;
}

static void on_writable(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_connection *connection = context;
    struct mdx_buffer *out = &connection->out;
    connection->sent +=
        try_send(connection, mdx_span(out->data + connection->sent, out->size - connection->sent),
                 mdx_span(NULL, 0), connection->passing);
    mdx_close(&connection->passing);
    if (connection->sent < out->size)
        return;
    mdx_buffer_clear(out);
    connection->sent = 0;
    event_del(connection->writable);
    if (connection->paused && event_add(connection->readable, NULL) == 0)
        handle_input(connection);
}

static void queue_rest(struct mdx_buffer *out, struct mdx_span bytes, size_t *sent)
{
    struct mdx_span gone;
    if (mdx_read_span(&bytes, mdx_min(*sent, bytes.size), &gone))
        *sent -= gone.size;
    mdx_write(out, bytes);
}

void mdx_connection_send(struct mdx_connection *connection, struct mdx_span head,
                         struct mdx_span tail, int passed)
{
    if (connection->dropped)
        return;
    size_t sent = connection->out.size > 0 ? 0 : try_send(connection, head, tail, passed);
    if (sent == head.size + tail.size)
        return;
    if (sent == 0 && passed >= 0) {
        mdx_close(&connection->passing);
        connection->passing = fcntl(passed, F_DUPFD_CLOEXEC, 0);
    }
    queue_rest(&connection->out, head, &sent);
    queue_rest(&connection->out, tail, &sent);
    if (connection->out.failed || event_add(connection->writable, NULL) != 0)
        run_out_of_memory(connection);
}

void mdx_connection_send_frame(struct mdx_connection *connection, const struct mdx_frame *frame,
                               int passed)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    mdx_connection_send(connection, mdx_span(header, sizeof header), frame->body, passed);
}

modex_status_t mdx_connection_open(struct mdx_hub *hub, int fd, const struct mdx_door_ops *door,
                                   struct mdx_connection **connection)
{
    struct mdx_connection *made = malloc(sizeof *made);
    if (!made) {
        mdx_close(&fd);
        return mdx_no_memory();
    }
    *made = (struct mdx_connection){.hub = hub, .door = door, .rank = -1, .fd = fd, .passing = -1};
    TAILQ_INSERT_TAIL(&hub->connections, made, link);
    made->readable = event_new(hub->loop, fd, EV_READ | EV_PERSIST, on_readable, made);
    made->writable = event_new(hub->loop, fd, EV_WRITE | EV_PERSIST, on_writable, made);
    if (!made->readable || !made->writable || event_add(made->readable, NULL) != 0) {
        mdx_connection_free(made);
        return mdx_no_memory();
    }
    *connection = made;
    return MODEX_OK;
}
