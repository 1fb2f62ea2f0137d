#include "client/farewell.h"

#include "base/log.h"
#include "launcher/detection.h"
#include "launcher/gather.h"
#include "launcher/loaded_mpi.h"

#include <stdio.h>
#include <unistd.h>

enum {
    LAST_BARRIER_MS = 1000,
    LINGER_MS = 200, /* for the others to read our bundle and print, before a launcher steps in */
    FAILING_EXIT_MS = 2000,
    AWAIT_KILL_MS = 3000,
};

/* With a handle still open, exiting is a round: the others learn of it if they are in another. */
static void part(struct mdx_session *session, int exit_code)
{
    const struct mdx_settings *settings = &session->seat.settings;
    struct mdx_wait wait = mdx_wait_for(exit_code ? FAILING_EXIT_MS : settings->timeout_ms);
    char notice[160];
    snprintf(notice, sizeof notice,
             "rank %d is exiting without modex_finalize, and waits for the other ranks to end",
             session->seat.rank);
    wait.notice = settings->stall_ms > 0 ? notice : NULL;
    wait.notice_time = mdx_now_ms() + settings->stall_ms;
    struct mdx_frame frame = {.type = MDX_EXITED, .exited.code = mdx_exit_code(exit_code)};
    mdx_session_break(session, mdx_session_converse(session, &frame, true, &wait));
}

/* Returns whether every rank knows of the failure. Where some never can, the job must end. A
 * time-out is no reason for that: the missing rank may be about to say why it is late. */
static bool settle_failure(struct mdx_session *session, int exit_code)
{
    struct mdx_seat *seat = &session->seat;
    struct mdx_wait wait = mdx_wait_for(LAST_BARRIER_MS);
    bool timed_out = session->failure == MODEX_TIMED_OUT;
    bool joined = seat->layout.size > 0;
    bool stranded = !joined || (seat->layout.host_count > 1 && seat->link.reach == MDX_STRANDED);
    bool met = joined && mdx_barrier_finish(&seat->uplink, &wait) == MODEX_OK;
    mdx_sleep_ms(LINGER_MS);
    if (stranded && !timed_out)
        mdx_uplink_abort(&seat->uplink, exit_code ? exit_code : 1);
    return met && !stranded && !timed_out;
}

void mdx_farewell(struct mdx_session *session, int exit_code)
{
    struct mdx_seat *seat = &session->seat;
    struct mdx_mpi mpi = mdx_find_mpi();
    if (!session->sole_client && mpi.initialized && !mpi.finalized)
        return; /* to the launcher this is an MPI that failed, and it should stay one */
    bool failed_by_itself = exit_code != 0 && session->handles > 0 && session->failure == MODEX_OK;
    if (session->handles > 0 || session->failure != MODEX_OK)
        fflush(NULL); /* the launcher may kill us while we wait */
    if (session->failure == MODEX_OK && session->handles > 0 && seat->layout.size > 1 &&
        mdx_uplink_is_open(&seat->uplink))
        part(session, exit_code);
    bool settled = session->failure == MODEX_OK || settle_failure(session, exit_code);
    mdx_seat_leave(seat, settled && (!failed_by_itself || seat->layout.size == 1));
}

/* The hub prints the message, so that a job in which every rank aborts shows it once. */
static bool abort_through_hub(struct mdx_session *session, int status, struct mdx_span message)
{
    struct mdx_wait wait = mdx_wait_for(AWAIT_KILL_MS);
    struct mdx_frame frame = {.type = MDX_ABORT, .abort.code = (uint32_t)status, .body = message};
    return session->backend == &mdx_backend_native &&
           mdx_channel_send(&session->seat.link, &frame, &wait) == MODEX_OK &&
           !mdx_is_readable(session->seat.link.fd);
}

void mdx_abort_job(struct mdx_session *session, int status, const char *message)
{
    struct mdx_span text = mdx_span(message, message ? strnlen(message, MDX_ERROR_MAX) : 0);
    fflush(NULL);
    bool asked = session && abort_through_hub(session, status, text);
    if (!asked) {
        int rank = session ? session->seat.rank : mdx_find_task().rank;
        mdx_set_abort_error(rank, mdx_this_host().text, status, text);
        mdx_say("%s", mdx_error());
    }
    if (!asked && session && session->seat.uplink.size > 1) {
        mdx_sleep_ms(LINGER_MS); /* Hydra drops output that it has not passed on yet */
        asked = mdx_uplink_abort(&session->seat.uplink, status);
    }
    if (asked)
        mdx_sleep_ms(AWAIT_KILL_MS);
    _exit(mdx_exit_code(status));
}
