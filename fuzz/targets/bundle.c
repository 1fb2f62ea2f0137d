/* Bundles, and the records and faults in them. */
#include "format/bundle.h"
#include "format/fault.h"
#include "format/record.h"
#include "support.h"

/* As a hub's MODEX_ROUND_MAX does, this stops a bundle before it is unpacked. */
enum { UNPACKED_MAX = 1 << 20 };
/* A text that fills its room is cut anew, and marked, each time that it is read. */
enum { CUT_MARGIN = 8 };

static void check_fault(struct mdx_span bytes)
{
    struct mdx_fault fault;
    struct mdx_fault again;
    if (!mdx_fault_read(bytes, 0, &fault))
        return;
    REQUIRE(fault.status != MODEX_OK && memchr(fault.text, '\0', sizeof fault.text));
    for (const char *at = fault.text; *at; at++)
        REQUIRE((unsigned char)*at >= ' ' && *at != 0x7f);
    uint8_t room[MDX_FAULT_MAX];
    REQUIRE(mdx_fault_read(mdx_fault_pack(&fault, 0, room), 0, &again));
    REQUIRE(again.status == fault.status && again.exit_code == fault.exit_code &&
            again.fatal == fault.fatal && again.kind == fault.kind &&
            again.earliest_us == fault.earliest_us);
    REQUIRE(strncmp(again.text, fault.text, sizeof fault.text - CUT_MARGIN) == 0);
}

static void check_records(struct mdx_span run, enum mdx_kind kind)
{
    struct mdx_record record;
    for (size_t before = 0, at = 0; mdx_record_read(run, kind, &at, &record); before = at) {
        REQUIRE(at > before && at <= run.size && at % MDX_WORD == 0);
        REQUIRE(is_within(record.card, run) && is_within(record.key, run));
    }
}

static void decode(struct mdx_span bytes, struct mdx_codec *codec)
{
    struct mdx_bundle bundle;
    if (mdx_bundle_read(bytes, &bundle) != MODEX_OK || bundle.unpacked_size > UNPACKED_MAX)
        return;
    REQUIRE(is_within(bundle.stored, bytes) && mdx_tag_name(bundle.tag).text[0] != '\0');
    struct mdx_buffer payload = {0};
    modex_status_t status = mdx_bundle_unpack(&bundle, codec, &payload);
    REQUIRE(status == MODEX_OK ? payload.size == bundle.unpacked_size
                               : status == MODEX_CORRUPT && payload.size == 0);
    struct mdx_buffer exact = exact_copy(mdx_buffer_span(&payload));
    if (bundle.tag.kind == MDX_FAULT)
        check_fault(mdx_buffer_span(&exact));
    else
        check_records(mdx_buffer_span(&exact), bundle.tag.kind);
    REQUIRE(mdx_bundle_unpack(&bundle, codec, &EXHAUSTED) == MODEX_NO_MEMORY);
    mdx_buffer_free(&exact);
    mdx_buffer_free(&payload);
}

static void decode_mended(struct mdx_span input, struct mdx_codec *codec)
{
    if (input.size < MDX_BUNDLE_HEADER)
        return;
    struct mdx_buffer mended = exact_copy(input);
    mdx_store64(mended.data + MDX_BUNDLE_CHECKSUM_AT, mdx_bundle_checksum(input));
    decode(mdx_buffer_span(&mended), codec);
    mdx_buffer_free(&mended);
}

static struct mdx_bundle choose_head(struct mdx_span *choices)
{
    struct mdx_bundle head = {.tag.kind =
                                  (enum mdx_kind)(MDX_FENCE + choose(choices, MDX_PENDING))};
    head.tag.door = (enum mdx_door)choose(choices, MDX_DOOR_COUNT);
    head.tag.handle = choose(choices, 256);
    head.tag.root = choose(choices, 256);
    head.number = choose(choices, (uint64_t)1 << 32);
    return head;
}

static void round_trip(struct mdx_span choices, struct mdx_codec *codec)
{
    struct mdx_bundle head = choose_head(&choices);
    size_t damage_at = choose(&choices, 1 << 16);
    struct mdx_span payload = choices;
    head.count = (uint32_t)(payload.size / MDX_RECORD_HEADER);
    payload.size = head.count ? payload.size : 0;

    struct mdx_buffer out = {0};
    struct mdx_buffer unpacked = {0};
    struct mdx_bundle bundle;
    REQUIRE(mdx_bundle_write(&out, &head, payload, codec) == MODEX_OK);
    REQUIRE(out.size <= MDX_BUNDLE_HEADER + payload.size);
    REQUIRE(mdx_bundle_read(mdx_buffer_span(&out), &bundle) == MODEX_OK);
    REQUIRE(mdx_tag_equal(bundle.tag, head.tag) && bundle.number == head.number &&
            bundle.count == head.count);
    REQUIRE(mdx_bundle_unpack(&bundle, codec, &unpacked) == MODEX_OK);
    REQUIRE(mdx_equal(mdx_buffer_span(&unpacked), payload));
    out.data[damage_at % out.size] ^= 1;
    REQUIRE(mdx_bundle_read(mdx_buffer_span(&out), &bundle) != MODEX_OK);
    REQUIRE(mdx_bundle_write(&EXHAUSTED, &head, payload, codec) == MODEX_NO_MEMORY);
    mdx_buffer_free(&out);
    mdx_buffer_free(&unpacked);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_span input = mdx_span(data, size);
    struct mdx_codec codec = {0};
    check_fault(input);
    decode(input, &codec);
    decode_mended(input, &codec);
    round_trip(input, &codec);
    mdx_codec_free(&codec);
    return 0;
}
