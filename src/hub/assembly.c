#include "hub/assembly.h"

#include "base/descriptor.h"
#include "base/error.h"

/* From this size of an average card, one more write for each costs less than a copy of all. */
enum { LARGE_CARD = 64 * 1024 };
/* Smaller runs, as of hosts with one rank, are written together. */
enum { SMALL_RUN = 4096, WRITE_FROM = 16 * 1024 };

/* A table that a rank maps in a few faults anyway leaves the huge page to a later one. */
enum { HUGE_PAGE_FROM = 128 * 1024 };

struct assembly {
    const struct mdx_layout *layout;
    struct mdx_table_builder builder;
    int fd;
    struct mdx_buffer unwritten; /* the last small runs, linked already */
};

/* An all-to-all keeps only what is addressed to this host, so there this is an upper bound. */
static uint64_t count_cards(const struct mdx_table_sources *sources)
{
    uint64_t count = sources->kept->count;
    for (size_t i = 0; i < sources->bundle_count; i++)
        count += sources->bundles[i].count;
    uint64_t pairs = (uint64_t)sources->layout->size * (uint64_t)sources->layout->local_size;
    return sources->kind == MDX_ALLTOALL && pairs < count ? pairs : count;
}

static modex_status_t create_file(const struct mdx_table_sources *sources, int *fd)
{
    uint64_t size = sources->kept->bytes.size;
    for (size_t i = 0; i < sources->bundle_count; i++)
        size += sources->bundles[i].unpacked_size;
    *fd = sources->spare && size >= HUGE_PAGE_FROM ? mdx_huge_page_take(sources->spare) : -1;
    return *fd < 0 ? mdx_sealed_create(fd) : MODEX_OK;
}

static modex_status_t flush(struct assembly *assembly)
{
    struct mdx_span bytes = mdx_buffer_span(&assembly->unwritten);
    assembly->unwritten.size = 0;
    return bytes.size ? mdx_sealed_write(assembly->fd, assembly->builder.end - bytes.size, bytes)
                      : MODEX_OK;
}

static modex_status_t append(struct assembly *assembly, struct mdx_buffer *run)
{
    bool small = run->size < SMALL_RUN;
    modex_status_t status =
        small && assembly->unwritten.size < WRITE_FROM ? MODEX_OK : flush(assembly);
    uint64_t offset = assembly->builder.end;
    if (status == MODEX_OK)
        status = mdx_table_link(&assembly->builder, run, (uint32_t)assembly->layout->size);
    if (status != MODEX_OK)
        return status;
    if (!small)
        return mdx_sealed_write(assembly->fd, offset, mdx_buffer_span(run));
    mdx_write(&assembly->unwritten, mdx_buffer_span(run));
    return mdx_buffer_status(&assembly->unwritten);
}

/* For a run that may be on its way to other hosts too, and so cannot be linked where it is. */
static modex_status_t append_without_copy(struct assembly *assembly, struct mdx_span run)
{
    uint64_t start = assembly->builder.end;
    modex_status_t status = flush(assembly);
    if (status == MODEX_OK)
        status = mdx_sealed_write(assembly->fd, start, run);
    for (size_t next = 0; status == MODEX_OK && next < run.size;) {
        uint8_t link[sizeof(uint32_t)];
        uint64_t link_at = start + next + MDX_RECORD_LINK_AT;
        status = mdx_table_link_record(&assembly->builder, run, (uint32_t)assembly->layout->size,
                                       &next, link);
        if (status == MODEX_OK)
            status = mdx_sealed_write(assembly->fd, link_at, mdx_span(link, sizeof link));
    }
    return status;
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

static modex_status_t append_bundle(struct assembly *assembly, const struct mdx_bundle *bundle,
                                    struct mdx_codec *codec, struct mdx_buffer *run)
{
    bool filtered = assembly->builder.kind == MDX_ALLTOALL;
    if (!bundle->compressed && !filtered && bundle->stored.size / LARGE_CARD >= bundle->count)
        return append_without_copy(assembly, bundle->stored);
    modex_status_t status = mdx_bundle_unpack(bundle, codec, run);
    if (status == MODEX_OK && filtered)
        status = keep_own_pieces(assembly->layout, run);
    return status == MODEX_OK ? append(assembly, run) : status;
}

/* One bundle at a time, so that the cards are never in memory twice. */
static modex_status_t append_bundles(struct assembly *assembly,
                                     const struct mdx_table_sources *sources,
                                     struct mdx_codec *codec)
{
    struct mdx_buffer run = {0};
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < sources->bundle_count; i++) {
        const struct mdx_bundle *bundle = &sources->bundles[i];
        status = append_bundle(assembly, bundle, codec, &run);
        if (status == MODEX_CORRUPT)
            mdx_error_prepend("the bundle from %s is refused: ",
                              mdx_layout_where(sources->layout,
                                               mdx_layout_leader(sources->layout, bundle->host)));
    }
    mdx_buffer_free(&run);
    return status;
}

static modex_status_t finish(struct assembly *assembly)
{
    uint8_t header[MDX_TABLE_HEADER];
    mdx_table_header(&assembly->builder, header);
    modex_status_t status = flush(assembly);
    if (status == MODEX_OK)
        status = mdx_sealed_write(assembly->fd, assembly->builder.end,
                                  mdx_buffer_span(&assembly->builder.buckets));
    if (status == MODEX_OK)
        status = mdx_sealed_write(assembly->fd, 0, mdx_span(header, sizeof header));
    return status == MODEX_OK ? mdx_seal(assembly->fd) : status;
}

/* The kept cards come last, since the last record wins over the stub that other hosts get. */
modex_status_t mdx_assemble(const struct mdx_table_sources *sources, struct mdx_codec *codec,
                            int *table)
{
    *table = -1;
    uint64_t count = count_cards(sources);
    if (count == 0)
        return MODEX_OK;
    struct assembly assembly = {.layout = sources->layout, .fd = -1};
    if (sources->kind == MDX_ALLGATHER)
        count = (uint64_t)sources->layout->size;
    modex_status_t status = mdx_table_begin(&assembly.builder, sources->kind,
                                            count < UINT32_MAX ? (uint32_t)count : UINT32_MAX);
    if (status == MODEX_OK)
        status = create_file(sources, &assembly.fd);
    if (status == MODEX_OK)
        status = append_bundles(&assembly, sources, codec);
    if (status == MODEX_OK)
        status = append(&assembly, &sources->kept->bytes);
    mdx_records_clear(sources->kept);
    if (status == MODEX_OK)
        status = finish(&assembly);
    mdx_buffer_free(&assembly.builder.buckets);
    mdx_buffer_free(&assembly.unwritten);
    if (status != MODEX_OK)
        mdx_close(&assembly.fd);
    *table = assembly.fd;
    return status;
}

modex_status_t mdx_table_map(int fd, struct mdx_mapping *mapping, struct mdx_table *table)
{
    modex_status_t status = mdx_map(fd, mapping);
    return status == MODEX_OK ? mdx_table_open(mdx_mapping_span(mapping), table) : status;
}
