#include "base/span.h"
#include "unit.h"

TEST(a_read_takes_exactly_what_there_is)
{
    static const uint8_t bytes[8];
    for (size_t have = 0; have <= sizeof bytes; have++) {
        for (size_t want = 0; want <= sizeof bytes + 1; want++) {
            struct mdx_span in = mdx_span(bytes, have);
            struct mdx_span out;
            size_t taken = want <= have ? want : 0;
            assert_int_equal(mdx_read_span(&in, want, &out), want <= have);
            assert_ptr_equal(in.data, bytes + taken);
            assert_int_equal(in.size, have - taken);
        }
    }
}

TEST(a_size_that_would_wrap_the_pointer_is_refused)
{
    struct mdx_span in = mdx_text("abc");
    struct mdx_span out;
    assert_false(mdx_read_span(&in, SIZE_MAX, &out));
    assert_span_is(in, "abc");
}

TEST(numbers_are_little_endian_at_any_alignment)
{
    struct mdx_span in = mdx_text("-\x01\x02\x03\x04\x01\x02\x03\x04\x05\x06\x07\x88xyz");
    uint32_t small = 0;
    uint64_t large = 0;
    assert_true(mdx_skip(&in, "-") && mdx_read32(&in, &small) && mdx_read64(&in, &large));
    assert_int_equal(small, 0x04030201);
    assert_int_equal(large, 0x8807060504030201);
    assert_false(mdx_read32(&in, &small) || mdx_read64(&in, &large));
    assert_span_is(in, "xyz");
}

TEST(a_delimiter_past_the_end_is_not_seen)
{
    struct mdx_span in = mdx_span("a,,b,", 4);
    struct mdx_span out = {0};
    assert_true(mdx_read_until(&in, ',', &out));
    assert_span_is(out, "a");
    assert_span_is(mdx_read_token(&in, ','), "");
    assert_false(mdx_read_until(&in, ',', &out) || mdx_contains(in, ',') || mdx_skip(&in, "b,"));
    assert_span_is(mdx_read_token(&in, ','), "b");
    assert_int_equal(in.size, 0);
}

TEST(a_null_span_is_an_empty_one)
{
    struct mdx_span in = {0};
    struct mdx_span out;
    assert_true(mdx_is(in, "") && mdx_read_span(&in, 0, &out) && mdx_skip(&in, ""));
    assert_false(mdx_contains(in, 0) || mdx_read_until(&in, 0, &out) || mdx_skip(&in, "a"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_read_takes_exactly_what_there_is),
        cmocka_unit_test(a_size_that_would_wrap_the_pointer_is_refused),
        cmocka_unit_test(numbers_are_little_endian_at_any_alignment),
        cmocka_unit_test(a_delimiter_past_the_end_is_not_seen),
        cmocka_unit_test(a_null_span_is_an_empty_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
