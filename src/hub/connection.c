#include "hub/connection.h"

#include "base/descriptor.h"
#include "hub/board.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/state.h"

#include <event2/event.h>

void mdx_connection_drop(struct mdx_connection *connection)
{
    mdx_stream_drop(&connection->stream, 0);
}

void mdx_connection_send(struct mdx_connection *connection, struct mdx_span head,
                         struct mdx_span tail, int passed)
{
    mdx_stream_send(&connection->stream, (struct mdx_slice[]){{NULL, head}, {NULL, tail}}, 2,
                    passed);
}

void mdx_connection_send_frame(struct mdx_connection *connection, const struct mdx_frame *frame,
                               int passed)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    mdx_connection_send(connection, mdx_span(header, sizeof header), frame->body, passed);
}

struct mdx_connection *mdx_connections_pmix_server(const struct mdx_connections *connections)
{
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, connections, next)
        if (connection->door->consult)
            break;
    return connection;
}

bool mdx_connections_fail(struct mdx_connections *connections, int own_rank,
                          const struct mdx_fault *fault, enum mdx_reach reach)
{
    bool ranks_told = false;
    for (int own = 0; own <= 1; own++) {
        struct mdx_connection *connection;
        TAILQ_FOREACH (connection, connections, next)
            if (connection->door->fail && !connection->told &&
                (connection->rank == own_rank) == own) {
                connection->told = true;
                ranks_told |= connection->is_supervised_rank;
                connection->door->fail(connection, fault, reach);
            }
    }
    return ranks_told;
}

void mdx_connection_free(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    TAILQ_REMOVE(&hub->connections, connection, next);
    if (hub->stage == MDX_HUB_OPEN) {
        mdx_board_collect_from(connection);
        mdx_core_forget(&hub->core, connection);
    }
    mdx_board_release(connection);
    if (connection->door->closed)
        connection->door->closed(connection);
    mdx_stream_close(&connection->stream);
    free(connection);
}

static bool step(void *context, struct mdx_span *in)
{
    struct mdx_connection *connection = context;
    return connection->door->step(connection, in);
}

/* Where we are at fault, the client must not take the blame for its closed socket. */
static void ended(void *context, int error)
{
    struct mdx_connection *connection = context;
    if (error != 0 && error != ECONNRESET) {
        errno = error;
        modex_status_t status = mdx_fail_system("talk to a rank");
        struct mdx_fault fault = mdx_fault(status, false, "%s", mdx_error());
        connection->stream.dropped = false;
        if (connection->door->fail)
            connection->door->fail(connection, &fault, MDX_STRANDED);
        if (connection->rank >= 0)
            mdx_hub_fail(connection->hub, status, fault.text);
    }
    mdx_connection_free(connection);
}

modex_status_t mdx_connection_open(struct mdx_hub *hub, int fd, const struct mdx_door_ops *door,
                                   struct mdx_connection **connection)
{
    /* The PMIx server may be unable to read until we have. */
    static const struct mdx_stream_ops ops[] = {{step, ended, .throttles = true},
                                                {step, ended, .throttles = false}};
    struct mdx_connection *made = malloc(sizeof *made);
    if (!made)
        return mdx_no_memory();
    *made = (struct mdx_connection){.hub = hub, .door = door, .rank = -1};
    modex_status_t status =
        mdx_stream_open(&made->stream, hub->loop, fd, &ops[door->consult != NULL], made);
    if (status != MODEX_OK) {
        made->stream.fd = -1;
        mdx_stream_close(&made->stream);
        free(made);
        return status;
    }
    TAILQ_INSERT_TAIL(&hub->connections, made, next);
    *connection = made;
    return MODEX_OK;
}

modex_status_t mdx_listener_open(struct mdx_hub *hub, struct mdx_listener *listener, int fd)
{
    listener->fd = fd;
    listener->event = event_new(hub->loop, fd, EV_READ | EV_PERSIST, hub->accept, hub);
    return listener->event && event_add(listener->event, NULL) == 0 ? MODEX_OK : mdx_no_memory();
}

void mdx_listener_close(struct mdx_listener *listener)
{
    if (listener->event)
        event_free(listener->event);
    listener->event = NULL;
    mdx_close(&listener->fd);
}

void mdx_native_fail(struct mdx_connection *connection, const struct mdx_fault *fault,
                     enum mdx_reach reach)
{
    struct mdx_frame frame = {
        .type = MDX_FAIL, .fail = {fault->status, reach}, .body = mdx_text(fault->text)};
    mdx_connection_send_frame(connection, &frame, -1);
}

void mdx_native_refuse(struct mdx_connection *connection, modex_status_t status, const char *why)
{
    struct mdx_fault fault = mdx_fault(status, false, "%s", why);
    mdx_native_fail(connection, &fault, MDX_STRANDED);
    mdx_connection_drop(connection);
}

bool mdx_native_next(struct mdx_connection *connection, struct mdx_span *in, uint64_t body_max,
                     struct mdx_frame *frame)
{
    enum mdx_step step = mdx_frame_step(in, body_max, frame, &connection->stream.wanted);
    if (step == MDX_MALFORMED)
        mdx_native_refuse(connection, MODEX_CORRUPT, "the hub got no modex frame");
    if (step == MDX_TOO_LONG)
        mdx_native_refuse(connection, MODEX_TOO_BIG,
                          mdx_fault(MODEX_TOO_BIG, false,
                                    "the hub takes at most %ju bytes here; for a round, raise "
                                    "MODEX_ROUND_MAX",
                                    (uintmax_t)body_max)
                              .text);
    return step == MDX_MESSAGE;
}

void mdx_native_deliver(struct mdx_connection *connection, struct mdx_delivery delivery)
{
    struct mdx_frame frame = {
        .type = MDX_RESULT,
        .result = {delivery.table >= 0, (uint32_t)delivery.lost, delivery.sequence}};
    mdx_connection_send_frame(connection, &frame, delivery.table);
}

void mdx_native_answer(struct mdx_connection *connection, uint32_t ticket,
                       const struct mdx_request *request, modex_status_t status,
                       struct mdx_span value)
{
    (void)ticket, (void)request;
    struct mdx_frame frame = {.type = MDX_ANSWER, .answer = {status}, .body = value};
    mdx_connection_send_frame(connection, &frame, -1);
}
