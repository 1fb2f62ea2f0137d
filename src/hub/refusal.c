#include "hub/refusal.h"

#include "base/notice.h"
#include "hub/progress.h"
#include "hub/state.h"

#include <xxhash.h>

/* Each rank of the host is likely to ask for the same. */
static void say_once(struct mdx_hub *hub, struct mdx_span why)
{
    uint64_t bit = UINT64_C(1) << XXH3_64bits(why.data, why.size) % 64;
    if (!(hub->refusals_said & bit))
        mdx_notice(mdx_fault(MODEX_UNSUPPORTED, false, "on %s, %.*s", mdx_hub_host(hub),
                             MDX_SPAN_ARGS(why))
                       .text);
    hub->refusals_said |= bit;
}

void mdx_door_explain(struct mdx_hub *hub, const struct mdx_request *ask, modex_status_t status,
                      struct mdx_span why)
{
    if (status != MODEX_OK && ask->kind == MDX_SPAWN)
        mdx_notice(mdx_fault(status, false, "%s cannot spawn: %.*s",
                             mdx_name_process(&hub->core, ask->process).text, MDX_SPAN_ARGS(why))
                       .text);
    else if (status == MODEX_UNSUPPORTED)
        say_once(hub, why);
}

modex_status_t mdx_door_find_group(struct mdx_hub *hub, struct mdx_span members,
                                   struct mdx_span name, struct mdx_group **group)
{
    struct mdx_core *core = mdx_hub_core(hub);
    modex_status_t status = mdx_group_describe(core, mdx_group_id(members, name), members, group);
    if (status != MODEX_OK || (*group)->layout.host_count == 1 ||
        core->transport.ops->kind == MDX_LINKS)
        return status;
    /* The launcher's one series of rounds can stand in for any over the whole job. */
    bool whole = (*group)->layout.size == core->layout.size;
    mdx_group_rest(*group);
    *group = TAILQ_FIRST(&core->jobs)->world;
    if (whole)
        return MODEX_OK;
    status = mdx_needs_links("a fence or group of only some ranks, over several hosts,");
    say_once(hub, mdx_text(mdx_error()));
    return status;
}
