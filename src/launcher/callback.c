/* The caller's own allgather, made to look like a launcher: puts wait in a buffer, and a barrier
 * gathers all ranks' buffers. */
#include "launcher/uplink.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

/* MPI counts bytes in an int. */
enum { VALUE_MAX = 1 << 20, BARRIER_BUDGET = 1 << 30 };

struct callback {
    modex_allgather_fn allgather;
    void *context;
    struct mdx_buffer mine, all; /* entries: a key, NUL, a 32-bit length, the value */
    size_t *sizes;               /* per rank */
    uint64_t *starts;            /* per rank, in `all` */
};

static modex_status_t callback_open(struct mdx_uplink *uplink,
                                    const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    (void)wait;
    struct callback *state = calloc(1, sizeof *state);
    if (!state)
        return mdx_no_memory();
    uplink->state = state;
    uplink->rank = request->rank;
    uplink->size = request->size;
    uplink->value_max = VALUE_MAX;
    uplink->barrier_budget = BARRIER_BUDGET;
    snprintf(uplink->launcher, sizeof uplink->launcher, "the caller's allgather");
    state->allgather = request->allgather;
    state->context = request->context;
    state->sizes = calloc((size_t)request->size, sizeof *state->sizes);
    state->starts = calloc((size_t)request->size, sizeof *state->starts);
    return state->sizes && state->starts ? MODEX_OK : mdx_no_memory();
}

static modex_status_t callback_put(struct mdx_uplink *uplink, const char *key,
                                   struct mdx_span value, struct mdx_wait *wait)
{
    (void)wait;
    struct callback *state = uplink->state;
    mdx_write_string(&state->mine, mdx_text(key));
    mdx_write32(&state->mine, (uint32_t)value.size);
    mdx_write(&state->mine, value);
    return mdx_buffer_status(&state->mine);
}

static modex_status_t call(const struct callback *state, const void *mine, void *all)
{
    int code = state->allgather(state->context, mine, all, state->sizes);
    return code ? mdx_fail(MODEX_LAUNCHER_FAILED, "the caller's allgather failed with %d", code)
                : MODEX_OK;
}

static modex_status_t gather_sizes(struct callback *state, size_t ranks, size_t *total)
{
    uint64_t own_size = htole64(state->mine.size);
    for (size_t rank = 0; rank < ranks; rank++)
        state->sizes[rank] = sizeof own_size;
    modex_status_t status = call(state, &own_size, state->starts);
    for (size_t rank = 0; status == MODEX_OK && rank < ranks; rank++) {
        uint64_t size = le64toh(state->starts[rank]);
        if (size > (uint64_t)2 * BARRIER_BUDGET)
            return mdx_fail(MODEX_CORRUPT, "the caller's allgather garbled what rank %zu gave",
                            rank);
        state->sizes[rank] = (size_t)size;
        state->starts[rank] = *total;
        *total += (size_t)size;
    }
    return status;
}

static modex_status_t callback_enter(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    (void)wait;
    struct callback *state = uplink->state;
    size_t total = 0;
    mdx_buffer_clear(&state->all);
    modex_status_t status = gather_sizes(state, (size_t)uplink->size, &total);
    if (status == MODEX_OK && total > 0) {
        uint8_t *all = mdx_buffer_reserve(&state->all, total);
        status = all ? call(state, state->mine.data ? (const void *)state->mine.data : "", all)
                     : mdx_no_memory();
        state->all.size = status == MODEX_OK ? total : 0;
    }
    mdx_buffer_clear(&state->mine);
    return status;
}

static modex_status_t callback_finish(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    (void)uplink, (void)wait;
    return MODEX_OK;
}

static bool find(const struct callback *state, const struct mdx_fetch *fetch,
                 struct mdx_span *value)
{
    struct mdx_span rest = mdx_buffer_span(&state->all);
    struct mdx_span entries;
    struct mdx_span key;
    uint32_t size;
    if (fetch->sender < 0 ||
        !mdx_read_span(&rest, (size_t)state->starts[fetch->sender], &entries) ||
        !mdx_read_span(&rest, state->sizes[fetch->sender], &entries))
        return false;
    while (mdx_read_until(&entries, '\0', &key) && mdx_read32(&entries, &size) &&
           mdx_read_span(&entries, size, value))
        if (mdx_is(key, fetch->key))
            return true;
    return false;
}

static modex_status_t callback_get(struct mdx_uplink *uplink, struct mdx_fetch *fetches,
                                   size_t count, struct mdx_wait *wait)
{
    (void)wait;
    modex_status_t status = MODEX_OK;
    for (size_t i = 0; status == MODEX_OK && i < count; i++) {
        struct mdx_span value;
        fetches[i].found = find(uplink->state, &fetches[i], &value);
        if (fetches[i].found)
            mdx_write(&fetches[i].value, value);
        status = mdx_buffer_status(&fetches[i].value);
    }
    return status;
}

static void callback_close(struct mdx_uplink *uplink, bool goodbye)
{
    (void)goodbye;
    struct callback *state = uplink->state;
    mdx_buffer_free(&state->mine);
    mdx_buffer_free(&state->all);
    free(state->sizes);
    free(state->starts);
    free(state);
}

const struct mdx_uplink_ops mdx_uplink_callback = {
    .name = "callback",
    .open = callback_open,
    .put = callback_put,
    .enter = callback_enter,
    .finish = callback_finish,
    .get = callback_get,
    .close = callback_close,
};
