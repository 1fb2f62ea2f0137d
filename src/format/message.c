#include "format/message.h"

#include "base/settings.h"

enum { TO_AT = 4, FROM_AT = 8, FIELDS_AT = 12, LENGTH_AT = 36 };

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "the fields are copied as they lie");

void mdx_message_header(const struct mdx_message *message, uint8_t header[MDX_MESSAGE_HEADER])
{
    mdx_store32(header, message->type);
    mdx_store32(header + TO_AT, message->to);
    mdx_store32(header + FROM_AT, message->from);
    memcpy(header + FIELDS_AT, message->words, sizeof message->words);
    mdx_store64(header + LENGTH_AT, message->body.size);
}

uint64_t mdx_message_read_header(const uint8_t header[MDX_MESSAGE_HEADER],
                                 struct mdx_message *message)
{
    message->type = mdx_load32(header);
    message->to = mdx_load32(header + TO_AT);
    message->from = mdx_load32(header + FROM_AT);
    memcpy(message->words, header + FIELDS_AT, sizeof message->words);
    return mdx_load64(header + LENGTH_AT);
}

enum mdx_step mdx_message_step(struct mdx_span *in, struct mdx_message *message)
{
    struct mdx_span rest = *in;
    struct mdx_span header;
    if (!mdx_read_span(&rest, MDX_MESSAGE_HEADER, &header))
        return MDX_NEED_MORE;
    uint64_t length = mdx_message_read_header(header.data, message);
    if (length > 2 * MDX_ROUND_CEILING)
        return MDX_TOO_LONG;
    if (!mdx_read_span(&rest, (size_t)length, &message->body))
        return MDX_NEED_MORE;
    *in = rest;
    return MDX_MESSAGE;
}
