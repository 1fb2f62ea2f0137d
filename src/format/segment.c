#include "format/segment.h"

#include "base/error.h"
#include "format/base85.h"

#include <inttypes.h>
#include <xxhash.h>

enum { VERSION = 1 };

static uint64_t encoded_length(struct mdx_segment_label label, uint64_t bytes)
{
    return label.text ? mdx_base85_length(bytes) : bytes;
}

uint64_t mdx_segmented_checksum(const uint8_t envelope[MDX_ENVELOPE], struct mdx_span message)
{
    return XXH3_64bits_withSeed(message.data, message.size,
                                XXH3_64bits(envelope, MDX_ENVELOPE_CHECKSUM_AT));
}

modex_status_t mdx_segmented_write(struct mdx_buffer *out, struct mdx_segment_label label,
                                   size_t segment_size, struct mdx_span message)
{
    if (segment_size == 0 || segment_size > MDX_SEGMENT_MAX)
        return mdx_fail(MODEX_INVALID, "a segment cannot have %zu bytes", segment_size);
    if (message.size > UINT32_MAX)
        return mdx_fail(MODEX_TOO_BIG, "one host cannot send 4 GiB or more in one round");
    uint8_t envelope[MDX_ENVELOPE];
    mdx_store32(envelope, VERSION | (uint32_t)segment_size << 8);
    mdx_store32(envelope + 4, label.sequence);
    mdx_store32(envelope + 8, label.sender);
    mdx_store32(envelope + 12, (uint32_t)message.size);
    mdx_store64(envelope + MDX_ENVELOPE_CHECKSUM_AT, mdx_segmented_checksum(envelope, message));
    /* The envelope is whole groups of base 85, so the two parts join into one text. */
    void (*append)(struct mdx_buffer *, struct mdx_span) =
        label.text ? mdx_base85_encode : mdx_write;
    append(out, mdx_span(envelope, sizeof envelope));
    append(out, message);
    return mdx_buffer_status(out);
}

size_t mdx_segmented_count(const struct mdx_segmented *segmented)
{
    if (segmented->segment_size == 0)
        return segmented->received + 1;
    return (size_t)((segmented->length + segmented->segment_size - 1) / segmented->segment_size);
}

static modex_status_t check_length(const struct mdx_segmented *segmented)
{
    uint64_t due = (uint64_t)segmented->received * segmented->segment_size;
    due = due < segmented->length ? due : segmented->length;
    if (segmented->bytes.size == due)
        return MODEX_OK;
    bool cut = segmented->bytes.size < due;
    return mdx_fail(MODEX_CORRUPT, "segment %zu %s by %" PRIu64 " bytes", segmented->received - 1,
                    cut ? "was cut or swapped: it is short" : "was changed or swapped: it is long",
                    cut ? due - segmented->bytes.size : segmented->bytes.size - due);
}

static modex_status_t check_envelope(struct mdx_segmented *segmented, const uint8_t *envelope)
{
    uint32_t segment_size = mdx_load32(envelope) >> 8;
    uint32_t sender = mdx_load32(envelope + 8);
    uint32_t size = mdx_load32(envelope + 12);
    if (envelope[0] != VERSION || segment_size == 0)
        return mdx_fail(MODEX_CORRUPT,
                        "its first segment was changed or swapped, or comes from a newer modex "
                        "(it reads as version %d, not %d)",
                        envelope[0], VERSION);
    if (mdx_load32(envelope + 4) != segmented->label.sequence)
        return mdx_fail(MODEX_CORRUPT, "its first segment is stale: it belongs to another round");
    if (sender != segmented->label.sender)
        return mdx_fail(MODEX_CORRUPT, "its first segment was swapped with that of rank %u",
                        sender);
    segmented->segment_size = segment_size;
    segmented->length = encoded_length(segmented->label, (uint64_t)MDX_ENVELOPE + size);
    /* A cut envelope is filled up from the next segment, so its size would be blamed wrongly. */
    modex_status_t status = check_length(segmented);
    if (status == MODEX_OK && size > segmented->message_max)
        return mdx_fail(MODEX_TOO_BIG,
                        "it claims %u bytes, more than the %" PRIu64 " that MODEX_ROUND_MAX allows",
                        size, segmented->message_max);
    return status;
}

static modex_status_t read_envelope(struct mdx_segmented *segmented, struct mdx_span front)
{
    if (!segmented->label.text)
        return check_envelope(segmented, front.data);
    struct mdx_buffer envelope = {0};
    modex_status_t status = mdx_base85_decode(&envelope, front);
    if (status == MODEX_OK)
        status = check_envelope(segmented, envelope.data);
    else if (status == MODEX_CORRUPT)
        mdx_error_prepend("its first segment was changed: ");
    mdx_buffer_free(&envelope);
    return status;
}

modex_status_t mdx_segmented_add(struct mdx_segmented *segmented, struct mdx_span segment)
{
    if (segment.size == 0)
        return mdx_fail(MODEX_CORRUPT, "segment %zu was cut to nothing", segmented->received);
    mdx_write(&segmented->bytes, segment);
    segmented->received++;
    modex_status_t status = mdx_buffer_status(&segmented->bytes);
    if (status != MODEX_OK)
        return status;
    if (segmented->segment_size > 0)
        return check_length(segmented);
    struct mdx_span all = mdx_buffer_span(&segmented->bytes);
    struct mdx_span front;
    if (!mdx_read_span(&all, (size_t)encoded_length(segmented->label, MDX_ENVELOPE), &front))
        return MODEX_OK;
    return read_envelope(segmented, front);
}

static modex_status_t decode_in_place(struct mdx_buffer *bytes)
{
    struct mdx_buffer decoded = {0};
    modex_status_t status = mdx_base85_decode(&decoded, mdx_buffer_span(bytes));
    mdx_buffer_free(bytes);
    *bytes = decoded;
    if (status == MODEX_CORRUPT)
        mdx_error_prepend("a segment was changed: ");
    return status;
}

modex_status_t mdx_segmented_open(struct mdx_segmented *segmented, struct mdx_span *message)
{
    if (segmented->received != mdx_segmented_count(segmented))
        return mdx_fail(MODEX_CORRUPT, "segment %zu is missing", segmented->received);
    modex_status_t status = segmented->label.text ? decode_in_place(&segmented->bytes) : MODEX_OK;
    if (status != MODEX_OK)
        return status;
    struct mdx_span rest = mdx_buffer_span(&segmented->bytes);
    struct mdx_span envelope;
    if (!mdx_read_span(&rest, MDX_ENVELOPE, &envelope) ||
        mdx_load64(envelope.data + MDX_ENVELOPE_CHECKSUM_AT) !=
            mdx_segmented_checksum(envelope.data, rest))
        return mdx_fail(MODEX_CORRUPT,
                        "its checksum is wrong: a segment was changed, stale or swapped");
    *message = rest;
    return MODEX_OK;
}
