/* Cards by name: put, fence, get. */
#include "client/pending.h"
#include "client/private.h"

#include <inttypes.h>

static modex_status_t put(modex_t *job, const char *key, struct mdx_span card, bool local)
{
    struct mdx_entry entry = {.value = card, .flag = local};
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = mdx_check_key(key, &entry.key);
    if (status == MODEX_OK)
        status = mdx_check_card(card.data, card.size);
    if (status != MODEX_OK)
        return status;
    return mdx_puts_add(&job->puts, &entry, job->context->client.settings.round_max);
}

modex_status_t modex_put(modex_t *job, const char *key, const void *data, size_t size)
{
    return put(job, key, mdx_span(data, size), false);
}

modex_status_t modex_put_local(modex_t *job, const char *key, const void *data, size_t size)
{
    return put(job, key, mdx_span(data, size), true);
}

static modex_status_t prepare_fence(modex_t *job)
{
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, MDX_FENCE, 0);
    if (status == MODEX_OK)
        mdx_records_add_all(&job->pending.contribution.records, (uint32_t)job->rank,
                            &job->puts.cards);
    return status;
}

modex_status_t modex_fence(modex_t *job)
{
    modex_status_t status = prepare_fence(job);
    return status == MODEX_OK ? mdx_pending_run(job, NULL) : status;
}

modex_status_t modex_fence_begin(modex_t *job)
{
    modex_status_t status = prepare_fence(job);
    return status == MODEX_OK ? mdx_pending_begin(job) : status;
}

static modex_status_t not_found(const modex_t *job, int rank, struct mdx_span key)
{
    return mdx_fail(MODEX_NOT_FOUND,
                    "there is no card \"%s\" from rank %d after %" PRIu64
                    " fences; a get sees only what was put before a modex_fence",
                    mdx_escape(key).text, rank, job->fences);
}

static modex_status_t not_here(const modex_t *job, int rank, struct mdx_span key)
{
    return mdx_fail(MODEX_NOT_HERE,
                    "rank %d put the card \"%s\" for its own host %s only, and rank %d is on %s; "
                    "use modex_put for a card that works across hosts",
                    rank, mdx_escape(key).text, mdx_layout_where(job->layout, rank), job->rank,
                    mdx_layout_where(job->layout, job->rank));
}

modex_status_t modex_get(modex_t *job, int rank, const char *key, modex_bytes_t *card)
{
    struct mdx_span name;
    modex_status_t status = mdx_check_reading(job, rank, key, card, &name);
    if (status != MODEX_OK)
        return status;
    struct mdx_query query = mdx_query((uint32_t)rank, name, 0);
    struct mdx_record record;
    if (!mdx_cache_find(&job->cache, &query, &record))
        return not_found(job, rank, name);
    if (record.scope == MDX_WITHHELD)
        return not_here(job, rank, name);
    *card = (modex_bytes_t){record.card.data, record.card.size};
    return MODEX_OK;
}

modex_bytes_t modex_private_fence_table(const modex_t *job, size_t index)
{
    struct mdx_span records = mdx_cache_table(&job->cache, index);
    return (modex_bytes_t){records.data, records.size};
}
