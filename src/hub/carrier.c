#include "hub/carrier.h"

#include "base/descriptor.h"

#include <stdlib.h>

static bool is_carrier(const struct mdx_connection *connection)
{
    return connection->role == MDX_ROLE_MEMBER || connection->role == MDX_ROLE_KEEPER;
}

static int compare_ranks(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

static modex_status_t take_roll(struct mdx_hub *hub)
{
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, link)
        if (is_carrier(connection))
            mdx_write(&hub->roll, mdx_span(&connection->rank, sizeof(int)));
    if (hub->roll.size > 0)
        qsort(hub->roll.data, hub->roll.size / sizeof(int), sizeof(int), compare_ranks);
    return mdx_buffer_status(&hub->roll);
}

static modex_status_t answer_roll_call(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    modex_status_t status = hub->roll.size > 0 ? MODEX_OK : take_roll(hub);
    if (status != MODEX_OK)
        return status;
    const int *ranks = (const void *)hub->roll.data;
    size_t count = hub->roll.size / sizeof *ranks;
    struct mdx_buffer roster = {0};
    if (connection->rank == ranks[0])
        mdx_roster_write(&roster, mdx_this_host().text, ranks, count);
    struct mdx_frame frame = {.type = MDX_MEMBERS,
                              .members = {(uint32_t)count, (uint32_t)ranks[0]},
                              .body = mdx_buffer_span(&roster)};
    status = mdx_buffer_status(&roster);
    if (status == MODEX_OK)
        mdx_connection_send_frame(connection, &frame, -1);
    mdx_buffer_free(&roster);
    /* A rank that got the layout early would take it for the answer to its roll call. */
    connection->called_roll = true;
    if (status == MODEX_OK && hub->members)
        mdx_carrier_welcome(connection);
    return status;
}

void mdx_carrier_welcome(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_member *member = mdx_hub_member(hub, connection->rank);
    if (!member)
        return;
    if (connection->role != MDX_ROLE_KEEPER)
        mdx_hub_enter_door(hub, connection->rank, MDX_DOOR_NATIVE);
    if (connection->role == MDX_ROLE_RANK && hub->failure.fault.status != MODEX_OK)
        return; /* the review tells it why */
    struct mdx_frame frame = {.type = MDX_WELCOME, .welcome = {(uint32_t)member->appnum}};
    mdx_connection_send_frame(connection, &frame, hub->layout_fd);
    if (is_carrier(connection) && ++hub->welcomed == hub->layout.local_size &&
        hub->config.supervisor)
        hub->config.supervisor->opened(hub->config.supervisor->context, hub);
}

static modex_status_t adopt_layout(struct mdx_hub *hub, struct mdx_span layout)
{
    modex_status_t status = mdx_hub_open(hub, layout);
    if (status != MODEX_OK)
        return status;
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, link) {
        struct mdx_member *member = mdx_hub_member(hub, connection->rank);
        if (member && is_carrier(connection)) {
            member->carrier = connection;
            member->appnum = connection->appnum;
        }
    }
    TAILQ_FOREACH (connection, &hub->connections, link)
        if (connection->called_roll)
            mdx_carrier_welcome(connection);
    return MODEX_OK;
}

/* A rank that exits with a handle open waits for the others, so that the launcher sees a clean end.
 */
static void note_exit(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_member *member = mdx_hub_member(connection->hub, connection->rank);
    if (member && connection->role == MDX_ROLE_MEMBER) {
        mdx_hub_enter_door(connection->hub, connection->rank, MDX_DOOR_NATIVE);
        member->waiter = connection;
        connection->in_round = true;
    }
    mdx_hub_depart(connection->hub, connection->rank,
                   (struct mdx_ending_of_rank){true, (uint8_t)frame->exited.code,
                                               (uint8_t)frame->exited.signal});
}

static bool handle_before_layout(struct mdx_connection *connection, const struct mdx_frame *frame,
                                 modex_status_t *status)
{
    if (frame->type != MDX_LAYOUT || connection->hub->layout_fd >= 0)
        return false;
    *status = adopt_layout(connection->hub, frame->body);
    return true;
}

static bool handle_after_layout(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_hub *hub = connection->hub;
    switch (frame->type) {
    case MDX_AGAIN:
        mdx_exchange_follow(hub);
        return true;
    case MDX_GATHERED:
        mdx_exchange_gathered(hub, frame->body);
        return true;
    case MDX_EXITED:
        note_exit(connection, frame);
        return true;
    case MDX_ANSWER:
        mdx_request_answered(hub, mdx_status_from_wire(frame->answer.status), frame->body);
        return true;
    default:
        return false;
    }
}

bool mdx_carrier_handle(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_hub *hub = connection->hub;
    modex_status_t status = MODEX_OK;
    bool handled = true;
    if (frame->type == MDX_ROLL_CALL) {
        status = answer_roll_call(connection);
    } else if (frame->type == MDX_FAIL) {
        mdx_set_error("%.*s", MDX_SPAN_ARGS(frame->body));
        mdx_exchange_broken(hub, mdx_failure_from_wire(frame->fail.status));
    } else {
        handled = hub->members ? handle_after_layout(connection, frame)
                               : handle_before_layout(connection, frame, &status);
    }
    if (status != MODEX_OK)
        mdx_hub_fail(hub, status);
    return handled;
}

void mdx_carrier_closed(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_member *member = mdx_hub_member(hub, connection->rank);
    if (!member) {
        mdx_hub_fail(hub, mdx_fail(MODEX_PEER_LOST, "rank %d on %s ended while joining the job",
                                   connection->rank, mdx_this_host().text));
        return;
    }
    member->carrier = NULL;
    /* Without a keeper, no barrier can complete. */
    hub->exchange.closed |= connection->role == MDX_ROLE_KEEPER;
    mdx_hub_depart(hub, connection->rank, (struct mdx_ending_of_rank){.known = false});
    mdx_hub_review_soon(hub);
}
