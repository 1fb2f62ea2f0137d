/* Links outside the tree, so that cards for one host need not pass through others. The sender
 * listens for a moment and asks, through the tree, to be called. Where that fails, the tree does.
 */
#include "overlay/links_state.h"

#include "base/log.h"
#include "core/failure.h"

enum { SHORTCUTS_MAX = 256, DIAL_MS = 2000, CALL_MS = 2500 };

struct mdx_shortcut {
    struct mdx_peer peer; /* first, for the links that point to it */
    TAILQ_ENTRY(mdx_shortcut) next;
    struct mdx_blob *waiting; /* messages, while the call is open */
};

static struct mdx_shortcut *find(const struct mdx_links *links, int host, bool calling)
{
    struct mdx_shortcut *shortcut;
    TAILQ_FOREACH (shortcut, &links->shortcuts, next)
        if (shortcut->peer.host == host && (!calling || shortcut->waiting))
            return shortcut;
    return NULL;
}

static struct mdx_shortcut *add(struct mdx_links *links, int host)
{
    struct mdx_shortcut *shortcut = calloc(1, sizeof *shortcut);
    if (shortcut) {
        shortcut->peer.host = host;
        TAILQ_INSERT_TAIL(&links->shortcuts, shortcut, next);
        links->shortcut_count++;
    }
    return shortcut;
}

static void end_call(struct mdx_links *links, struct mdx_shortcut *shortcut)
{
    struct mdx_core *core = links->config.core(links->config.context);
    struct mdx_blob *waiting = shortcut->waiting;
    struct mdx_slice messages = mdx_blob_slice(waiting);
    struct mdx_frame frame;
    size_t needed;
    shortcut->waiting = NULL;
    if (shortcut->peer.link)
        mdx_link_send(shortcut->peer.link, &messages, 1);
    while (!shortcut->peer.link &&
           mdx_frame_step(&messages.span, UINT64_MAX, &frame, &needed) == MDX_MESSAGE)
        mdx_tree_relay(core, &frame, waiting);
    mdx_blob_drop(waiting);
    TAILQ_FOREACH (shortcut, &links->shortcuts, next)
        if (shortcut->waiting)
            return;
    mdx_network_stop_listening(&links->network);
    mdx_timer_cancel(&links->call_timer);
}

void mdx_shortcut_give_up_calls(void *context)
{
    struct mdx_links *links = context;
    struct mdx_shortcut *shortcut;
    TAILQ_FOREACH (shortcut, &links->shortcuts, next)
        if (shortcut->waiting)
            end_call(links, shortcut);
}

static struct mdx_shortcut *call(struct mdx_links *links, int host)
{
    struct mdx_shortcut *shortcut = links->shortcut_count < SHORTCUTS_MAX ? add(links, host) : NULL;
    if (!shortcut || mdx_network_listen(&links->network) != MODEX_OK)
        return shortcut;
    struct mdx_buffer body = {0};
    mdx_endpoints_write(&body, &links->network.listening);
    shortcut->waiting = mdx_blob_new();
    mdx_timer_set(&links->call_timer, CALL_MS);
    if (shortcut->waiting && !body.failed)
        mdx_tree_send(links->config.core(links->config.context), host,
                      (struct mdx_frame){.type = MDX_LINK_CALL, .body = mdx_buffer_span(&body)});
    mdx_buffer_free(&body);
    return shortcut;
}

bool mdx_shortcut_send(void *context, int host, const struct mdx_slice *parts, size_t count)
{
    struct mdx_links *links = context;
    struct mdx_shortcut *shortcut = find(links, host, false);
    if (!shortcut)
        shortcut = call(links, host);
    if (!shortcut || (!shortcut->peer.link && !shortcut->waiting))
        return false;
    if (shortcut->peer.link) {
        mdx_link_send(shortcut->peer.link, parts, count);
        return true;
    }
    for (size_t i = 0; i < count; i++)
        mdx_write(&shortcut->waiting->bytes, parts[i].span);
    if (shortcut->waiting->bytes.failed)
        mdx_failure_raise_error(links->config.core(links->config.context), MODEX_NO_MEMORY,
                                "out of memory");
    return true;
}

static void attach(struct mdx_links *links, int host, struct mdx_link *link)
{
    struct mdx_shortcut *shortcut = find(links, host, true);
    if (!shortcut)
        shortcut = add(links, host);
    if (!shortcut) {
        mdx_link_close(link);
        return;
    }
    shortcut->peer.link = link;
    link->peer = &shortcut->peer;
    if (shortcut->waiting)
        end_call(links, shortcut);
}

/* An empty call refuses the other's. */
static void refuse(struct mdx_links *links, int host)
{
    mdx_tree_send(links->config.core(links->config.context), host,
                  (struct mdx_frame){.type = MDX_LINK_CALL});
}

/* The link is not used before the caller has answered on it, since it may have stopped listening.
 */
void mdx_shortcut_dialled(struct mdx_links *links, int host, struct mdx_link *link, const char *why)
{
    struct mdx_frame direct = {.type = MDX_LINK_DIRECT, .link.to = (uint32_t)host};
    direct.link.from = (uint32_t)links->config.core(links->config.context)->layout.here;
    if (link) {
        mdx_link_send_frame(link, &direct, NULL);
        return;
    }
    mdx_trace("cards go through the tree: %s", why);
    refuse(links, host);
}

void mdx_shortcut_receive(struct mdx_links *links, struct mdx_link *link,
                          const struct mdx_frame *frame)
{
    int host = (int)frame->link.from;
    struct mdx_shortcut *open_call = find(links, host, true);
    struct mdx_endpoints endpoints;
    if (frame->type == MDX_LINK_DIRECT) {
        struct mdx_frame answer = {.type = MDX_LINK_DIRECT,
                                   .link = {frame->link.from, frame->link.to, .number = 1}};
        if (frame->link.number == 0)
            mdx_link_send_frame(link, &answer, NULL);
        attach(links, host, link);
    } else if (!mdx_endpoints_read(frame->body, &endpoints)) {
        if (open_call)
            end_call(links, open_call);
    } else if (links->shortcut_count >= 2 * SHORTCUTS_MAX ||
               mdx_network_dial(&links->network, &endpoints, host, DIAL_MS) != MODEX_OK) {
        refuse(links, host);
    }
}

void mdx_shortcut_clear(struct mdx_links *links)
{
    for (struct mdx_shortcut *at = TAILQ_FIRST(&links->shortcuts), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        mdx_blob_drop(at->waiting);
        free(at);
    }
}
