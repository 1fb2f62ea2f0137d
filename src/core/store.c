#include "core/store.h"

#include "core/puts.h"

#include <stdlib.h>

struct mdx_stored_scope {
    struct mdx_stored_scope *next;
    struct mdx_scope_id id;
    struct mdx_dict entries; /* by the owner of a card, or -1 for a note, and then the key */
};

modex_status_t mdx_request_check(const struct mdx_request *request)
{
    if (request->kind < MDX_NOTE_POST || request->kind > MDX_NAME_UNPUBLISH_ALL)
        return mdx_fail(MODEX_UNSUPPORTED, "this hub knows no request %u", request->kind);
    return mdx_check_entry(&(struct mdx_entry){.key = request->key, .value = request->value});
}

static struct mdx_stored_scope **find_scope(struct mdx_store *store, struct mdx_scope_id id)
{
    struct mdx_stored_scope **at = &store->scopes;
    while (*at && !mdx_scope_equal((*at)->id, id))
        at = &(*at)->next;
    return at;
}

static modex_status_t absent(const struct mdx_request *request)
{
    if (mdx_request_is_fetch(request->kind))
        return mdx_fail(MODEX_NOT_FOUND, "rank %d has not published the card \"%s\"",
                        request->process, mdx_escape(request->key).text);
    return mdx_fail(MODEX_NOT_FOUND, "no rank of this host has posted the note \"%s\"",
                    mdx_escape(request->key).text);
}

static modex_status_t serve_scope(struct mdx_store *store, const struct mdx_request *request,
                                  struct mdx_span *found)
{
    uint8_t room[sizeof(uint32_t) + MODEX_KEY_MAX];
    mdx_store32(room, request->kind >= MDX_CARD_PUBLISH ? (uint32_t)request->process : UINT32_MAX);
    memcpy(room + sizeof(uint32_t), request->key.data, request->key.size);
    struct mdx_span key = mdx_span(room, sizeof(uint32_t) + request->key.size);
    struct mdx_stored_scope **scope = find_scope(store, request->scope);
    const struct mdx_entry *entry = *scope ? mdx_dict_find(&(*scope)->entries, key) : NULL;
    if (request->kind != MDX_NOTE_POST && request->kind != MDX_CARD_PUBLISH) {
        if (entry)
            *found = entry->value;
        return entry ? MODEX_OK : absent(request);
    }
    if (entry && request->kind == MDX_CARD_PUBLISH)
        return mdx_fail(MODEX_EXISTS,
                        "the card \"%s\" is published already, and other hosts may have copies",
                        mdx_escape(request->key).text);
    if (!*scope && !(*scope = calloc(1, sizeof **scope)))
        return mdx_no_memory();
    (*scope)->id = request->scope;
    return mdx_dict_set(&(*scope)->entries,
                        (struct mdx_entry){.key = key, .value = request->value});
}

modex_status_t mdx_store_serve(struct mdx_store *store, const struct mdx_request *request,
                               struct mdx_found *found)
{
    *found = (struct mdx_found){0};
    modex_status_t status = mdx_request_check(request);
    if (status != MODEX_OK)
        return status;
    return mdx_request_is_name(request->kind) ? mdx_names_serve(&store->names, request, found)
                                              : serve_scope(store, request, &found->value);
}

modex_status_t mdx_store_ask(struct mdx_store *store, const struct mdx_request *request,
                             struct mdx_span *value)
{
    struct mdx_found found;
    modex_status_t status = mdx_store_serve(store, request, &found);
    *value = found.value;
    return status;
}

void mdx_store_drop(struct mdx_store *store, struct mdx_scope_id scope)
{
    struct mdx_stored_scope **at = find_scope(store, scope);
    struct mdx_stored_scope *dropped = *at;
    if (!dropped)
        return;
    *at = dropped->next;
    mdx_dict_clear(&dropped->entries);
    free(dropped);
}

void mdx_store_drop_job(struct mdx_store *store, int first, int size)
{
    for (struct mdx_stored_scope *at = store->scopes, *later; at; at = later) {
        later = at->next;
        if (at->id.group == (uint64_t)first)
            mdx_store_drop(store, at->id);
    }
    mdx_names_drop_job(&store->names, first, size);
}

void mdx_store_clear(struct mdx_store *store)
{
    while (store->scopes)
        mdx_store_drop(store, store->scopes->id);
    mdx_names_clear(&store->names);
}
