#include "format/request.h"

void mdx_request_write(struct mdx_buffer *out, const struct mdx_request *ask)
{
    mdx_write32(out, ask->kind);
    mdx_write64(out, ask->scope.group);
    mdx_write32(out, ask->scope.door);
    mdx_write32(out, ask->scope.handle);
    mdx_write32(out, ask->timeout_ms);
    mdx_write32(out, (uint32_t)ask->process);
    mdx_write_string(out, ask->key);
    mdx_write(out, ask->value);
}

bool mdx_request_read(struct mdx_span in, struct mdx_request *ask)
{
    uint32_t kind;
    uint32_t process;
    *ask = (struct mdx_request){0};
    if (!mdx_read32(&in, &kind) || !mdx_read64(&in, &ask->scope.group) ||
        !mdx_read32(&in, &ask->scope.door) || !mdx_read32(&in, &ask->scope.handle) ||
        !mdx_read32(&in, &ask->timeout_ms) || !mdx_read32(&in, &process) ||
        !mdx_read_until(&in, '\0', &ask->key))
        return false;
    ask->kind = (enum mdx_request_kind)kind;
    ask->process = (int)process;
    ask->value = in;
    return true;
}

modex_status_t mdx_launcher_can_answer(const struct mdx_request *ask)
{
    if (ask->kind == MDX_SPAWN)
        return mdx_needs_links("starting processes");
    if (!mdx_request_is_name(ask->kind))
        return mdx_needs_links("fetching a card from another host");
    if (ask->kind == MDX_NAME_AWAIT)
        return mdx_needs_links("waiting for a name");
    if (ask->scope.door == MDX_DOOR_PMIX &&
        ask->scope.handle & (MDX_RANGE_MASK | MDX_NAME_READ_ONCE | MDX_NAME_ALL_OWN))
        return mdx_needs_links("a PMIx name with a range, or for one reader,");
    return mdx_contains(ask->value, '\0') ? mdx_needs_links("a name whose value holds NUL")
                                          : MODEX_OK;
}

struct mdx_request mdx_frame_request(const struct mdx_frame *frame)
{
    struct mdx_request ask = {.kind = (enum mdx_request_kind)frame->ask.kind,
                              .timeout_ms = frame->ask.timeout_ms,
                              .value = frame->body};
    ask.key = mdx_read_token(&ask.value, '\0');
    return ask;
}
