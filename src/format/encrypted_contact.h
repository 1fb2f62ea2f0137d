/* Contact info as it lies in a file or a store, or crosses a socket: encrypted with MODEX_SECRET,
 * and marked with the job's size. */
#ifndef MDX_FORMAT_ENCRYPTED_CONTACT_H
#define MDX_FORMAT_ENCRYPTED_CONTACT_H

#include "base/buffer.h"

enum { MDX_CONTACT_NONCE = 24, MDX_CONTACT_OVERHEAD = 8 + MDX_CONTACT_NONCE + 16 };

struct mdx_contact_key {
    uint8_t bytes[32];
};

/* The empty secret gives a key that everyone knows. */
struct mdx_contact_key mdx_contact_key(struct mdx_span secret);

/* `nonce` must be random. */
MDX_MUST_USE modex_status_t mdx_contact_encrypt(struct mdx_buffer *out, struct mdx_span contact,
                                                int ranks, const struct mdx_contact_key *key,
                                                const uint8_t nonce[MDX_CONTACT_NONCE]);
/* Appends the contact info. Another key gives MODEX_DENIED, and another size MODEX_MISMATCH. */
MDX_MUST_USE modex_status_t mdx_contact_decrypt(struct mdx_span in, int ranks,
                                                const struct mdx_contact_key *key,
                                                struct mdx_buffer *contact);

#endif
