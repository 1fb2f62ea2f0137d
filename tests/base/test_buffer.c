#include "base/buffer.h"
#include "unit.h"

TEST(growing_and_consuming_keep_the_bytes)
{
    struct mdx_buffer source = random_bytes(300000);
    struct mdx_span unwritten = mdx_buffer_span(&source);
    struct mdx_buffer queue = {0};
    size_t consumed = 0;
    for (struct mdx_span piece; mdx_read_span(&unwritten, random_below(3000), &piece);) {
        mdx_write(&queue, piece);
        size_t drop = random_below(mdx_min(queue.size, 2000) + 1);
        mdx_buffer_consume(&queue, drop);
        consumed += drop;
        assert_span_equal(
            mdx_buffer_span(&queue),
            mdx_span(source.data + consumed, source.size - unwritten.size - consumed));
    }
    mdx_buffer_free(&queue);
    mdx_buffer_free(&source);
}

TEST(a_failure_stays_until_the_buffer_is_cleared)
{
    struct mdx_buffer out = {0};
    mdx_write(&out, mdx_text("kept"));
    assert_null(mdx_buffer_reserve(&out, SIZE_MAX - 1));
    mdx_write32(&out, 1);
    mdx_printf(&out, "lost");
    assert_span_is(mdx_buffer_span(&out), "kept");
    assert_fails(mdx_buffer_status(&out), MODEX_NO_MEMORY, "out of memory");
    mdx_buffer_clear(&out);
    mdx_write(&out, mdx_text("new"));
    assert_ok(mdx_buffer_status(&out));
    assert_span_is(mdx_buffer_span(&out), "new");
    mdx_buffer_free(&out);
}

TEST(room_for_nothing_is_no_failure)
{
    struct mdx_buffer out = {0};
    assert_non_null(mdx_buffer_reserve(&out, 0));
    mdx_buffer_free(&out);
}

TEST(clearing_gives_a_large_allocation_back)
{
    struct mdx_buffer out = {0};
    mdx_write_zeros(&out, 1 << 20);
    mdx_buffer_clear(&out);
    assert_int_equal(out.capacity, 0);
}

TEST(printed_text_has_a_nul_behind_it_at_every_length)
{
    for (int width = 1; width < 600; width++) {
        struct mdx_buffer out = {0};
        mdx_printf(&out, "%*s", width, "x");
        assert_int_equal(out.size, width);
        assert_true(out.capacity > out.size);
        assert_string_equal((char *)out.data + width - 1, "x");
        mdx_buffer_free(&out);
    }
}

TEST(numbers_and_strings_have_their_wire_form)
{
    static const char expected[] = "\x04\x03\x02\x01\x08\0\0\0\0\0\0\x80xy";
    struct mdx_buffer out = {0};
    mdx_write32(&out, 0x01020304);
    mdx_write64(&out, 0x8000000000000008);
    mdx_write_string(&out, mdx_text("xy"));
    assert_span_equal(mdx_buffer_span(&out), mdx_span(expected, sizeof expected));
    mdx_buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(growing_and_consuming_keep_the_bytes),
        cmocka_unit_test(a_failure_stays_until_the_buffer_is_cleared),
        cmocka_unit_test(room_for_nothing_is_no_failure),
        cmocka_unit_test(clearing_gives_a_large_allocation_back),
        cmocka_unit_test(printed_text_has_a_nul_behind_it_at_every_length),
        cmocka_unit_test(numbers_and_strings_have_their_wire_form),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
