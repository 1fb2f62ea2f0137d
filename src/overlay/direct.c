/* Links outside the tree, so that cards for one host need not pass through others. The sender
 * listens and asks, through the tree, to be dialled. Such a link is only a short cut: at the first
 * trouble it is retired for good, and what it may not have delivered follows the tree. */
#include "overlay/state.h"

#include "base/limits.h"
#include "base/log.h"
#include "core/failure.h"

#include <sys/resource.h>

enum { DIRECTS_MAX = 256, DESCRIPTOR_SHARE = 16 }; /* in each direction */

struct mdx_direct {
    struct mdx_peer peer; /* first, for the link that points to it */
    TAILQ_ENTRY(mdx_direct) next;
    bool is_ours;       /* it carries our messages, and not the other host's */
    uint64_t delivered; /* once it is retired */
};

static struct mdx_direct *find(const struct mdx_overlay *overlay, uint32_t host, bool is_ours)
{
    struct mdx_direct *direct;
    TAILQ_FOREACH (direct, &overlay->directs, next)
        if (direct->peer.host == (int)host && direct->is_ours == is_ours)
            break;
    return direct;
}

static int directs_max(void)
{
    struct rlimit limit = {0};
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int)mdx_min(DIRECTS_MAX, (size_t)limit.rlim_max / DESCRIPTOR_SHARE);
}

static struct mdx_direct *add(struct mdx_overlay *overlay, uint32_t host, bool is_ours)
{
    struct mdx_direct *direct =
        overlay->direct_count[is_ours] < directs_max() ? malloc(sizeof *direct) : NULL;
    if (direct) {
        *direct = (struct mdx_direct){{.host = (int)host, .is_direct = true}, .is_ours = is_ours};
        TAILQ_INSERT_TAIL(&overlay->directs, direct, next);
        overlay->direct_count[is_ours]++;
    }
    return direct;
}

static void attach(struct mdx_direct *direct, struct mdx_link *link)
{
    direct->peer.link = link;
    if (link)
        link->peer = direct;
}

static void call(struct mdx_overlay *overlay, struct mdx_direct *direct)
{
    struct mdx_tree *tree = mdx_overlay_core(overlay)->transport.state;
    struct mdx_buffer body = {0};
    if (mdx_overlay_open_ports(overlay) != MODEX_OK)
        return;
    mdx_endpoints_write(&body, &overlay->listening);
    attach(direct, body.failed ? NULL : mdx_link_new(&overlay->links, 0));
    if (direct->peer.link)
        mdx_tree_send(tree, direct->peer.host,
                      (struct mdx_message){
                          MDX_MSG_CALL,
                          .call = {direct->peer.link->id, overlay->links.hub, tree->is_shared},
                          .body = mdx_buffer_span(&body)});
    mdx_buffer_free(&body);
}

bool mdx_direct_send(void *context, struct mdx_message message, const struct mdx_slice *parts,
                     size_t count)
{
    struct mdx_overlay *overlay = context;
    struct mdx_direct *direct = find(overlay, message.to, true);
    if (!direct && (direct = add(overlay, message.to, true)))
        call(overlay, direct);
    if (!direct || !direct->peer.link)
        return false;
    mdx_link_send_parts(direct->peer.link, message, parts, count);
    return true;
}

/* The receiver that retires a link says so by an empty call. */
void mdx_direct_retire(struct mdx_overlay *overlay, struct mdx_peer *peer)
{
    struct mdx_direct *direct = (struct mdx_direct *)peer;
    struct mdx_link *link = peer->link;
    if (!link || overlay->stage != MDX_OVERLAY_SERVING)
        return;
    struct mdx_tree *tree = mdx_overlay_core(overlay)->transport.state;
    const struct mdx_outgoing *message;
    peer->link = NULL;
    direct->delivered = mdx_link_delivered(link);
    mdx_link_close(link);
    STAILQ_FOREACH(message, &link->outbox.queue, next)
    mdx_tree_send_parts(tree, peer->host,
                        (struct mdx_message){MDX_MSG_RESENT, .resent.offset = message->offset},
                        message->parts, message->count);
    if (!direct->is_ours && !link->was_up)
        mdx_tree_send(tree, peer->host, (struct mdx_message){.type = MDX_MSG_CALL});
}

static void take_call(struct mdx_overlay *overlay, const struct mdx_message *call)
{
    struct mdx_endpoints endpoints;
    bool is_refusal = !mdx_endpoints_read(call->body, &endpoints);
    struct mdx_direct *direct = find(overlay, call->from, is_refusal);
    if (is_refusal && direct)
        mdx_direct_retire(overlay, &direct->peer);
    if (is_refusal || direct)
        return;
    direct = add(overlay, call->from, false);
    if (direct)
        attach(direct, mdx_link_dial(&overlay->links, call->call.link, &endpoints, call->call.hub));
    if (!direct || !direct->peer.link)
        mdx_tree_send(mdx_overlay_core(overlay)->transport.state, (int)call->from,
                      (struct mdx_message){.type = MDX_MSG_CALL});
}

static void take_resent(struct mdx_overlay *overlay, const struct mdx_message *resent,
                        struct mdx_blob *blob)
{
    struct mdx_core *core = mdx_overlay_core(overlay);
    struct mdx_direct *direct = find(overlay, resent->from, false);
    struct mdx_span body = resent->body;
    struct mdx_message message;
    if (direct)
        mdx_direct_retire(overlay, &direct->peer);
    if (mdx_message_step(&body, &message) != MDX_MESSAGE || message.from != resent->from)
        mdx_failure_raise_error(core, MODEX_CORRUPT, "a hub resent no message of its own");
    else if (!direct || resent->resent.offset >= direct->delivered)
        mdx_tree_receive(core, -1, &message, blob);
}

void mdx_direct_receive(struct mdx_overlay *overlay, const struct mdx_message *message,
                        struct mdx_blob *blob)
{
    if (message->type == MDX_MSG_CALL)
        take_call(overlay, message);
    else
        take_resent(overlay, message, blob);
}

static bool is_in_trouble(struct mdx_links *links, const struct mdx_link *link)
{
    if (link->was_up ? !link->conn : link->dial && mdx_dial_is_refused(link->dial))
        return true;
    return link->silent_since && mdx_links_is_due(links, link->silent_since + MDX_DIRECT_MS);
}

void mdx_direct_progress(struct mdx_overlay *overlay)
{
    struct mdx_direct *direct;
    TAILQ_FOREACH (direct, &overlay->directs, next)
        if (direct->peer.link && is_in_trouble(&overlay->links, direct->peer.link)) {
            mdx_trace("cards between this host and host %d go through the tree", direct->peer.host);
            mdx_direct_retire(overlay, &direct->peer);
        }
}

void mdx_direct_clear(struct mdx_overlay *overlay)
{
    for (struct mdx_direct *at = TAILQ_FIRST(&overlay->directs), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        free(at);
    }
}
