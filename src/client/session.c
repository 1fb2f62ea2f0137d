#include "client/session.h"

#include "client/errand.h"
#include "hub/assembly.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

#include <stdio.h>

/* The hub keeps the time, since it knows who is missing. Ours only catches a hub that is stuck. */
enum { BACKSTOP_MS = 2000 };

static struct mdx_wait wait_for_hub(uint32_t timeout_ms)
{
    return mdx_wait_for(timeout_ms ? timeout_ms + BACKSTOP_MS : 0);
}

bool mdx_session_has_launcher(const struct mdx_session *session)
{
    return session->seat.uplink.state && session->backend != &mdx_uplink_callback;
}

static bool is_alone(const struct mdx_session *session)
{
    return session->seat.link.fd < 0;
}

bool mdx_session_can_overlap(const struct mdx_session *session)
{
    return !is_alone(session) && session->backend != &mdx_uplink_callback;
}

static bool needs_barriers(const struct mdx_seat *seat)
{
    return seat->uplink.state && seat->layout.host_count > 1;
}

modex_status_t mdx_session_check(const struct mdx_session *session)
{
    modex_status_t failure = session->failure;
    return failure == MODEX_OK ? MODEX_OK : mdx_fail(failure, "%s", session->failure_text);
}

modex_status_t mdx_session_break(struct mdx_session *session, modex_status_t status)
{
    if (status != MODEX_OK && session->failure == MODEX_OK) {
        snprintf(session->failure_text, sizeof session->failure_text, "%s", mdx_error());
        session->failure = status;
    }
    return status;
}

modex_status_t mdx_session_claim(struct mdx_session *session)
{
    if (atomic_exchange(&session->busy, true))
        return mdx_fail(MODEX_BAD_STATE, "this process has a round open; end it first");
    modex_status_t status = mdx_session_check(session);
    if (status != MODEX_OK)
        mdx_session_release(session);
    return status;
}

void mdx_session_release(struct mdx_session *session)
{
    session->busy = false;
}

static modex_status_t join(struct mdx_session *session, struct mdx_wait *wait)
{
    struct mdx_seat *seat = &session->seat;
    struct mdx_identity identity;
    if (seat->uplink.size == 1)
        return mdx_seat_alone(seat);
    /* Two speak, since either may be the one that is missing. */
    if (seat->uplink.rank < 2 && seat->settings.stall_ms > 0) {
        wait->notice = "some rank has not called modex_init, and the launcher cannot say which "
                       "(\"modex exec\" can); still waiting (MODEX_TIMEOUT sets a limit)";
        wait->notice_time = mdx_now_ms() + seat->settings.stall_ms;
    }
    return mdx_seat_with_others(seat, NULL, &identity, wait);
}

modex_status_t mdx_session_open(struct mdx_session *session, const struct modex_options *options)
{
    struct mdx_seat *seat = &session->seat;
    const struct mdx_uplink_ops *backend = &mdx_uplink_callback;
    *seat = MDX_NO_SEAT;
    session->sole_client = options->request.sole_client;
    modex_status_t status = mdx_settings_read(&seat->settings);
    if (status == MODEX_OK && !options->request.allgather)
        status = mdx_backend_choose(options->backend, &backend);
    if (status != MODEX_OK)
        return status;
    struct mdx_wait wait = mdx_wait_for(mdx_options_timeout(options, &seat->settings));
    status = backend == &mdx_backend_native
                 ? mdx_seat_at_hub(seat, &wait)
                 : mdx_uplink_open(&seat->uplink, backend, &options->request, &wait);
    if (status == MODEX_OK) {
        session->backend = seat->uplink.ops ? seat->uplink.ops : backend;
        if (backend != &mdx_backend_native)
            status = mdx_session_break(session, join(session, &wait));
    }
    if (status != MODEX_OK && !(session->backend && mdx_session_has_launcher(session)))
        mdx_session_close(session, false);
    return status;
}

void mdx_session_close(struct mdx_session *session, bool goodbye)
{
    mdx_seat_leave(&session->seat, goodbye);
    mdx_unmap(&session->seat.layout_bytes);
    mdx_board_clear(&session->board);
    session->backend = NULL;
    session->failure = MODEX_OK;
}

static modex_status_t round_alone(struct mdx_seat *seat, const struct mdx_arrival *arrival,
                                  int *table)
{
    struct mdx_round round;
    modex_status_t status = mdx_round_create(&round, &seat->layout, seat->settings.round_max);
    if (status == MODEX_OK)
        status =
            mdx_round_arrive(&round, 0, arrival->tag, mdx_buffer_span(&arrival->records.bytes));
    if (status == MODEX_OK)
        status = mdx_assemble(&round, NULL, NULL, table);
    mdx_round_free(&round);
    return status;
}

modex_status_t mdx_session_converse(struct mdx_session *session, const struct mdx_frame *request,
                                    bool closing, struct mdx_wait *wait)
{
    struct mdx_seat *seat = &session->seat;
    struct mdx_frame result;
    modex_status_t status = mdx_channel_send(&seat->link, request, wait);
    if (status == MODEX_OK && needs_barriers(seat) && !mdx_seat_is_leader(seat))
        status = mdx_report_to_hub(seat, mdx_barrier_enter(&seat->uplink, wait), wait);
    if (status == MODEX_OK)
        status = mdx_run_errands(seat, &result, wait);
    if (status == MODEX_OK && result.type != MDX_RESULT)
        return mdx_channel_unexpected(&result);
    if (status == MODEX_OK && result.result.has_table != (seat->link.passed >= 0))
        return mdx_fail(MODEX_CORRUPT, "this host's hub sent a result without its table");
    if (status != MODEX_OK || !needs_barriers(seat))
        return status;
    /* MPI may use the launcher's connection next, so no answer may be left on it. */
    return closing && seat->uplink.needs_closing_barrier ? mdx_barrier(&seat->uplink, wait)
                                                         : mdx_barrier_finish(&seat->uplink, wait);
}

modex_status_t mdx_session_round(struct mdx_session *session, const struct mdx_arrival *arrival,
                                 int *table)
{
    struct mdx_seat *seat = &session->seat;
    const struct mdx_tag *tag = &arrival->tag;
    bool closing = tag->kind == MDX_FINALIZE && session->handles == 1;
    *table = -1;
    if (is_alone(session))
        return mdx_session_break(session, round_alone(seat, arrival, table));
    /* MPI_Finalize has closed the connection, and was a barrier itself. */
    if (tag->kind == MDX_FINALIZE && needs_barriers(seat) && !mdx_uplink_is_open(&seat->uplink))
        return MODEX_OK;
    struct mdx_wait wait = wait_for_hub(arrival->timeout_ms);
    struct mdx_frame frame = {
        .type = MDX_ARRIVE,
        .arrive = {tag->kind, tag->handle, tag->root, arrival->timeout_ms, closing},
        .body = mdx_buffer_span(&arrival->records.bytes)};
    modex_status_t status = mdx_session_converse(session, &frame, closing, &wait);
    if (status == MODEX_OK)
        *table = mdx_channel_take_descriptor(&seat->link);
    return mdx_session_break(session, status);
}

static modex_status_t ask_hub(struct mdx_session *session, const struct mdx_request *request,
                              struct mdx_span *found, struct mdx_wait *wait)
{
    struct mdx_buffer body = {0};
    mdx_write_string(&body, request->key);
    mdx_write(&body, request->value);
    struct mdx_frame frame = {.type = MDX_ASK,
                              .ask = {request->question, request->handle, request->timeout_ms},
                              .body = mdx_buffer_span(&body)};
    modex_status_t status = mdx_buffer_status(&body);
    if (status == MODEX_OK)
        status = mdx_session_break(session, mdx_channel_send(&session->seat.link, &frame, wait));
    mdx_buffer_free(&body);
    if (status != MODEX_OK)
        return status;
    status = mdx_run_errands(&session->seat, &frame, wait);
    if (status == MODEX_OK && frame.type != MDX_ANSWER)
        status = mdx_channel_unexpected(&frame);
    if (status != MODEX_OK)
        return mdx_session_break(session, status);
    status = mdx_status_from_wire(frame.answer.status);
    *found = frame.body;
    return status == MODEX_OK ? status : mdx_fail(status, "%s", mdx_escape(frame.body).text);
}

modex_status_t mdx_session_ask(struct mdx_session *session, const struct mdx_request *request,
                               struct mdx_buffer *found)
{
    struct mdx_seat *seat = &session->seat;
    struct mdx_wait wait = request->question == MDX_NOTE_AWAIT ? wait_for_hub(request->timeout_ms)
                                                               : mdx_wait_for(request->timeout_ms);
    struct mdx_span value = {0};
    modex_status_t status;
    if (mdx_question_is_name(request->question) && needs_barriers(seat)) {
        status = mdx_uplink_ask(&seat->uplink, request->question, (const char *)request->key.data,
                                (const char *)request->value.data, found, &wait);
        if (status == MODEX_TIMED_OUT) /* the answer would be taken for the next one */
            mdx_session_break(session, status);
    } else {
        status = is_alone(session) ? mdx_board_ask(&session->board, request, &value)
                                   : ask_hub(session, request, &value, &wait);
    }
    mdx_write(found, value);
    return status == MODEX_OK ? mdx_buffer_status(found) : status;
}
