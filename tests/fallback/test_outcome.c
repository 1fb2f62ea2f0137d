/* Bundles with good checksums that a hub must still refuse. */
#include "fallback/outcome.h"
#include "format/record.h"
#include "unit.h"

#include <stdlib.h>
#include <sys/resource.h>

enum { UNPACKED_SIZE_AT = 24, COUNT_AT = 20, CODEC_AT = 6 };

/* A bundle of one card whose header and zstd frame both claim that size. */
static modex_status_t judge(enum mdx_kind kind, uint64_t claim, struct mdx_outcome *outcome)
{
    struct mdx_buffer bundle = {0};
    struct mdx_buffer gathered = {0};
    struct mdx_buffer layout_bytes = {0};
    struct mdx_core core = {.settings.round_max = (uint64_t)4 << 30};
    assert_ok(mdx_layout_write_single(&layout_bytes, "0123456789abcdef", "n1", 1));
    assert_ok(mdx_layout_open(mdx_buffer_span(&layout_bytes), &core.layout));
    assert_ok(
        mdx_bundle_write(&bundle, &(struct mdx_bundle){.tag.kind = kind}, mdx_text(""), NULL));
    mdx_write(&bundle, mdx_text("\x28\xb5\x2f\xfd\xe0"));
    mdx_write64(&bundle, claim);
    mdx_write32(&bundle, MDX_RECORD_HEADER << 3 | 3);
    bundle.data[CODEC_AT] = 1;
    mdx_store32(bundle.data + COUNT_AT, 1);
    mdx_store64(bundle.data + UNPACKED_SIZE_AT, claim);
    mdx_store64(bundle.data + MDX_BUNDLE_CHECKSUM_AT,
                mdx_bundle_checksum(mdx_buffer_span(&bundle)));
    mdx_write64(&gathered, bundle.size);
    mdx_write(&gathered, mdx_buffer_span(&bundle));
    modex_status_t status = mdx_outcome_decide(outcome, mdx_buffer_span(&gathered), &core, 0);
    mdx_outcome_free(outcome);
    mdx_buffer_free(&bundle);
    mdx_buffer_free(&gathered);
    mdx_buffer_free(&layout_bytes);
    return status;
}

TEST(a_huge_claim_is_refused_before_memory_is_taken)
{
    struct mdx_outcome outcome;
    if (!getenv("MODEX_SANITIZED"))
        assert_int_equal(setrlimit(RLIMIT_AS, &(struct rlimit){64 << 20, 64 << 20}), 0);
    assert_ok(judge(MDX_ALLGATHER, (uint64_t)4 << 30, &outcome));
    assert_int_equal(outcome.kind, MDX_COMPLETE);
    assert_ok(judge(MDX_ALLGATHER, ((uint64_t)4 << 30) + 1, &outcome));
    assert_int_equal(outcome.kind, MDX_FAILED);
    assert_int_equal(outcome.fault.status, MODEX_TOO_BIG);
    assert_non_null(strstr(outcome.fault.text, "4294967297 bytes"));
}

TEST(a_finalize_has_no_cards)
{
    struct mdx_outcome outcome;
    assert_fails(judge(MDX_FINALIZE, MDX_RECORD_HEADER, &outcome), MODEX_CORRUPT, "finalize");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_huge_claim_is_refused_before_memory_is_taken),
        cmocka_unit_test(a_finalize_has_no_cards),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
