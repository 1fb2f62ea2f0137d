#include "overlay/cipher.h"

#include "base/error.h"

enum {
    KEY = crypto_secretstream_xchacha20poly1305_KEYBYTES,
    HEADER = crypto_secretstream_xchacha20poly1305_HEADERBYTES,
    OVERHEAD = crypto_secretstream_xchacha20poly1305_ABYTES,
    NONCE = 16,
    HEAD = 24,
};

enum { LINK_AT = 4, HUB_AT = 12, ATTEMPT_AT = 16, LIFELINE_AT = 20, NONCE_AT = 24, MAC_AT = 40 };
static const uint8_t magic[LINK_AT] = {'M', 'X', 'L', 2};

_Static_assert(MDX_TOKEN_LENGTH == crypto_auth_KEYBYTES &&
                   MAC_AT + crypto_auth_BYTES == MDX_HELLO_SIZE,
               "the secret's digits are the key of the hello's MAC");

modex_status_t mdx_cipher_prepare(void)
{
    return sodium_init() < 0 ? mdx_fail(MODEX_SYSTEM, "libsodium cannot start") : MODEX_OK;
}

void mdx_cipher_write_hello(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                            struct mdx_hello hello, struct mdx_buffer *out)
{
    uint8_t *bytes = cipher->hello;
    memcpy(bytes, magic, sizeof magic);
    mdx_store64(bytes + LINK_AT, hello.link);
    mdx_store32(bytes + HUB_AT, hello.hub);
    mdx_store32(bytes + ATTEMPT_AT, hello.attempt);
    mdx_store32(bytes + LIFELINE_AT, hello.is_lifeline);
    randombytes_buf(bytes + NONCE_AT, NONCE);
    crypto_auth(bytes + MAC_AT, bytes, MAC_AT, (const uint8_t *)identity->link_secret);
    mdx_write(out, mdx_span(bytes, MDX_HELLO_SIZE));
    cipher->stage = MDX_AWAITING_NONCE;
}

enum mdx_step mdx_cipher_read_hello(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                                    struct mdx_span *in, struct mdx_hello *hello)
{
    struct mdx_span bytes;
    if (!mdx_read_span(in, MDX_HELLO_SIZE, &bytes))
        return MDX_NEED_MORE;
    if (memcmp(bytes.data, magic, sizeof magic) != 0 ||
        crypto_auth_verify(bytes.data + MAC_AT, bytes.data, MAC_AT,
                           (const uint8_t *)identity->link_secret) != 0)
        return MDX_MALFORMED;
    memcpy(cipher->hello, bytes.data, bytes.size);
    *hello = (struct mdx_hello){mdx_load64(bytes.data + LINK_AT), mdx_load32(bytes.data + HUB_AT),
                                mdx_load32(bytes.data + ATTEMPT_AT),
                                mdx_load32(bytes.data + LIFELINE_AT) != 0};
    return MDX_MESSAGE;
}

/* The first key is for what the dialer sends. */
static void start_sending(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                          const uint8_t nonce[NONCE], bool is_dialer, struct mdx_buffer *out)
{
    uint8_t transcript[MDX_HELLO_SIZE + NONCE];
    uint8_t keys[2][KEY];
    uint8_t header[HEADER];
    memcpy(transcript, cipher->hello, MDX_HELLO_SIZE);
    memcpy(transcript + MDX_HELLO_SIZE, nonce, NONCE);
    crypto_generichash((uint8_t *)keys, sizeof keys, transcript, sizeof transcript,
                       (const uint8_t *)identity->link_secret, MDX_TOKEN_LENGTH);
    crypto_secretstream_xchacha20poly1305_init_push(&cipher->sending, header, keys[!is_dialer]);
    memcpy(cipher->receiving_key, keys[is_dialer], KEY);
    mdx_write(out, mdx_span(header, sizeof header));
    cipher->stage = MDX_AWAITING_HEADER;
}

void mdx_cipher_answer(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                       struct mdx_buffer *out)
{
    uint8_t nonce[NONCE];
    randombytes_buf(nonce, sizeof nonce);
    mdx_write(out, mdx_span(nonce, sizeof nonce));
    start_sending(cipher, identity, nonce, false, out);
}

static void push(struct mdx_cipher *cipher, const uint8_t *bytes, size_t size,
                 struct mdx_buffer *out)
{
    uint8_t *room = mdx_buffer_reserve(out, size + OVERHEAD);
    if (!room)
        return;
    crypto_secretstream_xchacha20poly1305_push(&cipher->sending, room, NULL, bytes, size, NULL, 0,
                                               0);
    out->size += size + OVERHEAD;
}

/* The head is sealed by itself: a damaged length would make the receiver wait for ever. */
void mdx_cipher_seal(struct mdx_cipher *cipher, struct mdx_record_head head, const uint8_t *bytes,
                     struct mdx_buffer *out)
{
    uint8_t plain[HEAD];
    mdx_store64(plain, head.offset);
    mdx_store64(plain + 8, head.acknowledged);
    mdx_store32(plain + 16, head.size);
    mdx_store32(plain + 20, head.flags);
    push(cipher, plain, sizeof plain, out);
    if (head.size > 0)
        push(cipher, bytes, head.size, out);
}

static enum mdx_step pull(struct mdx_cipher *cipher, struct mdx_span *in, uint8_t *bytes,
                          size_t size)
{
    struct mdx_span sealed;
    if (!mdx_read_span(in, size + OVERHEAD, &sealed))
        return MDX_NEED_MORE;
    return crypto_secretstream_xchacha20poly1305_pull(&cipher->receiving, bytes, NULL, NULL,
                                                      sealed.data, sealed.size, NULL, 0) == 0
               ? MDX_MESSAGE
               : MDX_MALFORMED;
}

enum mdx_step mdx_cipher_open(struct mdx_cipher *cipher, const struct mdx_identity *identity,
                              struct mdx_span *in, uint8_t bytes[MDX_RECORD_MAX],
                              struct mdx_buffer *out)
{
    struct mdx_span field;
    if (cipher->stage == MDX_AWAITING_NONCE && mdx_read_span(in, NONCE, &field))
        start_sending(cipher, identity, field.data, true, out);
    if (cipher->stage == MDX_AWAITING_HEADER && mdx_read_span(in, HEADER, &field) &&
        crypto_secretstream_xchacha20poly1305_init_pull(&cipher->receiving, field.data,
                                                        cipher->receiving_key) == 0)
        cipher->stage = MDX_IN_STREAM;
    if (cipher->stage != MDX_IN_STREAM)
        return MDX_NEED_MORE;
    if (!cipher->has_head) {
        enum mdx_step step = pull(cipher, in, bytes, HEAD);
        if (step != MDX_MESSAGE)
            return step;
        cipher->head = (struct mdx_record_head){mdx_load64(bytes), mdx_load64(bytes + 8),
                                                mdx_load32(bytes + 16), mdx_load32(bytes + 20)};
    }
    if (cipher->head.size > MDX_RECORD_MAX)
        return MDX_MALFORMED;
    enum mdx_step step =
        cipher->head.size ? pull(cipher, in, bytes, cipher->head.size) : MDX_MESSAGE;
    cipher->has_head = step == MDX_NEED_MORE;
    return step;
}
