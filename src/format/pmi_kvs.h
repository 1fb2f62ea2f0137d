/* PMI's one key-value space for a job, as the PMI door and the shims both keep it.
 *
 * A PMI get names no rank, so this is an index by key alone over the tables of the fences. Keys and
 * values stay in the tables. The latest fence wins, and within it the highest rank. */
#ifndef MDX_FORMAT_PMI_KVS_H
#define MDX_FORMAT_PMI_KVS_H

#include "base/index.h"
#include "format/table.h"

struct mdx_kvs_table {
    struct mdx_span records; /* as in struct mdx_table */
    void *owner;             /* for `release` */
    size_t live;             /* records that no later one has replaced */
};

/* All zero is an empty one. */
struct mdx_kvs {
    /* Called once for each table, when nothing in it is needed any more. May be NULL. */
    void (*release)(void *owner);
    struct mdx_buffer tables;
    struct mdx_index index; /* a record's address, and its table's number */
};

/* Borrows the records of the next fence's table until their release, which a failure leads to too.
 */
MDX_MUST_USE modex_status_t mdx_kvs_add(struct mdx_kvs *kvs, struct mdx_span records, void *owner);
size_t mdx_kvs_table_count(const struct mdx_kvs *kvs);
MDX_MUST_USE bool mdx_kvs_find(const struct mdx_kvs *kvs, struct mdx_span key,
                               struct mdx_record *record);
/* The first pair at or after `*position`, which moves to it. False past the last. */
MDX_MUST_USE bool mdx_kvs_seek(const struct mdx_kvs *kvs, size_t *position,
                               struct mdx_record *record);
void mdx_kvs_clear(struct mdx_kvs *kvs);

#endif
