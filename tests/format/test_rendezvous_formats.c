#include "format/apinfo.h"
#include "format/encrypted_contact.h"
#include "format/tcpstore.h"
#include "unit.h"

static struct mdx_buffer encrypt_for_two(const char *contact, const char *secret)
{
    static const uint8_t nonce[MDX_CONTACT_NONCE] = {1, 2, 3};
    struct mdx_buffer out = {0};
    struct mdx_contact_key key = mdx_contact_key(mdx_text(secret));
    assert_ok(mdx_contact_encrypt(&out, mdx_text(contact), 2, &key, nonce));
    return out;
}

static modex_status_t decrypt(struct mdx_span in, int ranks, const char *secret,
                              const char *expected)
{
    struct mdx_buffer found = {0};
    struct mdx_contact_key key = mdx_contact_key(mdx_text(secret));
    modex_status_t status = mdx_contact_decrypt(in, ranks, &key, &found);
    assert_span_is(mdx_buffer_span(&found), expected);
    mdx_buffer_free(&found);
    return status;
}

TEST(contact_info_opens_only_for_its_own_job)
{
    struct mdx_buffer value = encrypt_for_two("the contact info", "one");
    struct mdx_span bytes = mdx_buffer_span(&value);
    assert_int_equal(value.size, MDX_CONTACT_OVERHEAD + strlen("the contact info"));
    assert_null(memmem(value.data, value.size, "contact", strlen("contact")));
    assert_ok(decrypt(bytes, 2, "one", "the contact info"));
    assert_fails(decrypt(bytes, 2, "two", ""), MODEX_DENIED, "another job's");
    assert_fails(decrypt(bytes, 2, "", ""), MODEX_DENIED, "another job's");
    assert_fails(decrypt(bytes, 3, "one", ""), MODEX_MISMATCH, "a job of 2 ranks");
    mdx_buffer_free(&value);
}

TEST(cut_or_changed_contact_info_gives_nothing)
{
    struct mdx_buffer value = encrypt_for_two("the contact info", "one");
    for (size_t at = 0; at < value.size; at++) {
        assert_int_not_equal(decrypt(mdx_span(value.data, at), 2, "one", ""), MODEX_OK);
        value.data[at] ^= 1;
        assert_int_not_equal(decrypt(mdx_buffer_span(&value), 2, "one", ""), MODEX_OK);
        value.data[at] ^= 1;
    }
    value.data[3] = 1;
    assert_fails(decrypt(mdx_buffer_span(&value), 2, "one", ""), MODEX_UNSUPPORTED, "version 1");
    mdx_buffer_free(&value);
}

TEST(requests_to_the_store)
{
    static const char expected[] = "\0\xce\xf7\x85\x3c"
                                   "\1\1\0\0\0\0\0\0\0k\2\0\0\0\0\0\0\0vw"
                                   "\3\1\0\0\0\0\0\0\0k"
                                   "\6\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0k";
    struct mdx_buffer out = {0};
    mdx_store_validate(&out);
    mdx_store_set(&out, "k", mdx_text("vw"));
    mdx_store_get(&out, "k");
    mdx_store_wait(&out, "k");
    assert_span_equal(mdx_buffer_span(&out), mdx_span(expected, sizeof expected - 1));
    mdx_buffer_free(&out);
}

TEST(replies_of_the_store)
{
    static const char value[] = "\3\0\0\0\0\0\0\0abc";
    struct mdx_span reply;
    for (size_t size = 0; size < sizeof value - 1; size++) {
        struct mdx_span part = mdx_span(value, size);
        assert_int_equal(mdx_store_step(&part, MDX_STORE_VALUE, 3, &reply), MDX_NEED_MORE);
        assert_int_equal(part.size, size);
    }
    struct mdx_span in = mdx_span(value, sizeof value);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 2, &reply), MDX_TOO_LONG);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_READY, 3, &reply), MDX_MALFORMED);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 3, &reply), MDX_MESSAGE);
    assert_span_is(reply, "abc");
    assert_int_equal(mdx_store_step(&in, MDX_STORE_READY, 3, &reply), MDX_MESSAGE);
    assert_int_equal(in.size, 0);

    in = mdx_text("\xff\xff\xff\xff\xff\xff\xff\xff");
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 3, &reply), MDX_TOO_LONG);
}

TEST(the_apinfo_of_three_ranks_on_two_hosts)
{
    /* As Slurm 22.05 writes it. */
    const uint64_t header[] = {1, 320, 52, 136, 0, 12, 136, 1, 12, 148, 3, 68, 184, 2, 48, 320, 0};
    struct mdx_apinfo info;
    assert_ok(mdx_apinfo_read(mdx_span(header, MDX_APINFO_FRONT), 320, &info));
    assert_int_equal(info.ranks, 3);
    assert_int_equal(info.hosts, 2);
    assert_fails(mdx_apinfo_read(mdx_span(header, MDX_APINFO_FRONT), 319, &info), MODEX_CORRUPT,
                 "version 1");
    assert_fails(mdx_apinfo_read(mdx_span(header, 100), 320, &info), MODEX_CORRUPT, "too short");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(contact_info_opens_only_for_its_own_job),
        cmocka_unit_test(cut_or_changed_contact_info_gives_nothing),
        cmocka_unit_test(requests_to_the_store),
        cmocka_unit_test(replies_of_the_store),
        cmocka_unit_test(the_apinfo_of_three_ranks_on_two_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
