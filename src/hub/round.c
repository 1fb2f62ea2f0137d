#include "hub/round.h"

#include "base/error.h"

#include <inttypes.h>
#include <stdlib.h>

modex_status_t mdx_round_create(struct mdx_round *round, const struct mdx_layout *layout,
                                uint64_t size_max)
{
    *round = (struct mdx_round){.layout = layout, .size_max = size_max};
    round->present = calloc((size_t)layout->local_size, sizeof *round->present);
    return round->present ? MODEX_OK : mdx_no_memory();
}

void mdx_round_reset(struct mdx_round *round)
{
    memset(round->present, 0, (size_t)round->layout->local_size * sizeof *round->present);
    round->arrived = 0;
    mdx_records_clear(&round->shared);
    mdx_records_clear(&round->kept);
}

void mdx_round_free(struct mdx_round *round)
{
    if (round->present)
        mdx_round_reset(round);
    free(round->present);
    round->present = NULL;
}

modex_status_t mdx_round_mismatch(const struct mdx_layout *layout, int rank, struct mdx_tag tag,
                                  int other_rank, struct mdx_tag other_tag)
{
    return mdx_fail(MODEX_MISMATCH,
                    "rank %d on %s is in %s while rank %d on %s is in %s; all ranks must make the "
                    "same rounds in the same order",
                    rank, mdx_layout_where(layout, rank), mdx_tag_name(tag).text, other_rank,
                    mdx_layout_where(layout, other_rank), mdx_tag_name(other_tag).text);
}

modex_status_t mdx_round_check_size(uint64_t size, uint64_t size_max)
{
    if (size <= size_max)
        return MODEX_OK;
    return mdx_fail(MODEX_TOO_BIG,
                    "the round has at least %" PRIu64 " bytes and the limit is %" PRIu64
                    "; raise MODEX_ROUND_MAX",
                    size, size_max);
}

static bool is_well_formed(const struct mdx_layout *layout, int rank, struct mdx_tag tag,
                           struct mdx_span records)
{
    bool may_have_cards =
        tag.kind == MDX_BROADCAST ? tag.root == (uint32_t)rank : tag.kind != MDX_FINALIZE;
    if (!mdx_kind_is_round(tag.kind) || tag.root >= (uint32_t)layout->size ||
        (records.size > 0 && !may_have_cards))
        return false;
    struct mdx_record record;
    for (size_t offset = 0; offset < records.size;)
        if (!mdx_record_read(records, tag.kind, &offset, &record) ||
            record.rank != (uint32_t)rank || record.scope == MDX_WITHHELD ||
            record.destination >= (uint32_t)layout->size)
            return false;
    return true;
}

static void sort_card(struct mdx_round *round, struct mdx_record *record)
{
    const struct mdx_layout *layout = round->layout;
    bool stays = round->tag.kind == MDX_ALLTOALL
                     ? mdx_layout_host_of(layout, (int)record->destination) == layout->here
                     : record->scope == MDX_THIS_HOST;
    mdx_records_add(stays ? &round->kept : &round->shared, record);
    if (record->scope == MDX_THIS_HOST && layout->host_count > 1) {
        record->scope = MDX_WITHHELD;
        record->card.size = 0;
        mdx_records_add(&round->shared, record);
    }
}

modex_status_t mdx_round_arrive(struct mdx_round *round, int rank, struct mdx_tag tag,
                                struct mdx_span records)
{
    int index = mdx_layout_local_index(round->layout, rank);
    if (index < 0 || !is_well_formed(round->layout, rank, tag, records))
        return mdx_fail(MODEX_CORRUPT, "rank %d sent a malformed round", rank);
    if (round->present[index])
        return mdx_fail(MODEX_BAD_STATE, "rank %d is in %s already; it may have one round open",
                        rank, mdx_tag_name(round->tag).text);
    if (round->arrived == 0) {
        round->tag = tag;
        round->opener = rank;
    } else if (!mdx_tag_equal(tag, round->tag)) {
        return mdx_round_mismatch(round->layout, rank, tag, round->opener, round->tag);
    }
    modex_status_t status = mdx_round_check_size((uint64_t)round->shared.bytes.size +
                                                     round->kept.bytes.size + records.size,
                                                 round->size_max);
    if (status != MODEX_OK)
        return status;
    struct mdx_record record;
    for (size_t offset = 0; mdx_record_read(records, tag.kind, &offset, &record);)
        sort_card(round, &record);
    if (round->shared.bytes.failed || round->kept.bytes.failed)
        return mdx_no_memory();
    round->present[index] = true;
    round->arrived++;
    return MODEX_OK;
}
