#include "transport/verdict.h"

#include "core/puts.h"
#include "core/round.h"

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

static void check_agreement(struct mdx_verdict *verdict, const struct mdx_core *core)
{
    struct mdx_tag first = verdict->bundles[0].tag;
    uint64_t total = 0;
    for (int host = 0; verdict->outcome != MDX_FAILED && host < core->layout.host_count; host++) {
        const struct mdx_bundle *bundle = &verdict->bundles[host];
        if (__builtin_add_overflow(total, bundle->unpacked_size, &total))
            total = UINT64_MAX;
        if (!mdx_tag_equal(bundle->tag, first))
            verdict->fault = mdx_mismatch_fault(core, mdx_layout_leader(&core->layout, host),
                                                bundle->tag, 0, first);
        else if (mdx_check_round_size(total, core->settings.round_max) != MODEX_OK)
            verdict->fault =
                mdx_fault(MODEX_TOO_BIG, first.door != MDX_DOOR_NATIVE, "%s", mdx_error());
        if (verdict->fault.status != MODEX_OK)
            verdict->outcome = MDX_FAILED;
    }
}

static void decide(struct mdx_verdict *verdict, const struct mdx_core *core)
{
    const struct mdx_layout *layout = &core->layout;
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
        check_agreement(verdict, core);
}

modex_status_t mdx_verdict_reach(struct mdx_verdict *verdict, struct mdx_span gathered,
                                 const struct mdx_core *core, uint32_t number)
{
    const struct mdx_layout *layout = &core->layout;
    *verdict = (struct mdx_verdict){.outcome = MDX_COMPLETE};
    verdict->bundles = calloc((size_t)layout->host_count, sizeof *verdict->bundles);
    if (!verdict->bundles)
        return mdx_no_memory();
    for (int host = 0; host < layout->host_count; host++) {
        modex_status_t status = read_bundle(&gathered, number, &verdict->bundles[host]);
        verdict->bundles[host].host = host;
        if (status != MODEX_OK) {
            mdx_error_prepend("the bundle from %s is refused: ",
                              mdx_layout_host_name(layout, host));
            return status;
        }
    }
    decide(verdict, core);
    return MODEX_OK;
}

void mdx_verdict_free(struct mdx_verdict *verdict)
{
    free(verdict->bundles);
    verdict->bundles = NULL;
}
