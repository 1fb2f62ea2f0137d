#include "hub/verdict.h"

#include "hub/round.h"

#include <stdio.h>
#include <stdlib.h>

static modex_status_t read_bundle(struct mdx_span *gathered, uint32_t number,
                                  struct mdx_bundle *bundle)
{
    uint64_t size;
    struct mdx_span bytes;
    if (!mdx_read64(gathered, &size) || size > gathered->size ||
        !mdx_read_span(gathered, (size_t)size, &bytes))
        return mdx_fail(MODEX_CORRUPT, "it is cut short");
    modex_status_t status = mdx_bundle_read(bytes, bundle);
    if (status == MODEX_OK && bundle->number != number)
        return mdx_fail(MODEX_CORRUPT, "it belongs to exchange %u, and this is %u", bundle->number,
                        number);
    if (status == MODEX_OK && bundle->tag.kind == MDX_FINALIZE && bundle->count > 0)
        return mdx_fail(MODEX_CORRUPT, "it is a finalize with cards");
    struct mdx_fault fault;
    if (status == MODEX_OK && (bundle->tag.kind == MDX_FAULT || bundle->tag.kind == MDX_LEAVE) &&
        !mdx_fault_read(bundle->stored, &fault))
        return mdx_fail(MODEX_CORRUPT, "it gives no cause");
    return status;
}

/* The earliest is the cause, and the others likely its effects. */
static bool blame_first(struct mdx_verdict *verdict, int hosts, enum mdx_kind kind)
{
    for (int host = 0; host < hosts; host++) {
        struct mdx_fault fault;
        if (verdict->bundles[host].tag.kind == kind &&
            mdx_fault_read(verdict->bundles[host].stored, &fault) &&
            (verdict->outcome != MDX_FAILED || fault.time_us < verdict->fault.time_us)) {
            verdict->outcome = MDX_FAILED;
            verdict->fault = fault;
            verdict->reporter = host;
        }
    }
    return verdict->outcome == MDX_FAILED;
}

/* Only the native door can report an error; ranks behind the others must be ended. */
static void check_agreement(struct mdx_verdict *verdict, const struct mdx_layout *layout,
                            uint64_t size_max)
{
    struct mdx_tag first = verdict->bundles[0].tag;
    modex_status_t status = MODEX_OK;
    uint64_t total = 0;
    bool foreign = false;
    for (int host = 0; status == MODEX_OK && host < layout->host_count; host++) {
        const struct mdx_bundle *bundle = &verdict->bundles[host];
        foreign |= bundle->tag.door != MDX_DOOR_NATIVE;
        if (__builtin_add_overflow(total, bundle->unpacked_size, &total))
            total = UINT64_MAX;
        status = mdx_tag_equal(bundle->tag, first)
                     ? mdx_round_check_size(total, size_max)
                     : mdx_round_mismatch(layout, mdx_layout_leader(layout, host), bundle->tag, 0,
                                          first);
    }
    if (status == MODEX_OK)
        return;
    verdict->outcome = MDX_FAILED;
    verdict->fault = (struct mdx_fault){.status = status, .exit_code = 1, .fatal = foreign};
    snprintf(verdict->fault.text, sizeof verdict->fault.text, "%s", mdx_error());
}

static void decide(struct mdx_verdict *verdict, const struct mdx_layout *layout, uint64_t size_max)
{
    int left = 0;
    int pending = 0;
    for (int host = 0; host < layout->host_count; host++) {
        const struct mdx_bundle *bundle = &verdict->bundles[host];
        left += bundle->tag.kind == MDX_LEAVE;
        pending += bundle->tag.kind == MDX_PENDING;
        verdict->some_ready |= mdx_kind_is_round(bundle->tag.kind);
        if (bundle->tag.kind == MDX_PENDING && bundle->count > verdict->waited_ms)
            verdict->waited_ms = bundle->count;
    }
    bool someone_waits = verdict->some_ready || verdict->waited_ms > 0;
    if (blame_first(verdict, layout->host_count, MDX_FAULT) ||
        (someone_waits && blame_first(verdict, layout->host_count, MDX_LEAVE)))
        return;
    if (pending > 0)
        verdict->outcome = MDX_NOT_YET;
    else if (left > 0)
        verdict->outcome = MDX_ALL_LEFT;
    else
        check_agreement(verdict, layout, size_max);
}

modex_status_t mdx_verdict_reach(struct mdx_verdict *verdict, struct mdx_span gathered,
                                 const struct mdx_layout *layout, uint32_t number,
                                 uint64_t size_max)
{
    *verdict = (struct mdx_verdict){.outcome = MDX_COMPLETE};
    verdict->bundles = calloc((size_t)layout->host_count, sizeof *verdict->bundles);
    if (!verdict->bundles)
        return mdx_no_memory();
    for (int host = 0; host < layout->host_count; host++) {
        modex_status_t status = read_bundle(&gathered, number, &verdict->bundles[host]);
        if (status != MODEX_OK)
            return mdx_fail(status, "the bundle from %s is refused: %s",
                            mdx_layout_where(layout, mdx_layout_leader(layout, host)), mdx_error());
    }
    decide(verdict, layout, size_max);
    return MODEX_OK;
}

void mdx_verdict_free(struct mdx_verdict *verdict)
{
    free(verdict->bundles);
    verdict->bundles = NULL;
}
