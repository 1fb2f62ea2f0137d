/* One TCP connection's bytes, without I/O: the handshake, and the encrypted records after it.
 *
 *   dialer ── hello: a nonce, and a MAC ──────────▶ listener
 *          ◀─ a nonce, its stream's header, records
 *          ── its stream's header, records ───────▶
 *
 * Both keys come from the job's secret, the hello and the listener's nonce. So a side has proved
 * that it holds the secret, and is no replay, once its first record opens. */
#ifndef MDX_OVERLAY_CIPHER_H
#define MDX_OVERLAY_CIPHER_H

#include "base/buffer.h"
#include "base/identity.h"

#include <sodium.h>

enum { MDX_HELLO_SIZE = 72, MDX_RECORD_MAX = 16384 };

/* As the hub that a hello is for: the contact info does not say which rank runs the root. */
#define MDX_ROOT_HUB UINT32_MAX

struct mdx_hello {
    uint64_t link;    /* random; the same in all of a link's connections */
    uint32_t hub;     /* the rank that runs the hub which is dialled */
    uint32_t attempt; /* counts the link's connections */
    bool is_lifeline;
};

/* These numbers are on the wire. */
enum { MDX_WANTS_ACK = 1, MDX_GOODBYE = 2 };

/* A piece of a link's stream of messages. */
struct mdx_record_head {
    uint64_t offset;       /* of its bytes in the stream */
    uint64_t acknowledged; /* bytes of the other direction */
    uint32_t size, flags;
};

/* All zero is a fresh one. */
struct mdx_cipher {
    enum { MDX_BEFORE_HELLO, MDX_AWAITING_NONCE, MDX_AWAITING_HEADER, MDX_IN_STREAM } stage;
    uint8_t hello[MDX_HELLO_SIZE];
    uint8_t receiving_key[crypto_secretstream_xchacha20poly1305_KEYBYTES];
    crypto_secretstream_xchacha20poly1305_state sending, receiving;
    bool has_head; /* whose body is still to come */
    struct mdx_record_head head;
};

/* Once, before any other call. */
MDX_MUST_USE modex_status_t mdx_cipher_prepare(void);

void mdx_cipher_write_hello(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                            struct mdx_hello hello, struct mdx_buffer *out);
/* The listener's first step. Nothing is to be sent to one whose hello is malformed. */
enum mdx_step mdx_cipher_read_hello(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                                    struct mdx_span *in, struct mdx_hello *hello);
/* After it, the listener may seal records. The dialer may once it has opened one. */
void mdx_cipher_answer(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                       struct mdx_buffer *out);

/* `bytes` has `head.size` of them, at most MDX_RECORD_MAX. */
void mdx_cipher_seal(struct mdx_cipher *cipher, struct mdx_record_head head, const uint8_t *bytes,
                     struct mdx_buffer *out);
/* Consumes what it can of the handshake and of one record. With MDX_MESSAGE, that is `cipher->head`
 * and `bytes`. The dialer's header is appended to `out` on the way. */
enum mdx_step mdx_cipher_open(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                              struct mdx_span *in, uint8_t bytes[MDX_RECORD_MAX],
                              struct mdx_buffer *out);

#endif
