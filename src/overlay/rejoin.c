/* The links of a tree that heals: a hub that has lost its parent dials the root. */
#include "overlay/state.h"

#include "core/failure.h"

#include <stdio.h>

bool mdx_rejoin_ask(void *context, struct mdx_message rejoin)
{
    struct mdx_overlay *overlay = context;
    struct mdx_neighbour *parent = overlay->neighbours;
    if (parent->peer.link) /* a parent that lives would take a goodbye for this hub's end */
        mdx_conn_close(parent->peer.link->lifeline, true);
    mdx_link_close(parent->peer.link);
    struct mdx_link *link = mdx_link_dial(&overlay->links, 0, &overlay->root, MDX_ROOT_HUB);
    *parent = (struct mdx_neighbour){{link, .host = 0}, .endpoints = overlay->root};
    if (!link)
        return false;
    link->peer = parent;
    link->wants_lifeline = true;
    mdx_link_send(link, rejoin, NULL);
    return true;
}

/* A host moves to the root once at most, so there is room for all. */
void mdx_rejoin_answer(struct mdx_overlay *overlay, struct mdx_link *link,
                       const struct mdx_message *rejoin)
{
    struct mdx_core *core = mdx_overlay_core(overlay);
    if (!mdx_healing_may_adopt(core, rejoin) || mdx_overlay_neighbour(overlay, (int)rejoin->from)) {
        mdx_link_finish(link, false);
        return;
    }
    if (!overlay->adoptees &&
        !(overlay->adoptees = calloc((size_t)core->layout.host_count, sizeof *overlay->adoptees))) {
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
        mdx_link_finish(link, false);
        return;
    }
    struct mdx_neighbour *child = &overlay->adoptees[overlay->adoptee_count++];
    child->peer = (struct mdx_peer){link, .host = (int)rejoin->from};
    snprintf(child->endpoints.host.text, sizeof child->endpoints.host.text, "%s",
             mdx_core_host_name(core, child->peer.host));
    link->peer = child;
    mdx_healing_adopt(core, rejoin);
}
