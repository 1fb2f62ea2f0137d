/* Joining and leaving, and what a handle knows of the job. */
#include "client/rounds.h"

#include "client/exit_handler.h"
#include "client/losses.h"
#include "client/private.h"

modex_status_t modex_init_with(modex_t **job, const modex_options_t *options)
{
    static const struct modex_options defaults;
    modex_status_t status = mdx_require(job, "job");
    if (status != MODEX_OK)
        return status;
    modex_t *made = mdx_handle_new();
    if (!made)
        return mdx_no_memory();
    options = options ? options : &defaults;
    status = mdx_process_attach(options, &made->context, &made->number);
    if (status != MODEX_OK) {
        mdx_handle_free(made);
        return status;
    }
    const struct mdx_client *client = &made->context->client;
    made->layout = &client->layout;
    made->rank = client->rank;
    made->timeout_ms = mdx_options_timeout(options, &client->settings);
    made->interrupt = options->interrupt;
    status = mdx_losses_watch(made);
    if (status != MODEX_OK) {
        mdx_context_break(made->context, status, mdx_error());
        mdx_handle_close(made);
        return status;
    }
    *job = made;
    mdx_clear_error(); /* the backends that were passed over are no failure */
    return MODEX_OK;
}

modex_status_t modex_init(modex_t **job)
{
    return modex_init_with(job, NULL);
}

/* The last handle takes the hub with it, which the subsets of other ranks may still need. */
static modex_status_t check_subsets(const modex_t *job)
{
    const struct mdx_context *top = job->context->top;
    if (job->subset.size > 0 || top->subsets == 0 || top->handles > top->subsets + 1 ||
        top->failure != MODEX_OK)
        return MODEX_OK;
    return mdx_fail(MODEX_BAD_STATE, "this process has a subset open; finalize that first");
}

modex_status_t modex_finalize(modex_t *job)
{
    modex_status_t status = mdx_process_check();
    if (job && status == MODEX_OK)
        status = check_subsets(job);
    if (!job || status != MODEX_OK)
        return status;
    if (job->pending.begun)
        status = modex_wait(job, NULL);
    if (job->pending.begun) {
        modex_leave(job, "its modex_finalize was interrupted");
        return mdx_fail(status, "interrupted while waiting for the round");
    }
    if (status == MODEX_OK || job->pending.contribution.needs_lost_rank)
        status = mdx_pending_prepare(job, MDX_FINALIZE, 0);
    if (status == MODEX_BAD_STATE && job->context->top->failure == MODEX_OK)
        return status;
    if (status == MODEX_OK)
        status = mdx_pending_run(job, NULL);
    if (status == MODEX_INTERRUPTED)
        mdx_abandon_job(job->context, "its modex_finalize was interrupted", false);
    mdx_handle_close(job);
    /* MODEX_BAD_STATE tells the caller that the handle is still there. */
    return status == MODEX_BAD_STATE ? MODEX_PEER_LOST : status;
}

void modex_leave(modex_t *job, const char *reason)
{
    if (!job || mdx_process_check() != MODEX_OK)
        return;
    struct mdx_pending *pending = &job->pending;
    bool claimed = !pending->begun && !atomic_exchange(&job->context->busy, true);
    mdx_abandon_job(job->context, reason,
                    pending->begun ? pending->how == MDX_BY_THREAD : !claimed);
    job->interrupt = (struct mdx_interrupt){0};
    if (pending->begun)
        modex_wait(job, NULL);
    if (claimed)
        mdx_context_release(job->context);
    mdx_handle_close(job);
}

void modex_abort(modex_t *job, int status, const char *message)
{
    mdx_process_abort(job ? job->context->top : NULL, status, message);
}

modex_status_t modex_set_timeout(modex_t *job, double seconds)
{
    modex_status_t status = mdx_job_check(job, true, "");
    return status == MODEX_OK ? mdx_seconds_to_ms(seconds, &job->timeout_ms) : status;
}

int modex_rank(const modex_t *job)
{
    return job ? job->rank : -1;
}

int modex_size(const modex_t *job)
{
    return job ? job->layout->size : -1;
}

int modex_local_rank(const modex_t *job)
{
    return job ? mdx_layout_local_index(job->layout, job->rank) : -1;
}

int modex_local_rank_of(const modex_t *job, int rank)
{
    return job ? mdx_layout_place_on_host(job->layout, rank) : -1;
}

int modex_local_size(const modex_t *job)
{
    return job ? job->layout->local_size : -1;
}

const int *modex_local_ranks(const modex_t *job)
{
    _Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__ && sizeof(int) == sizeof(uint32_t),
                   "the layout's numbers are handed out as they are");
    return job ? (const void *)job->layout->local_ranks : NULL;
}

int modex_host_count(const modex_t *job)
{
    return job ? job->layout->host_count : -1;
}

int modex_host_of(const modex_t *job, int rank)
{
    return job ? mdx_layout_host_of(job->layout, rank) : -1;
}

const char *modex_host_name(const modex_t *job, int host)
{
    return job ? mdx_layout_host_name(job->layout, host) : NULL;
}

const char *modex_job_id(const modex_t *job)
{
    return job ? job->layout->job_id : NULL;
}

int modex_appnum(const modex_t *job)
{
    return job ? job->context->top->client.appnum : -1;
}

const char *modex_backend(const modex_t *job)
{
    return job ? job->context->top->client.bootstrap.ops->name : NULL;
}

const char *modex_transport(const modex_t *job)
{
    if (!job)
        return NULL;
    enum mdx_transport_kind kind = job->context->top->client.transport;
    return kind == MDX_NO_TRANSPORT ? "none" : kind == MDX_THROUGH_LAUNCHER ? "launcher" : "tcp";
}

modex_bytes_t modex_private_layout(const modex_t *job)
{
    struct mdx_span bytes = mdx_mapping_span(&job->context->client.layout_bytes);
    return (modex_bytes_t){bytes.data, bytes.size};
}

int modex_private_hub_socket(const modex_t *job)
{
    return job->context->client.channel.fd;
}
