/* A whole table in memory, put together as a hub does it. */
#ifndef MDX_TESTS_TABLES_H
#define MDX_TESTS_TABLES_H

#include "format/table.h"
#include "unit.h"

struct built_table {
    struct mdx_buffer bytes;
    struct mdx_table view;
};

static inline struct built_table build_table(enum mdx_kind kind, struct mdx_records *hosts,
                                             size_t host_count, uint32_t job_size)
{
    uint32_t count = 0;
    for (size_t host = 0; host < host_count; host++)
        count += hosts[host].count;
    struct mdx_table_builder builder;
    struct built_table table = {0};
    assert_ok(mdx_table_begin(&builder, kind, count));
    mdx_write_zeros(&table.bytes, MDX_TABLE_HEADER);
    for (size_t host = 0; host < host_count; host++) {
        assert_int_equal(builder.end, table.bytes.size);
        assert_ok(mdx_table_link(&builder, &hosts[host].bytes, job_size));
        mdx_write(&table.bytes, mdx_buffer_span(&hosts[host].bytes));
        mdx_records_clear(&hosts[host]);
    }
    mdx_table_header(&builder, table.bytes.data);
    mdx_write(&table.bytes, mdx_buffer_span(&builder.buckets));
    mdx_buffer_free(&builder.buckets);
    assert_ok(mdx_table_open(mdx_buffer_span(&table.bytes), &table.view));
    return table;
}

/* Its data is NULL if there is none. */
static inline struct mdx_span card_of(const struct built_table *table, uint32_t rank,
                                      const char *key, uint32_t destination)
{
    struct mdx_query query = mdx_query(rank, mdx_text(key), destination);
    struct mdx_record record;
    if (!mdx_table_find(&table->view, &query, &record))
        return mdx_span(NULL, 0);
    assert_int_equal((record.card.data - table->bytes.data) % MDX_WORD, 0);
    return record.card;
}

#endif
