#include "core/names.h"

/* An entry's key is a range, whom that means, and the name. Its value is the flags, the publisher
 * and the name's value. */
enum { WORD = sizeof(uint32_t), KEY_HEADER = 2 * WORD };

static bool is_pmix(const struct mdx_request *ask)
{
    return ask->scope.door == MDX_DOOR_PMIX;
}

static uint32_t flags_of(const struct mdx_request *ask)
{
    return is_pmix(ask) ? ask->scope.handle : MDX_FOR_ALL;
}

static struct mdx_span key_in(const struct mdx_request *ask, uint32_t range, uint8_t *room)
{
    const uint32_t whom[] = {[MDX_FOR_JOB] = (uint32_t)ask->scope.group,
                             [MDX_FOR_HOST] = (uint32_t)(ask->scope.group >> 32),
                             [MDX_FOR_PROCESS] = (uint32_t)ask->process};
    mdx_store32(room, range);
    mdx_store32(room + WORD, whom[range]);
    memcpy(room + KEY_HEADER, ask->key.data, ask->key.size);
    return mdx_span(room, KEY_HEADER + ask->key.size);
}

static modex_status_t publish(struct mdx_names *names, const struct mdx_request *ask)
{
    uint8_t room[KEY_HEADER + MODEX_KEY_MAX];
    struct mdx_span key = key_in(ask, flags_of(ask) & MDX_RANGE_MASK, room);
    if (mdx_dict_find(&names->entries, key))
        return mdx_name_taken(ask->key);
    struct mdx_buffer value = {0};
    mdx_write32(&value, flags_of(ask));
    mdx_write32(&value, (uint32_t)ask->process);
    mdx_write(&value, ask->value);
    modex_status_t status = mdx_buffer_status(&value);
    if (status == MODEX_OK)
        status = mdx_dict_set(&names->entries,
                              (struct mdx_entry){.key = key, .value = mdx_buffer_span(&value)});
    mdx_buffer_free(&value);
    return status;
}

struct sweep {
    uint32_t first, size; /* the publishers */
    uint32_t flags;       /* that a name must have */
    struct mdx_buffer keys;
};

static void list_name(const struct mdx_entry *entry, void *context)
{
    struct sweep *sweep = context;
    if (mdx_load32(entry->value.data + WORD) - sweep->first < sweep->size &&
        (mdx_load32(entry->value.data) & sweep->flags) == sweep->flags)
        mdx_write_sized(&sweep->keys, entry->key);
}

static bool drop_all(struct mdx_names *names, struct sweep sweep)
{
    mdx_dict_visit(&names->entries, list_name, &sweep);
    struct mdx_span keys = mdx_buffer_span(&sweep.keys);
    bool complete = !sweep.keys.failed;
    for (struct mdx_span key; mdx_read_sized(&keys, &key);)
        mdx_dict_remove(&names->entries, key);
    mdx_buffer_free(&sweep.keys);
    return complete;
}

modex_status_t mdx_names_ask(struct mdx_names *names, const struct mdx_request *ask,
                             struct mdx_span *found)
{
    if (ask->kind == MDX_NAME_PUBLISH)
        return publish(names, ask);
    if (ask->kind == MDX_NAME_UNPUBLISH && flags_of(ask) & MDX_NAME_ALL_OWN)
        return drop_all(names, (struct sweep){(uint32_t)ask->process, .size = 1}) ? MODEX_OK
                                                                                  : mdx_no_memory();
    uint8_t room[KEY_HEADER + MODEX_KEY_MAX];
    struct mdx_span key = {0};
    const struct mdx_entry *entry = NULL;
    for (uint32_t range = is_pmix(ask) ? MDX_FOR_PROCESS + 1 : 1; !entry && range-- > 0;) {
        key = key_in(ask, range, room);
        entry = mdx_dict_find(&names->entries, key);
    }
    if (!entry)
        return mdx_name_absent(ask->key);
    if (ask->kind == MDX_NAME_UNPUBLISH) {
        mdx_dict_remove(&names->entries, key);
        return MODEX_OK;
    }
    *found = entry->value;
    mdx_advance(found, is_pmix(ask) ? WORD : 2 * WORD);
    if (!(mdx_load32(entry->value.data) & MDX_NAME_READ_ONCE))
        return MODEX_OK;
    mdx_buffer_free(&names->spent);
    mdx_write(&names->spent, *found);
    *found = mdx_buffer_span(&names->spent);
    if (!names->spent.failed)
        mdx_dict_remove(&names->entries, key);
    return mdx_buffer_status(&names->spent);
}

void mdx_names_drop_job(struct mdx_names *names, int first, int size)
{
    drop_all(names,
             (struct sweep){(uint32_t)first, (uint32_t)size, .flags = MDX_NAME_ENDS_WITH_JOB});
}

void mdx_names_clear(struct mdx_names *names)
{
    mdx_dict_clear(&names->entries);
    mdx_buffer_free(&names->spent);
}
