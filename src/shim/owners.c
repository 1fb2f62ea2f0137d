#include "shim/owners.h"

#include <stdlib.h>
#include <xxhash.h>

static uint32_t hash_of(const char *key)
{
    return (uint32_t)XXH3_64bits(key, strlen(key));
}

/* The key's slot, or the free one where it belongs. */
static struct mdx_owner *slot_of(const struct mdx_owners *owners, const char *key, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        struct mdx_owner *slot = &owners->slots[at & (owners->capacity - 1)];
        if (!slot->key || (slot->hash == hash && strcmp(slot->key, key) == 0))
            return slot;
    }
}

static bool grow(struct mdx_owners *owners)
{
    struct mdx_owners larger = {NULL, mdx_max(64, 2 * owners->capacity), owners->count};
    larger.slots = calloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return false;
    for (size_t at = 0; mdx_owners_seek(owners, &at); at++)
        *slot_of(&larger, owners->slots[at].key, owners->slots[at].hash) = owners->slots[at];
    free(owners->slots);
    *owners = larger;
    return true;
}

bool mdx_owners_set(struct mdx_owners *owners, const char *key, int rank)
{
    if (4 * owners->count >= 3 * owners->capacity && !grow(owners))
        return false;
    struct mdx_owner owner = {key, hash_of(key), rank};
    struct mdx_owner *slot = slot_of(owners, key, owner.hash);
    owners->count += !slot->key;
    *slot = owner;
    return true;
}

int mdx_owners_find(const struct mdx_owners *owners, const char *key)
{
    const struct mdx_owner *slot = owners->count ? slot_of(owners, key, hash_of(key)) : NULL;
    return slot && slot->key ? slot->rank : -1;
}

const char *mdx_owners_seek(const struct mdx_owners *owners, size_t *slot)
{
    for (; *slot < owners->capacity; ++*slot)
        if (owners->slots[*slot].key)
            return owners->slots[*slot].key;
    return NULL;
}

void mdx_owners_clear(struct mdx_owners *owners)
{
    free(owners->slots);
    *owners = (struct mdx_owners){0};
}
