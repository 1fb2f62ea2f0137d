#include "base/dict.h"

#include "base/error.h"

#include <search.h>
#include <stdlib.h>

static int compare_keys(const void *left, const void *right)
{
    struct mdx_span a = ((const struct mdx_entry *)left)->key;
    struct mdx_span b = ((const struct mdx_entry *)right)->key;
    if (a.size != b.size)
        return a.size < b.size ? -1 : 1;
    return a.size ? memcmp(a.data, b.data, a.size) : 0;
}

static struct mdx_span copy_to(uint8_t *room, struct mdx_span bytes)
{
    if (bytes.size > 0)
        memcpy(room, bytes.data, bytes.size);
    room[bytes.size] = '\0';
    return mdx_span(room, bytes.size);
}

modex_status_t mdx_dict_set(struct mdx_dict *dict, struct mdx_entry entry)
{
    struct mdx_entry *copy = malloc(sizeof *copy + entry.key.size + entry.value.size + 2);
    if (!copy)
        return mdx_no_memory();
    uint8_t *room = (uint8_t *)(copy + 1);
    *copy = (struct mdx_entry){copy_to(room + entry.value.size + 1, entry.key),
                               copy_to(room, entry.value), entry.flag};
    struct mdx_entry **slot = tsearch(copy, &dict->root, compare_keys);
    if (!slot) {
        free(copy);
        return mdx_no_memory();
    }
    if (*slot != copy) {
        free(*slot);
        *slot = copy;
    }
    return MODEX_OK;
}

static struct mdx_entry *find(const struct mdx_dict *dict, struct mdx_span key)
{
    struct mdx_entry **slot = tfind(&(struct mdx_entry){.key = key}, &dict->root, compare_keys);
    return slot ? *slot : NULL;
}

const struct mdx_entry *mdx_dict_find(const struct mdx_dict *dict, struct mdx_span key)
{
    return find(dict, key);
}

bool mdx_dict_remove(struct mdx_dict *dict, struct mdx_span key)
{
    struct mdx_entry *entry = find(dict, key);
    if (!entry)
        return false;
    tdelete(entry, &dict->root, compare_keys);
    free(entry);
    return true;
}

/* twalk passes no context, and glibc 2.28 has no twalk_r. */
static _Thread_local struct walk {
    mdx_entry_visitor *visit;
    void *context;
} walk;

static void visit_node(const void *node, VISIT when, int depth)
{
    (void)depth;
    if (when == postorder || when == leaf)
        walk.visit(*(const struct mdx_entry *const *)node, walk.context);
}

void mdx_dict_visit(const struct mdx_dict *dict, mdx_entry_visitor *visit, void *context)
{
    if (!dict->root)
        return;
    struct walk outer = walk;
    walk = (struct walk){visit, context};
    twalk(dict->root, visit_node);
    walk = outer;
}

void mdx_dict_clear(struct mdx_dict *dict)
{
    if (dict->root)
        tdestroy(dict->root, free);
    dict->root = NULL;
}
