/* The calls outside rounds: notes, names, and cards on demand. */
#include "client/handle.h"

/* Without links, names need the launcher, which a subset's own context lacks. */
static struct mdx_context *context_for(const modex_t *job, enum mdx_request_kind kind)
{
    struct mdx_context *top = job->context->top;
    return mdx_request_is_name(kind) && mdx_client_needs_barriers(&top->client) ? top
                                                                                : job->context;
}

/* The old answer stays until there is a new one, since the arguments may point into it. */
static modex_status_t ask(modex_t *job, enum mdx_request_kind kind, int rank, const char *key,
                          struct mdx_span value)
{
    struct mdx_request request = {
        kind, {.handle = job->number}, job->timeout_ms, rank, .value = value};
    struct mdx_context *context = context_for(job, kind);
    modex_status_t status = mdx_check_key(key, &request.key);
    if (status == MODEX_OK)
        status = mdx_check_card(value.data, value.size);
    if (status == MODEX_OK)
        status = mdx_context_claim(context);
    if (status != MODEX_OK)
        return status;
    struct mdx_buffer found = {0};
    status = mdx_context_ask(context, &request, job->interrupt, &found);
    mdx_context_release(context);
    mdx_write_zeros(&found, 1);
    mdx_buffer_free(&job->answer);
    job->answer = found;
    return status == MODEX_OK ? mdx_buffer_status(&found) : status;
}

static modex_status_t give(modex_t *job, enum mdx_request_kind kind, const char *key,
                           const void *data, size_t size)
{
    modex_status_t status = mdx_job_check(job, true, "");
    return status == MODEX_OK ? ask(job, kind, 0, key, mdx_span(data, size)) : status;
}

static modex_status_t take(modex_t *job, enum mdx_request_kind kind, int rank, const char *key,
                           modex_bytes_t *bytes)
{
    modex_status_t status = ask(job, kind, rank, key, mdx_text(""));
    if (status == MODEX_OK)
        *bytes = (modex_bytes_t){job->answer.data, job->answer.size - 1};
    return status;
}

modex_status_t modex_note_post(modex_t *job, const char *key, const void *data, size_t size)
{
    return give(job, MDX_NOTE_POST, key, data, size);
}

modex_status_t modex_note_read(modex_t *job, const char *key, bool wait, modex_bytes_t *note)
{
    modex_status_t status = mdx_job_check(job, note, "note");
    return status == MODEX_OK ? take(job, wait ? MDX_NOTE_AWAIT : MDX_NOTE_READ, 0, key, note)
                              : status;
}

modex_status_t modex_name_publish_bytes(modex_t *job, const char *name, const void *data,
                                        size_t size)
{
    return give(job, MDX_NAME_PUBLISH, name, data, size);
}

modex_status_t modex_name_publish(modex_t *job, const char *name, const char *value)
{
    modex_status_t status = mdx_job_check(job, value, "value");
    return status == MODEX_OK ? give(job, MDX_NAME_PUBLISH, name, value, strlen(value)) : status;
}

modex_status_t modex_name_lookup_bytes(modex_t *job, const char *name, bool wait,
                                       modex_bytes_t *value)
{
    modex_status_t status = mdx_job_check(job, value, "value");
    if (status == MODEX_OK)
        status = take(job, wait ? MDX_NAME_AWAIT : MDX_NAME_LOOKUP, 0, name, value);
    if (status != MODEX_NOT_FOUND || !wait || !modex_survives(job))
        return status;
    mdx_error_append(", and a rank of the handle is lost"); /* so the hub has ended the wait */
    return MODEX_PEER_LOST;
}

modex_status_t modex_name_lookup(modex_t *job, const char *name, const char **value)
{
    modex_bytes_t bytes;
    modex_status_t status = mdx_job_check(job, value, "value");
    if (status == MODEX_OK)
        status = take(job, MDX_NAME_LOOKUP, 0, name, &bytes);
    if (status == MODEX_OK && strlen(bytes.data) < bytes.size)
        return mdx_fail(MODEX_INVALID,
                        "the name's value holds NUL; read it with modex_name_lookup_bytes");
    if (status == MODEX_OK)
        *value = bytes.data;
    return status;
}

modex_status_t modex_name_unpublish(modex_t *job, const char *name)
{
    return give(job, MDX_NAME_UNPUBLISH, name, "", 0);
}

modex_status_t modex_publish(modex_t *job, const char *key, const void *data, size_t size)
{
    return give(job, MDX_CARD_PUBLISH, key, data, size);
}

modex_status_t modex_fetch(modex_t *job, int rank, const char *key, bool wait, modex_bytes_t *card)
{
    struct mdx_span name;
    modex_status_t status = mdx_check_reading(job, rank, key, card, &name);
    if (status != MODEX_OK)
        return status;
    uint8_t room[sizeof rank + MODEX_KEY_MAX];
    memcpy(room, &rank, sizeof rank);
    memcpy(room + sizeof rank, name.data, name.size);
    struct mdx_entry entry = {.key = mdx_span(room, sizeof rank + name.size)};
    if (!mdx_dict_find(&job->fetched, entry.key)) {
        /* A rank that waits for its own card would wait for ever. */
        modex_bytes_t bytes = {0};
        status = take(job, wait && rank != job->rank ? MDX_CARD_AWAIT : MDX_CARD_FETCH, rank, key,
                      &bytes);
        entry.value = mdx_span(bytes.data, bytes.size);
        if (status == MODEX_OK)
            status = mdx_dict_set(&job->fetched, entry);
    }
    if (status == MODEX_OK) {
        struct mdx_span value = mdx_dict_find(&job->fetched, entry.key)->value;
        *card = (modex_bytes_t){value.data, value.size};
    }
    return status;
}
