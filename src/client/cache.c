#include "client/cache.h"

#include "base/error.h"

#include <stdlib.h>

enum { UNINDEXED = 8, FIRST_SLOT_COUNT = 64 };

struct cached {
    struct mdx_mapping mapping;
    struct mdx_table table;
};

struct mdx_slot {
    uint32_t hash, table;
    uint32_t word; /* the record's offset; 0 in a free slot */
};

static struct cached *table_at(const struct mdx_cache *cache, size_t index)
{
    return (struct cached *)(void *)cache->tables.data + index;
}

static size_t table_count(const struct mdx_cache *cache)
{
    return cache->tables.size / sizeof(struct cached);
}

static bool holds(const struct mdx_cache *cache, const struct mdx_slot *slot,
                  const struct mdx_query *query, struct mdx_record *record)
{
    size_t offset = (size_t)slot->word * MDX_WORD;
    return slot->hash == query->hash &&
           mdx_record_read(table_at(cache, slot->table)->table.records, MDX_FENCE, &offset,
                           record) &&
           mdx_query_matches(query, record);
}

/* A key's ranks have consecutive hashes, which would pile up here unless scattered. */
static size_t home(uint32_t hash, size_t slot_count)
{
    return (size_t)(hash * UINT64_C(0x9e3779b97f4a7c15) >> 32) & (slot_count - 1);
}

/* The card's slot, or the free one where it belongs. */
static struct mdx_slot *slot_for(const struct mdx_cache *cache, const struct mdx_query *query,
                                 struct mdx_record *record)
{
    size_t at = home(query->hash, cache->slot_count);
    while (cache->slots[at].word && !holds(cache, &cache->slots[at], query, record))
        at = (at + 1) & (cache->slot_count - 1);
    return &cache->slots[at];
}

static modex_status_t grow(struct mdx_cache *cache)
{
    size_t count = mdx_max(2 * cache->slot_count, FIRST_SLOT_COUNT);
    struct mdx_slot *slots = calloc(count, sizeof *slots);
    if (!slots)
        return mdx_no_memory();
    for (size_t i = 0; i < cache->slot_count; i++) {
        if (!cache->slots[i].word)
            continue;
        size_t at = home(cache->slots[i].hash, count);
        while (slots[at].word)
            at = (at + 1) & (count - 1);
        slots[at] = cache->slots[i];
    }
    free(cache->slots);
    cache->slots = slots;
    cache->slot_count = count;
    return MODEX_OK;
}

static modex_status_t index_cards(struct mdx_cache *cache, size_t table)
{
    struct mdx_span records = table_at(cache, table)->table.records;
    for (size_t next = MDX_TABLE_HEADER; next < records.size;) {
        size_t at = next;
        struct mdx_record record;
        if (!mdx_record_read(records, MDX_FENCE, &next, &record))
            return mdx_fail(MODEX_CORRUPT, "this host's table is malformed at byte %zu", at);
        if (2 * cache->used >= cache->slot_count && grow(cache) != MODEX_OK)
            return MODEX_NO_MEMORY;
        struct mdx_query query = mdx_query(record.rank, record.key, 0);
        struct mdx_slot *slot = slot_for(cache, &query, &record);
        cache->used += slot->word == 0;
        *slot = (struct mdx_slot){query.hash, (uint32_t)table, (uint32_t)(at / MDX_WORD)};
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
    if (cache->used > 0 && slot_for(cache, query, record)->word)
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
    free(cache->slots);
    *cache = (struct mdx_cache){0};
}
