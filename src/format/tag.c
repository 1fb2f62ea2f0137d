#include "format/tag.h"

#include <stdio.h>

void mdx_tag_write(struct mdx_buffer *out, struct mdx_tag tag)
{
    mdx_write32(out, tag.kind);
    mdx_write32(out, tag.door);
    mdx_write32(out, tag.handle);
    mdx_write32(out, tag.root);
}

bool mdx_tag_read(struct mdx_span *in, struct mdx_tag *tag)
{
    uint32_t kind;
    uint32_t door;
    if (!mdx_read32(in, &kind) || !mdx_read32(in, &door) || !mdx_read32(in, &tag->handle) ||
        !mdx_read32(in, &tag->root) || (kind != 0 && !mdx_kind_is_ranks((enum mdx_kind)kind)) ||
        door >= MDX_DOOR_COUNT)
        return false;
    tag->kind = (enum mdx_kind)kind;
    tag->door = (enum mdx_door)door;
    return true;
}

static const char *kind_name(struct mdx_tag tag)
{
    static const char *const names[] = {
        [MDX_FENCE] = "a fence",           [MDX_ALLGATHER] = "an allgather",
        [MDX_BROADCAST] = "a broadcast",   [MDX_ALLTOALL] = "an all-to-all",
        [MDX_FINALIZE] = "modex_finalize",
    };
    if (tag.door != MDX_DOOR_NATIVE)
        return tag.door == MDX_DOOR_PMI ? "a PMI barrier" : "a PMIx fence";
    if (tag.kind == MDX_SHRINK)
        return "modex_shrink";
    return mdx_kind_is_round(tag.kind) ? names[tag.kind] : "no round";
}

struct mdx_phrase mdx_tag_name(struct mdx_tag tag)
{
    struct mdx_phrase phrase;
    char root[32] = "";
    char handle[32] = "";
    if (tag.kind == MDX_BROADCAST)
        snprintf(root, sizeof root, " from rank %u", tag.root);
    if (tag.handle > 0)
        snprintf(handle, sizeof handle, " on handle %u", tag.handle);
    snprintf(phrase.text, sizeof phrase.text, "%s%s%s", kind_name(tag), root, handle);
    return phrase;
}
