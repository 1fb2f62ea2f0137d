/* PMI-1 requests, PMI-1 replies and PMI-2 frames. */
#include "format/pmi.h"
#include "base/text.h"
#include "support.h"

#include <limits.h>

enum { MESSAGE_MAX = 300 };

static void check_fields(const struct mdx_pmi_message *message)
{
    struct mdx_pmi_message rest = *message;
    struct mdx_span name;
    struct mdx_span value;
    struct mdx_span code = {0};
    for (size_t left = rest.fields.size; mdx_pmi_next_field(&rest, &name, &value);
         left = rest.fields.size) {
        REQUIRE(rest.fields.size < left);
        REQUIRE(is_within(name, message->fields) && is_within(value, message->fields));
        REQUIRE(!mdx_contains(name, '='));
        if (!code.data && mdx_is(name, "rc"))
            code = value;
    }
    REQUIRE(mdx_pmi_field(message, "rc").data == code.data);
    REQUIRE(mdx_pmi_succeeded(message) == (!code.data || mdx_is(code, "0")));
}

static void check_incomplete(struct mdx_span front, enum mdx_pmi_dialect dialect)
{
    struct mdx_buffer copy = exact_copy(front);
    struct mdx_span in = mdx_buffer_span(&copy);
    struct mdx_pmi_message message;
    REQUIRE(mdx_pmi_step(&in, dialect, MESSAGE_MAX, &message) == MDX_NEED_MORE);
    REQUIRE(in.size == front.size);
    mdx_buffer_free(&copy);
}

static void decode(struct mdx_span in, enum mdx_pmi_dialect dialect)
{
    struct mdx_span before = in;
    struct mdx_pmi_message message;
    for (; mdx_pmi_step(&in, dialect, MESSAGE_MAX, &message) == MDX_MESSAGE; before = in) {
        size_t size = before.size - in.size;
        REQUIRE(message.fields.size <= MESSAGE_MAX && is_within(message.fields, before));
        REQUIRE(size == message.fields.size + (dialect == MDX_PMI2 ? MDX_PMI2_PREFIX : 1));
        check_fields(&message);
        check_incomplete(mdx_span(before.data, size - 1), dialect);
    }
    REQUIRE(in.size == before.size);
}

struct content {
    int number;
    struct mdx_span prose, value;
};

static modex_status_t encode(struct mdx_buffer *out, enum mdx_pmi_dialect dialect,
                             const struct content *content)
{
    struct mdx_pmi_writer writer = mdx_pmi_begin(out, dialect, "put");
    mdx_pmi_add_number(&writer, "number", content->number);
    mdx_pmi_add_prose(&writer, "msg", content->prose);
    mdx_pmi_add(&writer, "value", content->value);
    return mdx_pmi_end(&writer);
}

static void check_content(struct mdx_span *in, enum mdx_pmi_dialect dialect,
                          const struct content *content)
{
    struct mdx_pmi_message message;
    int number;
    struct mdx_span value = content->value;
    REQUIRE(mdx_pmi_step(in, dialect, SIZE_MAX, &message) == MDX_MESSAGE);
    REQUIRE(mdx_is(mdx_pmi_field(&message, "cmd"), "put"));
    REQUIRE(mdx_parse_int(mdx_pmi_field(&message, "number"), INT_MIN, INT_MAX, &number));
    REQUIRE(number == content->number);
    REQUIRE(mdx_pmi_field(&message, "msg").size == content->prose.size);
    REQUIRE(mdx_equal(mdx_pmi_field(&message, "value"),
                      dialect == MDX_PMI1_REPLY ? mdx_read_token(&value, ' ') : value));
}

static void round_trip(struct mdx_span choices, enum mdx_pmi_dialect dialect)
{
    struct content content = {.number = (int)choose(&choices, (uint64_t)1 << 32)};
    content.prose = choose_bytes(&choices, 20);
    content.value = mdx_pmi_can_carry(dialect, choices) ? choices : mdx_text("");
    struct mdx_buffer out = {0};
    REQUIRE(encode(&out, dialect, &content) == MODEX_OK);
    REQUIRE(encode(&out, dialect, &content) == MODEX_OK);
    struct mdx_span in = mdx_buffer_span(&out);
    check_content(&in, dialect, &content);
    check_content(&in, dialect, &content);
    REQUIRE(in.size == 0);
    mdx_buffer_free(&out);
    REQUIRE(encode(&EXHAUSTED, dialect, &content) == MODEX_NO_MEMORY);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const enum mdx_pmi_dialect dialects[] = {MDX_PMI1_REQUEST, MDX_PMI1_REPLY, MDX_PMI2};
    for (size_t i = 0; i < MDX_COUNT(dialects); i++) {
        decode(mdx_span(data, size), dialects[i]);
        round_trip(mdx_span(data, size), dialects[i]);
    }
    return 0;
}
