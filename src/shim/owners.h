/* Which rank put a key. A rank may learn of every key in the job, so keys are borrowed from the
 * host's table and the index is one flat array, where a dictionary would copy each. The table and
 * the client's cache cannot answer this, as they find a card by its rank. All zero is empty. */
#ifndef MDX_SHIM_OWNERS_H
#define MDX_SHIM_OWNERS_H

#include "base/span.h"

struct mdx_owner {
    const char *key; /* NULL in a free slot */
    uint32_t hash;
    int rank;
};

struct mdx_owners {
    struct mdx_owner *slots;
    size_t capacity, count;
};

/* Replaces any earlier owner. Fails only for lack of memory. */
MDX_MUST_USE bool mdx_owners_set(struct mdx_owners *owners, const char *key, int rank);
/* -1 if the key has none. */
int mdx_owners_find(const struct mdx_owners *owners, const char *key);
/* The first key at or after `*slot`, which moves to it; NULL at the end. */
const char *mdx_owners_seek(const struct mdx_owners *owners, size_t *slot);
void mdx_owners_clear(struct mdx_owners *owners);

#endif
