#include "hub/refusal.h"

#include "base/log.h"
#include "base/notice.h"
#include "core/transport.h"
#include "hub/progress.h"
#include "hub/state.h"

void mdx_hub_say_once(struct mdx_hub *hub, struct mdx_span why)
{
    if (mdx_dict_find(&hub->refusals_said, why))
        return;
    mdx_notice(mdx_fault(MODEX_UNSUPPORTED, false, "on %s, %.*s",
                         mdx_hub_is_open(hub) ? mdx_hub_host(hub) : mdx_this_host().text,
                         MDX_SPAN_ARGS(why))
                   .text);
    if (mdx_dict_set(&hub->refusals_said, (struct mdx_entry){.key = why}) != MODEX_OK)
        mdx_trace("that line may come again: %s", mdx_error());
}

void mdx_door_explain(struct mdx_hub *hub, const struct mdx_request *request, modex_status_t status,
                      struct mdx_span why)
{
    if (status != MODEX_OK && request->kind == MDX_SPAWN)
        mdx_notice(mdx_fault(status, false, "%s cannot spawn: %.*s",
                             mdx_name_process(&hub->core, request->process).text,
                             MDX_SPAN_ARGS(why))
                       .text);
    else if (status == MODEX_UNSUPPORTED)
        mdx_hub_say_once(hub, why);
}

modex_status_t mdx_door_find_group(struct mdx_hub *hub, struct mdx_span members,
                                   struct mdx_span name, struct mdx_group **group)
{
    struct mdx_core *core = mdx_hub_core(hub);
    modex_status_t status = mdx_group_describe(core, mdx_group_id(members, name), members, group);
    if (status != MODEX_OK || (*group)->layout.host_count == 1 || mdx_can_reach_each_host(core))
        return status;
    /* The launcher's one series of rounds can stand in for any over the whole job. */
    bool whole = (*group)->layout.size == core->layout.size;
    mdx_group_rest(*group);
    *group = TAILQ_FIRST(&core->jobs)->world;
    if (whole)
        return MODEX_OK;
    status = mdx_needs_links("a fence or group of only some ranks, over several hosts,");
    mdx_hub_say_once(hub, mdx_text(mdx_error()));
    return status;
}
