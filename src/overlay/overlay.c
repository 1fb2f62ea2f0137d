/* The overlay's life, and the events of its links once the tree stands. */
#include "overlay/state.h"

#include "base/limits.h"
#include "core/failure.h"

static void serve(struct mdx_overlay *overlay, struct mdx_link *link,
                  const struct mdx_message *message, struct mdx_blob *blob)
{
    struct mdx_core *core = mdx_overlay_core(overlay);
    const struct mdx_peer *peer = link->peer;
    struct mdx_fault fault;
    if (message->type == MDX_MSG_GIVE_UP && mdx_fault_read(message->body, core->now_us, &fault))
        mdx_failure_raise(core, &fault); /* from a hub that the node map did not reach in time */
    if (message->type < MDX_MSG_ALERT || !mdx_tree_relay(core, message, blob))
        return;
    if (message->type == MDX_MSG_CALL || message->type == MDX_MSG_RESENT)
        mdx_direct_receive(overlay, message, blob);
    else if (message->type != MDX_MSG_ASK_STATUS && message->type != MDX_MSG_STATUS)
        mdx_tree_receive(core, peer->is_direct ? -1 : peer->host, message, blob);
    else if (overlay->config.status && !peer->is_direct)
        overlay->config.status(overlay->config.context, peer->host, message);
}

/* A hub that comes once the tree stands has read the contact info of an earlier program. */
static void receive(void *context, struct mdx_link *link, const struct mdx_message *message,
                    struct mdx_blob *blob)
{
    struct mdx_overlay *overlay = context;
    if (overlay->stage < MDX_OVERLAY_GIVEN_UP)
        mdx_wireup_receive(overlay, link, message, blob);
    else if (overlay->stage == MDX_OVERLAY_SERVING && link->peer)
        serve(overlay, link, message, blob);
    else if (overlay->stage == MDX_OVERLAY_SERVING && message->type == MDX_MSG_REJOIN)
        mdx_rejoin_answer(overlay, link, message);
    else
        mdx_link_finish(link, false);
}

static void lose(void *context, struct mdx_link *link, enum mdx_link_state fate)
{
    struct mdx_overlay *overlay = context;
    struct mdx_peer *peer = link->peer;
    if (peer && peer->is_direct) {
        mdx_direct_retire(overlay, peer);
    } else if (peer) {
        peer->link = NULL;
        if (overlay->stage == MDX_OVERLAY_SERVING)
            mdx_tree_set_link(mdx_overlay_core(overlay), peer->host, fate, 0);
        else if (overlay->stage < MDX_OVERLAY_GIVEN_UP)
            mdx_wireup_lose(overlay, (struct mdx_neighbour *)peer, fate);
    }
}

static void fail(void *context, struct mdx_link *link, modex_status_t status)
{
    struct mdx_overlay *overlay = context;
    const struct mdx_peer *peer = link->peer;
    const char *other = "another host";
    if (peer && peer->is_direct && status == MODEX_CORRUPT)
        return; /* the tree takes over */
    if (peer && !peer->is_direct)
        other = ((const struct mdx_neighbour *)peer)->endpoints.host.text;
    struct mdx_fault fault =
        status == MODEX_NO_MEMORY
            ? mdx_fault(status, false, "out of memory")
            : mdx_fault(status, false,
                        "what %s sends to %s is damaged on the way, again and again; check the "
                        "network between them, or choose another with MODEX_INTERFACE",
                        other, overlay->listening.host.text);
    if (overlay->stage == MDX_OVERLAY_SERVING && peer && !peer->is_direct)
        mdx_tree_fail_link(mdx_overlay_core(overlay), peer->host, &fault);
    else if (overlay->stage == MDX_OVERLAY_SERVING)
        mdx_failure_raise(mdx_overlay_core(overlay), &fault);
    else if (overlay->stage < MDX_OVERLAY_GIVEN_UP)
        mdx_wireup_fail(overlay, status, fault.text);
}

/* The parent first; NULL past the last. */
static struct mdx_neighbour *neighbour_at(struct mdx_overlay *overlay, int index)
{
    int adoptee = index - 1 - overlay->child_count;
    return adoptee < 0                        ? &overlay->neighbours[index]
           : adoptee < overlay->adoptee_count ? &overlay->adoptees[adoptee]
                                              : NULL;
}

struct mdx_neighbour *mdx_overlay_neighbour(struct mdx_overlay *overlay, int host)
{
    struct mdx_neighbour *neighbour;
    for (int i = 0; (neighbour = neighbour_at(overlay, i)) && neighbour->peer.host != host;)
        i++;
    return neighbour;
}

static struct mdx_link *link_to(struct mdx_overlay *overlay, int host)
{
    const struct mdx_neighbour *neighbour = mdx_overlay_neighbour(overlay, host);
    return neighbour ? neighbour->peer.link : NULL;
}

static void close_link(void *overlay, int host)
{
    struct mdx_neighbour *neighbour = mdx_overlay_neighbour(overlay, host);
    if (!neighbour)
        return;
    mdx_link_close(neighbour->peer.link);
    neighbour->peer.link = NULL;
}

static void send_to_neighbour(void *overlay, int host, struct mdx_message message,
                              const struct mdx_slice *parts, size_t count)
{
    mdx_link_send_parts(link_to(overlay, host), message, parts, count);
}

static bool owes(void *overlay, int host)
{
    return mdx_link_owes(link_to(overlay, host));
}

modex_status_t mdx_overlay_serve(struct mdx_overlay *overlay, struct mdx_node *hosts)
{
    struct mdx_core *core = mdx_overlay_core(overlay);
    overlay->may_adopt = core->settings.survive && core->layout.here == 0;
    overlay->neighbours[0].peer.host = hosts[core->layout.here].parent;
    for (int i = 1; i <= overlay->child_count; i++) {
        struct mdx_peer *child = &overlay->neighbours[i].peer;
        child->host = mdx_layout_host_of(&core->layout, child->hub_rank);
        if (child->host < 0 || hosts[child->host].parent != core->layout.here)
            return mdx_fail(MODEX_MISMATCH, "a hub has joined whose ranks are not in the job");
    }
    return mdx_tree_open(core, hosts,
                         (struct mdx_tree_links){overlay, send_to_neighbour, mdx_direct_send, owes,
                                                 overlay->config.chunk_size, close_link,
                                                 mdx_rejoin_ask});
}

modex_status_t mdx_overlay_open_ports(struct mdx_overlay *overlay)
{
    const struct mdx_network *network = &overlay->links.network;
    struct mdx_endpoints ports = overlay->links.addresses;
    if (overlay->listening.count > 0)
        return MODEX_OK;
    ports.host = overlay->listening.host;
    modex_status_t status = network->listen(network->context, &ports);
    if (status == MODEX_OK)
        overlay->listening = ports;
    return status;
}

/* A link that is made again at once is nothing that the tree needs to know. One that has never been
 * up is to a root that should adopt this hub, and a refusal shows that it has gone. */
static void report_silence(struct mdx_overlay *overlay, struct mdx_neighbour *neighbour)
{
    struct mdx_links *links = &overlay->links;
    struct mdx_link *link = neighbour->peer.link;
    int64_t since = link->silent_since;
    bool is_silent = since && mdx_links_is_due(links, since + MDX_RETRY_MS);
    bool is_refused = since && link->dial && mdx_dial_is_refused(link->dial);
    if (is_refused && !link->was_up) {
        lose(overlay, link, MDX_LINK_LEFT);
        mdx_link_close(link);
        return;
    }
    if (is_refused != neighbour->is_refused)
        mdx_tree_set_refused(mdx_overlay_core(overlay), neighbour->peer.host, is_refused);
    if (is_silent != neighbour->is_silent)
        mdx_tree_set_link(mdx_overlay_core(overlay), neighbour->peer.host,
                          is_silent ? MDX_LINK_SILENT : MDX_LINK_UP,
                          is_silent ? links->now - since : 0);
    neighbour->is_refused = is_refused;
    neighbour->is_silent = is_silent;
}

int64_t mdx_overlay_progress(struct mdx_overlay *overlay)
{
    struct mdx_links *links = &overlay->links;
    mdx_links_progress(links);
    if (overlay->stage < MDX_OVERLAY_GIVEN_UP && overlay->is_started)
        mdx_wireup_progress(overlay);
    struct mdx_neighbour *neighbour;
    for (int i = 0; overlay->stage == MDX_OVERLAY_SERVING && (neighbour = neighbour_at(overlay, i));
         i++)
        if (neighbour->peer.link)
            report_silence(overlay, neighbour);
    if (overlay->stage == MDX_OVERLAY_SERVING)
        mdx_direct_progress(overlay);
    bool may_adopt = overlay->stage == MDX_OVERLAY_SERVING && overlay->may_adopt;
    if (overlay->stage >= MDX_OVERLAY_SERVING && overlay->listening.count > 0 && !may_adopt &&
        TAILQ_EMPTY(&links->links)) {
        links->network.stop_listening(links->network.context);
        overlay->listening.count = 0;
    }
    return links->next_due;
}

/* All that a direct link has carried belongs to rounds that are over. */
void mdx_overlay_finish(struct mdx_overlay *overlay, bool has_failed)
{
    struct mdx_link *link;
    overlay->stage = MDX_OVERLAY_UNUSED;
    TAILQ_FOREACH (link, &overlay->links.links, next) {
        const struct mdx_peer *peer = link->peer;
        mdx_link_finish(link, !has_failed && peer && !peer->is_direct);
        link->is_patient &= !has_failed;
    }
}

bool mdx_overlay_has_finished(const struct mdx_overlay *overlay)
{
    return TAILQ_EMPTY(&overlay->links.links);
}

struct mdx_links *mdx_overlay_links(struct mdx_overlay *overlay)
{
    return &overlay->links;
}

modex_status_t mdx_overlay_create(const struct mdx_overlay_config *config,
                                  struct mdx_overlay **overlay)
{
    struct mdx_overlay *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->config = *config;
    made->links =
        (struct mdx_links){config->network,
                           {made, receive, lose, fail, mdx_wireup_connected, mdx_wireup_redirect},
                           config->identity,
                           (uint32_t)config->hub_rank,
                           .timeout_ms = config->settings->link_timeout_ms};
    made->listening.host = config->host; /* names a hub that takes no links, too */
    mdx_links_init(&made->links);
    TAILQ_INIT(&made->directs);
    *overlay = made;
    return MODEX_OK;
}

void mdx_overlay_free(struct mdx_overlay *overlay)
{
    if (!overlay)
        return;
    mdx_links_clear(&overlay->links);
    mdx_direct_clear(overlay);
    mdx_registry_free(&overlay->registry);
    mdx_buffer_free(&overlay->unregistered);
    free(overlay->adoptees);
    free(overlay);
}
