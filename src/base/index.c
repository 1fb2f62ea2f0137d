#include "base/index.h"

#include "base/error.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 64 };

/* The slot that matches, or the free one where it belongs. A key's ranks have consecutive hashes,
 * which would pile up unless scattered. */
static struct mdx_slot *slot_for(const struct mdx_index *index, struct mdx_search search)
{
    for (size_t at = (size_t)(search.hash * UINT64_C(0x9e3779b97f4a7c15) >> 32);; at++) {
        struct mdx_slot *slot = &index->slots[at & (index->capacity - 1)];
        if (!slot->item ||
            (search.matches && slot->hash == search.hash && search.matches(slot, search.wanted)))
            return slot;
    }
}

static modex_status_t grow(struct mdx_index *index)
{
    struct mdx_index larger = {NULL, mdx_max(FIRST_CAPACITY, 2 * index->capacity), index->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return mdx_no_memory();
    for (size_t at = 0; mdx_index_seek(index, &at); at++)
        *slot_for(&larger, (struct mdx_search){.hash = index->slots[at].hash}) = index->slots[at];
    free(index->slots);
    *index = larger;
    return MODEX_OK;
}

const struct mdx_slot *mdx_index_find(const struct mdx_index *index, struct mdx_search search)
{
    const struct mdx_slot *slot = index->count ? slot_for(index, search) : NULL;
    return slot && slot->item ? slot : NULL;
}

modex_status_t mdx_index_set(struct mdx_index *index, struct mdx_search search, const void *item,
                             uint32_t number)
{
    modex_status_t status = 4 * index->count >= 3 * index->capacity ? grow(index) : MODEX_OK;
    if (status != MODEX_OK)
        return status;
    struct mdx_slot *slot = slot_for(index, search);
    index->count += !slot->item;
    *slot = (struct mdx_slot){item, search.hash, number};
    return MODEX_OK;
}

const struct mdx_slot *mdx_index_seek(const struct mdx_index *index, size_t *position)
{
    for (; *position < index->capacity; ++*position)
        if (index->slots[*position].item)
            return &index->slots[*position];
    return NULL;
}

void mdx_index_clear(struct mdx_index *index)
{
    free(index->slots);
    *index = (struct mdx_index){0};
}
