#include "client/handle.h"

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
    return mdx_fail(MODEX_INVALID, "there is no rank %d in a %s of %d", rank,
                    job->subset.size ? "subset" : "job", job->layout->size);
}

modex_status_t mdx_check_reading(const modex_t *job, int rank, const char *key,
                                 const modex_bytes_t *card, struct mdx_span *name)
{
    modex_status_t status = mdx_job_check(job, card, "card");
    if (status == MODEX_OK)
        status = mdx_check_rank(job, rank);
    return status == MODEX_OK ? mdx_check_key(key, name) : status;
}

modex_t *mdx_handle_new(void)
{
    modex_t *job = calloc(1, sizeof *job);
    if (!job)
        return NULL;
    job->pending.poll_fd = job->pending.timer = -1;
    job->watcher = MDX_NO_CHANNEL;
    return job;
}

void mdx_handle_free(modex_t *job)
{
    mdx_puts_clear(&job->puts);
    mdx_buffer_free(&job->subset);
    mdx_buffer_free(&job->answer);
    mdx_close(&job->pending.poll_fd);
    mdx_close(&job->pending.timer);
    mdx_channel_close(&job->watcher);
    mdx_buffer_free(&job->lost);
    modex_release(job);
}

void mdx_handle_close(modex_t *job)
{
    if (job->subset.size > 0)
        mdx_process_detach_subset(job->context, mdx_buffer_span(&job->subset));
    else
        mdx_process_detach(job->context);
    mdx_handle_free(job);
}

void modex_retain(modex_t *job)
{
    if (job)
        job->retained++;
}

void modex_release(modex_t *job)
{
    if (!job || job->retained-- > 0)
        return;
    mdx_cache_clear(&job->cache);
    mdx_dict_clear(&job->fetched);
    free(job);
}
