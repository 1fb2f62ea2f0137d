/* Questions that cannot be answered at once: a note not yet posted, a name on the launcher. */
#include "hub/hub.h"

#include "base/wait.h"

#include <stdlib.h>

struct mdx_held_request {
    TAILQ_ENTRY(mdx_held_request) link;
    struct mdx_connection *connection; /* NULL once it has closed */
    struct mdx_request request;
    struct mdx_buffer bytes; /* key, NUL, value, echo */
    int64_t deadline;
    bool passed_on;
};

static void answer(struct mdx_connection *connection, const struct mdx_request *request,
                   modex_status_t status, struct mdx_span value)
{
    if (connection)
        connection->door->answer(connection, request, status,
                                 status == MODEX_OK ? value : mdx_text(mdx_error()));
}

static modex_status_t hold(struct mdx_connection *connection, const struct mdx_request *request)
{
    struct mdx_held_request *held = malloc(sizeof *held);
    if (!held)
        return mdx_no_memory();
    *held = (struct mdx_held_request){.connection = connection,
                                      .request = *request,
                                      .deadline = mdx_wait_for(request->timeout_ms).deadline};
    mdx_write_string(&held->bytes, request->key);
    mdx_write(&held->bytes, request->value);
    mdx_write(&held->bytes, request->echo);
    if (held->bytes.failed) {
        mdx_buffer_free(&held->bytes);
        free(held);
        return mdx_no_memory();
    }
    held->request.key.data = held->bytes.data;
    held->request.value.data = held->bytes.data + request->key.size + 1;
    held->request.echo.data = held->request.value.data + request->value.size;
    TAILQ_INSERT_TAIL(&connection->hub->requests, held, link);
    connection->hub->unseen_waiters += request->question == MDX_NOTE_AWAIT;
    return MODEX_OK;
}

static void release(struct mdx_hub *hub, struct mdx_held_request *held)
{
    hub->unseen_waiters -= held->request.question == MDX_NOTE_AWAIT;
    TAILQ_REMOVE(&hub->requests, held, link);
    mdx_buffer_free(&held->bytes);
    free(held);
}

void mdx_hub_ask(struct mdx_connection *connection, const struct mdx_request *request)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_span found = {0};
    bool elsewhere = mdx_question_is_name(request->question) && hub->layout.host_count > 1;
    modex_status_t status =
        elsewhere ? mdx_request_check(request) : mdx_board_ask(&hub->board, request, &found);
    bool later = elsewhere ? status == MODEX_OK
                           : status == MODEX_NOT_FOUND && request->question == MDX_NOTE_AWAIT;
    if (later)
        status = hold(connection, request);
    if (!later || status != MODEX_OK)
        answer(connection, request, status, found);
    mdx_hub_review_soon(hub);
}

void mdx_request_answered(struct mdx_hub *hub, modex_status_t status, struct mdx_span value)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &hub->requests, link)
        if (held->passed_on) {
            if (status != MODEX_OK)
                mdx_set_error("%.*s", MDX_SPAN_ARGS(value));
            answer(held->connection, &held->request, status, value);
            release(hub, held);
            return;
        }
}

void mdx_request_forget(struct mdx_connection *connection)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &connection->hub->requests, link)
        if (held->connection == connection)
            held->connection = NULL;
}

/* A frame would interrupt a leader that is in the launcher's barrier. */
static void pass_on(struct mdx_hub *hub, struct mdx_held_request *held)
{
    const struct mdx_request *request = &held->request;
    if (held->passed_on || hub->exchange.carrying || !hub->members[0].carrier)
        return;
    held->passed_on = true;
    struct mdx_frame frame = {
        .type = MDX_ASK,
        .ask.question = request->question,
        .body = mdx_span(request->key.data, request->key.size + 1 + request->value.size)};
    mdx_connection_send_frame(hub->members[0].carrier, &frame, -1);
}

static bool try_again(struct mdx_hub *hub, const struct mdx_held_request *held)
{
    struct mdx_span found;
    modex_status_t status = mdx_board_ask(&hub->board, &held->request, &found);
    if (status == MODEX_NOT_FOUND && hub->departed > 0 &&
        hub->departed >= hub->layout.local_size - 1)
        status = mdx_fail(MODEX_PEER_LOST, "%s, and the others have ended", mdx_error());
    if (status == MODEX_NOT_FOUND && mdx_hub_is_due(hub, held->deadline))
        status = mdx_fail(MODEX_TIMED_OUT, "timed out waiting for the note \"%s\"",
                          mdx_escape(held->request.key).text);
    if (status != MODEX_NOT_FOUND)
        answer(held->connection, &held->request, status, found);
    return status != MODEX_NOT_FOUND || !held->connection;
}

static bool awaits_natively(const struct mdx_held_request *held)
{
    return held->request.door == MDX_DOOR_NATIVE && held->request.question == MDX_NOTE_AWAIT;
}

/* A rank of the native door can post nothing while it is in a round or waits for a note. The one
 * that would give up first is let go, and may then post what the others wait for. */
static void break_deadlock(struct mdx_hub *hub)
{
    int unable = hub->round.tag.door == MDX_DOOR_NATIVE ? hub->round.arrived : 0;
    struct mdx_held_request *first = NULL;
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &hub->requests, link)
        if (awaits_natively(held)) {
            first = first && first->deadline <= held->deadline ? first : held;
            unable++;
        }
    if (!first || unable + hub->departed < hub->layout.local_size)
        return;
    answer(first->connection, &first->request,
           mdx_fail(MODEX_NOT_FOUND, "no rank of this host is left to post the note \"%s\"",
                    mdx_escape(first->request.key).text),
           mdx_span(NULL, 0));
    release(hub, first);
}

void mdx_request_review(struct mdx_hub *hub)
{
    if (hub->failure.fault.status != MODEX_OK)
        return;
    for (struct mdx_held_request *held = TAILQ_FIRST(&hub->requests), *next; held; held = next) {
        next = TAILQ_NEXT(held, link);
        if (held->request.question != MDX_NOTE_AWAIT)
            pass_on(hub, held);
        else if (try_again(hub, held))
            release(hub, held);
    }
    break_deadlock(hub);
}

void mdx_request_clear(struct mdx_hub *hub)
{
    for (struct mdx_held_request *held = TAILQ_FIRST(&hub->requests), *next; held; held = next) {
        next = TAILQ_NEXT(held, link);
        release(hub, held);
    }
}
