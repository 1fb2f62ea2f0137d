#include "shim/kvs.h"

#include "shim/shim.h"
#include "shim/spawn.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

/* The first character keeps the callers' keys apart from ours. */
struct card_name {
    char text[1 + MDX_KVS_KEY_SIZE];
};

static struct card_name value_card(const char *key)
{
    struct card_name name;
    snprintf(name.text, sizeof name.text, "=%s", key);
    return name;
}

static struct card_name list_card(uint64_t fence)
{
    struct card_name name;
    snprintf(name.text, sizeof name.text, "#%" PRIu64, fence);
    return name;
}

static int read_card(int rank, const char *name, struct mdx_span *bytes)
{
    modex_bytes_t card = {0};
    int code = mdx_shim_code(modex_get(mdx_shim.job, rank, name, &card));
    *bytes = mdx_span(card.data, card.size);
    return code;
}

int mdx_kvs_check_key(const char *key)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!key || !*key)
        return PMI_ERR_INVALID_KEY;
    return strlen(key) < MDX_KVS_KEY_SIZE ? PMI_SUCCESS : PMI_ERR_INVALID_KEY_LENGTH;
}

int mdx_kvs_check_pair(const char *key, const char *value)
{
    int code = mdx_kvs_check_key(key);
    if (code != PMI_SUCCESS)
        return code;
    if (!value)
        return PMI_ERR_INVALID_VAL;
    return strlen(value) <= MODEX_CARD_MAX ? PMI_SUCCESS : PMI_ERR_INVALID_VAL_LENGTH;
}

int mdx_kvs_put(const char *key, const char *value)
{
    int code = mdx_kvs_check_pair(key, value);
    if (code != PMI_SUCCESS)
        return code;
    /* Room comes first, so that no value is published without its key. */
    if (!mdx_buffer_reserve(&mdx_shim.fresh, strlen(key) + 1))
        return PMI_ERR_NOMEM;
    code = mdx_shim_code(modex_put(mdx_shim.job, value_card(key).text, value, strlen(value)));
    if (code == PMI_SUCCESS)
        mdx_write_string(&mdx_shim.fresh, mdx_text(key));
    return code;
}

int mdx_kvs_fence(void)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    struct mdx_buffer *keys = &mdx_shim.fresh;
    modex_status_t status = MODEX_OK;
    if (keys->size > 0)
        status = modex_put(mdx_shim.job, list_card(mdx_shim.fences).text, keys->data, keys->size);
    if (status == MODEX_OK)
        status = modex_fence(mdx_shim.job);
    if (status == MODEX_OK) {
        mdx_buffer_clear(keys);
        mdx_shim.fences++;
    }
    return mdx_shim_code(status);
}

static bool is_key(const struct mdx_slot *slot, const void *key)
{
    return strcmp(slot->item, key) == 0;
}

static struct mdx_search search_for(const void *key)
{
    return (struct mdx_search){(uint32_t)XXH3_64bits(key, strlen(key)), is_key, key};
}

static int index_list(int rank, const char *name)
{
    modex_bytes_t card;
    modex_status_t status = modex_get(mdx_shim.job, rank, name, &card);
    if (status != MODEX_OK)
        return status == MODEX_NOT_FOUND ? PMI_SUCCESS : mdx_shim_code(status);
    struct mdx_span list = mdx_span(card.data, card.size);
    for (struct mdx_span key; mdx_read_until(&list, '\0', &key);)
        if (mdx_index_set(&mdx_shim.owners, search_for(key.data), key.data, (uint32_t)rank) !=
            MODEX_OK)
            return PMI_ERR_NOMEM;
    return PMI_SUCCESS;
}

/* In order, so that the latest fence wins, and within it the highest rank. */
static int update_index(void)
{
    for (; mdx_shim.fences_indexed < mdx_shim.fences; mdx_shim.fences_indexed++) {
        struct card_name name = list_card(mdx_shim.fences_indexed);
        for (int rank = 0; rank < modex_size(mdx_shim.job); rank++) {
            int code = index_list(rank, name.text);
            if (code != PMI_SUCCESS)
                return code;
        }
    }
    return PMI_SUCCESS;
}

int mdx_kvs_get(const char *key, int source, struct mdx_span *value)
{
    int code = mdx_kvs_check_key(key);
    if (code != PMI_SUCCESS)
        return code;
    struct card_name name = value_card(key);
    bool is_rank = source >= 0 && source < modex_size(mdx_shim.job);
    if (is_rank && read_card(source, name.text, value) == PMI_SUCCESS)
        return PMI_SUCCESS;
    code = update_index();
    if (code != PMI_SUCCESS)
        return code;
    const struct mdx_slot *owner = mdx_index_find(&mdx_shim.owners, search_for(key));
    if (owner)
        return read_card((int)owner->number, name.text, value);
    const char *inherited = mdx_shim_parents_value(key);
    if (inherited)
        *value = mdx_text(inherited);
    return inherited ? PMI_SUCCESS : PMI_FAIL;
}

int mdx_kvs_seek(size_t *position, const char **key, struct mdx_span *value)
{
    int code = update_index();
    if (code != PMI_SUCCESS)
        return code;
    const struct mdx_slot *found = mdx_index_seek(&mdx_shim.owners, position);
    *key = found ? found->item : "";
    *value = mdx_text("");
    return found ? mdx_kvs_get(*key, -1, value) : PMI_SUCCESS;
}
