/* The records between `modex run` and its tasks, among whatever else srun prints. */
#include "format/step_record.h"
#include "support.h"

/* Reads `stream` as it would come in pieces of `piece` bytes, and lists its records. */
static struct mdx_buffer read_records(struct mdx_span stream, size_t piece)
{
    struct mdx_buffer records = {0};
    struct mdx_buffer scratch = {0};
    struct mdx_span in = mdx_span(stream.data, 0);
    while (stream.size > 0) {
        size_t more = mdx_min(piece, stream.size);
        mdx_advance(&stream, more);
        in.size += more;
        struct mdx_step_record record;
        for (size_t before = in.size; mdx_step_record_read(&in, &scratch, &record);
             before = in.size) {
            REQUIRE(in.size < before);
            if (record.type == MDX_STEP_TEXT)
                REQUIRE(record.body.size == before - in.size);
            else
                mdx_step_record_write(&records, record);
        }
    }
    mdx_buffer_free(&scratch);
    return records;
}

static void round_trip(struct mdx_span choices)
{
    struct mdx_buffer records = {0};
    struct mdx_buffer stream = {0};
    size_t piece = 1 + choose(&choices, 100);
    while (choices.size > 0) {
        struct mdx_step_record record = {.type = 1 + choose(&choices, MDX_STEP_END)};
        record.number = choose(&choices, UINT32_MAX);
        record.body = choose_bytes(&choices, MDX_STEP_BODY_MAX);
        size_t before = records.size;
        mdx_step_record_write(&records, record);
        REQUIRE(records.size - before < 1024); /* which Slurm keeps whole */
        mdx_step_record_write(&stream, record);
        struct mdx_span text = choose_bytes(&choices, 20);
        mdx_write(&stream, mdx_read_token(&text, '\x1e'));
    }
    struct mdx_buffer read = read_records(mdx_buffer_span(&stream), piece);
    REQUIRE(mdx_equal(mdx_buffer_span(&read), mdx_buffer_span(&records)));
    mdx_buffer_free(&read);
    mdx_buffer_free(&stream);
    mdx_buffer_free(&records);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_buffer at_once = read_records(mdx_span(data, size), size);
    struct mdx_buffer by_byte = read_records(mdx_span(data, size), 1);
    REQUIRE(mdx_equal(mdx_buffer_span(&at_once), mdx_buffer_span(&by_byte)));
    mdx_buffer_free(&at_once);
    mdx_buffer_free(&by_byte);
    round_trip(mdx_span(data, size));
    return 0;
}
