/* Joining and leaving, and what a handle knows of the job. */
#include "client/job.h"

#include "base/descriptor.h"

#include <stdlib.h>

modex_status_t mdx_check_key(const char *key, struct mdx_span *span)
{
    if (!key)
        return mdx_fail(MODEX_INVALID, "key is NULL");
    *span = mdx_span(key, strnlen(key, MODEX_KEY_MAX + 1));
    return mdx_check_entry(&(struct mdx_entry){.key = *span});
}

modex_status_t mdx_check_card(const void *data, size_t size)
{
    if (size > MODEX_CARD_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a card has at most %d bytes (64 MiB), not %zu",
                        MODEX_CARD_MAX, size);
    return data || size == 0 ? MODEX_OK
                             : mdx_fail(MODEX_INVALID, "a card of %zu bytes is NULL", size);
}

modex_status_t mdx_check_rank(const modex_t *job, int rank)
{
    if (rank >= 0 && rank < job->layout->size)
        return MODEX_OK;
    return mdx_fail(MODEX_INVALID, "there is no rank %d in a job of %d", rank, job->layout->size);
}

static void free_job(modex_t *job)
{
    mdx_puts_clear(&job->puts);
    mdx_shelf_clear(&job->shelf);
    mdx_buffer_free(&job->answer);
    mdx_close(&job->flight.bell);
    free(job);
}

modex_status_t modex_init_with(modex_t **job, const modex_options_t *options)
{
    static const struct modex_options defaults;
    modex_status_t status = mdx_require(job, "job");
    if (status != MODEX_OK)
        return status;
    modex_t *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->flight.bell = -1;
    options = options ? options : &defaults;
    status = mdx_process_attach(options, &made->session, &made->number);
    if (status != MODEX_OK) {
        free_job(made);
        return status;
    }
    const struct mdx_seat *seat = &made->session->seat;
    made->layout = &seat->layout;
    made->rank = seat->rank;
    made->timeout_ms = mdx_options_timeout(options, &seat->settings);
    *job = made;
    mdx_set_error("%s", ""); /* the backends that were passed over are no failure */
    return MODEX_OK;
}

modex_status_t modex_init(modex_t **job)
{
    return modex_init_with(job, NULL);
}

modex_status_t modex_finalize(modex_t *job)
{
    modex_status_t status = mdx_process_check();
    if (!job || status != MODEX_OK)
        return status;
    if (job->flight.begun)
        status = modex_wait(job, NULL);
    if (status == MODEX_OK)
        status = mdx_flight_prepare(job, MDX_FINALIZE, 0);
    if (status == MODEX_BAD_STATE && job->session->failure == MODEX_OK)
        return status;
    if (status == MODEX_OK)
        status = mdx_flight_run(job, NULL);
    mdx_process_detach(job->session);
    free_job(job);
    return status;
}

void modex_abort(modex_t *job, int status, const char *message)
{
    mdx_process_abort(job ? job->session : NULL, status, message);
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
    return job ? job->session->seat.appnum : -1;
}

const char *modex_backend(const modex_t *job)
{
    return job ? job->session->backend->name : NULL;
}
