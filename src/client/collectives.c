/* One card per rank: allgather, broadcast and all-to-all. */
#include "client/pending.h"

static void add_card(modex_t *job, int destination, const void *data, size_t size)
{
    if (size > 0)
        mdx_records_add(&job->pending.contribution.records,
                        &(struct mdx_record){.rank = (uint32_t)job->rank,
                                             .destination = (uint32_t)destination,
                                             .card = mdx_span(data, size)});
}

static modex_status_t prepare_one_card(modex_t *job, enum mdx_kind kind, int root, const void *data,
                                       size_t size)
{
    modex_status_t status = mdx_check_card(data, size);
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, kind, root);
    if (status == MODEX_OK)
        job->pending.contribution.card =
            (struct mdx_record){(uint32_t)job->rank, .card = mdx_span(data, size)};
    return status;
}

modex_status_t modex_allgather(modex_t *job, const void *data, size_t size, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? mdx_pending_run(job, cards) : status;
}

modex_status_t modex_allgather_begin(modex_t *job, const void *data, size_t size)
{
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? mdx_pending_begin(job) : status;
}

modex_status_t modex_broadcast(modex_t *job, int root, const void *data, size_t size,
                               modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = mdx_check_rank(job, root);
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_BROADCAST, root, data, root == job->rank ? size : 0);
    return status == MODEX_OK ? mdx_pending_run(job, cards) : status;
}

static modex_status_t check_pieces(const modex_t *job, const modex_bytes_t *pieces)
{
    uint64_t total = 0;
    for (int rank = 0; rank < job->layout->size; rank++) {
        modex_status_t status = mdx_check_card(pieces[rank].data, pieces[rank].size);
        if (status != MODEX_OK) {
            mdx_error_prepend("the piece for rank %d: ", rank);
            return status;
        }
        total += pieces[rank].size;
    }
    return mdx_check_round_size(total, job->context->client.settings.round_max);
}

modex_status_t modex_alltoall(modex_t *job, const modex_bytes_t *pieces, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, pieces && cards, "pieces or cards");
    if (status == MODEX_OK)
        status = check_pieces(job, pieces);
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, MDX_ALLTOALL, 0);
    if (status != MODEX_OK)
        return status;
    for (int rank = 0; rank < job->layout->size; rank++)
        add_card(job, rank, pieces[rank].data, pieces[rank].size);
    return mdx_pending_run(job, cards);
}
