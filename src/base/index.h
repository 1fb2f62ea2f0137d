/* A flat hash index over items that lie elsewhere, as in a host's table. A rank may index every key
 * of the job, where a dictionary would copy each. All zero is an empty index. */
#ifndef MDX_BASE_INDEX_H
#define MDX_BASE_INDEX_H

#include "base/span.h"

#include <modex.h>

struct mdx_slot {
    const void *item; /* NULL in a free slot */
    uint32_t hash;
    uint32_t number; /* the owner's to use */
};

struct mdx_index {
    struct mdx_slot *slots;
    size_t capacity, count;
};

struct mdx_search {
    uint32_t hash;
    bool (*matches)(const struct mdx_slot *, const void *wanted); /* for slots with that hash */
    const void *wanted;
};

/* NULL if nothing matches. */
const struct mdx_slot *mdx_index_find(const struct mdx_index *index, struct mdx_search search);
/* In place of whatever matches. */
MDX_MUST_USE modex_status_t mdx_index_set(struct mdx_index *index, struct mdx_search search,
                                          const void *item, uint32_t number);
/* The first slot in use at or after `*position`, which moves to it; NULL at the end. */
const struct mdx_slot *mdx_index_seek(const struct mdx_index *index, size_t *position);
void mdx_index_clear(struct mdx_index *index);

#endif
