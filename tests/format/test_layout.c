#include "base/settings.h"
#include "format/layout.h"
#include "unit.h"

#include <stdio.h>

enum { RANKS_MAX = 256 };

/* Each host is named after its machine's number. */
static struct mdx_buffer build(const int *machine_of, int size, int own_rank)
{
    struct mdx_layout_builder builder;
    struct mdx_buffer out = {0};
    assert_ok(mdx_layout_begin(&builder, size));
    while (builder.next_leader < size) {
        int ranks[RANKS_MAX];
        size_t count = 0;
        char name[16];
        for (int rank = 0; rank < size; rank++)
            if (machine_of[rank] == machine_of[builder.next_leader])
                ranks[count++] = rank;
        snprintf(name, sizeof name, "%d", machine_of[builder.next_leader]);
        mdx_roster_write(&out, name, ranks, count);
        assert_ok(mdx_layout_add(&builder, mdx_buffer_span(&out)));
        mdx_buffer_clear(&out);
    }
    assert_ok(mdx_layout_write(&out, &builder, "0123456789abcdef", own_rank));
    mdx_layout_builder_free(&builder);
    return out;
}

static void assert_layout(const int *machine_of, int size, int own_rank)
{
    struct mdx_buffer bytes = build(machine_of, size, own_rank);
    struct mdx_layout layout;
    assert_ok(mdx_layout_open(mdx_buffer_span(&bytes), &layout));
    assert_string_equal(layout.job_id, "0123456789abcdef");
    int hosts = 0;
    int locals = 0;
    for (int rank = 0; rank < size; rank++) {
        int host = mdx_layout_host_of(&layout, rank);
        assert_int_equal(strtol(mdx_layout_where(&layout, rank), NULL, 10), machine_of[rank]);
        assert_in_range(host, 0, hosts);
        if (host == hosts)
            assert_int_equal(mdx_layout_leader(&layout, hosts++), rank);
        bool local = machine_of[rank] == machine_of[own_rank];
        assert_int_equal(host == layout.here, local);
        assert_int_equal(mdx_layout_local_index(&layout, rank), local ? locals : -1);
        if (local)
            assert_int_equal(mdx_layout_local_rank(&layout, locals++), rank);
    }
    assert_true(layout.size == size && layout.host_count == hosts && layout.local_size == locals);
    mdx_buffer_free(&bytes);
}

TEST(random_placements_are_kept)
{
    int machine_of[RANKS_MAX];
    for (size_t size = 1; size <= RANKS_MAX; size++) {
        size_t machines = 1 + random_below(size);
        for (size_t rank = 0; rank < size; rank++)
            machine_of[rank] = (int)random_below(machines);
        assert_layout(machine_of, (int)size, (int)random_below(size));
    }
}

TEST(cyclic_and_plane_placements_are_kept)
{
    int machine_of[RANKS_MAX];
    for (int rank = 0; rank < RANKS_MAX; rank++)
        machine_of[rank] = rank % 2;
    assert_layout(machine_of, RANKS_MAX, 0);
    for (int rank = 0; rank < 16; rank++)
        machine_of[rank] = rank / 2 % 4;
    assert_layout(machine_of, 16, 9);
}

TEST(an_index_out_of_range_has_no_answer)
{
    struct mdx_buffer bytes = {0};
    struct mdx_layout layout;
    assert_ok(mdx_layout_write_single(&bytes, "job", "host", 1));
    assert_ok(mdx_layout_open(mdx_buffer_span(&bytes), &layout));
    assert_string_equal(mdx_layout_where(&layout, 0), "host");
    for (int index = -1; index <= 1; index += 2) {
        assert_int_equal(mdx_layout_host_of(&layout, index), -1);
        assert_int_equal(mdx_layout_leader(&layout, index), -1);
        assert_int_equal(mdx_layout_local_rank(&layout, index), -1);
        assert_int_equal(mdx_layout_local_index(&layout, index), -1);
        assert_null(mdx_layout_host_name(&layout, index));
        assert_string_equal(mdx_layout_where(&layout, index), "?");
    }
    mdx_buffer_free(&bytes);
}

TEST(the_longest_host_name_fits)
{
    char name[65] = "";
    memset(name, 'n', sizeof name - 1);
    struct mdx_buffer bytes = {0};
    struct mdx_layout_builder builder;
    struct mdx_layout layout;
    mdx_roster_write(&bytes, name, (int[]){0}, 1);
    assert_ok(mdx_layout_begin(&builder, 1));
    assert_ok(mdx_layout_add(&builder, mdx_buffer_span(&bytes)));
    mdx_buffer_clear(&bytes);
    assert_ok(mdx_layout_write(&bytes, &builder, "job", 0));
    assert_ok(mdx_layout_open(mdx_buffer_span(&bytes), &layout));
    assert_string_equal(mdx_layout_where(&layout, 0), name);
    mdx_layout_builder_free(&builder);
    mdx_buffer_free(&bytes);
}

TEST(a_job_size_out_of_range_is_refused)
{
    struct mdx_layout_builder builder;
    assert_fails(mdx_layout_begin(&builder, 0), MODEX_TOO_BIG, "not 0");
    assert_fails(mdx_layout_begin(&builder, MDX_RANKS_MAX + 1), MODEX_TOO_BIG, "not 16777217");
}

TEST(a_cut_layout_is_refused)
{
    struct mdx_buffer bytes = build((int[]){0, 1, 0}, 3, 0);
    struct mdx_layout layout;
    for (size_t size = 0; size < bytes.size; size++)
        assert_int_equal(mdx_layout_open(mdx_span(bytes.data, size), &layout), MODEX_CORRUPT);
    mdx_buffer_free(&bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_placements_are_kept),
        cmocka_unit_test(cyclic_and_plane_placements_are_kept),
        cmocka_unit_test(an_index_out_of_range_has_no_answer),
        cmocka_unit_test(the_longest_host_name_fits),
        cmocka_unit_test(a_job_size_out_of_range_is_refused),
        cmocka_unit_test(a_cut_layout_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
