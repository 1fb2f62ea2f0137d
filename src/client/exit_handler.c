#include "client/exit_handler.h"

#include "base/limits.h"
#include "base/log.h"
#include "bootstrap/backends.h"
#include "core/blame.h"
#include "launcher/detection.h"
#include "launcher/gather.h"
#include "launcher/loaded_mpi.h"

#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

/* With a handle still open, exiting is a round: the others learn of it if they are in another.
 * Where the job survives losses, it is a loss, and nobody waits. */
static void exit_with_others(struct mdx_context *context, int exit_code)
{
    const struct mdx_settings *settings = &context->client.settings;
    struct mdx_wait wait = mdx_wait_for(exit_code ? MDX_LAST_BARRIER_MS : settings->timeout_ms);
    char notice[160];
    snprintf(notice, sizeof notice,
             "rank %d is exiting without modex_finalize, and waits for the other ranks to end",
             context->client.rank);
    mdx_wait_set_notice(&wait, notice, settings->stall_ms);
    struct mdx_frame frame = {.type = MDX_EXITING, .exited.code = mdx_exit_code(exit_code)};
    modex_status_t status = mdx_channel_send(&context->client.channel, &frame, &wait);
    if (status == MODEX_OK && !context->client.survives)
        status = mdx_context_await_result(context, true, &frame, &wait);
    mdx_context_break(context, status, mdx_error());
}

/* If the failure came through a subset, the job's own channel has yet to say who knows of it. */
static void read_pending_failure(struct mdx_client *client, struct mdx_wait *wait)
{
    struct mdx_frame frame;
    while (client->layout.host_count > 1 && !client->needs_barriers &&
           client->channel.reach != MDX_TOLD && mdx_is_readable(client->channel.fd) &&
           mdx_channel_receive(&client->channel, &frame, wait) == MODEX_OK)
        continue;
}

/* Returns whether every rank knows of the failure. Where some never can, the job must end. A
 * time-out alone is no reason for that: the missing rank may be about to say why it is late. */
static bool settle_failure(struct mdx_context *context, int exit_code)
{
    struct mdx_client *client = &context->client;
    struct mdx_wait wait = mdx_wait_for(MDX_LAUNCHER_MS);
    read_pending_failure(client, &wait);
    /* A host that comes to a fence that Slurm has given up waits for ever. */
    bool timed_out = context->failure == MODEX_TIMED_OUT && !client->bootstrap.uplink.gave_up;
    bool joined = client->layout.size > 0;
    bool stranded =
        !joined || (client->layout.host_count > 1 && client->channel.reach == MDX_STRANDED);
    bool met = joined && mdx_barrier_finish(&client->bootstrap.uplink, &wait) == MODEX_OK;
    mdx_sleep_ms(MDX_OUTPUT_MS);
    if (stranded && (!timed_out || (joined && !client->needs_barriers)))
        mdx_uplink_abort(&client->bootstrap.uplink, exit_code ? exit_code : 1);
    return met && !stranded && !timed_out;
}

/* The hubs stay, and serve a later init without the launcher. */
void mdx_say_goodbye_early(struct mdx_context *context)
{
    struct mdx_uplink *uplink = &context->client.bootstrap.uplink;
    if (!uplink->state || !uplink->needs_goodbye || context->failure != MODEX_OK ||
        mdx_client_needs_barriers(&context->client) ||
        (!context->sole_client && mdx_launcher_may_be_shared()))
        return;
    mdx_uplink_close(uplink, true);
    uplink->released = true;
}

void mdx_handle_exit(struct mdx_context *context, int exit_code)
{
    struct mdx_client *client = &context->client;
    struct mdx_mpi mpi = mdx_find_mpi();
    if (!context->sole_client && mpi.initialized && !mpi.finalized)
        return; /* to the launcher this is an MPI that failed, and it should stay one */
    bool failed_by_itself = exit_code != 0 && context->handles > 0 && context->failure == MODEX_OK;
    if (context->handles > 0 || context->failure != MODEX_OK)
        fflush(NULL); /* the launcher may kill us while we wait */
    if (context->failure == MODEX_OK && context->handles > 0 && client->layout.size > 1 &&
        (!mdx_client_needs_barriers(client) || mdx_uplink_is_open(&client->bootstrap.uplink)))
        exit_with_others(context, exit_code);
    if (client->survives) { /* the launcher is to leave the others alone */
        mdx_client_leave(client, true);
        return;
    }
    bool settled = context->failure == MODEX_OK || settle_failure(context, exit_code);
    mdx_client_leave(client, settled && (!failed_by_itself || client->layout.size == 1));
}

/* Under a supervisor the hub does not answer: it ends the job once this rank has ended. Nor does
 * one that goes on without it. */
void mdx_abandon_job(struct mdx_context *context, const char *reason, bool is_waiting)
{
    struct mdx_client *client = &context->client;
    struct mdx_wait wait = mdx_wait_for(MDX_AWAIT_KILL_MS);
    struct mdx_frame frame = {
        .type = MDX_ABANDON, .body = mdx_span(reason, reason ? strnlen(reason, MDX_ERROR_MAX) : 0)};
    bool has_hub = client->channel.fd >= 0;
    bool answers =
        has_hub && context->top->client.bootstrap.ops != &mdx_backend_native && !client->survives &&
        (context->top->failure == MODEX_OK || context->top->failure == MODEX_INTERRUPTED);
    mdx_context_break(context, MODEX_BAD_STATE, "this process has left the job");
    if (has_hub && mdx_channel_send(&client->channel, &frame, &wait) != MODEX_OK)
        mdx_trace("cannot tell the hub: %s", mdx_error());
    while (answers && !is_waiting && mdx_proxy_serve(client, &frame, &wait) == MODEX_OK)
        continue;
    if (has_hub && !answers)
        shutdown(client->channel.fd, SHUT_RD);
}

static bool abort_through_hub(struct mdx_context *context, int status, struct mdx_span message)
{
    struct mdx_wait wait = mdx_wait_for(MDX_AWAIT_KILL_MS);
    struct mdx_frame frame = {.type = MDX_ABORT, .abort.code = (uint32_t)status, .body = message};
    return context->client.channel.fd >= 0 &&
           mdx_channel_send(&context->client.channel, &frame, &wait) == MODEX_OK &&
           !mdx_is_readable(context->client.channel.fd);
}

/* Returns whether somebody will end this process. With no launcher to ask, the hubs kill. */
static bool abort_unsupervised(struct mdx_context *context, int status, struct mdx_span message)
{
    struct mdx_client *client = &context->client;
    mdx_sleep_ms(MDX_OUTPUT_MS); /* Hydra drops output that it has not passed on yet */
    return mdx_uplink_abort(&client->bootstrap.uplink, status) ||
           (client->bootstrap.ops != &mdx_bootstrap_callback &&
            abort_through_hub(context, status, message) && client->hub.hub);
}

/* A supervisor's hub prints the message, so that a job in which every rank aborts shows it once. */
void mdx_abort_job(struct mdx_context *context, int status, const char *message)
{
    struct mdx_span text = mdx_span(message, message ? strnlen(message, MDX_ERROR_MAX) : 0);
    fflush(NULL);
    bool asked = context && context->client.bootstrap.ops == &mdx_backend_native &&
                 abort_through_hub(context, status, text);
    if (!asked) {
        int rank = context ? context->client.rank : mdx_find_task().rank;
        struct mdx_fault who =
            mdx_fault(MODEX_OK, false, "rank %d on %s", rank, mdx_this_host().text);
        mdx_say("%s", mdx_word_abort(who.text, mdx_abort_fault(status, text)).text);
    }
    if (!asked && context && context->client.bootstrap.size > 1)
        asked = abort_unsupervised(context, status, text);
    if (asked)
        mdx_sleep_ms(MDX_AWAIT_KILL_MS);
    _exit(mdx_exit_code(status));
}
