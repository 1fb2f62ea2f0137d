#include "format/tcpstore.h"

enum query { VALIDATE = 0, SET = 1, GET = 3, WAIT = 6 };
enum { VALIDATION_NUMBER = 0x3C85F7CE, STOP_WAITING = 0 };

/* PyTorch sends numbers in the machine's own byte order. */
static void write_number(struct mdx_buffer *out, int64_t number)
{
    mdx_write(out, mdx_span(&number, sizeof number));
}

static bool read_number(struct mdx_span *in, int64_t *number)
{
    struct mdx_span bytes;
    if (!mdx_read_span(in, sizeof *number, &bytes))
        return false;
    memcpy(number, bytes.data, sizeof *number);
    return true;
}

static void write_query(struct mdx_buffer *out, uint8_t query)
{
    mdx_write(out, mdx_span(&query, sizeof query));
}

static void write_counted(struct mdx_buffer *out, struct mdx_span bytes)
{
    write_number(out, (int64_t)bytes.size);
    mdx_write(out, bytes);
}

void mdx_store_validate(struct mdx_buffer *out)
{
    const uint32_t number = VALIDATION_NUMBER;
    write_query(out, VALIDATE);
    mdx_write(out, mdx_span(&number, sizeof number));
}

void mdx_store_set(struct mdx_buffer *out, const char *key, struct mdx_span value)
{
    write_query(out, SET);
    write_counted(out, mdx_text(key));
    write_counted(out, value);
}

void mdx_store_get(struct mdx_buffer *out, const char *key)
{
    write_query(out, GET);
    write_counted(out, mdx_text(key));
}

void mdx_store_wait(struct mdx_buffer *out, const char *key)
{
    write_query(out, WAIT);
    write_number(out, 1);
    write_counted(out, mdx_text(key));
}

static enum mdx_step read_reply(struct mdx_span *in, enum mdx_store_reply_kind kind,
                                size_t value_max, struct mdx_span *value)
{
    struct mdx_span answer;
    if (kind == MDX_STORE_READY) {
        if (!mdx_read_span(in, 1, &answer))
            return MDX_NEED_MORE;
        return answer.data[0] == STOP_WAITING ? MDX_MESSAGE : MDX_MALFORMED;
    }
    int64_t size;
    if (!read_number(in, &size))
        return MDX_NEED_MORE;
    if ((uint64_t)size > value_max)
        return MDX_TOO_LONG;
    return mdx_read_span(in, (size_t)size, value) ? MDX_MESSAGE : MDX_NEED_MORE;
}

enum mdx_step mdx_store_step(struct mdx_span *in, enum mdx_store_reply_kind kind, size_t value_max,
                             struct mdx_span *value)
{
    struct mdx_span rest = *in;
    *value = mdx_span(NULL, 0);
    enum mdx_step step = read_reply(&rest, kind, value_max, value);
    if (step == MDX_MESSAGE)
        *in = rest;
    return step;
}
