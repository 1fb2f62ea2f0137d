/* Records, and the table over them. */
#include "tables.h"

#include <stdio.h>

static void add(struct mdx_records *records, uint32_t rank, const char *key, struct mdx_span card)
{
    mdx_records_add(records,
                    &(struct mdx_record){.rank = rank, .key = mdx_text(key), .card = card});
}

TEST(keys_and_cards_of_every_length_are_found)
{
    struct mdx_buffer bytes = random_bytes(MODEX_KEY_MAX);
    struct mdx_records records = {0};
    char keys[MODEX_KEY_MAX + 1] = "";
    memset(keys, 'k', MODEX_KEY_MAX);
    for (size_t i = 0; i < MODEX_KEY_MAX; i++)
        for (uint32_t rank = 0; rank < 2; rank++)
            add(&records, rank, keys + i, mdx_span(bytes.data + rank, i));
    struct built_table table = build_table(MDX_FENCE, &records, 1, 3);
    for (size_t i = 0; i < MODEX_KEY_MAX; i++) {
        for (uint32_t rank = 0; rank < 2; rank++) {
            assert_non_null(card_of(&table, rank, keys + i, 0).data);
            assert_span_equal(card_of(&table, rank, keys + i, 0), mdx_span(bytes.data + rank, i));
        }
        assert_null(card_of(&table, 2, keys + i, 0).data);
    }
    mdx_buffer_free(&table.bytes);
    mdx_buffer_free(&bytes);
}

TEST(the_last_of_random_puts_wins)
{
    enum { HOSTS = 4, RANKS = 16, KEYS = 200 };
    static const char pool[] = "abcdefghijklmnopqrstuvwxyz";
    static struct mdx_span model[RANKS][KEYS];
    struct mdx_records hosts[HOSTS] = {0};
    char key[16];
    for (int put = 0; put < 4000; put++) {
        uint32_t rank = (uint32_t)random_below(RANKS);
        size_t index = random_below(KEYS);
        model[rank][index] = mdx_text(pool + random_below(sizeof pool));
        snprintf(key, sizeof key, "key%d", (int)index);
        add(&hosts[rank % HOSTS], rank, key, model[rank][index]);
    }
    struct built_table table = build_table(MDX_FENCE, hosts, HOSTS, RANKS);
    for (uint32_t rank = 0; rank < RANKS; rank++) {
        for (int index = 0; index < KEYS; index++) {
            snprintf(key, sizeof key, "key%d", index);
            struct mdx_span card = card_of(&table, rank, key, 0);
            assert_int_equal(!card.data, !model[rank][index].data);
            assert_span_equal(card, model[rank][index]);
        }
    }
    mdx_buffer_free(&table.bytes);
}

TEST(an_all_to_all_has_a_card_for_each_pair)
{
    enum { RANKS = 20 };
    struct mdx_records records = {0};
    for (uint32_t pair = 0; pair < RANKS * RANKS; pair++)
        mdx_records_add(&records, &(struct mdx_record){.rank = pair / RANKS,
                                                       .destination = pair % RANKS,
                                                       .card = mdx_span(&pair, sizeof pair)});
    struct built_table table = build_table(MDX_ALLTOALL, &records, 1, RANKS);
    for (uint32_t pair = 0; pair < RANKS * RANKS; pair++)
        assert_span_equal(card_of(&table, pair / RANKS, "", pair % RANKS),
                          mdx_span(&pair, sizeof pair));
    mdx_buffer_free(&table.bytes);
}

TEST(a_card_may_have_64_mib_and_no_more)
{
    struct mdx_buffer run = {0};
    struct mdx_record record;
    size_t offset = 0;
    assert_non_null(mdx_buffer_reserve(&run, MDX_RECORD_HEADER + MODEX_CARD_MAX + MDX_WORD));
    mdx_write_zeros(&run, MDX_RECORD_HEADER);
    struct mdx_span room = mdx_span(run.data, run.capacity);
    mdx_store32(run.data + 4, MODEX_CARD_MAX + 1);
    assert_false(mdx_record_read(room, MDX_ALLGATHER, &offset, &record));
    mdx_store32(run.data + 4, MODEX_CARD_MAX);
    assert_true(mdx_record_read(room, MDX_ALLGATHER, &offset, &record));
    assert_int_equal(offset, MDX_RECORD_HEADER + MODEX_CARD_MAX);
    mdx_buffer_free(&run);
}

static modex_status_t link_run(struct mdx_buffer *run, uint32_t job_size, uint64_t end)
{
    struct mdx_table_builder builder;
    assert_ok(mdx_table_begin(&builder, MDX_FENCE, 1));
    builder.end = end;
    modex_status_t status = mdx_table_link(&builder, run, job_size);
    mdx_buffer_free(&builder.buckets);
    return status;
}

TEST(a_run_is_refused_if_cut_foreign_or_too_far)
{
    struct mdx_records records = {0};
    add(&records, 3, "a long key", mdx_text("a card of 18 bytes"));
    assert_ok(link_run(&records.bytes, 4, MDX_TABLE_HEADER));
    assert_fails(link_run(&records.bytes, 3, MDX_TABLE_HEADER), MODEX_CORRUPT, "byte 0");
    assert_fails(link_run(&records.bytes, 4, ((uint64_t)32 << 30) - records.bytes.size),
                 MODEX_TOO_BIG, "32 GiB");
    while (--records.bytes.size > 0)
        assert_fails(link_run(&records.bytes, 4, MDX_TABLE_HEADER), MODEX_CORRUPT, "byte 0");
    mdx_records_clear(&records);
    struct mdx_table_builder builder;
    assert_fails(mdx_table_begin(&builder, MDX_FENCE, UINT32_MAX), MODEX_TOO_BIG, "cards");
}

TEST(a_damaged_table_never_leads_outside_itself)
{
    struct mdx_records records = {0};
    for (uint32_t rank = 0; rank < 5; rank++)
        add(&records, rank, "key", mdx_text("card"));
    struct built_table table = build_table(MDX_FENCE, &records, 1, 5);
    struct mdx_table view;
    for (size_t size = 0; size < table.bytes.size; size++)
        assert_int_equal(mdx_table_open(mdx_span(table.bytes.data, size), &view), MODEX_CORRUPT);
    for (size_t bit = (size_t)8 * MDX_TABLE_HEADER; bit < 8 * table.bytes.size; bit++) {
        table.bytes.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        for (uint32_t rank = 0; rank < 5; rank++) {
            struct mdx_span card = card_of(&table, rank, "key", 0);
            assert_true(!card.data || card.data + card.size <= table.view.buckets);
        }
        table.bytes.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    mdx_buffer_free(&table.bytes);
}

TEST(an_empty_table_finds_nothing)
{
    struct built_table table = {0};
    assert_null(card_of(&table, 0, "key", 0).data);
    table = build_table(MDX_FENCE, NULL, 0, 1);
    assert_null(card_of(&table, 0, "key", 0).data);
    mdx_buffer_free(&table.bytes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(keys_and_cards_of_every_length_are_found),
        cmocka_unit_test(the_last_of_random_puts_wins),
        cmocka_unit_test(an_all_to_all_has_a_card_for_each_pair),
        cmocka_unit_test(a_card_may_have_64_mib_and_no_more),
        cmocka_unit_test(a_run_is_refused_if_cut_foreign_or_too_far),
        cmocka_unit_test(a_damaged_table_never_leads_outside_itself),
        cmocka_unit_test(an_empty_table_finds_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
