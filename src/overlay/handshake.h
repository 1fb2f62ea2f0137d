/* How two hubs show each other that they hold the job's secret, without sending it. No I/O.
 *
 *   dialer ── hello: its nonce, proof ──▶ listener
 *          ◀─ challenge: its nonce, proof
 *          ── response: proof ──▶
 *
 * Each proof is a MAC over its step, the endpoint that was dialled and the nonces so far. */
#ifndef MDX_OVERLAY_HANDSHAKE_H
#define MDX_OVERLAY_HANDSHAKE_H

#include "format/contact.h"

enum { MDX_NONCE = 16, MDX_PROOF = 32, MDX_HANDSHAKE_MAX = MDX_NONCE + MDX_PROOF };

enum mdx_handshake_step { MDX_STEP_HELLO, MDX_STEP_CHALLENGE, MDX_STEP_RESPONSE, MDX_STEP_DONE };

/* Set the first two, and zero the rest. */
struct mdx_handshake {
    const struct mdx_identity *identity;
    struct mdx_endpoint dialled;
    enum mdx_handshake_step step; /* the next one, whoever's it is */
    uint8_t nonces[2][MDX_NONCE];
};

/* Once, before any other call. */
MDX_MUST_USE modex_status_t mdx_handshake_prepare(void);
/* Takes our next step. The result lies in `room`. */
struct mdx_span mdx_handshake_speak(struct mdx_handshake *handshake,
                                    uint8_t room[MDX_HANDSHAKE_MAX]);
/* Consumes the other side's whole step, or nothing. */
enum mdx_step mdx_handshake_hear(struct mdx_handshake *handshake, struct mdx_span *in);

#endif
