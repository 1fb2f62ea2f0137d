/* A record is one card with its rank and topic. The same bytes run from a rank to its hub, inside
 * a bundle and inside the table, so unpacking a bundle needs no conversion. */
#ifndef MDX_FORMAT_RECORD_H
#define MDX_FORMAT_RECORD_H

#include "base/buffer.h"
#include "base/dict.h"
#include "format/tag.h"

enum { MDX_WORD = 8, MDX_RECORD_HEADER = 16, MDX_RECORD_LINK_AT = 12, MDX_SCOPE_SHIFT = 30 };

enum mdx_scope {
    MDX_EVERYWHERE = 0,
    MDX_THIS_HOST = 1,
    MDX_WITHHELD = 2, /* what other hosts get in place of a card for one host */
};

struct mdx_record {
    uint32_t rank;
    uint32_t destination; /* in an all-to-all; else 0 */
    struct mdx_span key;  /* in a fence; else empty */
    struct mdx_span card;
    enum mdx_scope scope;
    uint32_t link; /* in a table: the word offset of the bucket's next record */
};

/* A run of records being written. All zero is an empty one. */
struct mdx_records {
    struct mdx_buffer bytes;
    uint32_t count;
    /* Word offsets by hash. Ranks mostly use the same few keys, which are then stored once. */
    uint32_t recent_keys[64];
};

/* `topic` as it goes on the wire. */
void mdx_record_header(const struct mdx_record *record, uint32_t topic,
                       uint8_t header[MDX_RECORD_HEADER]);
/* The caller has checked the record against the stated limits. */
void mdx_records_add(struct mdx_records *records, const struct mdx_record *record);
/* One record per entry; an entry's flag means MDX_THIS_HOST. */
void mdx_records_add_all(struct mdx_records *records, uint32_t rank, const struct mdx_dict *cards);
void mdx_records_clear(struct mdx_records *records);

static inline size_t mdx_pad(size_t size)
{
    return (size + MDX_WORD - 1) / MDX_WORD * MDX_WORD;
}

/* For mdx_record_read. A key of the record's own lies at `*end`, which moves past it. */
MDX_MUST_USE bool mdx_record_find_key(struct mdx_span run, size_t record_at, uint32_t topic,
                                      size_t *end, struct mdx_span *key);

/* Reads the record at `*offset` of `run` and moves the offset past it. Inline, since every get
 * runs it. */
MDX_MUST_USE static inline bool mdx_record_read(struct mdx_span run, enum mdx_kind kind,
                                                size_t *offset, struct mdx_record *record)
{
    if (*offset > run.size || run.size - *offset < MDX_RECORD_HEADER)
        return false;
    const uint8_t *header = run.data + *offset;
    uint32_t size = mdx_load32(header + 4) & ((1U << MDX_SCOPE_SHIFT) - 1);
    uint32_t scope = mdx_load32(header + 4) >> MDX_SCOPE_SHIFT;
    uint32_t topic = mdx_load32(header + 8);
    size_t end = *offset + MDX_RECORD_HEADER + mdx_pad(size);
    if (size > MODEX_CARD_MAX || end > run.size ||
        scope > (kind == MDX_FENCE ? MDX_WITHHELD : MDX_EVERYWHERE))
        return false;
    struct mdx_span key = {0};
    if (kind == MDX_FENCE ? !mdx_record_find_key(run, *offset, topic, &end, &key)
                          : kind != MDX_ALLTOALL && topic != 0)
        return false;
    *record = (struct mdx_record){.rank = mdx_load32(header),
                                  .key = key,
                                  .destination = kind == MDX_ALLTOALL ? topic : 0,
                                  .scope = (enum mdx_scope)scope,
                                  .card = mdx_span(header + MDX_RECORD_HEADER, size),
                                  .link = mdx_load32(header + MDX_RECORD_LINK_AT)};
    *offset = end;
    return true;
}

#endif
