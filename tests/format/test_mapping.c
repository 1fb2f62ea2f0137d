#include "format/mapping.h"
#include "unit.h"

enum { RANKS_MAX = 256 };

static void assert_reads_as(struct mdx_span text, const int *expected, size_t size)
{
    int host_of[RANKS_MAX + 1];
    host_of[size] = -7;
    assert_true(mdx_mapping_read(text, host_of, size));
    assert_memory_equal(host_of, expected, size * sizeof *expected);
    assert_int_equal(host_of[size], -7);
}

/* Each digit of `hosts` is the host of a rank. We write what Slurm and Intel's Hydra do. */
static const struct {
    const char *hosts, *hydra4, *hydra5, *slurm;
} measured[] = {
    {"0011", "(vector,(0,2,2))", "(vector,(0,2,2))", "(vector,(0,2,2))"},
    {"0101", "(vector,(0,2,1))", "(vector,[(0,2,1)]x2)", "(vector,(0,2,1),(0,2,1))"},
    {"001", "(vector,(0,2,2))", "(vector,(0,1,2),1)", "(vector,(0,1,2),(1,1,1))"},
    {"0011001", "(vector,(0,2,2))", "(vector,(0,2,2),(0,1,2),1)",
     "(vector,(0,2,2),(0,1,2),(1,1,1))"},
    {"0000", "(vector,(0,1,1))", "(vector,(0,1,4))", "(vector,(0,1,4))"},
};

static void assert_writes_as(const int *host_of, size_t size, const char *expected)
{
    struct mdx_buffer text = {0};
    mdx_mapping_write(&text, host_of, size);
    assert_string_equal((const char *)text.data, expected);
    mdx_buffer_free(&text);
}

TEST(the_mappings_of_real_launchers_are_read_and_written)
{
    for (size_t i = 0; i < MDX_COUNT(measured); i++) {
        int host_of[8];
        size_t size = strlen(measured[i].hosts);
        for (size_t rank = 0; rank < size; rank++)
            host_of[rank] = measured[i].hosts[rank] - '0';
        assert_reads_as(mdx_text(measured[i].hydra4), host_of, size);
        assert_reads_as(mdx_text(measured[i].hydra5), host_of, size);
        assert_reads_as(mdx_text(measured[i].slurm), host_of, size);
        assert_writes_as(host_of, size, measured[i].slurm);
    }
    assert_writes_as((int[]){0}, 1, "(vector,(0,1,1))");
}

TEST(a_plane_is_not_taken_for_blocks)
{
    static const int host_of[] = {0, 0, 1, 1, 2, 2, 3, 3, 0, 0, 1, 1, 2, 2, 3, 3};
    assert_writes_as(host_of, 16, "(vector,(0,4,2),(0,4,2))");
    assert_reads_as(mdx_text("(vector,[(0,4,2)]x2)"), host_of, 16);
    assert_reads_as(mdx_text("(vector,1,2,3,0)"), (int[]){1, 2, 3, 0}, 4);
}

TEST(a_long_cycle_is_written_whole_so_that_a_server_can_withhold_it)
{
    int host_of[RANKS_MAX];
    struct mdx_buffer text = {0};
    for (int rank = 0; rank < RANKS_MAX; rank++)
        host_of[rank] = rank % 2;
    mdx_mapping_write(&text, host_of, RANKS_MAX);
    assert_int_equal(text.size, strlen("(vector)") + 128 * strlen(",(0,2,1)"));
    assert_true(text.size > MDX_MAPPING_MAX);
    assert_reads_as(mdx_buffer_span(&text), host_of, RANKS_MAX);
    for (size_t size = 0; size < text.size; size++)
        assert_false(mdx_mapping_read(mdx_span(text.data, size), host_of, RANKS_MAX));
    mdx_buffer_free(&text);
}

TEST(random_placements_round_trip)
{
    int host_of[RANKS_MAX];
    for (size_t size = 1; size <= RANKS_MAX; size++) {
        struct mdx_buffer text = {0};
        for (size_t rank = 0; rank < size; rank++)
            host_of[rank] = rank > 0 && random_below(2) ? host_of[rank - 1] : (int)random_below(4);
        mdx_mapping_write(&text, host_of, size);
        assert_reads_as(mdx_buffer_span(&text), host_of, size);
        mdx_buffer_free(&text);
    }
}

TEST(huge_counts_stop_at_the_size_of_the_job)
{
    assert_reads_as(mdx_text("(vector,[[(0,2147483647,2147483647)]x2147483647]x2147483647)"),
                    (int[]){0, 0, 0}, 3);
    assert_reads_as(mdx_text("(vector,[(0,2147483647,0)]x2147483647,5)"), (int[]){5, 5}, 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_mappings_of_real_launchers_are_read_and_written),
        cmocka_unit_test(a_plane_is_not_taken_for_blocks),
        cmocka_unit_test(a_long_cycle_is_written_whole_so_that_a_server_can_withhold_it),
        cmocka_unit_test(random_placements_round_trip),
        cmocka_unit_test(huge_counts_stop_at_the_size_of_the_job),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
