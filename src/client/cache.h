/* The key-value cache: the tables of a handle's fences. They all stay, since a card is valid until
 * finalize. */
#ifndef MDX_CLIENT_CACHE_H
#define MDX_CLIENT_CACHE_H

#include "base/index.h"
#include "base/sealed.h"
#include "format/table.h"

/* All zero is an empty cache. */
struct mdx_cache {
    struct mdx_buffer tables;
    /* The first few tables are searched one by one, which needs no private memory. This index over
     * the cards of the later ones keeps a get constant after thousands of fences. */
    struct mdx_index index;
};

MDX_MUST_USE modex_status_t mdx_cache_add(struct mdx_cache *cache, int table_fd);
/* The last card put under that name. */
MDX_MUST_USE bool mdx_cache_find(const struct mdx_cache *cache, const struct mdx_query *query,
                                 struct mdx_record *record);
void mdx_cache_clear(struct mdx_cache *cache);
/* The records of one table, oldest first. No data past the last. */
struct mdx_span mdx_cache_table(const struct mdx_cache *cache, size_t index);

#endif
