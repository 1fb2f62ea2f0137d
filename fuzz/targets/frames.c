/* Native frames. */
#include "format/frame.h"
#include "support.h"

enum { BODY_MAX = 300, VERSION_AT = 2 };

static void check_incomplete(struct mdx_span whole, size_t size)
{
    struct mdx_buffer copy = exact_copy(mdx_span(whole.data, size));
    struct mdx_span in = mdx_buffer_span(&copy);
    struct mdx_frame frame;
    size_t needed;
    REQUIRE(mdx_frame_step(&in, BODY_MAX, &frame, &needed) == MDX_NEED_MORE && in.size == size);
    REQUIRE(needed == (size < MDX_FRAME_HEADER ? MDX_FRAME_HEADER : whole.size));
    mdx_buffer_free(&copy);
}

static void check_frame(const struct mdx_frame *frame, struct mdx_span bytes)
{
    REQUIRE(frame->body.size <= BODY_MAX && is_within(frame->body, bytes));
    REQUIRE(bytes.size == MDX_FRAME_HEADER + frame->body.size);
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    header[VERSION_AT] = frame->version;
    REQUIRE(memcmp(header, bytes.data, sizeof header) == 0);
    check_incomplete(bytes, bytes.size - 1);
    check_incomplete(bytes, frame->words[0] % bytes.size);
}

static void decode(struct mdx_span in)
{
    struct mdx_span before = in;
    struct mdx_frame frame;
    size_t needed;
    enum mdx_step step;
    for (; (step = mdx_frame_step(&in, BODY_MAX, &frame, &needed)) == MDX_MESSAGE; before = in) {
        REQUIRE(needed == before.size - in.size);
        check_frame(&frame, mdx_span(before.data, needed));
    }
    REQUIRE(in.size == before.size);
    REQUIRE(step != MDX_NEED_MORE || (needed > in.size && needed <= MDX_FRAME_HEADER + BODY_MAX));
    if (mdx_frame_step(&in, UINT64_MAX, &frame, &needed) == MDX_NEED_MORE)
        REQUIRE(needed > in.size);
}

static void round_trip(struct mdx_span choices)
{
    struct mdx_frame sent = {.type = (uint8_t)choose(&choices, 256)};
    for (size_t i = 0; i < MDX_FRAME_WORDS; i++)
        sent.words[i] = choose(&choices, (uint64_t)1 << 32);
    sent.body = choices;
    uint8_t header[MDX_FRAME_HEADER];
    struct mdx_buffer out = {0};
    mdx_frame_header(&sent, header);
    mdx_write(&out, mdx_span(header, sizeof header));
    mdx_write(&out, sent.body);

    struct mdx_span in = mdx_buffer_span(&out);
    struct mdx_frame got;
    size_t needed;
    if (sent.body.size > 0)
        REQUIRE(mdx_frame_step(&in, sent.body.size - 1, &got, &needed) == MDX_TOO_LONG);
    REQUIRE(mdx_frame_step(&in, sent.body.size, &got, &needed) == MDX_MESSAGE && in.size == 0);
    REQUIRE(got.version == MDX_FRAME_VERSION && got.type == sent.type);
    REQUIRE(memcmp(got.words, sent.words, sizeof got.words) == 0 && mdx_equal(got.body, sent.body));
    mdx_buffer_free(&out);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    decode(mdx_span(data, size));
    round_trip(mdx_span(data, size));
    return 0;
}
