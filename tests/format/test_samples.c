/* Replays protocol/samples. Each format has a reader that puts what it finds into words. */
#include "file.h"
#include "format/base85.h"
#include "format/bundle.h"
#include "format/fault.h"
#include "format/frame.h"
#include "format/layout.h"
#include "format/mapping.h"
#include "format/pmi.h"
#include "format/segment.h"
#include "format/status.h"
#include "format/table.h"
#include "link_readers.h"
#include "sample.h"
#include "unit.h"

#include <glob.h>
#include <inttypes.h>

/* What the files' headings state. */
enum { FRAME_BODY_MAX = 1024, PMI_MESSAGE_MAX = 100, UNPACKED_MAX = 1 << 20, PARCEL_MAX = 4096 };
enum { SEQUENCE = 7, SENDER = 3, ROSTER_RANKS = 4, MAPPING_RANKS = 8 };

static bool tell_status(struct mdx_buffer *out, modex_status_t status)
{
    if (status != MODEX_OK)
        mdx_printf(out, "%s: %s\n",
                   status == MODEX_CORRUPT       ? "corrupt"
                   : status == MODEX_UNSUPPORTED ? "unsupported"
                   : status == MODEX_TOO_BIG     ? "too big"
                                                 : "another failure",
                   mdx_error());
    return status == MODEX_OK;
}

static bool tell_refusal(struct mdx_buffer *out, const char *why)
{
    mdx_printf(out, "%s\n", why);
    return false;
}

static void tell_record(struct mdx_buffer *out, const struct mdx_record *record)
{
    mdx_printf(out, "rank %u key \"%.*s\" to %u scope %d card \"%.*s\"\n", record->rank,
               MDX_SPAN_ARGS(record->key), record->destination, record->scope,
               MDX_SPAN_ARGS(record->card));
}

static bool tell_payload(struct mdx_buffer *out, enum mdx_kind kind, struct mdx_span payload)
{
    struct mdx_fault fault;
    struct mdx_record record;
    if (kind == MDX_FAULT) {
        if (!mdx_fault_read(payload, 0, &fault))
            return tell_refusal(out, "malformed");
        mdx_printf(out,
                   "kind %d rank %d host %d status %d exit %d fatal %d age %" PRId64
                   " detail \"%s\"\n",
                   fault.kind, fault.rank, fault.host, fault.status, fault.exit_code, fault.fatal,
                   -fault.latest_us, fault.text);
        return true;
    }
    for (size_t at = 0; at < payload.size; tell_record(out, &record))
        if (!mdx_record_read(payload, kind, &at, &record))
            return tell_refusal(out, "malformed");
    return true;
}

static bool read_bundle(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_bundle bundle;
    if (!tell_status(out, mdx_bundle_read(mdx_buffer_span(sample->parts), &bundle)))
        return false;
    if (bundle.unpacked_size > UNPACKED_MAX)
        return tell_refusal(out, "too big");
    struct mdx_codec codec = {0};
    struct mdx_buffer payload = {0};
    bool valid = tell_status(out, mdx_bundle_unpack(&bundle, &codec, &payload));
    if (valid) {
        mdx_printf(out, "kind %d door %d handle %u root %u number %u count %u\n", bundle.tag.kind,
                   bundle.tag.door, bundle.tag.handle, bundle.tag.root, bundle.number,
                   bundle.count);
        valid = tell_payload(out, bundle.tag.kind, mdx_buffer_span(&payload));
    }
    mdx_buffer_free(&payload);
    mdx_codec_free(&codec);
    return valid;
}

static bool read_base85(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_buffer bytes = {0};
    bool valid = tell_status(out, mdx_base85_decode(&bytes, mdx_buffer_span(sample->parts)));
    for (size_t i = 0; i < bytes.size; i++)
        mdx_printf(out, "%02x", bytes.data[i]);
    mdx_buffer_free(&bytes);
    return valid;
}

static bool read_segmented(const struct sample *sample, bool text, struct mdx_buffer *out)
{
    struct mdx_segmented segmented = {.label = {SEQUENCE, SENDER, text}, .message_max = PARCEL_MAX};
    struct mdx_span message;
    bool valid = true;
    for (size_t i = 0; valid && i < sample->part_count; i++)
        valid = tell_status(out, mdx_segmented_add(&segmented, mdx_buffer_span(&sample->parts[i])));
    valid = valid && tell_status(out, mdx_segmented_open(&segmented, &message));
    if (valid)
        mdx_printf(out, "\"%.*s\"\n", MDX_SPAN_ARGS(message));
    mdx_buffer_free(&segmented.bytes);
    return valid;
}

static bool read_text_segmented(const struct sample *sample, struct mdx_buffer *out)
{
    return read_segmented(sample, true, out);
}

static bool read_binary_segmented(const struct sample *sample, struct mdx_buffer *out)
{
    return read_segmented(sample, false, out);
}

static bool read_table(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_table table;
    struct mdx_record record;
    if (!tell_status(out, mdx_table_open(mdx_buffer_span(sample->parts), &table)))
        return false;
    mdx_printf(out, "kind %d\n", table.kind);
    for (size_t at = MDX_TABLE_HEADER; mdx_record_read(table.records, table.kind, &at, &record);) {
        struct mdx_query query = mdx_query(record.rank, record.key, record.destination);
        if (mdx_table_find(&table, &query, &record))
            tell_record(out, &record);
        else
            mdx_printf(out, "not found\n");
    }
    return true;
}

static bool tell_layout(struct mdx_buffer *out, struct mdx_span bytes)
{
    struct mdx_layout layout;
    if (!tell_status(out, mdx_layout_open(bytes, &layout)))
        return false;
    mdx_printf(out, "job \"%s\" here %d local", layout.job_id, layout.here);
    for (int i = 0; i < layout.local_size; i++)
        mdx_printf(out, " %d", mdx_layout_local_rank(&layout, i));
    mdx_printf(out, "\nhosts");
    for (int rank = 0; rank < layout.size; rank++)
        mdx_printf(out, " %d", mdx_layout_host_of(&layout, rank));
    for (int host = 0; host < layout.host_count; host++)
        mdx_printf(out, "\nhost %d leader %d name \"%s\"", host, mdx_layout_leader(&layout, host),
                   mdx_layout_host_name(&layout, host));
    return true;
}

static bool read_layout(const struct sample *sample, struct mdx_buffer *out)
{
    return tell_layout(out, mdx_buffer_span(sample->parts));
}

static bool read_rosters(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_layout_builder builder;
    struct mdx_buffer layout = {0};
    bool valid = tell_status(out, mdx_layout_begin(&builder, ROSTER_RANKS));
    for (size_t i = 0; valid && i < sample->part_count; i++)
        valid = tell_status(out, mdx_layout_add(&builder, mdx_buffer_span(&sample->parts[i])));
    valid = valid && tell_status(out, mdx_layout_write(&layout, &builder, "", 0)) &&
            tell_layout(out, mdx_buffer_span(&layout));
    mdx_layout_builder_free(&builder);
    mdx_buffer_free(&layout);
    return valid;
}

static bool read_mapping(const struct sample *sample, struct mdx_buffer *out)
{
    int host_of[MAPPING_RANKS];
    if (!mdx_mapping_read(mdx_buffer_span(sample->parts), host_of, MAPPING_RANKS))
        return tell_refusal(out, "malformed");
    mdx_printf(out, "hosts");
    for (size_t rank = 0; rank < MAPPING_RANKS; rank++)
        mdx_printf(out, " %d", host_of[rank]);
    return true;
}

static enum mdx_step step_frame(struct mdx_span *in, struct mdx_buffer *out)
{
    struct mdx_frame frame;
    size_t needed;
    enum mdx_step step = mdx_frame_step(in, FRAME_BODY_MAX, &frame, &needed);
    if (step == MDX_NEED_MORE)
        assert_true(needed > in->size);
    if (step != MDX_MESSAGE)
        return step;
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(&frame, header);
    if (frame.version == MDX_FRAME_VERSION)
        assert_memory_equal(header, frame.body.data - sizeof header, sizeof header);
    mdx_printf(out, "version %d type %d words", frame.version, frame.type);
    for (size_t i = 0; i < MDX_FRAME_WORDS; i++)
        mdx_printf(out, " %u", frame.words[i]);
    mdx_printf(out, " body %zu\n", frame.body.size);
    return step;
}

static enum mdx_step step_pmi(struct mdx_span *in, enum mdx_pmi_dialect dialect,
                              struct mdx_buffer *out)
{
    struct mdx_pmi_message message;
    enum mdx_step step = mdx_pmi_step(in, dialect, PMI_MESSAGE_MAX, &message);
    if (step != MDX_MESSAGE)
        return step;
    struct mdx_span name;
    struct mdx_span value;
    for (const char *gap = ""; mdx_pmi_next_field(&message, &name, &value); gap = " ")
        mdx_printf(out, "%s[%.*s%s%.*s]", gap, MDX_SPAN_ARGS(name), value.data ? "=" : "",
                   MDX_SPAN_ARGS(value));
    mdx_printf(out, "\n");
    return step;
}

static enum mdx_step step_pmi1_request(struct mdx_span *in, struct mdx_buffer *out)
{
    return step_pmi(in, MDX_PMI1_REQUEST, out);
}

static enum mdx_step step_pmi1_reply(struct mdx_span *in, struct mdx_buffer *out)
{
    return step_pmi(in, MDX_PMI1_REPLY, out);
}

static enum mdx_step step_pmi2(struct mdx_span *in, struct mdx_buffer *out)
{
    return step_pmi(in, MDX_PMI2, out);
}

/* A stream has `step`; any other format has `read`, or `tell` if every refusal has a status. */
static bool read_host_report(const struct sample *sample, struct mdx_buffer *out)
{
    struct mdx_host_report report;
    if (!mdx_host_report_read(mdx_buffer_span(sample->parts), &report))
        return tell_refusal(out, "malformed");
    mdx_printf(out, "host %u \"%.*s\" stage %u transport %u size %u hub %u note \"%.*s\"\n",
               report.host, MDX_SPAN_ARGS(report.name), report.stage, report.transport,
               report.job_size, report.hub_pid, MDX_SPAN_ARGS(report.note));
    for (struct mdx_fact fact; mdx_fact_read(&report.facts, &fact);) {
        mdx_printf(out, "fact %u:", fact.type);
        for (size_t i = 0; i < MDX_FACT_WORDS; i++)
            mdx_printf(out, " %u", fact.words[i]);
        mdx_printf(out, "\n");
    }
    return true;
}

static const struct format {
    const char *file;
    bool (*read)(const struct sample *, struct mdx_buffer *out);
    enum mdx_step (*step)(struct mdx_span *in, struct mdx_buffer *out);
    modex_status_t (*tell)(const struct sample *, struct mdx_buffer *out);
} formats[] = {
    {"base85.txt", .read = read_base85},
    {"bundle.txt", .read = read_bundle},
    {"contact.txt", .tell = tell_contact},
    {"frames.txt", .step = step_frame},
    {"handshake.txt", .tell = tell_handshake},
    {"layout.txt", .read = read_layout},
    {"links.txt", .tell = tell_messages},
    {"mapping.txt", .read = read_mapping},
    {"node-map.txt", .tell = tell_node_map},
    {"pmi1-replies.txt", .step = step_pmi1_reply},
    {"pmi1-requests.txt", .step = step_pmi1_request},
    {"pmi2.txt", .step = step_pmi2},
    {"roster.txt", .read = read_rosters},
    {"segments-binary.txt", .read = read_binary_segmented},
    {"segments-text.txt", .read = read_text_segmented},
    {"status.txt", .read = read_host_report},
    {"table.txt", .read = read_table},
};

/* The first read brings `first` bytes, and each later one `later`. */
static bool read_stream(const struct format *format, struct mdx_span unread, size_t first,
                        size_t later, struct mdx_buffer *out)
{
    struct mdx_buffer pending = {0};
    enum mdx_step step = MDX_NEED_MORE;
    for (size_t size = first; step == MDX_NEED_MORE && unread.size > 0; size = later) {
        struct mdx_span piece = {0};
        assert_true(mdx_read_span(&unread, mdx_min(size, unread.size), &piece));
        mdx_write(&pending, piece);
        struct mdx_span in = mdx_buffer_span(&pending);
        while ((step = format->step(&in, out)) == MDX_MESSAGE)
            continue;
        mdx_buffer_consume(&pending, pending.size - in.size);
    }
    bool at_boundary = pending.size == 0;
    mdx_buffer_free(&pending);
    return at_boundary || tell_refusal(out, step == MDX_NEED_MORE  ? "incomplete"
                                            : step == MDX_TOO_LONG ? "too long"
                                                                   : "malformed");
}

/* "corrupt: checksum" asks for that status, and for those words somewhere in its sentence. */
static bool line_matches(struct mdx_span line, struct mdx_span expected)
{
    if (mdx_equal(line, expected))
        return true;
    return mdx_equal(mdx_read_token(&line, ':'), mdx_read_token(&expected, ':')) && line.size > 0 &&
           (!mdx_skip(&expected, " ") ||
            memmem(line.data, line.size, expected.data, expected.size));
}

static void check_reading(const struct sample *sample, bool accepted, struct mdx_buffer *reading)
{
    struct mdx_span lines = mdx_buffer_span(reading);
    bool matches = accepted == sample->accepted;
    for (size_t i = 0; i < sample->reading_count; i++)
        matches &= line_matches(mdx_read_token(&lines, '\n'), sample->readings[i]);
    if (!matches || lines.size > 0)
        fail_msg("%.*s is %s, and reads as:\n%.*s", MDX_SPAN_ARGS(sample->name),
                 accepted ? "accepted" : "rejected", MDX_SPAN_ARGS(*reading));
    mdx_buffer_free(reading);
}

static void replay(const struct format *format, const struct sample *sample)
{
    struct mdx_buffer reading = {0};
    struct mdx_span bytes = mdx_buffer_span(sample->parts);
    if (!format->step) {
        bool accepted = format->read ? format->read(sample, &reading)
                                     : tell_status(&reading, format->tell(sample, &reading));
        check_reading(sample, accepted, &reading);
        return;
    }
    for (size_t split = 0; split <= bytes.size; split++)
        check_reading(sample, read_stream(format, bytes, split, SIZE_MAX, &reading), &reading);
    check_reading(sample, read_stream(format, bytes, 1, 1, &reading), &reading);
}

static void replay_file(const struct format *format, const char *path)
{
    struct mdx_buffer file = read_file(path);
    struct mdx_span rest = mdx_buffer_span(&file);
    size_t accepted = 0;
    size_t rejected = 0;
    for (struct sample sample; next_sample(&rest, &sample); free_sample(&sample)) {
        replay(format, &sample);
        accepted += sample.accepted;
        rejected += !sample.accepted;
    }
    print_message("%s: %zu accepted, %zu rejected\n", format->file, accepted, rejected);
    assert_true(accepted > 0 && rejected > 0);
    mdx_buffer_free(&file);
}

TEST(every_sample_reads_as_it_says)
{
    glob_t files;
    assert_int_equal(glob(SOURCE_DIR "/protocol/samples/*.txt", 0, NULL, &files), 0);
    assert_int_equal(files.gl_pathc, MDX_COUNT(formats));
    for (size_t i = 0; i < MDX_COUNT(formats); i++) {
        assert_string_equal(basename(files.gl_pathv[i]), formats[i].file);
        replay_file(&formats[i], files.gl_pathv[i]);
    }
    globfree(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_sample_reads_as_it_says),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
