#include "hub/admission.h"

#include "base/descriptor.h"
#include "hub/progress.h"
#include "hub/state.h"

#include <event2/event.h>

void mdx_connection_free(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    TAILQ_REMOVE(&hub->connections, connection, next);
    if (hub->stage == MDX_HUB_OPEN)
        mdx_core_forget(&hub->core, connection);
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
