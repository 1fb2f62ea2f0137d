/* Writing PMI messages, and the limits of reading them. test_samples.c covers the grammar. */
#include "format/pmi.h"
#include "unit.h"

static const enum mdx_pmi_dialect dialects[] = {MDX_PMI1_REQUEST, MDX_PMI1_REPLY, MDX_PMI2};

static modex_status_t write_put(struct mdx_buffer *out, enum mdx_pmi_dialect dialect,
                                struct mdx_span value)
{
    struct mdx_pmi_writer writer = mdx_pmi_begin(out, dialect, "put");
    mdx_pmi_add(&writer, "value", value);
    return mdx_pmi_end(&writer);
}

static struct mdx_pmi_message read_one(struct mdx_span in, enum mdx_pmi_dialect dialect)
{
    struct mdx_pmi_message message;
    assert_int_equal(mdx_pmi_step(&in, dialect, SIZE_MAX, &message), MDX_MESSAGE);
    assert_int_equal(in.size, 0);
    return message;
}

TEST(messages_have_their_wire_form)
{
    struct mdx_buffer out = {0};
    for (size_t i = 1; i < MDX_COUNT(dialects); i++) {
        struct mdx_pmi_writer writer = mdx_pmi_begin(&out, dialects[i], "x");
        mdx_pmi_add_number(&writer, "rc", -1);
        mdx_pmi_add_prose(&writer, "msg", mdx_span("a b;c\n\\\0", 8));
        assert_ok(mdx_pmi_end(&writer));
    }
    assert_span_is(mdx_buffer_span(&out), "cmd=x rc=-1 msg=a_b;c___\n"
                                          "25    cmd=x;rc=-1;msg=a b_c\n__;");
    mdx_buffer_free(&out);
}

TEST(every_byte_that_can_be_carried_comes_back)
{
    for (size_t i = 0; i < MDX_COUNT(dialects); i += 2) {
        size_t carried = 0;
        for (int byte = 0; byte < 256; byte++) {
            struct mdx_span value = mdx_span((uint8_t[]){(uint8_t)byte, 'x', (uint8_t)byte}, 3);
            struct mdx_buffer out = {0};
            if (!mdx_pmi_can_carry(dialects[i], value))
                continue;
            assert_ok(write_put(&out, dialects[i], value));
            struct mdx_pmi_message message = read_one(mdx_buffer_span(&out), dialects[i]);
            assert_span_equal(mdx_pmi_field(&message, "value"), value);
            mdx_buffer_free(&out);
            carried++;
        }
        assert_int_equal(carried, 254);
    }
}

TEST(a_message_may_fill_its_limit)
{
    for (size_t i = 0; i < MDX_COUNT(dialects); i++) {
        struct mdx_buffer out = {0};
        assert_ok(write_put(&out, dialects[i], mdx_text("card")));
        struct mdx_span in = mdx_buffer_span(&out);
        struct mdx_span almost = mdx_span(in.data, in.size - 1);
        struct mdx_pmi_message message = read_one(in, dialects[i]);
        size_t size = message.fields.size;
        assert_int_equal(mdx_pmi_step(&almost, dialects[i], size, &message), MDX_NEED_MORE);
        assert_int_equal(mdx_pmi_step(&almost, dialects[i], size - 1, &message), MDX_TOO_LONG);
        assert_int_equal(mdx_pmi_step(&in, dialects[i], size - 1, &message), MDX_TOO_LONG);
        assert_int_equal(mdx_pmi_step(&in, dialects[i], size, &message), MDX_MESSAGE);
        mdx_buffer_free(&out);
    }
}

TEST(a_pmi2_message_past_six_digits_is_taken_back)
{
    size_t most = MDX_PMI2_BODY_MAX - strlen("cmd=put;value=;");
    struct mdx_buffer value = {0};
    struct mdx_buffer out = {0};
    mdx_printf(&value, "%*s", (int)most + 1, "");
    assert_ok(write_put(&out, MDX_PMI2, mdx_span(value.data, most)));
    assert_fails(write_put(&out, MDX_PMI2, mdx_buffer_span(&value)), MODEX_TOO_BIG, "999999");
    assert_int_equal(read_one(mdx_buffer_span(&out), MDX_PMI2).fields.size, MDX_PMI2_BODY_MAX);
    mdx_buffer_free(&value);
    mdx_buffer_free(&out);
}

TEST(fields_match_exactly_and_empty_is_not_absent)
{
    struct mdx_pmi_message message =
        read_one(mdx_text("keys=no key key=first key=second empty= rc=00\n"), MDX_PMI1_REPLY);
    assert_span_is(mdx_pmi_field(&message, "key"), "first");
    assert_non_null(mdx_pmi_field(&message, "empty").data);
    assert_null(mdx_pmi_field(&message, "ke").data);
    assert_false(mdx_pmi_succeeded(&message));
    message = read_one(mdx_text("cmd=barrier_out\n"), MDX_PMI1_REPLY);
    assert_true(mdx_pmi_succeeded(&message));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(messages_have_their_wire_form),
        cmocka_unit_test(every_byte_that_can_be_carried_comes_back),
        cmocka_unit_test(a_message_may_fill_its_limit),
        cmocka_unit_test(a_pmi2_message_past_six_digits_is_taken_back),
        cmocka_unit_test(fields_match_exactly_and_empty_is_not_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
