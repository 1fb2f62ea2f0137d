#include "cli/json.h"

#include "base/attributes.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

static char *written;
static size_t written_size;

static struct mdx_json start(void)
{
    struct mdx_json json = {.out = open_memstream(&written, &written_size)};
    assert_non_null(json.out);
    return json;
}

static void expect(struct mdx_json *json, const char *document)
{
    assert_int_equal(fclose(json->out), 0);
    assert_string_equal(written, document);
    free(written);
}

static void containers_nest_with_commas_between_items(void **state)
{
    (void)state;
    struct mdx_json json = start();
    mdx_json_begin_object(&json, NULL);
    mdx_json_begin_array(&json, "empty");
    mdx_json_end_array(&json);
    mdx_json_begin_array(&json, "a\"b");
    mdx_json_bool(&json, NULL, true);
    mdx_json_begin_object(&json, NULL);
    mdx_json_text(&json, "absent", NULL);
    mdx_json_end_object(&json);
    mdx_json_bool(&json, NULL, false);
    mdx_json_end_array(&json);
    mdx_json_text(&json, "", "");
    mdx_json_end_object(&json);
    expect(&json, "{\n"
                  "  \"empty\": [],\n"
                  "  \"a\\\"b\": [\n"
                  "    true,\n"
                  "    {\n"
                  "      \"absent\": null\n"
                  "    },\n"
                  "    false\n"
                  "  ],\n"
                  "  \"\": \"\"\n"
                  "}\n");
}

static void numbers_are_json_numbers_or_null(void **state)
{
    (void)state;
    struct mdx_json json = start();
    mdx_json_begin_array(&json, NULL);
    mdx_json_integer(&json, NULL, INT64_MIN);
    mdx_json_real(&json, NULL, 0.1);
    mdx_json_real(&json, NULL, -2.5e300);
    mdx_json_real(&json, NULL, INFINITY);
    mdx_json_real(&json, NULL, NAN);
    mdx_json_end_array(&json);
    expect(&json, "[\n  -9223372036854775808,\n  0.1,\n  -2.5e+300,\n  null,\n  null\n]\n");
}

static void strings_are_escaped(void **state)
{
    (void)state;
    const struct {
        struct mdx_span bytes;
        const char *document;
    } cases[] = {
        {mdx_span(NULL, 0), "\"\"\n"},
        {mdx_text("\"\\/"), "\"\\\"\\\\/\"\n"},
        {mdx_span("\0\n\t\x1f\x7f", 5), "\"\\u0000\\n\\u0009\\u001f\\u007f\"\n"},
        {mdx_text("\xc2\x9b\xc2\xa0"), "\"\\u009b\xc2\xa0\"\n"},
        {mdx_text("\xe2\x82\xac\xf0\x9f\x98\x80"), "\"\xe2\x82\xac\xf0\x9f\x98\x80\"\n"},
        {mdx_text("\xff\""), "\"\\ufffd\\\"\"\n"},
        {mdx_text("\xc0\xaf"), "\"\\ufffd\\ufffd\"\n"},            /* overlong */
        {mdx_text("\xed\xa0\x80"), "\"\\ufffd\\ufffd\\ufffd\"\n"}, /* a surrogate */
        {mdx_span("\xc2\xa0", 1), "\"\\ufffd\"\n"},                /* cut short */
    };
    for (size_t i = 0; i < MDX_COUNT(cases); i++) {
        struct mdx_json json = start();
        mdx_json_string(&json, NULL, cases[i].bytes);
        expect(&json, cases[i].document);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(containers_nest_with_commas_between_items),
        cmocka_unit_test(numbers_are_json_numbers_or_null),
        cmocka_unit_test(strings_are_escaped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
