#include "format/base85.h"
#include "unit.h"

static void assert_round_trip(struct mdx_span bytes)
{
    struct mdx_buffer text = {0};
    struct mdx_buffer back = {0};
    mdx_base85_encode(&text, bytes);
    assert_int_equal(text.size, mdx_base85_length(bytes.size));
    assert_ok(mdx_base85_decode(&back, mdx_buffer_span(&text)));
    assert_span_equal(mdx_buffer_span(&back), bytes);
    mdx_buffer_free(&text);
    mdx_buffer_free(&back);
}

TEST(every_length_round_trips)
{
    struct mdx_buffer bytes = random_bytes(300);
    for (size_t size = 0; size <= bytes.size; size++)
        assert_round_trip(mdx_span(bytes.data, size));
    mdx_buffer_free(&bytes);
}

TEST(every_byte_round_trips_in_every_place)
{
    uint8_t bytes[9];
    for (int byte = 0; byte < 256; byte++) {
        memset(bytes, byte, sizeof bytes);
        for (size_t size = 1; size <= sizeof bytes; size++)
            assert_round_trip(mdx_span(bytes, size));
    }
}

TEST(the_alphabet_is_what_every_launcher_carries)
{
    struct mdx_buffer out = {0};
    size_t digit = 0;
    for (int byte = 0; byte < 256; byte++) {
        uint8_t text[] = {(uint8_t)byte, '!'};
        bool safe = byte > ' ' && byte < 0x7f && !strchr(";\\=/\"'`$%", byte);
        assert_int_equal(mdx_base85_decode(&out, mdx_span(text, 2)),
                         safe ? MODEX_OK : MODEX_CORRUPT);
        if (safe)
            assert_int_equal(out.data[out.size - 1], digit++);
    }
    assert_int_equal(digit, 85);
    mdx_buffer_free(&out);
}

TEST(a_foreign_character_anywhere_appends_nothing)
{
    struct mdx_buffer out = {0};
    mdx_write(&out, mdx_text("kept"));
    for (size_t length = 1; length <= 14; length++) {
        for (size_t at = 0; at < length; at++) {
            char text[] = "!!!!!!!!!!!!!!";
            text[at] = ';';
            assert_fails(mdx_base85_decode(&out, mdx_span(text, length)), MODEX_CORRUPT, "base 85");
            assert_span_is(mdx_buffer_span(&out), "kept");
        }
    }
    mdx_buffer_free(&out);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_length_round_trips),
        cmocka_unit_test(every_byte_round_trips_in_every_place),
        cmocka_unit_test(the_alphabet_is_what_every_launcher_carries),
        cmocka_unit_test(a_foreign_character_anywhere_appends_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
