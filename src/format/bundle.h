/* A bundle is all that one host says in one round: tagged, compressed where that pays, and
 * checksummed. */
#ifndef MDX_FORMAT_BUNDLE_H
#define MDX_FORMAT_BUNDLE_H

#include "base/buffer.h"
#include "format/tag.h"

enum { MDX_BUNDLE_HEADER = 40, MDX_BUNDLE_CHECKSUM_AT = 32 };

struct mdx_bundle {
    struct mdx_tag tag;
    uint32_t number; /* counts the job's exchanges of bundles, from 0 */
    /* Records in a round. In MDX_PENDING, how long a round has been open there: 0 for none. */
    uint32_t count;
    uint64_t unpacked_size;
    bool compressed;
    struct mdx_span stored;
    int host; /* of the group, for messages; the transport sets it */
};

/* zstd's working memory, kept between rounds. All zero is a fresh one. */
struct mdx_codec {
    struct ZSTD_CCtx_s *packer;
    struct ZSTD_DCtx_s *unpacker;
};

void mdx_codec_free(struct mdx_codec *codec);

/* Appends a bundle with the tag, number and count of `head`. Only a round is compressed, and only
 * with a codec. */
MDX_MUST_USE modex_status_t mdx_bundle_write(struct mdx_buffer *out, const struct mdx_bundle *head,
                                             struct mdx_span payload, struct mdx_codec *codec);
/* As an entry of a message between hubs: behind the host of `head` and its length. */
MDX_MUST_USE modex_status_t mdx_bundle_write_entry(struct mdx_buffer *out,
                                                   const struct mdx_bundle *head,
                                                   struct mdx_span payload,
                                                   struct mdx_codec *codec);
/* Consumes one. */
MDX_MUST_USE modex_status_t mdx_bundle_read_entry(struct mdx_span *in, struct mdx_bundle *bundle);
/* Takes no memory, so the caller can check `unpacked_size` before it unpacks. */
MDX_MUST_USE modex_status_t mdx_bundle_read(struct mdx_span in, struct mdx_bundle *bundle);
/* Replaces the contents of `payload`. */
MDX_MUST_USE modex_status_t mdx_bundle_unpack(const struct mdx_bundle *bundle,
                                              struct mdx_codec *codec, struct mdx_buffer *payload);

/* Of a bundle of at least MDX_BUNDLE_HEADER bytes. */
uint64_t mdx_bundle_checksum(struct mdx_span bundle);

#endif
