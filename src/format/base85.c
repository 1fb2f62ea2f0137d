#include "format/base85.h"

#include "base/error.h"

enum { BASE = 85, GROUP_BYTES = 4, GROUP_CHARS = 5 };

static const char alphabet[BASE + 1] =
    "!#&()*+,-.0123456789:<>?@ABCDEFGHIJKLMNOPQRSTUVWXYZ[]^_abcdefghijklmnopqrstuvwxyz{|}~";

/* Each character's digit plus one; 0 for a stranger. */
static const uint8_t digits[256] = {
    0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,
    0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  0,  1,  0,  2,  0,  0,  3,  0,  4,  5,  6,  7,
    8,  9,  10, 0,  11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 0,  22, 0,  23, 24, 25, 26,
    27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43, 44, 45, 46, 47, 48,
    49, 50, 51, 52, 0,  53, 54, 55, 0,  56, 57, 58, 59, 60, 61, 62, 63, 64, 65, 66, 67, 68,
    69, 70, 71, 72, 73, 74, 75, 76, 77, 78, 79, 80, 81, 82, 83, 84, 85, 0,
};

/* The least significant digit comes first, so a short group is a long one without its zeros. */
static void encode_group(uint8_t *text, uint32_t value, size_t length)
{
    for (size_t i = 0; i < length; i++) {
        text[i] = (uint8_t)alphabet[value % BASE];
        value /= BASE;
    }
}

void mdx_base85_encode(struct mdx_buffer *out, struct mdx_span bytes)
{
    size_t length = (size_t)mdx_base85_length(bytes.size);
    uint8_t *text = mdx_buffer_reserve(out, length);
    if (!text)
        return;
    struct mdx_span group;
    for (; mdx_read_span(&bytes, GROUP_BYTES, &group); text += GROUP_CHARS)
        encode_group(text, mdx_load32(group.data), GROUP_CHARS);
    if (bytes.size > 0) {
        uint8_t last[GROUP_BYTES] = {0};
        memcpy(last, bytes.data, bytes.size);
        encode_group(text, mdx_load32(last), bytes.size + 1);
    }
    out->size += length;
}

/* A stranger's digit wraps to 2^33 - 1 and so overflows any group, with no branch to take. */
static inline uint64_t weigh(uint8_t character, uint64_t weight)
{
    return (((uint64_t)digits[character] - 1) & 0x1ffffffff) * weight;
}

static inline uint64_t decode_group(const uint8_t *text)
{
    const uint64_t square = (uint64_t)BASE * BASE;
    return weigh(text[0], 1) + weigh(text[1], BASE) + weigh(text[2], square) +
           weigh(text[3], square * BASE) + weigh(text[4], square * square);
}

modex_status_t mdx_base85_decode(struct mdx_buffer *out, struct mdx_span text)
{
    uint8_t *start = mdx_buffer_reserve(out, (text.size / GROUP_CHARS + 1) * GROUP_BYTES);
    if (!start)
        return mdx_no_memory();
    uint8_t *bytes = start;
    uint64_t excess = 0;
    struct mdx_span group;
    for (; mdx_read_span(&text, GROUP_CHARS, &group); bytes += GROUP_BYTES) {
        uint64_t value = decode_group(group.data);
        excess |= value >> 32;
        mdx_store32(bytes, (uint32_t)value);
    }
    if (text.size > 0) {
        uint8_t last[GROUP_CHARS];
        memset(last, alphabet[0], sizeof last);
        memcpy(last, text.data, text.size);
        uint64_t value = decode_group(last);
        excess |= value >> 8 * (text.size - 1) | (text.size == 1);
        mdx_store32(bytes, (uint32_t)value);
        bytes += text.size - 1;
    }
    if (excess)
        return mdx_fail(MODEX_CORRUPT, "it is not base 85");
    out->size += (size_t)(bytes - start);
    return MODEX_OK;
}
