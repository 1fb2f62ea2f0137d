#include "format/posting.h"

#include "base/error.h"

#include <sodium.h>
#include <xxhash.h>

static const char magic[] = "MXP";
enum { VERSION = 1, VERSION_AT = 3, BOX_AT = MDX_POSTING_NONCE_AT + MDX_POSTING_NONCE };

_Static_assert(MDX_POSTING_NONCE == crypto_aead_xchacha20poly1305_ietf_NPUBBYTES &&
                   MDX_POSTING_OVERHEAD == BOX_AT + crypto_aead_xchacha20poly1305_ietf_ABYTES,
               "the format follows the cipher");

struct mdx_posting_key mdx_posting_key(struct mdx_span secret)
{
    static const uint8_t purpose[] = "modex posting key";
    struct mdx_posting_key key;
    crypto_generichash(key.bytes, sizeof key.bytes, secret.data, secret.size, purpose,
                       sizeof purpose - 1);
    return key;
}

uint64_t mdx_posting_checksum(struct mdx_span posting)
{
    return XXH3_64bits_withSeed(posting.data + MDX_POSTING_NONCE_AT,
                                posting.size - MDX_POSTING_NONCE_AT,
                                XXH3_64bits(posting.data, MDX_POSTING_CHECKSUM_AT));
}

modex_status_t mdx_posting_write(struct mdx_buffer *out, struct mdx_span contact,
                                 const struct mdx_posting_key *key,
                                 const uint8_t nonce[MDX_POSTING_NONCE])
{
    size_t size = MDX_POSTING_OVERHEAD + contact.size;
    uint8_t *posting = mdx_buffer_reserve(out, size);
    if (!posting)
        return mdx_no_memory();
    memset(posting, 0, MDX_POSTING_NONCE_AT);
    memcpy(posting, magic, sizeof magic);
    posting[VERSION_AT] = VERSION;
    memcpy(posting + MDX_POSTING_NONCE_AT, nonce, MDX_POSTING_NONCE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(posting + BOX_AT, NULL, contact.data, contact.size,
                                               posting, MDX_POSTING_CHECKSUM_AT, NULL, nonce,
                                               key->bytes);
    mdx_store64(posting + MDX_POSTING_CHECKSUM_AT, mdx_posting_checksum(mdx_span(posting, size)));
    out->size += size;
    return MODEX_OK;
}

bool mdx_posting_is_whole(struct mdx_span posting)
{
    return posting.size >= MDX_POSTING_OVERHEAD && memcmp(posting.data, magic, VERSION_AT) == 0 &&
           mdx_load64(posting.data + MDX_POSTING_CHECKSUM_AT) == mdx_posting_checksum(posting);
}

modex_status_t mdx_posting_open(struct mdx_span posting, const struct mdx_posting_key *key,
                                struct mdx_buffer *contact)
{
    if (!mdx_posting_is_whole(posting))
        return mdx_fail(MODEX_CORRUPT, "what was found there is no contact info of modex");
    if (posting.data[VERSION_AT] != VERSION)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "the contact info has version %d, and this modex reads only %d",
                        posting.data[VERSION_AT], VERSION);
    size_t size = posting.size - MDX_POSTING_OVERHEAD;
    uint8_t *room = mdx_buffer_reserve(contact, size + 1);
    if (!room)
        return mdx_no_memory();
    if (crypto_aead_xchacha20poly1305_ietf_decrypt(
            room, NULL, NULL, posting.data + BOX_AT, posting.size - BOX_AT, posting.data,
            MDX_POSTING_CHECKSUM_AT, posting.data + MDX_POSTING_NONCE_AT, key->bytes) != 0)
        return mdx_fail(
            MODEX_DENIED,
            "the contact info is another job's: its rank 0 has a different MODEX_SECRET");
    contact->size += size;
    return MODEX_OK;
}
