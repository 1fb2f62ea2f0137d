#include "hub/board.h"

#include "hub/puts.h"

enum { NOTE_PREFIX = 2 * sizeof(uint32_t) };

modex_status_t mdx_request_check(const struct mdx_request *request)
{
    if (request->question < MDX_NOTE_POST || request->question > MDX_NAME_UNPUBLISH)
        return mdx_fail(MODEX_UNSUPPORTED, "this hub knows no question %u", request->question);
    return mdx_check_entry(&(struct mdx_entry){.key = request->key, .value = request->value});
}

static modex_status_t ask_notes(struct mdx_dict *notes, const struct mdx_request *request,
                                struct mdx_span *found)
{
    uint8_t room[NOTE_PREFIX + MODEX_KEY_MAX];
    mdx_store32(room, request->door);
    mdx_store32(room + sizeof(uint32_t), request->handle);
    memcpy(room + NOTE_PREFIX, request->key.data, request->key.size);
    struct mdx_span key = mdx_span(room, NOTE_PREFIX + request->key.size);
    if (request->question == MDX_NOTE_POST)
        return mdx_dict_set(notes, (struct mdx_entry){.key = key, .value = request->value});
    const struct mdx_entry *entry = mdx_dict_find(notes, key);
    if (!entry)
        return mdx_fail(MODEX_NOT_FOUND, "no rank of this host has posted the note \"%s\"",
                        mdx_escape(request->key).text);
    *found = entry->value;
    return MODEX_OK;
}

static modex_status_t ask_names(struct mdx_dict *names, const struct mdx_request *request,
                                struct mdx_span *found)
{
    const struct mdx_entry *entry = mdx_dict_find(names, request->key);
    if (request->question == MDX_NAME_PUBLISH)
        return entry ? mdx_name_taken(request->key)
                     : mdx_dict_set(
                           names, (struct mdx_entry){.key = request->key, .value = request->value});
    if (!entry)
        return mdx_name_absent(request->key);
    if (request->question == MDX_NAME_LOOKUP)
        *found = entry->value;
    else
        mdx_dict_remove(names, request->key);
    return MODEX_OK;
}

modex_status_t mdx_board_ask(struct mdx_board *board, const struct mdx_request *request,
                             struct mdx_span *found)
{
    *found = mdx_span(NULL, 0);
    modex_status_t status = mdx_request_check(request);
    if (status != MODEX_OK)
        return status;
    return mdx_question_is_name(request->question) ? ask_names(&board->names, request, found)
                                                   : ask_notes(&board->notes, request, found);
}

void mdx_board_clear(struct mdx_board *board)
{
    mdx_dict_clear(&board->notes);
    mdx_dict_clear(&board->names);
}
