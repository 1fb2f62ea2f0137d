#include "format/pmi_kvs.h"

#include "base/error.h"

#include <xxhash.h>

static struct mdx_kvs_table *table_at(const struct mdx_kvs *kvs, size_t number)
{
    return (struct mdx_kvs_table *)(void *)kvs->tables.data + number;
}

size_t mdx_kvs_table_count(const struct mdx_kvs *kvs)
{
    return kvs->tables.size / sizeof(struct mdx_kvs_table);
}

static bool read_slot(const struct mdx_kvs *kvs, const struct mdx_slot *slot,
                      struct mdx_record *record)
{
    struct mdx_span records = table_at(kvs, slot->number)->records;
    size_t offset = (size_t)((const uint8_t *)slot->item - records.data);
    return mdx_record_read(records, MDX_FENCE, &offset, record);
}

struct wanted {
    const struct mdx_kvs *kvs;
    struct mdx_span key;
    struct mdx_record *record; /* gets what a slot holds */
};

static bool has_key(const struct mdx_slot *slot, const void *context)
{
    const struct wanted *wanted = context;
    return read_slot(wanted->kvs, slot, wanted->record) &&
           mdx_equal(wanted->record->key, wanted->key);
}

static struct mdx_search search_for(const struct wanted *wanted)
{
    return (struct mdx_search){(uint32_t)XXH3_64bits(wanted->key.data, wanted->key.size), has_key,
                               wanted};
}

static void drop_one(const struct mdx_kvs *kvs, size_t number)
{
    struct mdx_kvs_table *table = table_at(kvs, number);
    if (--table->live == 0 && kvs->release)
        kvs->release(table->owner);
}

/* Each host's table has an order of its own, so the rank decides between puts of one fence. */
static modex_status_t index_record(struct mdx_kvs *kvs, uint32_t number, const void *address,
                                   const struct mdx_record *record)
{
    struct mdx_record old = {0};
    struct wanted wanted = {kvs, record->key, &old};
    struct mdx_search search = search_for(&wanted);
    const struct mdx_slot *slot = mdx_index_find(&kvs->index, search);
    bool replaces = slot != NULL;
    uint32_t replaced = slot ? slot->number : 0;
    if (replaces && replaced == number && old.rank > record->rank)
        return MODEX_OK;
    modex_status_t status = mdx_index_set(&kvs->index, search, address, number);
    table_at(kvs, number)->live += status == MODEX_OK;
    if (status == MODEX_OK && replaces)
        drop_one(kvs, replaced);
    return status;
}

modex_status_t mdx_kvs_add(struct mdx_kvs *kvs, struct mdx_span records, void *owner)
{
    uint32_t number = (uint32_t)mdx_kvs_table_count(kvs);
    struct mdx_kvs_table table = {records, owner, .live = 1}; /* until all of it is indexed */
    mdx_write(&kvs->tables, mdx_span(&table, sizeof table));
    if (kvs->tables.failed) {
        if (kvs->release)
            kvs->release(owner);
        return mdx_no_memory();
    }
    modex_status_t status = MODEX_OK;
    for (size_t next = MDX_TABLE_HEADER; status == MODEX_OK && next < records.size;) {
        size_t at = next;
        struct mdx_record record;
        status = mdx_record_read(records, MDX_FENCE, &next, &record)
                     ? index_record(kvs, number, records.data + at, &record)
                     : mdx_fail(MODEX_CORRUPT, "this host's table is malformed at byte %zu", at);
    }
    drop_one(kvs, number);
    return status;
}

bool mdx_kvs_find(const struct mdx_kvs *kvs, struct mdx_span key, struct mdx_record *record)
{
    return mdx_index_find(&kvs->index, search_for(&(struct wanted){kvs, key, record}));
}

bool mdx_kvs_seek(const struct mdx_kvs *kvs, size_t *position, struct mdx_record *record)
{
    const struct mdx_slot *slot = mdx_index_seek(&kvs->index, position);
    return slot && read_slot(kvs, slot, record);
}

void mdx_kvs_clear(struct mdx_kvs *kvs)
{
    for (size_t number = 0; kvs->release && number < mdx_kvs_table_count(kvs); number++)
        if (table_at(kvs, number)->live > 0)
            kvs->release(table_at(kvs, number)->owner);
    mdx_buffer_free(&kvs->tables);
    mdx_index_clear(&kvs->index);
}
