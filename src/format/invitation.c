#include "format/invitation.h"

#include "base/error.h"
#include "base/settings.h"

static const char magic[] = "MXI\001";

void mdx_endpoints_write(struct mdx_buffer *out, const struct mdx_endpoints *endpoints)
{
    mdx_write_string(out, mdx_text(endpoints->host.text));
    mdx_write(out, mdx_span(endpoints->list, endpoints->count * sizeof *endpoints->list));
}

bool mdx_endpoints_read(struct mdx_span in, struct mdx_endpoints *endpoints)
{
    struct mdx_span name;
    if (!mdx_read_until(&in, '\0', &name) || name.size >= sizeof endpoints->host.text ||
        in.size > sizeof endpoints->list || in.size % sizeof *endpoints->list != 0)
        return false;
    *endpoints = (struct mdx_endpoints){.count = in.size / sizeof *endpoints->list};
    memcpy(endpoints->host.text, name.data, name.size);
    memcpy(endpoints->list, in.data, in.size);
    return true;
}

void mdx_invitation_write(struct mdx_buffer *out, const struct mdx_invitation *invitation)
{
    mdx_write(out, mdx_text(magic));
    mdx_write32(out, (uint32_t)invitation->size);
    mdx_write32(out, (uint32_t)invitation->master_port << 16 | invitation->supervised);
    mdx_write(out, mdx_span(&invitation->identity, sizeof invitation->identity));
    mdx_endpoints_write(out, &invitation->root);
}

modex_status_t mdx_invitation_read(struct mdx_span in, struct mdx_invitation *invitation)
{
    struct mdx_span identity;
    uint32_t size;
    uint32_t modes;
    if (!mdx_skip(&in, magic))
        return mdx_fail(MODEX_UNSUPPORTED,
                        "rank 0 sent no invitation that we know; use one modex on all hosts");
    if (!mdx_read32(&in, &size) || size < 1 || size > MDX_RANKS_MAX || !mdx_read32(&in, &modes) ||
        !mdx_read_span(&in, sizeof invitation->identity, &identity) ||
        !mdx_identity_read(identity, &invitation->identity) ||
        !mdx_endpoints_read(in, &invitation->root))
        return mdx_fail(MODEX_CORRUPT, "rank 0's invitation is malformed");
    invitation->size = (int)size;
    invitation->supervised = (uint16_t)modes != 0;
    invitation->master_port = (uint16_t)(modes >> 16);
    return MODEX_OK;
}
