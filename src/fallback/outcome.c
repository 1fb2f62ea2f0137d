#include "fallback/outcome.h"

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
        !mdx_fault_read(bundle->stored, 0, &fault))
        return mdx_fail(MODEX_CORRUPT, "it gives no cause");
    return status;
}

/* The earliest is the cause, and the others likely its effects. */
static bool blame_first(struct mdx_outcome *outcome, int hosts, enum mdx_kind kind)
{
    for (int host = 0; host < hosts; host++) {
        struct mdx_fault fault;
        if (outcome->bundles[host].tag.kind == kind &&
            mdx_fault_read(outcome->bundles[host].stored, 0, &fault) &&
            (outcome->kind != MDX_FAILED || mdx_fault_precedes(&fault, &outcome->fault))) {
            outcome->kind = MDX_FAILED;
            outcome->fault = fault;
            outcome->reporter = host;
        }
    }
    return outcome->kind == MDX_FAILED;
}

static bool find_failed_task(struct mdx_outcome *outcome, int hosts)
{
    for (int host = 0; host < hosts; host++) {
        struct mdx_fault fault;
        if (outcome->bundles[host].tag.kind == MDX_LEAVE &&
            mdx_fault_read(outcome->bundles[host].stored, 0, &fault) && fault.ending.known &&
            mdx_ending_status(fault.ending) != 0) {
            outcome->fault = fault;
            outcome->reporter = host;
            return true;
        }
    }
    return false;
}

static void check_agreement(struct mdx_outcome *outcome, const struct mdx_core *core)
{
    struct mdx_tag first = outcome->bundles[0].tag;
    uint64_t total = 0;
    for (int host = 0; outcome->kind != MDX_FAILED && host < core->layout.host_count; host++) {
        const struct mdx_bundle *bundle = &outcome->bundles[host];
        if (__builtin_add_overflow(total, bundle->unpacked_size, &total))
            total = UINT64_MAX;
        if (!mdx_tag_equal(bundle->tag, first))
            outcome->fault = mdx_mismatch_fault(core, mdx_layout_leader(&core->layout, host),
                                                bundle->tag, 0, first);
        else if (mdx_check_round_size(total, core->settings.round_max) != MODEX_OK)
            outcome->fault =
                mdx_fault(MODEX_TOO_BIG, first.door != MDX_DOOR_NATIVE, "%s", mdx_error());
        if (outcome->fault.status != MODEX_OK)
            outcome->kind = MDX_FAILED;
    }
}

static void decide(struct mdx_outcome *outcome, const struct mdx_core *core)
{
    const struct mdx_layout *layout = &core->layout;
    int left = 0;
    int pending = 0;
    for (int host = 0; host < layout->host_count; host++) {
        const struct mdx_bundle *bundle = &outcome->bundles[host];
        left += bundle->tag.kind == MDX_LEAVE;
        pending += bundle->tag.kind == MDX_PENDING;
        outcome->some_ready |= mdx_kind_is_round(bundle->tag.kind);
        if (bundle->tag.kind == MDX_PENDING && bundle->count > outcome->waited_ms)
            outcome->waited_ms = bundle->count;
    }
    bool someone_waits = outcome->some_ready || outcome->waited_ms > 0;
    if (blame_first(outcome, layout->host_count, MDX_FAULT) ||
        (someone_waits && blame_first(outcome, layout->host_count, MDX_LEAVE)))
        return;
    if (pending > 0)
        outcome->kind =
            find_failed_task(outcome, layout->host_count) ? MDX_TASK_FAILED : MDX_NOT_YET;
    else if (left > 0)
        outcome->kind = MDX_ALL_LEFT;
    else
        check_agreement(outcome, core);
}

modex_status_t mdx_outcome_decide(struct mdx_outcome *outcome, struct mdx_span gathered,
                                  const struct mdx_core *core, uint32_t number)
{
    const struct mdx_layout *layout = &core->layout;
    *outcome = (struct mdx_outcome){.kind = MDX_COMPLETE};
    outcome->bundles = calloc((size_t)layout->host_count, sizeof *outcome->bundles);
    if (!outcome->bundles)
        return mdx_no_memory();
    for (int host = 0; host < layout->host_count; host++) {
        modex_status_t status = read_bundle(&gathered, number, &outcome->bundles[host]);
        outcome->bundles[host].host = host;
        if (status != MODEX_OK) {
            mdx_error_prepend("the bundle from %s is refused: ",
                              mdx_layout_host_name(layout, host));
            return status;
        }
    }
    decide(outcome, core);
    return MODEX_OK;
}

void mdx_outcome_free(struct mdx_outcome *outcome)
{
    free(outcome->bundles);
    outcome->bundles = NULL;
}
