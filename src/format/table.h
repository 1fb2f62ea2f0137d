/* The table: a header, every host's records, and the buckets of a hash index over them. */
#ifndef MDX_FORMAT_TABLE_H
#define MDX_FORMAT_TABLE_H

#include "base/buffer.h"
#include "format/record.h"

enum { MDX_TABLE_HEADER = 16 };

/* Builds a table piece by piece, so that only one host's records need to be in memory. */
struct mdx_table_builder {
    enum mdx_kind kind;
    uint32_t bucket_count;
    struct mdx_buffer buckets; /* they go behind the last record */
    uint64_t end;              /* where the next records go */
};

MDX_MUST_USE modex_status_t mdx_table_begin(struct mdx_table_builder *builder, enum mdx_kind kind,
                                            uint32_t record_count);
/* Checks `run` and links it in place. The caller stores it where `end` pointed before the call. */
MDX_MUST_USE modex_status_t mdx_table_link(struct mdx_table_builder *builder,
                                           struct mdx_buffer *run, uint32_t job_size);
/* The same for the one record at `*offset`, which moves past it. The caller stores `link` in it. */
MDX_MUST_USE modex_status_t mdx_table_link_record(struct mdx_table_builder *builder,
                                                  struct mdx_span run, uint32_t job_size,
                                                  size_t *offset, uint8_t link[sizeof(uint32_t)]);
void mdx_table_header(const struct mdx_table_builder *builder, uint8_t header[MDX_TABLE_HEADER]);

/* A view of a finished table. All zero is an empty one. */
struct mdx_table {
    enum mdx_kind kind;
    struct mdx_span records; /* from the table's start; the first is at MDX_TABLE_HEADER */
    const uint8_t *buckets;
    uint32_t bucket_count;
};

/* A card's name, hashed once for any number of tables. */
struct mdx_query {
    uint32_t rank;
    struct mdx_span key;
    uint32_t destination;
    uint32_t hash;
};

struct mdx_query mdx_query(uint32_t rank, struct mdx_span key, uint32_t destination);
bool mdx_query_matches(const struct mdx_query *query, const struct mdx_record *record);

/* Constant time: records are checked as they are read. */
MDX_MUST_USE modex_status_t mdx_table_open(struct mdx_span bytes, struct mdx_table *table);
/* Of several matching records, finds the last. */
MDX_MUST_USE bool mdx_table_find(const struct mdx_table *table, const struct mdx_query *query,
                                 struct mdx_record *record);
/* The same for a table without keys, faster. An absent card has no data. */
struct mdx_span mdx_table_card(const struct mdx_table *table, uint32_t rank, uint32_t destination);

#endif
