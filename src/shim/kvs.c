#include "shim/kvs.h"

#include "base/error.h"
#include "base/log.h"
#include "client/private.h"
#include "shim/shim.h"
#include "shim/spawn.h"

int mdx_shim_check_key(const char *key)
{
    if (!mdx_shim.job)
        return PMI_ERR_INIT;
    if (!key || !*key)
        return PMI_ERR_INVALID_KEY;
    return strlen(key) < MDX_KVS_KEY_SIZE ? PMI_SUCCESS : PMI_ERR_INVALID_KEY_LENGTH;
}

int mdx_shim_check_pair(const char *key, const char *value)
{
    int code = mdx_shim_check_key(key);
    if (code != PMI_SUCCESS)
        return code;
    if (!value)
        return PMI_ERR_INVALID_VAL;
    return strlen(value) <= MODEX_CARD_MAX ? PMI_SUCCESS : PMI_ERR_INVALID_VAL_LENGTH;
}

int mdx_shim_put(const char *key, const char *value)
{
    int code = mdx_shim_check_pair(key, value);
    return code == PMI_SUCCESS ? mdx_shim_code(modex_put(mdx_shim.job, key, value, strlen(value)))
                               : code;
}

int mdx_shim_fence(void)
{
    return mdx_shim.job ? mdx_shim_code(modex_fence(mdx_shim.job)) : PMI_ERR_INIT;
}

/* After a failure the index lacks keys, and so every later get fails too. */
static int update_index(void)
{
    while (mdx_shim.index_code == PMI_SUCCESS) {
        modex_bytes_t records =
            modex_private_fence_table(mdx_shim.job, mdx_kvs_table_count(&mdx_shim.kvs));
        if (!records.data)
            break;
        if (mdx_kvs_add(&mdx_shim.kvs, mdx_span(records.data, records.size), NULL) != MODEX_OK) {
            mdx_say("%s", mdx_error());
            mdx_shim.index_code = PMI_ERR_NOMEM;
        }
    }
    return mdx_shim.index_code;
}

int mdx_shim_get(const char *key, int source, struct mdx_span *value)
{
    modex_bytes_t card;
    struct mdx_record record;
    int code = mdx_shim_check_key(key);
    if (code != PMI_SUCCESS)
        return code;
    bool is_rank = source >= 0 && source < modex_size(mdx_shim.job);
    if (is_rank && modex_get(mdx_shim.job, source, key, &card) == MODEX_OK) {
        *value = mdx_span(card.data, card.size);
        return PMI_SUCCESS;
    }
    code = update_index();
    if (code != PMI_SUCCESS)
        return code;
    if (mdx_kvs_find(&mdx_shim.kvs, mdx_text(key), &record)) {
        *value = record.card;
        return PMI_SUCCESS;
    }
    const char *inherited = mdx_shim_parents_value(key);
    if (inherited)
        *value = mdx_text(inherited);
    return inherited ? PMI_SUCCESS : PMI_FAIL;
}

int mdx_shim_seek(size_t *position, struct mdx_span *key, struct mdx_span *value)
{
    struct mdx_record record;
    int code = update_index();
    bool found = code == PMI_SUCCESS && mdx_kvs_seek(&mdx_shim.kvs, position, &record);
    *key = found ? record.key : mdx_text("");
    *value = found ? record.card : mdx_text("");
    return code;
}
