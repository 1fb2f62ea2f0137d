/* A posting is contact info as it lies in a file or a store, or crosses a socket: encrypted with
 * the user's secret, and with a checksum that tells a torn read from the wrong secret. */
#ifndef MDX_FORMAT_POSTING_H
#define MDX_FORMAT_POSTING_H

#include "base/buffer.h"

enum {
    MDX_POSTING_CHECKSUM_AT = 8,
    MDX_POSTING_NONCE_AT = 16,
    MDX_POSTING_NONCE = 24,
    MDX_POSTING_OVERHEAD = MDX_POSTING_NONCE_AT + MDX_POSTING_NONCE + 16,
};

struct mdx_posting_key {
    uint8_t bytes[32];
};

/* The empty secret gives a key that everyone knows. */
struct mdx_posting_key mdx_posting_key(struct mdx_span secret);

/* `nonce` must be random. */
MDX_MUST_USE modex_status_t mdx_posting_write(struct mdx_buffer *out, struct mdx_span contact,
                                              const struct mdx_posting_key *key,
                                              const uint8_t nonce[MDX_POSTING_NONCE]);
/* Whether the bytes are one whole posting, of any version and under any key. */
bool mdx_posting_is_whole(struct mdx_span posting);
/* Appends the contact info. Another key gives MODEX_DENIED. */
MDX_MUST_USE modex_status_t mdx_posting_open(struct mdx_span posting,
                                             const struct mdx_posting_key *key,
                                             struct mdx_buffer *contact);

/* Of at least MDX_POSTING_OVERHEAD bytes. */
uint64_t mdx_posting_checksum(struct mdx_span posting);

#endif
