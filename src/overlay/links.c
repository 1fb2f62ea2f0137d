#include "overlay/links_state.h"

#include "core/failure.h"

static struct mdx_core *core_of(const struct mdx_links *links)
{
    return links->config.core(links->config.context);
}

static void dialled(void *context, int purpose, struct mdx_link *link, const char *why)
{
    if (purpose == MDX_FOR_PARENT)
        mdx_growth_dialled(context, link, why);
    else
        mdx_shortcut_dialled(context, purpose, link, why);
}

static void received(void *context, struct mdx_link *link, const struct mdx_frame *frame,
                     struct mdx_blob *blob)
{
    struct mdx_links *links = context;
    struct mdx_fault fault;
    if (links->stage != MDX_LINKS_SERVING) {
        mdx_growth_receive(links, link, frame, blob);
        return;
    }
    struct mdx_core *core = core_of(links);
    if (!link->peer && frame->type != MDX_LINK_DIRECT)
        mdx_link_close(link);
    else if (link->peer && frame->type == MDX_LINK_DIRECT)
        mdx_failure_raise_error(core, MODEX_CORRUPT, "a hub opened a link that is open already");
    else if (frame->type == MDX_LINK_GIVE_UP && mdx_fault_read(frame->body, &fault))
        mdx_failure_raise(core, &fault); /* from a hub that the plan did not reach in time */
    else if (frame->type == MDX_LINK_TIME_OUT || !mdx_tree_relay(core, frame, blob))
        return;
    else if (frame->type == MDX_LINK_CALL || frame->type == MDX_LINK_DIRECT)
        mdx_shortcut_receive(links, link, frame);
    else
        mdx_tree_receive(core, frame, blob);
}

static void lost(void *context, struct mdx_link *link, int error)
{
    struct mdx_links *links = context;
    struct mdx_peer *peer = link->peer;
    if (!peer)
        return;
    peer->link = NULL;
    if (links->stage != MDX_LINKS_SERVING) {
        mdx_growth_lose(links, peer, error);
        return;
    }
    struct mdx_core *core = core_of(links);
    if (error == ENOMEM)
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
    if (error == EPROTO)
        mdx_failure_raise_error(core, MODEX_CORRUPT, "a link between hubs carried no modex frame");
    bool closed = error == 0 || error == ECONNRESET || error == ENOMEM || error == EPROTO;
    mdx_tree_lose(core, peer->host, closed ? MDX_LINK_CLOSED : MDX_LINK_SILENT);
}

static void send_to_neighbour(void *context, int host, const struct mdx_slice *parts, size_t count)
{
    struct mdx_links *links = context;
    struct mdx_link *link = links->parent.host == host ? links->parent.link : NULL;
    for (int i = 0; i < links->child_count; i++)
        if (links->children[i].host == host)
            link = links->children[i].link;
    if (link)
        mdx_link_send(link, parts, count);
}

modex_status_t mdx_links_serve(struct mdx_links *links, const struct mdx_node *hosts)
{
    struct mdx_core *core = core_of(links);
    links->parent.host = hosts[core->layout.here].parent;
    for (int i = 0; i < links->child_count; i++) {
        links->children[i].host = mdx_layout_host_of(&core->layout, links->children[i].hub_rank);
        if (links->children[i].host < 0)
            return mdx_fail(MODEX_MISMATCH, "a hub has joined whose ranks are not in the job");
    }
    return mdx_tree_open(core, hosts,
                         (struct mdx_wire){links, send_to_neighbour, mdx_shortcut_send});
}

modex_status_t mdx_links_create(const struct mdx_links_config *config, struct mdx_links **links)
{
    static const struct mdx_network_ops ops = {dialled, received, lost};
    struct mdx_links *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->config = *config;
    made->network =
        (struct mdx_network){config->loop, config->settings, config->identity, &ops, .owner = made};
    made->network.listening.host = mdx_this_host(); /* names a hub that takes no links, too */
    TAILQ_INIT(&made->shortcuts);
    if (mdx_timer_open(&made->timer, config->loop, mdx_growth_lose_patience, made) != MODEX_OK ||
        mdx_timer_open(&made->call_timer, config->loop, mdx_shortcut_give_up_calls, made) !=
            MODEX_OK) {
        mdx_links_free(made);
        return mdx_no_memory();
    }
    *links = made;
    return MODEX_OK;
}

void mdx_links_free(struct mdx_links *links)
{
    if (!links)
        return;
    mdx_network_close(&links->network);
    mdx_shortcut_clear(links);
    mdx_census_free(&links->census);
    mdx_buffer_free(&links->unregistered);
    mdx_timer_close(&links->timer);
    mdx_timer_close(&links->call_timer);
    free(links);
}
