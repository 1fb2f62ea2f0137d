#include "hub/assembly.h"

#include "base/descriptor.h"
#include "base/error.h"

struct assembly {
    const struct mdx_layout *layout;
    struct mdx_table_builder builder;
    int fd;
};

/* An all-to-all keeps only what is addressed to this host, so there this is an upper bound. */
static uint64_t count_cards(const struct mdx_round *round, const struct mdx_bundle *bundles)
{
    const struct mdx_layout *layout = round->layout;
    uint64_t count = (uint64_t)round->shared.count + round->kept.count;
    for (int host = 0; host < layout->host_count; host++)
        if (host != layout->here)
            count += bundles[host].count;
    uint64_t pairs = (uint64_t)layout->size * (uint64_t)layout->local_size;
    return round->tag.kind == MDX_ALLTOALL && pairs < count ? pairs : count;
}

static modex_status_t append(struct assembly *assembly, struct mdx_buffer *run)
{
    uint64_t offset = assembly->builder.end;
    modex_status_t status =
        mdx_table_link(&assembly->builder, run, (uint32_t)assembly->layout->size);
    return status == MODEX_OK ? mdx_sealed_write(assembly->fd, offset, mdx_buffer_span(run))
                              : status;
}

static modex_status_t keep_own_pieces(const struct mdx_layout *layout, struct mdx_buffer *run)
{
    size_t kept = 0;
    for (size_t next = 0; next < run->size;) {
        size_t at = next;
        struct mdx_record record;
        if (!mdx_record_read(mdx_buffer_span(run), MDX_ALLTOALL, &next, &record))
            return mdx_fail(MODEX_CORRUPT, "the card at byte %zu is malformed", at);
        if (mdx_layout_host_of(layout, (int)record.destination) == layout->here) {
            memmove(run->data + kept, run->data + at, next - at);
            kept += next - at;
        }
    }
    run->size = kept;
    return MODEX_OK;
}

/* One bundle at a time, so that the cards are never in memory twice. */
static modex_status_t append_others(struct assembly *assembly, const struct mdx_bundle *bundles,
                                    struct mdx_codec *codec)
{
    const struct mdx_layout *layout = assembly->layout;
    struct mdx_buffer run = {0};
    modex_status_t status = MODEX_OK;
    for (int host = 0; status == MODEX_OK && host < layout->host_count; host++) {
        if (host == layout->here)
            continue;
        status = mdx_bundle_unpack(&bundles[host], codec, &run);
        if (status == MODEX_OK && assembly->builder.kind == MDX_ALLTOALL)
            status = keep_own_pieces(layout, &run);
        if (status == MODEX_OK)
            status = append(assembly, &run);
        if (status == MODEX_CORRUPT)
            mdx_set_error("the bundle from %s is refused: %s",
                          mdx_layout_where(layout, mdx_layout_leader(layout, host)), mdx_error());
    }
    mdx_buffer_free(&run);
    return status;
}

/* The kept cards come last, since the last record wins over the stub that other hosts get. */
static modex_status_t append_own(struct assembly *assembly, struct mdx_round *round)
{
    modex_status_t status =
        round->tag.kind == MDX_ALLTOALL ? MODEX_OK : append(assembly, &round->shared.bytes);
    mdx_records_clear(&round->shared);
    if (status == MODEX_OK)
        status = append(assembly, &round->kept.bytes);
    mdx_records_clear(&round->kept);
    return status;
}

static modex_status_t finish(struct assembly *assembly)
{
    uint8_t header[MDX_TABLE_HEADER];
    mdx_table_header(&assembly->builder, header);
    modex_status_t status = mdx_sealed_write(assembly->fd, assembly->builder.end,
                                             mdx_buffer_span(&assembly->builder.buckets));
    if (status == MODEX_OK)
        status = mdx_sealed_write(assembly->fd, 0, mdx_span(header, sizeof header));
    return status == MODEX_OK ? mdx_seal(assembly->fd) : status;
}

modex_status_t mdx_assemble(struct mdx_round *round, const struct mdx_bundle *bundles,
                            struct mdx_codec *codec, int *table)
{
    *table = -1;
    uint64_t count = count_cards(round, bundles);
    if (count == 0)
        return MODEX_OK;
    struct assembly assembly = {.layout = round->layout, .fd = -1};
    modex_status_t status = mdx_table_begin(&assembly.builder, round->tag.kind,
                                            count < UINT32_MAX ? (uint32_t)count : UINT32_MAX);
    if (status == MODEX_OK)
        status = mdx_sealed_create(&assembly.fd);
    if (status == MODEX_OK)
        status = append_own(&assembly, round);
    if (status == MODEX_OK)
        status = append_others(&assembly, bundles, codec);
    if (status == MODEX_OK)
        status = finish(&assembly);
    mdx_buffer_free(&assembly.builder.buckets);
    if (status != MODEX_OK)
        mdx_close(&assembly.fd);
    *table = assembly.fd;
    return status;
}
