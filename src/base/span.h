/* Borrowed bytes, and the one place that checks bounds while reading them.
 * A span is its own reader: a read shortens it, and a failed read consumes nothing. */
#ifndef MDX_BASE_SPAN_H
#define MDX_BASE_SPAN_H

#include "base/attributes.h"

#include <endian.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

struct mdx_span {
    const uint8_t *data;
    size_t size;
};

/* The arguments for "%.*s". */
#define MDX_SPAN_ARGS(span) (int)(span).size, (span).size ? (const char *)(span).data : ""

/* What a parser made of the front of a stream. */
enum mdx_step { MDX_MESSAGE, MDX_NEED_MORE, MDX_MALFORMED, MDX_TOO_LONG };

static inline struct mdx_span mdx_span(const void *data, size_t size)
{
    return (struct mdx_span){data, size};
}

static inline struct mdx_span mdx_text(const char *text)
{
    return mdx_span(text, strlen(text));
}

static inline bool mdx_equal(struct mdx_span a, struct mdx_span b)
{
    return a.size == b.size && (a.size == 0 || memcmp(a.data, b.data, a.size) == 0);
}

static inline bool mdx_is(struct mdx_span span, const char *text)
{
    return mdx_equal(span, mdx_text(text));
}

static inline bool mdx_contains(struct mdx_span span, int byte)
{
    return span.size > 0 && memchr(span.data, byte, span.size);
}

static inline size_t mdx_min(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t mdx_max(size_t a, size_t b)
{
    return a > b ? a : b;
}

static inline uint32_t mdx_load32(const uint8_t *at)
{
    uint32_t value;
    memcpy(&value, at, sizeof value);
    return le32toh(value);
}

static inline uint64_t mdx_load64(const uint8_t *at)
{
    uint64_t value;
    memcpy(&value, at, sizeof value);
    return le64toh(value);
}

static inline void mdx_store32(uint8_t *at, uint32_t value)
{
    value = htole32(value);
    memcpy(at, &value, sizeof value);
}

static inline void mdx_store64(uint8_t *at, uint64_t value)
{
    value = htole64(value);
    memcpy(at, &value, sizeof value);
}

MDX_MUST_USE static inline bool mdx_read_span(struct mdx_span *in, size_t size,
                                              struct mdx_span *out)
{
    if (size > in->size)
        return false;
    *out = mdx_span(in->data, size);
    if (size > 0)
        *in = mdx_span(in->data + size, in->size - size);
    return true;
}

MDX_MUST_USE static inline bool mdx_read32(struct mdx_span *in, uint32_t *value)
{
    struct mdx_span bytes;
    if (!mdx_read_span(in, sizeof *value, &bytes))
        return false;
    *value = mdx_load32(bytes.data);
    return true;
}

MDX_MUST_USE static inline bool mdx_read64(struct mdx_span *in, uint64_t *value)
{
    struct mdx_span bytes;
    if (!mdx_read_span(in, sizeof *value, &bytes))
        return false;
    *value = mdx_load64(bytes.data);
    return true;
}

/* Bytes behind their 32-bit length. */
MDX_MUST_USE static inline bool mdx_read_sized(struct mdx_span *in, struct mdx_span *out)
{
    struct mdx_span rest = *in;
    uint32_t size;
    if (!mdx_read32(&rest, &size) || !mdx_read_span(&rest, size, out))
        return false;
    *in = rest;
    return true;
}

/* Drops up to `count` bytes from the front. Returns how many of them it did not have. */
static inline size_t mdx_advance(struct mdx_span *in, size_t count)
{
    struct mdx_span gone;
    return mdx_read_span(in, mdx_min(count, in->size), &gone) ? count - gone.size : count;
}

/* Reads up to `delimiter`, which is consumed and left out. */
MDX_MUST_USE static inline bool mdx_read_until(struct mdx_span *in, int delimiter,
                                               struct mdx_span *out)
{
    const uint8_t *end = in->size ? memchr(in->data, delimiter, in->size) : NULL;
    if (!end)
        return false;
    *out = mdx_span(in->data, (size_t)(end - in->data));
    *in = mdx_span(end + 1, in->size - out->size - 1);
    return true;
}

/* As mdx_read_until, but the end of the input is a delimiter too. */
static inline struct mdx_span mdx_read_token(struct mdx_span *in, int delimiter)
{
    struct mdx_span token = *in;
    if (!mdx_read_until(in, delimiter, &token))
        in->size = 0;
    return token;
}

/* Consumes `prefix` if the input starts with it. */
static inline bool mdx_skip(struct mdx_span *in, const char *prefix)
{
    struct mdx_span rest = *in;
    struct mdx_span front;
    if (!mdx_read_span(&rest, strlen(prefix), &front) || !mdx_is(front, prefix))
        return false;
    *in = rest;
    return true;
}

#endif
