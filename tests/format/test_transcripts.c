/* Real traffic, from protocol/transcripts, through the PMI parser and writer. */
#include "format/pmi.h"

#include "base/text.h"
#include "file.h"

#include <glob.h>
#include <setjmp.h>

#include <cmocka.h>

enum { MESSAGES_MAX = 128, MESSAGE_MAX = 4096 };

/* All that one side of one connection said. */
struct stream {
    struct mdx_buffer bytes;
    struct mdx_pmi_message messages[MESSAGES_MAX]; /* as the transcript's lines divide them */
    size_t ends[MESSAGES_MAX];
    size_t count;
};

static void add_message(struct stream *stream, struct mdx_span line, enum mdx_pmi_dialect pmi1)
{
    struct mdx_pmi_message message = {pmi1, line};
    struct mdx_span prefix;
    mdx_write(&stream->bytes, line);
    if (mdx_skip(&line, "cmd=")) {
        mdx_write(&stream->bytes, mdx_text("\n"));
    } else {
        message.dialect = MDX_PMI2;
        assert_true(mdx_read_span(&message.fields, MDX_PMI2_PREFIX, &prefix));
    }
    assert_in_range(stream->count, 0, MESSAGES_MAX - 1);
    stream->ends[stream->count] = stream->bytes.size;
    stream->messages[stream->count++] = message;
}

/* With `arrived` bytes at hand, exactly the messages that end within them must come out. */
static void parse_arrived(const struct stream *stream, size_t arrived, size_t *next)
{
    size_t from = *next ? stream->ends[*next - 1] : 0;
    struct mdx_span in = mdx_span(stream->bytes.data + from, arrived - from);
    for (; *next < stream->count; ++*next) {
        const struct mdx_pmi_message *expected = &stream->messages[*next];
        struct mdx_pmi_message message;
        size_t before = in.size;
        enum mdx_step step = mdx_pmi_step(&in, expected->dialect, MESSAGE_MAX, &message);
        if (stream->ends[*next] > arrived) {
            assert_int_equal(step, MDX_NEED_MORE);
            assert_int_equal(in.size, before);
            return;
        }
        assert_int_equal(step, MDX_MESSAGE);
        assert_int_equal(arrived - in.size, stream->ends[*next]);
        assert_true(mdx_equal(message.fields, expected->fields));
    }
}

static void split_at_every_offset(const struct stream *stream)
{
    for (size_t offset = 0; offset <= stream->bytes.size; offset++) {
        size_t next = 0;
        parse_arrived(stream, offset, &next);
        parse_arrived(stream, stream->bytes.size, &next);
        assert_int_equal(next, stream->count);
    }
}

static void write_again(struct mdx_pmi_message original)
{
    struct mdx_pmi_message rest = original;
    struct mdx_buffer out = {0};
    struct mdx_span name;
    struct mdx_span value;
    assert_true(mdx_pmi_next_field(&rest, &name, &value) && mdx_is(name, "cmd"));
    struct mdx_pmi_writer writer = mdx_pmi_begin(&out, original.dialect, mdx_escape(value).text);
    while (mdx_pmi_next_field(&rest, &name, &value))
        mdx_pmi_add(&writer, mdx_escape(name).text, value);
    assert_int_equal(mdx_pmi_end(&writer), MODEX_OK);

    struct mdx_span in = mdx_buffer_span(&out);
    assert_int_equal(mdx_pmi_step(&in, original.dialect, MESSAGE_MAX, &rest), MDX_MESSAGE);
    assert_true(in.size == 0 && mdx_equal(rest.fields, original.fields));
    mdx_buffer_free(&out);
}

static void check_stream(struct stream *stream)
{
    assert_true(stream->count > 0);
    split_at_every_offset(stream);
    for (size_t i = 0; i < stream->count; i++)
        write_again(stream->messages[i]);
    mdx_buffer_free(&stream->bytes);
}

static void check_rank(struct mdx_span *file)
{
    struct stream requests = {.count = 0};
    struct stream replies = {.count = 0};
    struct mdx_span heading = mdx_read_token(file, '\n');
    assert_true(mdx_skip(&heading, "rank "));
    for (;;) {
        if (mdx_skip(file, "> "))
            add_message(&requests, mdx_read_token(file, '\n'), MDX_PMI1_REQUEST);
        else if (mdx_skip(file, "< "))
            add_message(&replies, mdx_read_token(file, '\n'), MDX_PMI1_REPLY);
        else
            break;
    }
    assert_int_equal(requests.count, replies.count);
    check_stream(&requests);
    check_stream(&replies);
}

static void every_transcript_parses_however_it_is_split(void **state)
{
    (void)state;
    glob_t files;
    assert_int_equal(glob(SOURCE_DIR "/protocol/transcripts/*.txt", 0, NULL, &files), 0);
    for (size_t i = 0; i < files.gl_pathc; i++) {
        print_message("%s\n", strrchr(files.gl_pathv[i], '/') + 1);
        struct mdx_buffer text = read_file(files.gl_pathv[i]);
        struct mdx_span rest = mdx_buffer_span(&text);
        do
            check_rank(&rest);
        while (rest.size > 0);
        mdx_buffer_free(&text);
    }
    globfree(&files);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_transcript_parses_however_it_is_split),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
