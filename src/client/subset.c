/* Handles over some of a job's ranks. */
#include "client/handle.h"

int modex_job_rank(const modex_t *job, int rank)
{
    if (!job || rank < 0 || rank >= job->layout->size)
        return -1;
    if (job->subset.size == 0)
        return rank;
    const uint8_t *end = job->subset.data + job->subset.size;
    return (int)mdx_load32(end - (size_t)(job->layout->size - rank) * sizeof(uint32_t));
}

/* Subsets of two handles of a process are two libraries' own, whatever their names. */
static modex_status_t describe(const modex_t *job, const int *ranks, int count, const char *name,
                               modex_t *subset)
{
    struct mdx_span key = {0};
    modex_status_t status = name ? mdx_check_key(name, &key) : MODEX_OK;
    if (status == MODEX_OK && (count < 1 || count > job->layout->size))
        return mdx_fail(MODEX_INVALID, "a subset has 1 to %d ranks, not %d", job->layout->size,
                        count);
    mdx_printf(&subset->subset, "%u.", job->number);
    mdx_write_string(&subset->subset, key);
    subset->rank = -1;
    for (int i = 0; status == MODEX_OK && i < count; i++) {
        status = mdx_check_rank(job, ranks[i]);
        mdx_write32(&subset->subset, (uint32_t)modex_job_rank(job, ranks[i]));
        subset->rank = ranks[i] == job->rank ? i : subset->rank;
    }
    if (status == MODEX_OK && subset->rank < 0)
        return mdx_fail(MODEX_INVALID, "rank %d is not in the subset that it makes", job->rank);
    return status == MODEX_OK ? mdx_buffer_status(&subset->subset) : status;
}

modex_status_t modex_subset(modex_t *job, const int *ranks, int count, const char *name,
                            modex_t **subset)
{
    modex_status_t status = mdx_job_check(job, ranks && subset, "ranks or subset");
    if (status != MODEX_OK)
        return status;
    modex_t *made = mdx_handle_new();
    if (!made)
        return mdx_no_memory();
    struct mdx_wait wait = mdx_wait_for(job->timeout_ms);
    wait.interrupt = job->interrupt;
    status = describe(job, ranks, count, name, made);
    if (status == MODEX_OK)
        status = mdx_process_attach_subset(job->context->top, mdx_buffer_span(&made->subset), &wait,
                                           &made->context);
    if (status != MODEX_OK) {
        mdx_handle_free(made);
        return status;
    }
    made->layout = &made->context->client.layout;
    made->number = job->number;
    made->timeout_ms = job->timeout_ms;
    made->interrupt = job->interrupt;
    *subset = made;
    return MODEX_OK;
}
