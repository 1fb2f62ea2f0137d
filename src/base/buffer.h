/* The writer that matches span.h: growing bytes that remember a failed allocation, so that an
 * encoder checks once, at its end. All zero is an empty buffer. */
#ifndef MDX_BASE_BUFFER_H
#define MDX_BASE_BUFFER_H

#include "base/span.h"

#include <modex.h>
#include <stdarg.h>

struct mdx_buffer {
    uint8_t *data;
    size_t size, capacity;
    bool failed;
};

/* Room for `extra` bytes past the end, or NULL. The caller adds what it wrote to `size`. */
MDX_MUST_USE uint8_t *mdx_buffer_reserve(struct mdx_buffer *buffer, size_t extra);
/* Drops the first `size` bytes. */
void mdx_buffer_consume(struct mdx_buffer *buffer, size_t size);
/* Empties it, and gives a large allocation back. */
void mdx_buffer_clear(struct mdx_buffer *buffer);
void mdx_buffer_free(struct mdx_buffer *buffer);
MDX_MUST_USE modex_status_t mdx_buffer_status(const struct mdx_buffer *buffer);

void mdx_write(struct mdx_buffer *out, struct mdx_span bytes);
void mdx_write_zeros(struct mdx_buffer *out, size_t count);
void mdx_write32(struct mdx_buffer *out, uint32_t value);
void mdx_write64(struct mdx_buffer *out, uint64_t value);
/* The bytes behind their 32-bit length. */
void mdx_write_sized(struct mdx_buffer *out, struct mdx_span bytes);
/* The bytes and a NUL, which counts. */
void mdx_write_string(struct mdx_buffer *out, struct mdx_span text);
/* These leave a NUL behind the text, which does not count. */
MDX_PRINTF(2, 3) void mdx_printf(struct mdx_buffer *out, const char *format, ...);
MDX_PRINTF(2, 0) void mdx_vprintf(struct mdx_buffer *out, const char *format, va_list arguments);

static inline struct mdx_span mdx_buffer_span(const struct mdx_buffer *buffer)
{
    return mdx_span(buffer->data, buffer->size);
}

#endif
