#include "format/pmi_kvs.h"
#include "unit.h"

static int releases;

static void release(void *bytes)
{
    releases++;
    free(bytes);
}

/* Each letter of `keys` is one put, by the rank at the same place of `ranks`. Its value is the
 * fence's letter and that rank. */
static void add_fence(struct mdx_kvs *kvs, char fence, const char *keys, const char *ranks)
{
    struct mdx_records run = {0};
    struct mdx_buffer table = {0};
    for (size_t i = 0; keys[i]; i++)
        mdx_records_add(&run, &(struct mdx_record){.rank = (uint32_t)(ranks[i] - '0'),
                                                   .key = mdx_span(&keys[i], 1),
                                                   .card = mdx_span((char[]){fence, ranks[i]}, 2)});
    mdx_write_zeros(&table, MDX_TABLE_HEADER);
    mdx_write(&table, mdx_buffer_span(&run.bytes));
    mdx_records_clear(&run);
    assert_ok(mdx_kvs_add(kvs, mdx_buffer_span(&table), table.data));
}

static struct mdx_span value_of(const struct mdx_kvs *kvs, const char *key)
{
    struct mdx_record record;
    return mdx_kvs_find(kvs, mdx_text(key), &record) ? record.card : mdx_text("absent");
}

TEST(the_latest_fence_wins_and_within_it_the_highest_rank)
{
    struct mdx_kvs kvs = {.release = release};
    add_fence(&kvs, 'A', "xxxy", "1325");
    assert_span_is(value_of(&kvs, "x"), "A3");
    assert_span_is(value_of(&kvs, "z"), "absent");
    add_fence(&kvs, 'B', "x", "0");
    assert_span_is(value_of(&kvs, "x"), "B0");
    assert_span_is(value_of(&kvs, "y"), "A5");
    mdx_kvs_clear(&kvs);
}

TEST(a_table_is_released_with_its_last_key)
{
    struct mdx_kvs kvs = {.release = release};
    releases = 0;
    add_fence(&kvs, 'A', "xy", "00");
    add_fence(&kvs, 'B', "x", "0");
    assert_int_equal(releases, 0);
    add_fence(&kvs, 'C', "yx", "00");
    assert_int_equal(releases, 2);
    mdx_kvs_clear(&kvs);
    assert_int_equal(releases, 3);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_latest_fence_wins_and_within_it_the_highest_rank),
        cmocka_unit_test(a_table_is_released_with_its_last_key),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
