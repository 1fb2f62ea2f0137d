#include "format/apinfo.h"
#include "format/posting.h"
#include "format/tcpstore.h"
#include "unit.h"

static const uint8_t nonce[MDX_POSTING_NONCE] = {1, 2, 3};

static struct mdx_buffer post(const char *contact, const char *secret)
{
    struct mdx_buffer out = {0};
    struct mdx_posting_key key = mdx_posting_key(mdx_text(secret));
    assert_ok(mdx_posting_write(&out, mdx_text(contact), &key, nonce));
    return out;
}

static modex_status_t open_posting(struct mdx_span posting, const char *secret,
                                   const char *expected)
{
    struct mdx_buffer found = {0};
    struct mdx_posting_key key = mdx_posting_key(mdx_text(secret));
    modex_status_t status = mdx_posting_open(posting, &key, &found);
    assert_span_is(mdx_buffer_span(&found), expected);
    mdx_buffer_free(&found);
    return status;
}

TEST(a_posting_hides_its_contact_from_other_secrets)
{
    struct mdx_buffer posting = post("the contact info", "one");
    struct mdx_span bytes = mdx_buffer_span(&posting);
    assert_int_equal(posting.size, MDX_POSTING_OVERHEAD + strlen("the contact info"));
    assert_null(memmem(posting.data, posting.size, "invit", 5));
    assert_ok(open_posting(bytes, "one", "the contact info"));
    assert_fails(open_posting(bytes, "two", ""), MODEX_DENIED, "another job's");
    assert_fails(open_posting(bytes, "", ""), MODEX_DENIED, "another job's");
    mdx_buffer_free(&posting);
}

TEST(a_torn_posting_is_not_taken_for_another_jobs)
{
    struct mdx_buffer posting = post("the contact info", "one");
    for (size_t at = 0; at < posting.size; at++) {
        assert_fails(open_posting(mdx_span(posting.data, at), "one", ""), MODEX_CORRUPT,
                     "no contact");
        posting.data[at] ^= 1;
        assert_false(mdx_posting_is_whole(mdx_buffer_span(&posting)));
        posting.data[at] ^= 1;
    }
    posting.data[3] = 2;
    mdx_store64(posting.data + MDX_POSTING_CHECKSUM_AT,
                mdx_posting_checksum(mdx_buffer_span(&posting)));
    assert_fails(open_posting(mdx_buffer_span(&posting), "one", ""), MODEX_UNSUPPORTED,
                 "version 2");
    mdx_buffer_free(&posting);
}

TEST(requests_to_the_store)
{
    static const char expected[] = "\0\xce\xf7\x85\x3c"
                                   "\1\1\0\0\0\0\0\0\0k\2\0\0\0\0\0\0\0vw"
                                   "\3\1\0\0\0\0\0\0\0k"
                                   "\4\1\0\0\0\0\0\0\0k\5\0\0\0\0\0\0\0"
                                   "\6\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0k"
                                   "\10\1\0\0\0\0\0\0\0k";
    struct mdx_buffer out = {0};
    mdx_store_validate(&out);
    mdx_store_set(&out, "k", mdx_text("vw"));
    mdx_store_get(&out, "k");
    mdx_store_add(&out, "k", 5);
    mdx_store_wait(&out, "k");
    mdx_store_delete(&out, "k");
    assert_span_equal(mdx_buffer_span(&out), mdx_span(expected, sizeof expected - 1));
    mdx_buffer_free(&out);
}

TEST(replies_of_the_store)
{
    static const char value[] = "\3\0\0\0\0\0\0\0abc";
    struct mdx_store_reply reply;
    for (size_t size = 0; size < sizeof value - 1; size++) {
        struct mdx_span part = mdx_span(value, size);
        assert_int_equal(mdx_store_step(&part, MDX_STORE_VALUE, 3, &reply), MDX_NEED_MORE);
        assert_int_equal(part.size, size);
    }
    struct mdx_span in = mdx_span(value, sizeof value);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 2, &reply), MDX_TOO_LONG);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_READY, 3, &reply), MDX_MALFORMED);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 3, &reply), MDX_MESSAGE);
    assert_span_is(reply.value, "abc");
    assert_int_equal(mdx_store_step(&in, MDX_STORE_READY, 3, &reply), MDX_MESSAGE);
    assert_int_equal(in.size, 0);

    in = mdx_text("\xff\xff\xff\xff\xff\xff\xff\xff");
    assert_int_equal(mdx_store_step(&in, MDX_STORE_VALUE, 3, &reply), MDX_TOO_LONG);
    assert_int_equal(mdx_store_step(&in, MDX_STORE_NUMBER, 3, &reply), MDX_MESSAGE);
    assert_true(reply.number == -1);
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
        cmocka_unit_test(a_posting_hides_its_contact_from_other_secrets),
        cmocka_unit_test(a_torn_posting_is_not_taken_for_another_jobs),
        cmocka_unit_test(requests_to_the_store),
        cmocka_unit_test(replies_of_the_store),
        cmocka_unit_test(the_apinfo_of_three_ranks_on_two_hosts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
