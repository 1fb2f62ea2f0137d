#include "base/dict.h"
#include "unit.h"

enum { KEYS = 64 };

/* The keys differ in length alone, and the first is empty. */
static struct mdx_span key(size_t index)
{
    static const uint8_t zeros[KEYS];
    return mdx_span(zeros, index);
}

static void tally(const struct mdx_entry *entry, void *context)
{
    ((uint32_t *)context)[entry->key.size] += mdx_load32(entry->value.data);
}

TEST(it_agrees_with_an_array)
{
    struct mdx_dict dict = {0};
    uint32_t model[KEYS] = {0};
    for (uint32_t step = 1; step < 5000; step++) {
        size_t index = random_below(KEYS);
        assert_int_equal(mdx_dict_find(&dict, key(index)) != NULL, model[index] != 0);
        if (random_below(3) == 0) {
            assert_int_equal(mdx_dict_remove(&dict, key(index)), model[index] != 0);
            model[index] = 0;
        } else {
            uint8_t value[4];
            mdx_store32(value, step);
            assert_ok(mdx_dict_set(&dict, (struct mdx_entry){key(index), {value, 4}, false}));
            model[index] = step;
        }
    }
    uint32_t visited[KEYS] = {0};
    mdx_dict_visit(&dict, tally, visited);
    assert_memory_equal(visited, model, sizeof model);
    mdx_dict_clear(&dict);
    assert_null(dict.root);
}

TEST(an_entry_can_be_replaced_by_a_part_of_itself)
{
    struct mdx_dict dict = {0};
    assert_ok(mdx_dict_set(&dict, (struct mdx_entry){mdx_text("key"), mdx_text("value"), false}));
    const struct mdx_entry *entry = mdx_dict_find(&dict, mdx_text("key"));
    assert_ok(mdx_dict_set(&dict, (struct mdx_entry){entry->key, {entry->value.data, 3}, true}));
    entry = mdx_dict_find(&dict, mdx_text("key"));
    assert_string_equal((const char *)entry->key.data, "key");
    assert_string_equal((const char *)entry->value.data, "val");
    assert_true(entry->flag);
    assert_null(mdx_dict_find(&dict, mdx_text("kez")));
    mdx_dict_clear(&dict);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_agrees_with_an_array),
        cmocka_unit_test(an_entry_can_be_replaced_by_a_part_of_itself),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
