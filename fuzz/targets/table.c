/* Runs of records, and the table over them. */
#include "format/table.h"
#include "support.h"

enum { JOB_SIZE = 4, RECORDS_MAX = 48, KEY_CHOICE_MAX = 9, CARD_CHOICE_MAX = 17 };

static bool find(const struct mdx_table *table, const struct mdx_record *like,
                 struct mdx_record *found)
{
    struct mdx_query query = mdx_query(like->rank, like->key, like->destination);
    if (!mdx_table_find(table, &query, found))
        return false;
    REQUIRE(mdx_query_matches(&query, found));
    if (table->kind != MDX_FENCE)
        REQUIRE(mdx_table_card(table, like->rank, like->destination).data == found->card.data);
    REQUIRE(is_within(found->card, table->records) && is_within(found->key, table->records));
    REQUIRE((found->card.data - table->records.data) % MDX_WORD == 0);
    return true;
}

/* Returns whether the index leads to every record. */
static bool search(const struct mdx_table *table)
{
    struct mdx_record record;
    struct mdx_record found;
    bool complete = true;
    for (uint32_t rank = 0; rank < JOB_SIZE; rank++)
        find(table, &(struct mdx_record){.rank = rank}, &found);
    size_t at = MDX_TABLE_HEADER;
    while (mdx_record_read(table->records, table->kind, &at, &record))
        complete &= find(table, &record, &found);
    return complete && at == table->records.size;
}

/* Returns the table's bytes, or none if a run is refused. */
static struct mdx_buffer build(enum mdx_kind kind, const struct mdx_span *runs, size_t run_count,
                               uint32_t record_count)
{
    struct mdx_table_builder builder;
    struct mdx_buffer out = {0};
    modex_status_t status = mdx_table_begin(&builder, kind, record_count);
    mdx_write_zeros(&out, MDX_TABLE_HEADER);
    for (size_t i = 0; i < run_count && status == MODEX_OK; i++) {
        struct mdx_buffer run = exact_copy(runs[i]);
        status = mdx_table_link(&builder, &run, JOB_SIZE);
        mdx_write(&out, mdx_buffer_span(&run));
        mdx_buffer_free(&run);
    }
    mdx_table_header(&builder, out.data);
    mdx_write(&out, mdx_buffer_span(&builder.buckets));
    struct mdx_buffer table = exact_copy(mdx_span(out.data, status == MODEX_OK ? out.size : 0));
    mdx_buffer_free(&builder.buckets);
    mdx_buffer_free(&out);
    return table;
}

/* Whatever run the builder accepts must be found again, record by record. */
static void link_any(struct mdx_span run, enum mdx_kind kind)
{
    struct mdx_buffer bytes = build(kind, &run, 1, 2);
    struct mdx_table table;
    if (bytes.size > 0)
        REQUIRE(mdx_table_open(mdx_buffer_span(&bytes), &table) == MODEX_OK && search(&table));
    mdx_buffer_free(&bytes);
}

static struct mdx_record choose_record(struct mdx_span *choices, enum mdx_kind kind)
{
    struct mdx_record record = {.rank = choose(choices, JOB_SIZE)};
    record.card = choose_bytes(choices, CARD_CHOICE_MAX);
    if (kind == MDX_ALLTOALL)
        record.destination = choose(choices, JOB_SIZE);
    if (kind == MDX_FENCE) {
        struct mdx_span key = choose_bytes(choices, KEY_CHOICE_MAX);
        key = mdx_read_token(&key, '\0');
        record.key = key.size ? key : mdx_text("key");
        record.scope = (enum mdx_scope)choose(choices, MDX_WITHHELD + 1);
    }
    return record;
}

static void check_last_wins(const struct mdx_table *table, const struct mdx_record *model,
                            size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const struct mdx_record *last = &model[count - 1];
        while (last->rank != model[i].rank || last->destination != model[i].destination ||
               !mdx_equal(last->key, model[i].key))
            last--;
        struct mdx_record found;
        REQUIRE(find(table, &model[i], &found));
        REQUIRE(found.scope == last->scope && mdx_equal(found.card, last->card));
    }
    struct mdx_record found;
    REQUIRE(!find(table, &(struct mdx_record){.rank = JOB_SIZE}, &found));
}

static void round_trip(struct mdx_span choices)
{
    enum mdx_kind kind = (enum mdx_kind)(MDX_FENCE + choose(&choices, MDX_ALLTOALL));
    size_t on_first_host = choose(&choices, RECORDS_MAX);
    struct mdx_record model[RECORDS_MAX];
    struct mdx_records hosts[2] = {0};
    size_t count = 0;
    for (; choices.size > 0 && count < RECORDS_MAX; count++) {
        model[count] = choose_record(&choices, kind);
        mdx_records_add(&hosts[count >= on_first_host], &model[count]);
    }
    struct mdx_span runs[] = {mdx_buffer_span(&hosts[0].bytes), mdx_buffer_span(&hosts[1].bytes)};
    struct mdx_buffer bytes = build(kind, runs, MDX_COUNT(runs), hosts[0].count + hosts[1].count);
    struct mdx_table table;
    REQUIRE(mdx_table_open(mdx_buffer_span(&bytes), &table) == MODEX_OK && search(&table));
    check_last_wins(&table, model, count);
    mdx_buffer_free(&bytes);
    mdx_records_clear(&hosts[0]);
    mdx_records_clear(&hosts[1]);
}

/* A rank's puts, as they leave it. */
static void round_trip_puts(struct mdx_span choices)
{
    struct mdx_dict puts = {0};
    for (size_t i = 0; i < RECORDS_MAX && choices.size > 0; i++) {
        struct mdx_record put = choose_record(&choices, MDX_FENCE);
        struct mdx_entry entry = {put.key, put.card, put.scope == MDX_THIS_HOST};
        REQUIRE(mdx_dict_set(&puts, entry) == MODEX_OK);
    }
    struct mdx_records records = {0};
    mdx_records_add_all(&records, 1, &puts);
    struct mdx_record record;
    for (size_t at = 0;
         mdx_record_read(mdx_buffer_span(&records.bytes), MDX_FENCE, &at, &record);) {
        const struct mdx_entry *put = mdx_dict_find(&puts, record.key);
        REQUIRE(put && mdx_equal(put->value, record.card) && record.rank == 1);
        REQUIRE(record.scope == (put->flag ? MDX_THIS_HOST : MDX_EVERYWHERE));
        mdx_dict_remove(&puts, record.key);
    }
    REQUIRE(!puts.root);
    mdx_records_clear(&records);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_span input = mdx_span(data, size);
    struct mdx_table table = {0};
    modex_status_t status = mdx_table_open(input, &table);
    REQUIRE(status == MODEX_OK ? is_within(table.records, input) : table.bucket_count == 0);
    search(&table);
    link_any(input, MDX_FENCE);
    link_any(input, MDX_ALLGATHER);
    link_any(input, MDX_ALLTOALL);
    round_trip(input);
    round_trip_puts(input);
    return 0;
}
