#include "overlay/handshake.h"

#include "base/error.h"

#include <sodium.h>

_Static_assert(MDX_PROOF == crypto_auth_BYTES && MDX_TOKEN_LENGTH == crypto_auth_KEYBYTES,
               "the secret's digits are the key");

/* Only bytes, and so without padding. */
struct statement {
    char protocol[7];
    uint8_t step;
    struct mdx_endpoint dialled;
    uint8_t nonces[2][MDX_NONCE];
};

static struct statement statement_of(const struct mdx_handshake *handshake)
{
    struct statement statement = {"modex 1", (uint8_t)handshake->step, handshake->dialled, {{0}}};
    memcpy(statement.nonces, handshake->nonces, sizeof statement.nonces);
    return statement;
}

static size_t nonce_size(const struct mdx_handshake *handshake)
{
    return handshake->step == MDX_STEP_RESPONSE ? 0 : MDX_NONCE;
}

modex_status_t mdx_handshake_prepare(void)
{
    return sodium_init() < 0 ? mdx_fail(MODEX_SYSTEM, "libsodium cannot start") : MODEX_OK;
}

struct mdx_span mdx_handshake_speak(struct mdx_handshake *handshake,
                                    uint8_t room[MDX_HANDSHAKE_MAX])
{
    size_t size = nonce_size(handshake);
    if (size > 0) {
        randombytes_buf(handshake->nonces[handshake->step], size);
        memcpy(room, handshake->nonces[handshake->step], size);
    }
    struct statement statement = statement_of(handshake);
    crypto_auth(room + size, (const uint8_t *)&statement, sizeof statement,
                (const uint8_t *)handshake->identity->link_secret);
    handshake->step++;
    return mdx_span(room, size + MDX_PROOF);
}

enum mdx_step mdx_handshake_hear(struct mdx_handshake *handshake, struct mdx_span *in)
{
    size_t size = nonce_size(handshake);
    struct mdx_span heard;
    if (!mdx_read_span(in, size + MDX_PROOF, &heard))
        return MDX_NEED_MORE;
    if (size > 0)
        memcpy(handshake->nonces[handshake->step], heard.data, size);
    struct statement statement = statement_of(handshake);
    if (crypto_auth_verify(heard.data + size, (const uint8_t *)&statement, sizeof statement,
                           (const uint8_t *)handshake->identity->link_secret) != 0)
        return MDX_MALFORMED;
    handshake->step++;
    return MDX_MESSAGE;
}
