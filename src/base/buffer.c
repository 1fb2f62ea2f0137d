#include "base/buffer.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 256, KEPT_CAPACITY = 64 * 1024, SLOW_GROWTH_FROM = 16 << 20 };

static size_t grown(size_t capacity)
{
#ifdef FUZZING_BUILD_MODE_UNSAFE_FOR_PRODUCTION
    if (capacity < KEPT_CAPACITY)
        return mdx_max(capacity, 1); /* spare room would hide an overrun from ASan */
#endif
    /* Doubling a large buffer would ask a memory cap for far more than is needed. */
    size_t step = capacity < SLOW_GROWTH_FROM ? capacity : capacity / 8;
    return mdx_max(capacity + step, FIRST_CAPACITY);
}

uint8_t *mdx_buffer_reserve(struct mdx_buffer *buffer, size_t extra)
{
    if (buffer->failed || extra > PTRDIFF_MAX - buffer->size) {
        buffer->failed = true;
        return NULL;
    }
    if (!buffer->data || extra > buffer->capacity - buffer->size) {
        size_t capacity = mdx_max(buffer->size + extra, grown(buffer->capacity));
        uint8_t *data = realloc(buffer->data, capacity);
        if (!data) {
            buffer->failed = true;
            return NULL;
        }
        buffer->data = data;
        buffer->capacity = capacity;
    }
    return buffer->data + buffer->size;
}

void mdx_buffer_consume(struct mdx_buffer *buffer, size_t size)
{
    if (size == 0)
        return;
    buffer->size -= size;
    memmove(buffer->data, buffer->data + size, buffer->size);
    if (buffer->size == 0)
        mdx_buffer_clear(buffer);
}

void mdx_buffer_clear(struct mdx_buffer *buffer)
{
    if (buffer->capacity > KEPT_CAPACITY)
        mdx_buffer_free(buffer);
    buffer->size = 0;
    buffer->failed = false;
}

void mdx_buffer_free(struct mdx_buffer *buffer)
{
    if (buffer->data) /* a fence frees nothing, and malloc's pages are cold after a wait */
        free(buffer->data);
    *buffer = (struct mdx_buffer){0};
}

modex_status_t mdx_buffer_status(const struct mdx_buffer *buffer)
{
    return buffer->failed ? mdx_no_memory() : MODEX_OK;
}

void mdx_write(struct mdx_buffer *out, struct mdx_span bytes)
{
    uint8_t *room = bytes.size ? mdx_buffer_reserve(out, bytes.size) : NULL;
    if (room) {
        memcpy(room, bytes.data, bytes.size);
        out->size += bytes.size;
    }
}

void mdx_write_zeros(struct mdx_buffer *out, size_t count)
{
    uint8_t *room = mdx_buffer_reserve(out, count);
    if (room) {
        memset(room, 0, count);
        out->size += count;
    }
}

void mdx_write32(struct mdx_buffer *out, uint32_t value)
{
    value = htole32(value);
    mdx_write(out, mdx_span(&value, sizeof value));
}

void mdx_write64(struct mdx_buffer *out, uint64_t value)
{
    value = htole64(value);
    mdx_write(out, mdx_span(&value, sizeof value));
}

void mdx_write_sized(struct mdx_buffer *out, struct mdx_span bytes)
{
    mdx_write32(out, (uint32_t)bytes.size);
    mdx_write(out, bytes);
}

void mdx_write_string(struct mdx_buffer *out, struct mdx_span text)
{
    mdx_write(out, text);
    mdx_write_zeros(out, 1);
}

void mdx_vprintf(struct mdx_buffer *out, const char *format, va_list arguments)
{
    va_list again;
    va_copy(again, arguments);
    int length = vsnprintf(NULL, 0, format, arguments);
    uint8_t *room = mdx_buffer_reserve(out, length < 0 ? SIZE_MAX : (size_t)length + 1);
    if (room)
        out->size += (size_t)vsnprintf((char *)room, (size_t)length + 1, format, again);
    va_end(again);
}

void mdx_printf(struct mdx_buffer *out, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    mdx_vprintf(out, format, arguments);
    va_end(arguments);
}
