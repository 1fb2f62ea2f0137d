#include "format/request.h"

void mdx_request_write(struct mdx_buffer *out, const struct mdx_request *request)
{
    mdx_write32(out, request->kind);
    mdx_write64(out, request->scope.group);
    mdx_write32(out, request->scope.door);
    mdx_write32(out, request->scope.handle);
    mdx_write32(out, request->timeout_ms);
    mdx_write32(out, (uint32_t)request->process);
    if (mdx_request_is_name(request->kind)) {
        mdx_write32(out, request->name.range);
        mdx_write32(out, request->name.read_once);
        mdx_write32(out, request->name.ends_with_job);
        mdx_write32(out, request->name.job);
        mdx_write32(out, request->name.host);
    }
    mdx_write_string(out, request->key);
    mdx_write(out, request->value);
}

static bool read_terms(struct mdx_span *in, struct mdx_name_terms *terms)
{
    uint32_t range;
    uint32_t read_once;
    uint32_t ends_with_job;
    if (!mdx_read32(in, &range) || range >= MDX_RANGE_COUNT || !mdx_read32(in, &read_once) ||
        !mdx_read32(in, &ends_with_job))
        return false;
    terms->range = (enum mdx_name_range)range;
    terms->read_once = read_once;
    terms->ends_with_job = ends_with_job;
    return mdx_read32(in, &terms->job) && mdx_read32(in, &terms->host);
}

bool mdx_request_read(struct mdx_span in, struct mdx_request *request)
{
    uint32_t kind;
    uint32_t process;
    *request = (struct mdx_request){0};
    if (!mdx_read32(&in, &kind) || !mdx_read64(&in, &request->scope.group) ||
        !mdx_read32(&in, &request->scope.door) || !mdx_read32(&in, &request->scope.handle) ||
        !mdx_read32(&in, &request->timeout_ms) || !mdx_read32(&in, &process))
        return false;
    request->kind = (enum mdx_request_kind)kind;
    request->process = (int)process;
    if ((mdx_request_is_name(request->kind) && !read_terms(&in, &request->name)) ||
        !mdx_read_until(&in, '\0', &request->key))
        return false;
    request->value = in;
    return true;
}

modex_status_t mdx_launcher_can_answer(const struct mdx_request *request)
{
    if (request->kind == MDX_SPAWN)
        return mdx_needs_links("starting processes");
    if (!mdx_request_is_name(request->kind))
        return mdx_needs_links("fetching a card from another host");
    if (request->kind == MDX_NAME_AWAIT)
        return mdx_needs_links("waiting for a name");
    if (request->name.range != MDX_FOR_ALL || request->name.read_once ||
        request->kind == MDX_NAME_UNPUBLISH_ALL)
        return mdx_needs_links("a PMIx name with a range, or for one reader,");
    return mdx_contains(request->value, '\0') ? mdx_needs_links("a name whose value holds NUL")
                                              : MODEX_OK;
}

struct mdx_request mdx_frame_request(const struct mdx_frame *frame)
{
    struct mdx_request request = {.kind = (enum mdx_request_kind)frame->request.kind,
                                  .timeout_ms = frame->request.timeout_ms,
                                  .value = frame->body};
    request.key = mdx_read_token(&request.value, '\0');
    return request;
}
