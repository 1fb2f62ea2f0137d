#include "core/names.h"

/* An entry's key is a range, whom that means, and the name. Its value is this and the name's. */
struct header {
    uint32_t publisher;
    bool read_once, ends_with_job, from_pmix;
};

enum { WORD = sizeof(uint32_t), KEY_HEADER = 2 * WORD };

static bool is_pmix(const struct mdx_request *request)
{
    return request->scope.door == MDX_DOOR_PMIX;
}

static const struct header *header_of(const struct mdx_entry *entry)
{
    return (const void *)entry->value.data;
}

static struct mdx_span key_in(const struct mdx_request *request, uint32_t range, uint8_t *room)
{
    const uint32_t whom[] = {[MDX_FOR_JOB] = request->name.job,
                             [MDX_FOR_HOST] = request->name.host,
                             [MDX_FOR_PROCESS] = (uint32_t)request->process};
    mdx_store32(room, range);
    mdx_store32(room + WORD, whom[range]);
    memcpy(room + KEY_HEADER, request->key.data, request->key.size);
    return mdx_span(room, KEY_HEADER + request->key.size);
}

static modex_status_t publish(struct mdx_names *names, const struct mdx_request *request)
{
    uint8_t room[KEY_HEADER + MODEX_KEY_MAX];
    struct mdx_span key = key_in(request, request->name.range, room);
    if (mdx_dict_find(&names->entries, key))
        return mdx_name_taken(request->key);
    struct header header = {(uint32_t)request->process, request->name.read_once,
                            request->name.ends_with_job, is_pmix(request)};
    struct mdx_buffer value = {0};
    mdx_write(&value, mdx_span(&header, sizeof header));
    mdx_write(&value, request->value);
    modex_status_t status = mdx_buffer_status(&value);
    if (status == MODEX_OK)
        status = mdx_dict_set(&names->entries,
                              (struct mdx_entry){.key = key, .value = mdx_buffer_span(&value)});
    mdx_buffer_free(&value);
    return status;
}

struct sweep {
    uint32_t first, size; /* the publishers */
    bool spares_lasting;  /* the names that outlive their job */
    struct mdx_buffer keys;
};

static void list_name(const struct mdx_entry *entry, void *context)
{
    struct sweep *sweep = context;
    const struct header *header = header_of(entry);
    if (header->publisher - sweep->first < sweep->size &&
        (header->ends_with_job || !sweep->spares_lasting))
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

static bool applies_to(const struct mdx_request *request, const struct header *header)
{
    return request->kind != MDX_NAME_UNPUBLISH || header->publisher == (uint32_t)request->process ||
           !(header->from_pmix || is_pmix(request));
}

/* The one with the narrowest range. `*key` lies in `room`. */
static const struct mdx_entry *find(const struct mdx_names *names,
                                    const struct mdx_request *request, uint8_t *room,
                                    struct mdx_span *key)
{
    for (uint32_t range = is_pmix(request) ? MDX_RANGE_COUNT : MDX_FOR_ALL + 1; range-- > 0;) {
        *key = key_in(request, range, room);
        const struct mdx_entry *entry = mdx_dict_find(&names->entries, *key);
        if (entry && applies_to(request, header_of(entry)))
            return entry;
    }
    return NULL;
}

modex_status_t mdx_names_serve(struct mdx_names *names, const struct mdx_request *request,
                               struct mdx_found *found)
{
    if (request->kind == MDX_NAME_PUBLISH)
        return publish(names, request);
    if (request->kind == MDX_NAME_UNPUBLISH_ALL)
        return drop_all(names, (struct sweep){(uint32_t)request->process, .size = 1})
                   ? MODEX_OK
                   : mdx_no_memory();
    uint8_t room[KEY_HEADER + MODEX_KEY_MAX];
    struct mdx_span key;
    const struct mdx_entry *entry = find(names, request, room, &key);
    if (!entry)
        return mdx_name_absent(request->key);
    if (request->kind == MDX_NAME_UNPUBLISH) {
        mdx_dict_remove(&names->entries, key);
        return MODEX_OK;
    }
    const struct header *header = header_of(entry);
    *found = (struct mdx_found){entry->value, (int)header->publisher, header->read_once};
    mdx_advance(&found->value, sizeof *header);
    if (!found->is_spent)
        return MODEX_OK;
    mdx_buffer_free(&names->spent);
    mdx_write(&names->spent, found->value);
    found->value = mdx_buffer_span(&names->spent);
    if (!names->spent.failed)
        mdx_dict_remove(&names->entries, key);
    return mdx_buffer_status(&names->spent);
}

void mdx_names_drop_job(struct mdx_names *names, int first, int size)
{
    drop_all(names, (struct sweep){(uint32_t)first, (uint32_t)size, .spares_lasting = true});
}

void mdx_names_clear(struct mdx_names *names)
{
    mdx_dict_clear(&names->entries);
    mdx_buffer_free(&names->spent);
}
