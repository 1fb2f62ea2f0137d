#include "base/settings.h"
#include "unit.h"

#include <math.h>

TEST(seconds_become_milliseconds)
{
    static const struct {
        const char *text;
        uint32_t ms;
    } cases[] = {{"0", 0},       {"30", 30000},  {"0.5", 500},           {".25", 250},
                 {"1.05", 1050}, {"0.00001", 1}, {"4000000", 4000000000}};
    for (size_t i = 0; i < MDX_COUNT(cases); i++) {
        uint32_t ms = 7;
        assert_ok(mdx_parse_seconds("--timeout", cases[i].text, &ms));
        assert_int_equal(ms, cases[i].ms);
    }
}

TEST(bad_seconds_name_their_source)
{
    static const char *const refused[] = {"",    ".",   "-1",      "1s",        "1,5",
                                          "1e3", "inf", "4000001", "4000000.1", "1.2.3"};
    uint32_t ms = 7;
    for (size_t i = 0; i < MDX_COUNT(refused); i++)
        assert_fails(mdx_parse_seconds("--timeout", refused[i], &ms), MODEX_INVALID, "--timeout");
    assert_fails(mdx_seconds_to_ms(NAN, &ms), MODEX_INVALID, "time-out");
    assert_int_equal(ms, 7);
}

TEST(sizes_take_a_unit_and_keep_their_limit)
{
    static const char *const refused[] = {"", "K", "1k", "1KB", "-1", "1025M", "2G", "1073741825"};
    uint64_t bytes;
    for (size_t i = 0; i < MDX_COUNT(refused); i++)
        assert_fails(mdx_parse_bytes("SIZE", refused[i], 1 << 30, &bytes), MODEX_INVALID, "SIZE");
    assert_fails(mdx_parse_bytes("SIZE", "17179869184G", UINT64_MAX, &bytes), MODEX_INVALID,
                 "SIZE");
    assert_ok(mdx_parse_bytes("SIZE", "64K", 1 << 30, &bytes));
    assert_int_equal(bytes, 65536);
    assert_ok(mdx_parse_bytes("SIZE", "1G", 1 << 30, &bytes));
    assert_int_equal(bytes, 1 << 30);
}

TEST(an_empty_variable_is_an_unset_one)
{
    struct mdx_settings settings;
    setenv("MODEX_TIMEOUT", "", 1);
    setenv("MODEX_STALL_NOTICE", "2", 1);
    unsetenv("MODEX_ROUND_MAX");
    assert_ok(mdx_settings_read(&settings));
    assert_int_equal(settings.timeout_ms, 0);
    assert_int_equal(settings.stall_ms, 2000);
    assert_int_equal(settings.round_max, (uint64_t)4 << 30);
    assert_int_equal(mdx_variable_number("MODEX_TIMEOUT"), -1);
    assert_int_equal(mdx_variable_number("MODEX_STALL_NOTICE"), 2);
    setenv("MODEX_ROUND_MAX", "32G", 1);
    assert_fails(mdx_settings_read(&settings), MODEX_INVALID, "MODEX_ROUND_MAX");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(seconds_become_milliseconds),
        cmocka_unit_test(bad_seconds_name_their_source),
        cmocka_unit_test(sizes_take_a_unit_and_keep_their_limit),
        cmocka_unit_test(an_empty_variable_is_an_unset_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
