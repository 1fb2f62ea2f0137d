/* Base 85, and segmented values cut into segments. */
#include "format/base85.h"
#include "format/segment.h"
#include "support.h"

/* Those of the samples. */
enum { SEQUENCE = 7, SENDER = 3, MESSAGE_MAX = 4096 };

static void check_base85(struct mdx_span input)
{
    struct mdx_buffer bytes = {0};
    struct mdx_buffer text = {0};
    if (mdx_base85_decode(&bytes, input) == MODEX_OK) {
        mdx_base85_encode(&text, mdx_buffer_span(&bytes));
        REQUIRE(mdx_equal(mdx_buffer_span(&text), input));
    } else {
        REQUIRE(bytes.size == 0);
    }
    bytes.size = text.size = 0;
    mdx_base85_encode(&text, input);
    REQUIRE(text.size == mdx_base85_length(input.size));
    REQUIRE(mdx_base85_decode(&bytes, mdx_buffer_span(&text)) == MODEX_OK);
    REQUIRE(mdx_equal(mdx_buffer_span(&bytes), input));
    REQUIRE(mdx_base85_decode(&EXHAUSTED, input) == MODEX_NO_MEMORY);
    mdx_buffer_free(&bytes);
    mdx_buffer_free(&text);
}

/* Hands over the segments that the segmented value asks for. If it opens, it must hold `expected`.
 */
static modex_status_t deliver(struct mdx_span wire, size_t segment_size, bool text,
                              struct mdx_span expected)
{
    struct mdx_segmented segmented = {.label = {SEQUENCE, SENDER, text},
                                      .message_max = MESSAGE_MAX};
    modex_status_t status = MODEX_OK;
    struct mdx_span segment;
    while (status == MODEX_OK && segmented.received < mdx_segmented_count(&segmented) &&
           (wire.size > 0 || segmented.received == 0)) {
        REQUIRE(mdx_read_span(&wire, mdx_min(wire.size, segment_size), &segment));
        status = mdx_segmented_add(&segmented, segment);
    }
    struct mdx_span message;
    if (status == MODEX_OK)
        status = mdx_segmented_open(&segmented, &message);
    if (status == MODEX_OK)
        REQUIRE(message.size <= MESSAGE_MAX && message.size <= expected.size &&
                mdx_equal(message, mdx_span(expected.data, message.size)));
    else
        REQUIRE(status == MODEX_CORRUPT || status == MODEX_TOO_BIG);
    mdx_buffer_free(&segmented.bytes);
    return status;
}

/* The input is a binary segmented value. Its checksum is mended, and it travels in both forms. */
static void decode(struct mdx_span input)
{
    struct mdx_span message = input;
    struct mdx_span envelope;
    if (!mdx_read_span(&message, MDX_ENVELOPE, &envelope)) {
        REQUIRE(deliver(input, 1, false, message) == MODEX_CORRUPT);
        return;
    }
    size_t segment_size = mdx_max(mdx_load32(envelope.data) >> 8, 1);
    deliver(input, segment_size, false, message);
    struct mdx_buffer mended = exact_copy(input);
    struct mdx_buffer text = {0};
    mdx_store64(mended.data + MDX_ENVELOPE_CHECKSUM_AT,
                mdx_segmented_checksum(mended.data, message));
    mdx_base85_encode(&text, mdx_buffer_span(&mended));
    REQUIRE((deliver(mdx_buffer_span(&mended), segment_size, false, message) == MODEX_OK) ==
            (deliver(mdx_buffer_span(&text), segment_size, true, message) == MODEX_OK));
    mdx_buffer_free(&mended);
    mdx_buffer_free(&text);
}

static void round_trip(struct mdx_span choices)
{
    struct mdx_segment_label label = {SEQUENCE, SENDER, choose(&choices, 2)};
    size_t segment_size = choose(&choices, 256);
    size_t damage_at = choose(&choices, 1 << 16);
    uint8_t damage = (uint8_t)(choose(&choices, 255) + 1);
    struct mdx_span message = mdx_span(choices.data, mdx_min(choices.size, MESSAGE_MAX));
    struct mdx_buffer wire = {0};
    modex_status_t status = mdx_segmented_write(&wire, label, segment_size, message);
    REQUIRE(status == (segment_size ? MODEX_OK : MODEX_INVALID));
    if (status != MODEX_OK)
        return;
    REQUIRE(deliver(mdx_buffer_span(&wire), segment_size, label.text, message) == MODEX_OK);
    damage_at %= wire.size;
    REQUIRE(deliver(mdx_span(wire.data, damage_at), segment_size, label.text, message) != MODEX_OK);
    wire.data[damage_at] ^= damage;
    REQUIRE(deliver(mdx_buffer_span(&wire), segment_size, label.text, message) != MODEX_OK);
    mdx_buffer_free(&wire);
    REQUIRE(mdx_segmented_write(&EXHAUSTED, label, segment_size, message) == MODEX_NO_MEMORY);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_base85(mdx_span(data, size));
    decode(mdx_span(data, size));
    round_trip(mdx_span(data, size));
    return 0;
}
