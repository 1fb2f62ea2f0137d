/* A segmented value is a message on its way through a launcher: an envelope and the bytes, in base
 * 85 where only text will do, cut into segments of one size. The envelope states that size, so the
 * reader never derives it, and it turns any damage into a named error. */
#ifndef MDX_FORMAT_SEGMENT_H
#define MDX_FORMAT_SEGMENT_H

#include "base/buffer.h"

enum { MDX_ENVELOPE = 24, MDX_ENVELOPE_CHECKSUM_AT = 16, MDX_SEGMENT_MAX = (1 << 24) - 1 };

/* What both sides know beforehand. */
struct mdx_segment_label {
    uint32_t sequence; /* tells this exchange from every other */
    uint32_t sender;
    bool text;
};

/* Appends the segmented value; segment i is its bytes from i * segment_size. */
MDX_MUST_USE modex_status_t mdx_segmented_write(struct mdx_buffer *out,
                                                struct mdx_segment_label label, size_t segment_size,
                                                struct mdx_span message);

/* Collects one segmented value. Set `label` and `message_max`, and zero the rest. */
struct mdx_segmented {
    struct mdx_segment_label label;
    uint64_t message_max;
    size_t received;     /* segments so far */
    size_t segment_size; /* 0 until the envelope is whole */
    uint64_t length;     /* of all segments together */
    struct mdx_buffer bytes;
};

/* How many segments are known to exist: one more than received, until the envelope is whole. */
size_t mdx_segmented_count(const struct mdx_segmented *segmented);
/* Takes the next segment. */
MDX_MUST_USE modex_status_t mdx_segmented_add(struct mdx_segmented *segmented,
                                              struct mdx_span segment);
/* Once, after the last segment. `message` borrows from the segmented value. */
MDX_MUST_USE modex_status_t mdx_segmented_open(struct mdx_segmented *segmented,
                                               struct mdx_span *message);

uint64_t mdx_segmented_checksum(const uint8_t envelope[MDX_ENVELOPE], struct mdx_span message);

#endif
