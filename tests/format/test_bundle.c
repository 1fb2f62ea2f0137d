/* Bundles, their tags and their faults. */
#include "format/bundle.h"
#include "format/fault.h"
#include "unit.h"

#include <signal.h>

enum { UNPACKED_SIZE_AT = 24 };
static const struct mdx_bundle head = {
    {MDX_BROADCAST, MDX_DOOR_PMI, 2, 3}, .number = 4, .count = 1};

static struct mdx_buffer zeros(size_t size)
{
    struct mdx_buffer bytes = {0};
    mdx_write_zeros(&bytes, size);
    return bytes;
}

/* Frees the payload. */
static struct mdx_buffer pack_and_check(struct mdx_bundle sent, struct mdx_buffer payload)
{
    struct mdx_codec codec = {0};
    struct mdx_buffer bytes = {0};
    struct mdx_buffer unpacked = random_bytes(5);
    struct mdx_bundle got;
    assert_ok(mdx_bundle_write(&bytes, &sent, mdx_buffer_span(&payload), &codec));
    assert_ok(mdx_bundle_read(mdx_buffer_span(&bytes), &got));
    assert_true(mdx_tag_equal(got.tag, sent.tag) && got.number == sent.number &&
                got.count == sent.count);
    assert_ok(mdx_bundle_unpack(&got, &codec, &unpacked));
    assert_span_equal(mdx_buffer_span(&unpacked), mdx_buffer_span(&payload));
    mdx_buffer_free(&unpacked);
    mdx_buffer_free(&payload);
    mdx_codec_free(&codec);
    return bytes;
}

static size_t stored_size(struct mdx_bundle sent, struct mdx_buffer payload)
{
    struct mdx_buffer bytes = pack_and_check(sent, payload);
    size_t size = bytes.size - MDX_BUNDLE_HEADER;
    mdx_buffer_free(&bytes);
    return size;
}

TEST(only_what_shrinks_is_compressed)
{
    for (size_t size = 16; size < 1 << 20; size += size < 200 ? 1 : size) {
        assert_int_equal(stored_size(head, random_bytes(size)), size);
        assert_int_equal(stored_size(head, zeros(size)) < size, size >= 128);
    }
}

TEST(a_long_fault_stays_readable)
{
    assert_int_equal(stored_size((struct mdx_bundle){.tag.kind = MDX_FAULT}, zeros(1000)), 1000);
}

TEST(any_cut_or_changed_bit_is_refused)
{
    struct mdx_buffer bytes = pack_and_check(head, zeros(1000));
    struct mdx_bundle got;
    for (size_t size = 0; size < bytes.size; size++)
        assert_int_equal(mdx_bundle_read(mdx_span(bytes.data, size), &got), MODEX_CORRUPT);
    for (size_t bit = 0; bit < 8 * bytes.size; bit++) {
        bytes.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        assert_int_equal(mdx_bundle_read(mdx_buffer_span(&bytes), &got),
                         bit / 8 == 3 ? MODEX_UNSUPPORTED : MODEX_CORRUPT);
        bytes.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    mdx_buffer_free(&bytes);
}

static modex_status_t read_claiming(struct mdx_buffer *bytes, uint64_t size, struct mdx_bundle *got)
{
    mdx_store64(bytes->data + UNPACKED_SIZE_AT, size);
    mdx_store64(bytes->data + MDX_BUNDLE_CHECKSUM_AT, mdx_bundle_checksum(mdx_buffer_span(bytes)));
    return mdx_bundle_read(mdx_buffer_span(bytes), got);
}

TEST(a_header_cannot_claim_another_size_than_its_payload)
{
    static const uint64_t claims[] = {999, 1001, (uint64_t)1 << 40, UINT64_MAX - 1, UINT64_MAX};
    struct mdx_buffer bundles[] = {pack_and_check(head, zeros(1000)),
                                   pack_and_check(head, random_bytes(1000))};
    for (size_t i = 0; i < MDX_COUNT(bundles); i++) {
        struct mdx_bundle got;
        assert_ok(read_claiming(&bundles[i], 1000, &got));
        for (size_t j = 0; j < MDX_COUNT(claims); j++)
            assert_fails(read_claiming(&bundles[i], claims[j], &got), MODEX_CORRUPT, "sizes");
        mdx_buffer_free(&bundles[i]);
    }
}

/* Header and zstd frame both state `claim`, but the frame's one block holds 1000 zeros. */
static modex_status_t unpack_claiming(uint64_t claim)
{
    struct mdx_buffer bytes = pack_and_check(head, zeros(1000));
    bytes.size = MDX_BUNDLE_HEADER;
    mdx_write(&bytes, mdx_text("\x28\xb5\x2f\xfd\xe0"));
    mdx_write64(&bytes, claim);
    mdx_write32(&bytes, 1000 << 3 | 3);
    struct mdx_bundle got;
    struct mdx_codec codec = {0};
    struct mdx_buffer payload = {0};
    assert_ok(read_claiming(&bytes, claim, &got));
    assert_int_equal(got.unpacked_size, claim);
    modex_status_t status = mdx_bundle_unpack(&got, &codec, &payload);
    assert_int_equal(payload.size, status == MODEX_OK ? claim : 0);
    mdx_codec_free(&codec);
    mdx_buffer_free(&payload);
    mdx_buffer_free(&bytes);
    return status;
}

TEST(a_lying_frame_shows_its_claim_and_then_fails_to_unpack)
{
    assert_ok(unpack_claiming(1000));
    assert_fails(unpack_claiming(999), MODEX_CORRUPT, "stated size");
    assert_fails(unpack_claiming(1 << 28), MODEX_CORRUPT, "stated size");
    assert_fails(unpack_claiming((uint64_t)1 << 63), MODEX_NO_MEMORY, "out of memory");
}

TEST(a_fault_round_trips_and_needs_its_whole_header)
{
    struct mdx_fault sent = mdx_abort_fault(-1, mdx_text("on purpose\n"));
    struct mdx_fault got;
    uint8_t room[MDX_FAULT_MAX];
    sent.job = 3, sent.rank = 2, sent.host = 1;
    sent.earliest_us = 700, sent.latest_us = 900;
    struct mdx_span bytes = mdx_fault_pack(&sent, 1000, room);
    for (size_t size = 0; size <= bytes.size; size++)
        assert_int_equal(mdx_fault_read(mdx_span(bytes.data, size), 5000, &got),
                         size >= MDX_FAULT_HEADER);
    assert_true(got.status == sent.status && got.exit_code == 255 && got.fatal);
    assert_true(got.kind == MDX_FAULT_RANK_ABORTED && got.ending.code == -1);
    assert_true(got.job == 3 && got.rank == 2 && got.host == 1);
    assert_true(got.earliest_us == 4700 && got.latest_us == 4900);
    assert_string_equal(got.text, "on purpose");
}

TEST(time_orders_two_faults_only_where_it_can)
{
    struct mdx_fault killed = {.kind = MDX_FAULT_RANK_ENDED, .ending.signal = SIGKILL};
    struct mdx_fault exited = {.kind = MDX_FAULT_RANK_ENDED, .ending.code = 1};
    killed.earliest_us = killed.latest_us = 20000;
    assert_true(mdx_fault_precedes(&killed, &exited) && !mdx_fault_precedes(&exited, &killed));
    killed.earliest_us = killed.latest_us = 200000;
    assert_true(mdx_fault_precedes(&exited, &killed) && !mdx_fault_precedes(&killed, &exited));
    killed.earliest_us = 0;
    assert_true(mdx_fault_precedes(&killed, &exited));
}

TEST(tags_have_names)
{
    assert_string_equal(mdx_tag_name((struct mdx_tag){.kind = MDX_FENCE}).text, "a fence");
    assert_string_equal(mdx_tag_name((struct mdx_tag){MDX_FENCE, MDX_DOOR_PMIX, 0, 0}).text,
                        "a PMIx fence");
    assert_string_equal(mdx_tag_name((struct mdx_tag){MDX_BROADCAST, MDX_DOOR_NATIVE, 1, 2}).text,
                        "a broadcast from rank 2 on handle 1");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_what_shrinks_is_compressed),
        cmocka_unit_test(a_long_fault_stays_readable),
        cmocka_unit_test(any_cut_or_changed_bit_is_refused),
        cmocka_unit_test(a_header_cannot_claim_another_size_than_its_payload),
        cmocka_unit_test(a_lying_frame_shows_its_claim_and_then_fails_to_unpack),
        cmocka_unit_test(a_fault_round_trips_and_needs_its_whole_header),
        cmocka_unit_test(time_orders_two_faults_only_where_it_can),
        cmocka_unit_test(tags_have_names),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
