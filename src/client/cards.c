/* One card per rank: allgather, broadcast and all-to-all. An empty card is simply left out. */
#include "client/job.h"

#include "format/table.h"

#include <stdlib.h>

struct modex_cards {
    struct mdx_mapping mapping;
    struct mdx_table table;
    int size;
    uint32_t destination;
};

modex_status_t mdx_cards_open(const modex_t *job, enum mdx_kind kind, int table_fd,
                              modex_cards_t **cards)
{
    modex_cards_t *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->size = job->layout->size;
    made->destination = kind == MDX_ALLTOALL ? (uint32_t)job->rank : 0;
    modex_status_t status =
        table_fd < 0 ? MODEX_OK : mdx_table_map(table_fd, &made->mapping, &made->table);
    if (status == MODEX_OK)
        *cards = made;
    else
        modex_cards_free(made);
    return status;
}

modex_bytes_t modex_card(const modex_cards_t *cards, int rank)
{
    static const uint64_t nothing;
    if (!cards || rank < 0 || rank >= cards->size)
        return (modex_bytes_t){NULL, 0};
    struct mdx_span card = mdx_table_card(&cards->table, (uint32_t)rank, cards->destination);
    return (modex_bytes_t){card.data ? (const void *)card.data : &nothing, card.size};
}

void modex_cards_free(modex_cards_t *cards)
{
    if (cards)
        mdx_unmap(&cards->mapping);
    free(cards);
}

static void add_card(modex_t *job, int destination, const void *data, size_t size)
{
    if (size > 0)
        mdx_records_add(&job->flight.arrival.records,
                        &(struct mdx_record){.rank = (uint32_t)job->rank,
                                             .destination = (uint32_t)destination,
                                             .card = mdx_span(data, size)});
}

static modex_status_t prepare_one_card(modex_t *job, enum mdx_kind kind, int root, const void *data,
                                       size_t size)
{
    modex_status_t status = mdx_check_card(data, size);
    if (status == MODEX_OK)
        status = mdx_flight_prepare(job, kind, root);
    if (status == MODEX_OK)
        add_card(job, 0, data, size);
    return status;
}

modex_status_t modex_allgather(modex_t *job, const void *data, size_t size, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? mdx_flight_run(job, cards) : status;
}

modex_status_t modex_allgather_begin(modex_t *job, const void *data, size_t size)
{
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? mdx_flight_begin(job) : status;
}

modex_status_t modex_broadcast(modex_t *job, int root, const void *data, size_t size,
                               modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = mdx_check_rank(job, root);
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_BROADCAST, root, data, root == job->rank ? size : 0);
    return status == MODEX_OK ? mdx_flight_run(job, cards) : status;
}

static modex_status_t check_pieces(const modex_t *job, const modex_bytes_t *pieces)
{
    uint64_t total = 0;
    for (int rank = 0; rank < job->layout->size; rank++) {
        modex_status_t status = mdx_check_card(pieces[rank].data, pieces[rank].size);
        if (status != MODEX_OK)
            return mdx_fail(status, "the piece for rank %d: %s", rank, mdx_error());
        total += pieces[rank].size;
    }
    return mdx_round_check_size(total, job->session->seat.settings.round_max);
}

modex_status_t modex_alltoall(modex_t *job, const modex_bytes_t *pieces, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, pieces && cards, "pieces or cards");
    if (status == MODEX_OK)
        status = check_pieces(job, pieces);
    if (status == MODEX_OK)
        status = mdx_flight_prepare(job, MDX_ALLTOALL, 0);
    if (status != MODEX_OK)
        return status;
    for (int rank = 0; rank < job->layout->size; rank++)
        add_card(job, rank, pieces[rank].data, pieces[rank].size);
    return mdx_flight_run(job, cards);
}
