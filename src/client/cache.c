#include "client/cache.h"

#include "base/error.h"

enum { UNINDEXED = 8 };

struct cached {
    struct mdx_mapping mapping;
    struct mdx_table table;
};

static struct cached *table_at(const struct mdx_cache *cache, size_t index)
{
    return (struct cached *)(void *)cache->tables.data + index;
}

static size_t table_count(const struct mdx_cache *cache)
{
    return cache->tables.size / sizeof(struct cached);
}

/* A slot has a record's address, and the number of its table. */
struct wanted {
    const struct mdx_cache *cache;
    const struct mdx_query *query;
    struct mdx_record *record; /* gets what a slot holds */
};

static bool holds(const struct mdx_slot *slot, const void *context)
{
    const struct wanted *wanted = context;
    struct mdx_span records = table_at(wanted->cache, slot->number)->table.records;
    size_t offset = (size_t)((const uint8_t *)slot->item - records.data);
    return mdx_record_read(records, MDX_FENCE, &offset, wanted->record) &&
           mdx_query_matches(wanted->query, wanted->record);
}

static modex_status_t index_cards(struct mdx_cache *cache, size_t table)
{
    struct mdx_span records = table_at(cache, table)->table.records;
    for (size_t next = MDX_TABLE_HEADER; next < records.size;) {
        size_t at = next;
        struct mdx_record record;
        if (!mdx_record_read(records, MDX_FENCE, &next, &record))
            return mdx_fail(MODEX_CORRUPT, "this host's table is malformed at byte %zu", at);
        struct mdx_query query = mdx_query(record.rank, record.key, 0);
        struct mdx_search search = {query.hash, holds, &(struct wanted){cache, &query, &record}};
        modex_status_t status =
            mdx_index_set(&cache->index, search, records.data + at, (uint32_t)table);
        if (status != MODEX_OK)
            return status;
    }
    return MODEX_OK;
}

/* A process has only 65,530 mappings, too few to spend one on each of many tiny fences. */
static modex_status_t open_table(struct cached *cached, int fd, bool may_copy)
{
    modex_status_t status =
        may_copy ? mdx_map_unless_small(fd, &cached->mapping) : mdx_map(fd, &cached->mapping);
    return status == MODEX_OK ? mdx_table_open(mdx_mapping_span(&cached->mapping), &cached->table)
                              : status;
}

modex_status_t mdx_cache_add(struct mdx_cache *cache, int table_fd)
{
    size_t index = table_count(cache);
    mdx_write_zeros(&cache->tables, sizeof(struct cached));
    modex_status_t status = mdx_buffer_status(&cache->tables);
    if (status == MODEX_OK)
        status = open_table(table_at(cache, index), table_fd, index >= UNINDEXED);
    return status == MODEX_OK && index >= UNINDEXED ? index_cards(cache, index) : status;
}

bool mdx_cache_find(const struct mdx_cache *cache, const struct mdx_query *query,
                    struct mdx_record *record)
{
    struct mdx_search search = {query->hash, holds, &(struct wanted){cache, query, record}};
    if (mdx_index_find(&cache->index, search))
        return true;
    for (size_t index = mdx_min(table_count(cache), UNINDEXED); index-- > 0;)
        if (mdx_table_find(&table_at(cache, index)->table, query, record))
            return true;
    return false;
}

void mdx_cache_clear(struct mdx_cache *cache)
{
    for (size_t index = 0; index < table_count(cache); index++)
        mdx_unmap(&table_at(cache, index)->mapping);
    mdx_buffer_free(&cache->tables);
    mdx_index_clear(&cache->index);
}

struct mdx_span mdx_cache_table(const struct mdx_cache *cache, size_t index)
{
    return index < table_count(cache) ? table_at(cache, index)->table.records : mdx_span(NULL, 0);
}
