#include "format/contact.h"

#include "base/error.h"
#include "base/settings.h"

enum { SUPERVISED = 1, SURVIVES = 2 };

static const char magic[] = "MXI\002";

void mdx_endpoints_write(struct mdx_buffer *out, const struct mdx_endpoints *endpoints)
{
    mdx_write_string(out, mdx_text(endpoints->host.text));
    mdx_write(out, mdx_span(&(uint8_t){(uint8_t)endpoints->slower}, 1));
    mdx_write(out, mdx_span(endpoints->list, endpoints->count * sizeof *endpoints->list));
}

bool mdx_endpoints_read(struct mdx_span in, struct mdx_endpoints *endpoints)
{
    struct mdx_span name;
    struct mdx_span slower;
    if (!mdx_read_until(&in, '\0', &name) || name.size >= sizeof endpoints->host.text ||
        !mdx_read_span(&in, 1, &slower) || *slower.data * sizeof *endpoints->list > in.size ||
        in.size > sizeof endpoints->list || in.size % sizeof *endpoints->list != 0)
        return false;
    *endpoints =
        (struct mdx_endpoints){.count = in.size / sizeof *endpoints->list, .slower = *slower.data};
    memcpy(endpoints->host.text, name.data, name.size);
    memcpy(endpoints->list, in.data, in.size);
    return true;
}

void mdx_contact_write(struct mdx_buffer *out, const struct mdx_contact *contact)
{
    mdx_write(out, mdx_text(magic));
    mdx_write32(out, (uint32_t)contact->size);
    mdx_write32(out, (uint32_t)contact->master_port << 16 | (contact->survives ? SURVIVES : 0) |
                         (contact->supervised ? SUPERVISED : 0));
    mdx_write(out, mdx_span(&contact->identity, sizeof contact->identity));
    mdx_endpoints_write(out, &contact->root);
}

modex_status_t mdx_contact_read(struct mdx_span in, struct mdx_contact *contact)
{
    struct mdx_span identity;
    uint32_t size;
    uint32_t modes;
    if (!mdx_skip(&in, magic))
        return mdx_fail(MODEX_UNSUPPORTED,
                        "rank 0 sent no contact info that we know; use one modex on all hosts");
    if (!mdx_read32(&in, &size) || size < 1 || size > MDX_RANKS_MAX || !mdx_read32(&in, &modes) ||
        !mdx_read_span(&in, sizeof contact->identity, &identity) ||
        !mdx_identity_read(identity, &contact->identity) || !mdx_endpoints_read(in, &contact->root))
        return mdx_fail(MODEX_CORRUPT, "rank 0's contact info is malformed");
    contact->size = (int)size;
    contact->supervised = modes & SUPERVISED;
    contact->survives = modes & SURVIVES;
    contact->master_port = (uint16_t)(modes >> 16);
    return MODEX_OK;
}
