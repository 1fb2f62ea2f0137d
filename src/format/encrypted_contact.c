#include "format/encrypted_contact.h"

#include "base/error.h"

#include <sodium.h>

static const char magic[] = "MXP";
enum { VERSION = 2 };
enum { VERSION_AT = 3, RANKS_AT = 4, NONCE_AT = 8, BOX_AT = NONCE_AT + MDX_CONTACT_NONCE };

_Static_assert(MDX_CONTACT_NONCE == crypto_aead_xchacha20poly1305_ietf_NPUBBYTES &&
                   MDX_CONTACT_OVERHEAD == BOX_AT + crypto_aead_xchacha20poly1305_ietf_ABYTES,
               "the format follows the cipher");

struct mdx_contact_key mdx_contact_key(struct mdx_span secret)
{
    static const uint8_t purpose[] = "modex contact key";
    struct mdx_contact_key key;
    crypto_generichash(key.bytes, sizeof key.bytes, secret.data, secret.size, purpose,
                       sizeof purpose - 1);
    return key;
}

modex_status_t mdx_contact_encrypt(struct mdx_buffer *out, struct mdx_span contact, int ranks,
                                   const struct mdx_contact_key *key,
                                   const uint8_t nonce[MDX_CONTACT_NONCE])
{
    size_t size = MDX_CONTACT_OVERHEAD + contact.size;
    uint8_t *room = mdx_buffer_reserve(out, size);
    if (!room)
        return mdx_no_memory();
    memcpy(room, magic, sizeof magic);
    room[VERSION_AT] = VERSION;
    mdx_store32(room + RANKS_AT, (uint32_t)ranks);
    memcpy(room + NONCE_AT, nonce, MDX_CONTACT_NONCE);
    crypto_aead_xchacha20poly1305_ietf_encrypt(room + BOX_AT, NULL, contact.data, contact.size,
                                               room, NONCE_AT, NULL, nonce, key->bytes);
    out->size += size;
    return MODEX_OK;
}

modex_status_t mdx_contact_decrypt(struct mdx_span in, int ranks, const struct mdx_contact_key *key,
                                   struct mdx_buffer *contact)
{
    if (in.size < MDX_CONTACT_OVERHEAD || memcmp(in.data, magic, VERSION_AT) != 0)
        return mdx_fail(MODEX_CORRUPT, "what was found there is no contact info of modex");
    if (in.data[VERSION_AT] != VERSION)
        return mdx_fail(MODEX_UNSUPPORTED,
                        "the contact info has version %d, and this modex reads only %d",
                        in.data[VERSION_AT], VERSION);
    size_t size = in.size - MDX_CONTACT_OVERHEAD;
    uint8_t *room = mdx_buffer_reserve(contact, size + 1);
    if (!room)
        return mdx_no_memory();
    if (crypto_aead_xchacha20poly1305_ietf_decrypt(room, NULL, NULL, in.data + BOX_AT,
                                                   in.size - BOX_AT, in.data, NONCE_AT,
                                                   in.data + NONCE_AT, key->bytes) != 0)
        return mdx_fail(
            MODEX_DENIED,
            "the contact info is another job's: its rank 0 has a different MODEX_SECRET");
    if (mdx_load32(in.data + RANKS_AT) != (uint32_t)ranks)
        return mdx_fail(MODEX_MISMATCH,
                        "rank 0 is in a job of %u ranks, and this task in one of %d; two jobs "
                        "have met, or a task has the wrong size",
                        (unsigned)mdx_load32(in.data + RANKS_AT), ranks);
    contact->size += size;
    return MODEX_OK;
}
