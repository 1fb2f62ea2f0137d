/* Numbers from text, escaping, and the sentences of failures. */
#include "base/text.h"
#include "unit.h"

#include <limits.h>

TEST(integers_are_read_up_to_their_bounds)
{
    static const char *const refused[] = {"",    "-",   "+1",         " 1",          "1 ",
                                          "0x1", "--1", "2147483648", "-2147483649", "4294967297"};
    int value = 7;
    for (size_t i = 0; i < MDX_COUNT(refused); i++)
        assert_false(mdx_parse_int(mdx_text(refused[i]), INT_MIN, INT_MAX, &value));
    assert_false(mdx_parse_int(mdx_text("0"), 1, 9, &value));
    assert_false(mdx_parse_int(mdx_text("10"), 1, 9, &value));
    assert_int_equal(value, 7);
    assert_true(mdx_parse_int(mdx_text("-2147483648"), INT_MIN, 0, &value) && value == INT_MIN);
    assert_true(mdx_parse_int(mdx_text("2147483647"), 0, INT_MAX, &value) && value == INT_MAX);
}

TEST(a_decimal_that_overflows_consumes_nothing)
{
    uint64_t value;
    struct mdx_span in = mdx_text("18446744073709551616");
    assert_false(mdx_read_decimal(&in, UINT64_MAX, &value));
    assert_int_equal(in.size, 20);
    in = mdx_text("18446744073709551615K");
    assert_true(mdx_read_decimal(&in, UINT64_MAX, &value) && value == UINT64_MAX);
    assert_span_is(in, "K");
}

TEST(only_printable_utf8_passes_unescaped)
{
    static const char *const cases[][2] = {
        {"a \xc3\xa9 \xe2\x82\xac \xf4\x8f\xbf\xbf", "a \xc3\xa9 \xe2\x82\xac \xf4\x8f\xbf\xbf"},
        {"\x1b[2J\n\x7f", "\\x1b[2J\\x0a\\x7f"},
        {"\xc2\x9b", "\\xc2\\x9b"},                   /* a C1 control */
        {"\xc0\xaf", "\\xc0\\xaf"},                   /* overlong */
        {"\xed\xa0\x80", "\\xed\\xa0\\x80"},          /* a surrogate */
        {"\xf4\x90\x80\x80", "\\xf4\\x90\\x80\\x80"}, /* past U+10FFFF */
        {"\xe2\x82", "\\xe2\\x82"},                   /* cut */
    };
    for (size_t i = 0; i < MDX_COUNT(cases); i++)
        assert_string_equal(mdx_escape(mdx_text(cases[i][0])).text, cases[i][1]);
}

TEST(escaping_stays_within_any_capacity_and_marks_a_cut)
{
    static const char whole[] = "\\x01\xf0\x9f\x98\x80\\x02 and some more";
    for (size_t capacity = sizeof "..."; capacity < 40; capacity++) {
        char out[41];
        memset(out, '#', sizeof out);
        mdx_escape_into(out, capacity, mdx_text("\x01\xf0\x9f\x98\x80\x02 and some more"));
        assert_int_equal(out[capacity], '#');
        if (strcmp(out, whole) == 0)
            continue;
        assert_string_equal(out + strlen(out) - 3, "...");
        assert_memory_equal(out, whole, strlen(out) - 3);
    }
}

TEST(ranks_are_named_in_ranges)
{
    assert_string_equal(mdx_name_ranks((int[]){3}, 1).text, "rank 3");
    assert_string_equal(mdx_name_ranks((int[]){0, 1, 2, 7, 9, 10}, 6).text, "ranks 0-2,7,9-10");
}

TEST(a_long_list_of_ranks_accounts_for_all)
{
    int ranks[1000];
    for (int i = 0; i < 1000; i++)
        ranks[i] = 16000000 + 2 * i;
    struct mdx_phrase phrase = mdx_name_ranks(ranks, MDX_COUNT(ranks));
    struct mdx_span text = mdx_text(phrase.text);
    uint64_t named = 1;
    uint64_t more = 0;
    for (struct mdx_span rank; mdx_read_until(&text, ',', &rank);)
        named++;
    mdx_read_token(&text, ' ');
    assert_true(mdx_skip(&text, "and ") && mdx_read_decimal(&text, 1000, &more));
    assert_span_is(text, " more");
    assert_int_equal(named + more, 1000);
}

TEST(an_error_can_quote_the_last_one)
{
    mdx_set_error("inner");
    assert_fails(mdx_fail(MODEX_CORRUPT, "outer: %s", mdx_error()), MODEX_CORRUPT, "outer: inner");
}

TEST(a_long_error_is_cut_and_marked)
{
    mdx_set_error("%*s", MDX_ERROR_MAX - 1, "end");
    assert_string_equal(mdx_error() + MDX_ERROR_MAX - 4, "end");
    mdx_set_error("%*s", MDX_ERROR_MAX, "end");
    assert_string_equal(mdx_error() + MDX_ERROR_MAX - 4, "...");
}

TEST(errno_decides_status_and_cure)
{
    errno = ENOSPC;
    assert_fails(mdx_fail_system("fill it"), MODEX_NO_MEMORY, "cannot fill it: No space");
    errno = EMFILE;
    assert_fails(mdx_fail_system("open it"), MODEX_SYSTEM, "ulimit -n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(integers_are_read_up_to_their_bounds),
        cmocka_unit_test(a_decimal_that_overflows_consumes_nothing),
        cmocka_unit_test(only_printable_utf8_passes_unescaped),
        cmocka_unit_test(escaping_stays_within_any_capacity_and_marks_a_cut),
        cmocka_unit_test(ranks_are_named_in_ranges),
        cmocka_unit_test(a_long_list_of_ranks_accounts_for_all),
        cmocka_unit_test(an_error_can_quote_the_last_one),
        cmocka_unit_test(a_long_error_is_cut_and_marked),
        cmocka_unit_test(errno_decides_status_and_cure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
