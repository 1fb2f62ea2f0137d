#include "format/segment.h"
#include "unit.h"

enum { SEQUENCE = 7, SENDER = 3, MESSAGE_MAX = 1 << 26 };

static struct mdx_segmented expect_segmented(bool text)
{
    return (struct mdx_segmented){.label = {SEQUENCE, SENDER, text}, .message_max = MESSAGE_MAX};
}

static struct mdx_span segment_of(const struct mdx_buffer *wire, size_t limit, size_t index)
{
    assert_true(index * limit < wire->size);
    return mdx_span(wire->data + index * limit, mdx_min(limit, wire->size - index * limit));
}

static void assert_round_trip(struct mdx_span message, size_t limit, bool text)
{
    struct mdx_segmented segmented = expect_segmented(text);
    struct mdx_buffer wire = {0};
    struct mdx_span got;
    assert_ok(mdx_segmented_write(&wire, segmented.label, limit, message));
    while (segmented.received < mdx_segmented_count(&segmented))
        assert_ok(mdx_segmented_add(&segmented, segment_of(&wire, limit, segmented.received)));
    assert_ok(mdx_segmented_open(&segmented, &got));
    assert_span_equal(got, message);
    mdx_buffer_free(&segmented.bytes);
    mdx_buffer_free(&wire);
}

TEST(every_size_round_trips_under_every_small_limit)
{
    struct mdx_buffer bytes = random_bytes(200);
    for (size_t limit = 1; limit <= 64; limit++) {
        for (size_t size = 0; size <= bytes.size; size++) {
            assert_round_trip(mdx_span(bytes.data, size), limit, true);
            assert_round_trip(mdx_span(bytes.data, size), limit, false);
        }
    }
    mdx_buffer_free(&bytes);
}

static void assert_round_trips_near(size_t edge, const uint8_t *bytes, size_t limit, bool text)
{
    size_t filling = (text ? edge * 4 / 5 : edge) - MDX_ENVELOPE;
    for (size_t size = filling - 2; size <= filling + 2; size++)
        assert_round_trip(mdx_span(bytes, size), limit, text);
}

TEST(sizes_around_each_boundary_round_trip_under_real_limits)
{
    static const size_t limits[] = {255, 673, 763, 955, 1022, 1023, 1024, 4035, 30000, 1 << 20};
    struct mdx_buffer bytes = random_bytes(3 << 20);
    for (size_t i = 0; i < MDX_COUNT(limits); i++) {
        for (size_t segments = 1; segments <= 3; segments++) {
            assert_round_trips_near(segments * limits[i], bytes.data, limits[i], true);
            assert_round_trips_near(segments * limits[i], bytes.data, limits[i], false);
        }
    }
    mdx_buffer_free(&bytes);
}

TEST(the_envelope_holds_limits_up_to_16_mib)
{
    struct mdx_segment_label label = {0};
    struct mdx_buffer bytes = {0};
    assert_fails(mdx_segmented_write(&bytes, label, 0, mdx_text("")), MODEX_INVALID, "0 bytes");
    assert_fails(mdx_segmented_write(&bytes, label, MDX_SEGMENT_MAX + 1, mdx_text("")),
                 MODEX_INVALID, "16777216 bytes");
    assert_fails(mdx_segmented_write(&bytes, label, 1, mdx_span("", (size_t)1 << 32)),
                 MODEX_TOO_BIG, "4 GiB");
    mdx_write_zeros(&bytes, MDX_SEGMENT_MAX);
    assert_round_trip(mdx_buffer_span(&bytes), MDX_SEGMENT_MAX, false);
    mdx_buffer_free(&bytes);
}

/* A segmented value of three full segments and a short one, to be damaged. */
enum { LIMIT = 40, SEGMENTS = 4 };
struct shipment {
    bool text;
    struct mdx_buffer wire;
    struct mdx_span segments[SEGMENTS];
    size_t count;
};

static struct shipment ship(uint32_t sequence, uint32_t sender, bool text)
{
    struct shipment shipment = {.text = text, .count = SEGMENTS};
    struct mdx_buffer message = random_bytes(text ? 90 : 120);
    assert_ok(mdx_segmented_write(&shipment.wire,
                                  (struct mdx_segment_label){sequence, sender, text}, LIMIT,
                                  mdx_buffer_span(&message)));
    for (size_t i = 0; i < SEGMENTS; i++)
        shipment.segments[i] = segment_of(&shipment.wire, LIMIT, i);
    mdx_buffer_free(&message);
    return shipment;
}

static modex_status_t receive(const struct shipment *shipment)
{
    struct mdx_segmented segmented = expect_segmented(shipment->text);
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK &&
           segmented.received < mdx_min(shipment->count, mdx_segmented_count(&segmented)))
        status = mdx_segmented_add(&segmented, shipment->segments[segmented.received]);
    struct mdx_span message;
    if (status == MODEX_OK)
        status = mdx_segmented_open(&segmented, &message);
    mdx_buffer_free(&segmented.bytes);
    return status;
}

static void in_both_forms(void (*check)(struct shipment *))
{
    for (int text = 0; text <= 1; text++) {
        struct shipment shipment = ship(SEQUENCE, SENDER, text);
        assert_ok(receive(&shipment));
        check(&shipment);
        mdx_buffer_free(&shipment.wire);
    }
}

static void cut_each_segment(struct shipment *good)
{
    for (size_t i = 0; i < SEGMENTS; i++) {
        for (struct shipment bad = *good; bad.segments[i].size-- > 0;) {
            /* A cut envelope is completed from the next segment, and looks changed. */
            bool in_envelope = i == 0 && bad.segments[i].size < (good->text ? 30 : 24);
            assert_fails(receive(&bad), MODEX_CORRUPT, in_envelope ? "segment" : "was cut");
        }
    }
}

TEST(a_cut_segment_is_named)
{
    in_both_forms(cut_each_segment);
}

static void change_each_bit(struct shipment *shipment)
{
    for (size_t bit = 0; bit < 8 * shipment->wire.size; bit++) {
        shipment->wire.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
        modex_status_t status = receive(shipment);
        if (bit / 8 < 20) /* the envelope's fields, which have sentences of their own */
            assert_true(status == MODEX_CORRUPT || status == MODEX_TOO_BIG);
        else
            assert_fails(status, MODEX_CORRUPT, "changed");
        shipment->wire.data[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
}

TEST(any_changed_bit_is_noticed)
{
    in_both_forms(change_each_bit);
}

static void lose_each_segment(struct shipment *shipment)
{
    while (shipment->count-- > 0) {
        char words[] = "segment ? is missing";
        *strchr(words, '?') = (char)('0' + shipment->count);
        assert_fails(receive(shipment), MODEX_CORRUPT, words);
    }
}

TEST(a_missing_segment_is_named)
{
    in_both_forms(lose_each_segment);
}

static void mix_with(const struct shipment *good, struct shipment other, const char *words)
{
    for (size_t i = 0; i < SEGMENTS; i++) {
        struct shipment bad = *good;
        bad.segments[i] = other.segments[i];
        assert_fails(receive(&bad), MODEX_CORRUPT, words);
    }
    mdx_buffer_free(&other.wire);
}

static void mix_with_other_values(struct shipment *good)
{
    mix_with(good, ship(SEQUENCE - 1, SENDER, good->text), "stale");
    mix_with(good, ship(SEQUENCE, SENDER + 1, good->text), "swapped");
}

TEST(a_segment_of_another_round_or_rank_is_named)
{
    in_both_forms(mix_with_other_values);
}

static void swap_each_pair(struct shipment *good)
{
    for (size_t i = 0; i < SEGMENTS; i++) {
        for (size_t j = 0; j < i; j++) {
            struct shipment bad = *good;
            bad.segments[i] = good->segments[j];
            bad.segments[j] = good->segments[i];
            assert_fails(receive(&bad), MODEX_CORRUPT, "swapped");
        }
    }
}

TEST(swapped_segments_are_named)
{
    in_both_forms(swap_each_pair);
}

TEST(a_huge_claim_is_refused_from_the_first_segment)
{
    struct shipment shipment = ship(SEQUENCE, SENDER, false);
    mdx_store32(shipment.wire.data + 12, MESSAGE_MAX + 1);
    shipment.count = 1;
    assert_fails(receive(&shipment), MODEX_TOO_BIG, "MODEX_ROUND_MAX");
    mdx_buffer_free(&shipment.wire);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_size_round_trips_under_every_small_limit),
        cmocka_unit_test(sizes_around_each_boundary_round_trip_under_real_limits),
        cmocka_unit_test(the_envelope_holds_limits_up_to_16_mib),
        cmocka_unit_test(a_cut_segment_is_named),
        cmocka_unit_test(any_changed_bit_is_noticed),
        cmocka_unit_test(a_missing_segment_is_named),
        cmocka_unit_test(a_segment_of_another_round_or_rank_is_named),
        cmocka_unit_test(swapped_segments_are_named),
        cmocka_unit_test(a_huge_claim_is_refused_from_the_first_segment),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
