/* What the bootstraps without PMI read: the replies of torchrun's store, encrypted contact info
 * and apinfo. */
#include "format/apinfo.h"
#include "format/encrypted_contact.h"
#include "format/tcpstore.h"
#include "support.h"

enum { VALUE_MAX = 100, KINDS = MDX_STORE_READY + 1 };

static void check_incomplete(struct mdx_span whole, enum mdx_store_reply_kind kind)
{
    struct mdx_buffer copy = exact_copy(mdx_span(whole.data, whole.size - 1));
    struct mdx_span in = mdx_buffer_span(&copy);
    struct mdx_span reply;
    REQUIRE(mdx_store_step(&in, kind, VALUE_MAX, &reply) == MDX_NEED_MORE && in.size == copy.size);
    mdx_buffer_free(&copy);
}

/* A byte before each reply says what was asked. */
static void read_replies(struct mdx_span in)
{
    for (;;) {
        enum mdx_store_reply_kind kind = choose(&in, KINDS);
        struct mdx_span before = in;
        struct mdx_span reply;
        enum mdx_step step = mdx_store_step(&in, kind, VALUE_MAX, &reply);
        struct mdx_span whole = mdx_span(before.data, before.size - in.size);
        if (step != MDX_MESSAGE) {
            REQUIRE(whole.size == 0);
            REQUIRE(step != MDX_NEED_MORE || in.size < sizeof(int64_t) + VALUE_MAX);
            return;
        }
        REQUIRE(whole.size == (kind == MDX_STORE_READY ? 1 : sizeof(int64_t) + reply.size));
        REQUIRE(reply.size <= VALUE_MAX);
        REQUIRE(kind != MDX_STORE_VALUE || is_within(reply, whole));
        check_incomplete(whole, kind);
    }
}

static void read_forgery(struct mdx_span in, const struct mdx_contact_key *key)
{
    struct mdx_buffer found = {0};
    REQUIRE(mdx_contact_decrypt(in, 2, key, &found) != MODEX_OK && found.size == 0);
    mdx_buffer_free(&found);
}

static void round_trip(struct mdx_span contact, const struct mdx_contact_key *key)
{
    const uint8_t nonce[MDX_CONTACT_NONCE] = {0};
    struct mdx_buffer encrypted = {0};
    struct mdx_buffer found = {0};
    REQUIRE(mdx_contact_encrypt(&encrypted, contact, 2, key, nonce) == MODEX_OK);
    REQUIRE(mdx_contact_decrypt(mdx_buffer_span(&encrypted), 2, key, &found) == MODEX_OK);
    REQUIRE(mdx_equal(mdx_buffer_span(&found), contact));
    mdx_buffer_free(&encrypted);
    mdx_buffer_free(&found);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_span in = mdx_span(data, size);
    struct mdx_contact_key key = mdx_contact_key(in);
    struct mdx_apinfo info;
    read_replies(in);
    read_forgery(in, &key);
    round_trip(in, &key);
    if (mdx_apinfo_read(in, size, &info) == MODEX_OK)
        REQUIRE(info.ranks > 0 && info.hosts > 0 && (size_t)info.ranks < size);
    return 0;
}
