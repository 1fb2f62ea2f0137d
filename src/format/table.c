#include "format/table.h"

#include "base/error.h"
#include "base/sealed.h"

#include <xxhash.h>

static const char magic[] = "MXT";
enum { VERSION = 1, BUCKET = sizeof(uint32_t) };

/* A key's ranks fall into consecutive buckets, so reading rank after rank stays in the cache. */
struct mdx_query mdx_query(uint32_t rank, struct mdx_span key, uint32_t destination)
{
    uint32_t topic =
        key.size ? (uint32_t)XXH3_64bits(key.data, key.size) : destination * 0x9e3779b1;
    return (struct mdx_query){rank, key, destination, (topic >> 1) + rank};
}

bool mdx_query_matches(const struct mdx_query *query, const struct mdx_record *record)
{
    return record->rank == query->rank && record->destination == query->destination &&
           mdx_equal(record->key, query->key);
}

/* With a prime count, cards from every 64th rank spread as well as any others. Rounding down keeps
 * the index within 4 bytes per card. */
static uint32_t prime_up_to(uint32_t most)
{
    for (uint32_t candidate = most ? (most - 1) | 1 : 1;; candidate -= 2) {
        uint64_t divisor = 3;
        while (divisor * divisor <= candidate && candidate % divisor != 0)
            divisor += 2;
        if (divisor * divisor > candidate)
            return candidate;
    }
}

/* In an allgather the hash is the rank, which needs no division. */
static size_t bucket_of(uint32_t hash, uint32_t count)
{
    return hash < count ? hash : hash % count;
}

modex_status_t mdx_table_begin(struct mdx_table_builder *builder, enum mdx_kind kind,
                               uint32_t record_count)
{
    *builder = (struct mdx_table_builder){.kind = kind, .end = MDX_TABLE_HEADER};
    if (record_count > INT32_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a round cannot hold %u cards", record_count);
    /* An allgather has a bucket for each rank, and so no chains. */
    builder->bucket_count =
        kind == MDX_ALLGATHER && record_count > 0 ? record_count : prime_up_to(record_count);
    mdx_write_zeros(&builder->buckets, (size_t)builder->bucket_count * BUCKET);
    return mdx_buffer_status(&builder->buckets);
}

modex_status_t mdx_table_link_record(struct mdx_table_builder *builder, struct mdx_span run,
                                     uint32_t job_size, size_t *offset, uint8_t link[BUCKET])
{
    size_t at = *offset;
    struct mdx_record record;
    if (!mdx_record_read(run, builder->kind, offset, &record) || record.rank >= job_size)
        return mdx_fail(MODEX_CORRUPT, "the card at byte %zu is malformed", at);
    if ((builder->end + *offset - at) / MDX_WORD > UINT32_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a table cannot pass 32 GiB");
    uint32_t hash = mdx_query(record.rank, record.key, record.destination).hash;
    uint8_t *bucket = builder->buckets.data + bucket_of(hash, builder->bucket_count) * BUCKET;
    memcpy(link, bucket, BUCKET);
    mdx_store32(bucket, (uint32_t)(builder->end / MDX_WORD));
    builder->end += *offset - at;
    return MODEX_OK;
}

modex_status_t mdx_table_link(struct mdx_table_builder *builder, struct mdx_buffer *run,
                              uint32_t job_size)
{
    modex_status_t status = MODEX_OK;
    for (size_t at = 0; status == MODEX_OK && at < run->size;)
        status = mdx_table_link_record(builder, mdx_buffer_span(run), job_size, &at,
                                       run->data + mdx_min(at + MDX_RECORD_LINK_AT, run->size));
    return status;
}

void mdx_table_header(const struct mdx_table_builder *builder, uint8_t header[MDX_TABLE_HEADER])
{
    memcpy(header, magic, sizeof magic);
    header[3] = VERSION;
    mdx_store32(header + 4, builder->kind);
    mdx_store32(header + 8, (uint32_t)(builder->end / MDX_WORD));
    mdx_store32(header + 12, builder->bucket_count);
}

modex_status_t mdx_table_open(struct mdx_span bytes, struct mdx_table *table)
{
    if (bytes.size < MDX_TABLE_HEADER || memcmp(bytes.data, magic, strlen(magic)) != 0)
        return mdx_fail(MODEX_CORRUPT, "this host's table has no header");
    if (bytes.data[3] != VERSION)
        return mdx_fail(MODEX_UNSUPPORTED, "this host's table has version %d; we read version %d",
                        bytes.data[3], VERSION);
    uint32_t kind = mdx_load32(bytes.data + 4);
    uint64_t end = (uint64_t)mdx_load32(bytes.data + 8) * MDX_WORD;
    uint32_t bucket_count = mdx_load32(bytes.data + 12);
    uint64_t size = end + (uint64_t)bucket_count * BUCKET;
    if (kind < MDX_FENCE || kind > MDX_ALLTOALL || end < MDX_TABLE_HEADER || bucket_count == 0 ||
        (size != bytes.size && (size > bytes.size || bytes.size != MDX_HUGE_PAGE)))
        return mdx_fail(MODEX_CORRUPT, "this host's table does not match its header");
    *table = (struct mdx_table){(enum mdx_kind)kind, mdx_span(bytes.data, (size_t)end),
                                bytes.data + end, bucket_count};
    return MODEX_OK;
}

__attribute__((always_inline)) static inline bool find(const struct mdx_table *table,
                                                       enum mdx_kind kind,
                                                       const struct mdx_query *query,
                                                       struct mdx_record *record)
{
    uint32_t count = table->bucket_count;
    if (count == 0)
        return false;
    uint32_t word = mdx_load32(table->buckets + bucket_of(query->hash, count) * BUCKET);
    while (word != 0) {
        size_t offset = (size_t)word * MDX_WORD;
        /* Links only point backwards, so even a damaged chain ends. */
        if (!mdx_record_read(table->records, kind, &offset, record) || record->link >= word)
            return false;
        if (mdx_query_matches(query, record))
            return true;
        word = record->link;
    }
    return false;
}

bool mdx_table_find(const struct mdx_table *table, const struct mdx_query *query,
                    struct mdx_record *record)
{
    return find(table, table->kind, query, record);
}

/* With the kind a constant, the compiler drops all that concerns keys. */
__attribute__((flatten)) struct mdx_span mdx_table_card(const struct mdx_table *table,
                                                        uint32_t rank, uint32_t destination)
{
    struct mdx_query query = mdx_query(rank, mdx_span(NULL, 0), destination);
    struct mdx_record record;
    return find(table, MDX_ALLTOALL, &query, &record) ? record.card : mdx_span(NULL, 0);
}
