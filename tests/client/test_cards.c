/* Real UCX and libfabric addresses, all the way from their ranks into a table. */
#include "file.h"
#include "format/bundle.h"
#include "format/segment.h"
#include "tables.h"

#include <glob.h>

enum { RANKS_MAX = 64, HOSTS = 2, CLASSIC_LIMIT = 1023, OVERHEAD_MAX = 32 };

struct job {
    struct mdx_span cards[RANKS_MAX];
    uint32_t size;
    size_t card_bytes;
};

static struct job read_job(struct mdx_span file)
{
    struct job job = {0};
    for (uint32_t size; mdx_read32(&file, &size); job.card_bytes += size)
        assert_true(job.size < RANKS_MAX && mdx_read_span(&file, size, &job.cards[job.size++]));
    assert_true(job.size > 0 && file.size == 0);
    return job;
}

static void carry_as_text(struct mdx_span message, struct mdx_segmented *segmented)
{
    struct mdx_buffer wire = {0};
    assert_ok(mdx_segmented_write(&wire, segmented->label, CLASSIC_LIMIT, message));
    for (size_t at = 0; at < wire.size; at += CLASSIC_LIMIT)
        assert_ok(mdx_segmented_add(
            segmented, mdx_span(wire.data + at, mdx_min(CLASSIC_LIMIT, wire.size - at))));
    mdx_buffer_free(&wire);
}

/* Replaces the records with what another host receives. Returns the size of their bundle. */
static size_t send_to_another_host(struct mdx_records *records, enum mdx_kind kind)
{
    struct mdx_codec codec = {0};
    struct mdx_buffer sent = {0};
    struct mdx_bundle bundle = {.tag.kind = kind, .count = records->count};
    assert_ok(mdx_bundle_write(&sent, &bundle, mdx_buffer_span(&records->bytes), &codec));
    mdx_records_clear(records);

    struct mdx_segmented segmented = {.label.text = true, .message_max = sent.size};
    struct mdx_span received;
    carry_as_text(mdx_buffer_span(&sent), &segmented);
    assert_ok(mdx_segmented_open(&segmented, &received));
    assert_ok(mdx_bundle_read(received, &bundle));
    assert_ok(mdx_bundle_unpack(&bundle, &codec, &records->bytes));
    records->count = bundle.count;
    mdx_buffer_free(&segmented.bytes);
    mdx_buffer_free(&sent);
    mdx_codec_free(&codec);
    return received.size;
}

static void exchange(const struct job *job, enum mdx_kind kind, const char *key)
{
    struct mdx_records hosts[HOSTS] = {0};
    for (uint32_t rank = 0; rank < job->size; rank++)
        mdx_records_add(
            &hosts[rank * HOSTS / job->size],
            &(struct mdx_record){.rank = rank, .key = mdx_text(key), .card = job->cards[rank]});
    size_t bundled = 0;
    for (size_t host = 0; host < HOSTS; host++)
        bundled += send_to_another_host(&hosts[host], kind);
    assert_true(bundled < job->card_bytes);

    struct built_table table = build_table(kind, hosts, HOSTS, job->size);
    for (uint32_t rank = 0; rank < job->size; rank++)
        assert_span_equal(card_of(&table, rank, key, 0), job->cards[rank]);
    assert_in_range(table.bytes.size, job->card_bytes,
                    job->card_bytes + (size_t)OVERHEAD_MAX * job->size);
    mdx_buffer_free(&table.bytes);
}

TEST(real_cards_shrink_arrive_whole_and_take_little_room)
{
    glob_t files;
    assert_int_equal(glob(SOURCE_DIR "/tests/cards/*.bin", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        print_message("%s\n", basename(files.gl_pathv[i]));
        struct mdx_buffer file = read_file(files.gl_pathv[i]);
        struct job job = read_job(mdx_buffer_span(&file));
        exchange(&job, MDX_ALLGATHER, "");
        exchange(&job, MDX_FENCE, "addr");
        mdx_buffer_free(&file);
    }
    globfree(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(real_cards_shrink_arrive_whole_and_take_little_room),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
