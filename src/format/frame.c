#include "format/frame.h"

static const char magic[] = "MX";
enum { WORDS_AT = 4, LENGTH_AT = 24 };

void mdx_frame_header(const struct mdx_frame *frame, uint8_t header[MDX_FRAME_HEADER])
{
    memcpy(header, magic, sizeof magic);
    header[2] = MDX_FRAME_VERSION;
    header[3] = frame->type;
    for (size_t i = 0; i < MDX_FRAME_WORDS; i++)
        mdx_store32(header + WORDS_AT + i * sizeof(uint32_t), frame->words[i]);
    mdx_store64(header + LENGTH_AT, frame->body.size);
}

enum mdx_step mdx_frame_step(struct mdx_span *in, uint64_t body_max, struct mdx_frame *frame,
                             size_t *needed)
{
    *needed = MDX_FRAME_HEADER;
    for (size_t i = 0; i < sizeof magic - 1 && i < in->size; i++)
        if (in->data[i] != (uint8_t)magic[i])
            return MDX_MALFORMED;
    struct mdx_span rest = *in;
    struct mdx_span header;
    if (!mdx_read_span(&rest, MDX_FRAME_HEADER, &header))
        return MDX_NEED_MORE;
    uint64_t length = mdx_load64(header.data + LENGTH_AT);
    if (length > body_max || length > PTRDIFF_MAX)
        return MDX_TOO_LONG;
    *needed += (size_t)length;
    if (!mdx_read_span(&rest, (size_t)length, &frame->body))
        return MDX_NEED_MORE;
    frame->version = header.data[2];
    frame->type = header.data[3];
    for (size_t i = 0; i < MDX_FRAME_WORDS; i++)
        frame->words[i] = mdx_load32(header.data + WORDS_AT + i * sizeof(uint32_t));
    *in = rest;
    return MDX_MESSAGE;
}
