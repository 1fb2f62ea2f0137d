/* Owned bytes by key, on libc's balanced tree. All zero is an empty dictionary. */
#ifndef MDX_BASE_DICT_H
#define MDX_BASE_DICT_H

#include "base/span.h"

#include <modex.h>

struct mdx_dict {
    void *root;
};

/* Key and value are each followed by a NUL, and the value is aligned to 8 bytes. */
struct mdx_entry {
    struct mdx_span key, value;
    bool flag; /* the owner's to use */
};

typedef void mdx_entry_visitor(const struct mdx_entry *entry, void *context);

/* Copies the entry, in place of any with its key. On failure the old one stays. */
MDX_MUST_USE modex_status_t mdx_dict_set(struct mdx_dict *dict, struct mdx_entry entry);
const struct mdx_entry *mdx_dict_find(const struct mdx_dict *dict, struct mdx_span key);
bool mdx_dict_remove(struct mdx_dict *dict, struct mdx_span key);
void mdx_dict_visit(const struct mdx_dict *dict, mdx_entry_visitor *visit, void *context);
void mdx_dict_clear(struct mdx_dict *dict);

#endif
