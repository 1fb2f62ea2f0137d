#include "base/index.h"
#include "unit.h"

enum { ITEMS = 500, HASHES = 97 };
static const char items[ITEMS];

static bool is_item(const struct mdx_slot *slot, const void *item)
{
    return slot->item == item;
}

/* Several items share each hash. */
static struct mdx_search search_for(size_t item)
{
    return (struct mdx_search){(uint32_t)(item % HASHES), is_item, &items[item]};
}

TEST(it_agrees_with_an_array)
{
    struct mdx_index index = {0};
    uint32_t model[ITEMS] = {0};
    for (uint32_t step = 1; step < 1000; step++) {
        size_t item = random_below(ITEMS);
        const struct mdx_slot *slot = mdx_index_find(&index, search_for(item));
        assert_int_equal(slot ? slot->number : 0, model[item]);
        assert_ok(mdx_index_set(&index, search_for(item), &items[item], step));
        model[item] = step;
    }
    uint32_t visited[ITEMS] = {0};
    for (size_t at = 0; mdx_index_seek(&index, &at); at++)
        visited[(const char *)index.slots[at].item - items] += index.slots[at].number;
    assert_memory_equal(visited, model, sizeof model);
    mdx_index_clear(&index);
    assert_null(mdx_index_find(&index, search_for(0)));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(it_agrees_with_an_array)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
