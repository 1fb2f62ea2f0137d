/* Handles over some of a job's ranks: those that the caller names, or the survivors. */
#include "client/losses.h"
#include "client/rounds.h"
#include "core/group.h"

#include <inttypes.h>
#include <stdlib.h>

int modex_job_rank(const modex_t *job, int rank)
{
    if (!job || rank < 0 || rank >= job->layout->size)
        return -1;
    if (job->subset.size == 0)
        return rank;
    return (int)mdx_load32(mdx_subset_ranks(job).data + (size_t)rank * sizeof(uint32_t));
}

static modex_status_t describe(const modex_t *job, const int *ranks, int count,
                               struct mdx_span name, modex_t *subset)
{
    modex_status_t status = MODEX_OK;
    mdx_write_string(&subset->subset, name);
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

/* Uses `name` up, which is what the hub knows it by. */
static modex_status_t open_subset(modex_t *job, const int *ranks, int count,
                                  struct mdx_buffer *name, modex_t **subset)
{
    modex_t *made = name->failed ? NULL : mdx_handle_new();
    struct mdx_wait wait = mdx_wait_for(job->timeout_ms);
    wait.interrupt = job->interrupt;
    modex_status_t status =
        made ? describe(job, ranks, count, mdx_buffer_span(name), made) : MODEX_OK;
    mdx_buffer_free(name);
    if (!made)
        return mdx_no_memory();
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
    status = mdx_losses_watch(made);
    if (status == MODEX_OK)
        *subset = made;
    else
        mdx_handle_close(made);
    return status;
}

/* Subsets of two handles of a process are two libraries' own, whatever their names. */
modex_status_t modex_subset(modex_t *job, const int *ranks, int count, const char *name,
                            modex_t **subset)
{
    struct mdx_span key = {0};
    modex_status_t status = mdx_job_check(job, ranks && subset, "ranks or subset");
    if (status == MODEX_OK && name)
        status = mdx_check_key(name, &key);
    if (status != MODEX_OK)
        return status;
    if (count < 1 || count > job->layout->size)
        return mdx_fail(MODEX_INVALID, "a subset has 1 to %d ranks, not %d", job->layout->size,
                        count);
    struct mdx_buffer full_name = {0};
    mdx_printf(&full_name, "%u.", job->number);
    mdx_write(&full_name, key);
    return open_subset(job, ranks, count, &full_name, subset);
}

/* The name is that of no other subset, and the same on every rank. */
static modex_status_t open_survivors(modex_t *job, const int *lost, int count, uint32_t sequence,
                                     modex_t **survivors)
{
    int *ranks = calloc((size_t)job->layout->size, sizeof *ranks);
    if (!ranks)
        return mdx_no_memory();
    for (int i = 0; i < count; i++)
        ranks[lost[i]] = -1;
    int size = 0;
    for (int rank = 0; rank < job->layout->size; rank++)
        if (ranks[rank] == 0)
            ranks[size++] = rank;
    struct mdx_buffer name = {0};
    mdx_printf(&name, "%u shrink %" PRIu32 " of %" PRIx64, job->number, sequence,
               mdx_group_id(mdx_buffer_span(&job->subset), mdx_text("")));
    modex_status_t status = open_subset(job, ranks, size, &name, survivors);
    free(ranks);
    return status;
}

/* The round tells how many members it has gone on without, and those are the first that were lost.
 */
modex_status_t modex_shrink(modex_t *job, modex_t **survivors)
{
    const int *lost = NULL;
    int count = 0;
    modex_status_t status = mdx_job_check(job, survivors, "survivors");
    if (status == MODEX_OK && !modex_survives(job))
        return mdx_fail(MODEX_UNSUPPORTED, "this job does not survive a lost rank; start it with "
                                           "--survive or MODEX_SURVIVE=1");
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, MDX_SHRINK, 0);
    if (status == MODEX_OK)
        status = mdx_pending_run(job, NULL);
    if (status == MODEX_OK)
        status = modex_lost(job, &lost, &count);
    if (status != MODEX_OK)
        return status;
    const struct mdx_contribution *round = &job->pending.contribution;
    if (round->lost > (uint32_t)count)
        return mdx_fail(MODEX_CORRUPT, "this host's hub has not listed every lost rank");
    return open_survivors(job, lost, (int)round->lost, round->sequence, survivors);
}
