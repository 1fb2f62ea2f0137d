#include "overlay/tree.h"

#include "core/failure.h"
#include "core/group.h"
#include "core/loss.h"
#include "core/requests.h"
#include "core/spawn.h"

/* Below this, relaying a message costs less than making a link for it. But chunks keep their order.
 */
enum { DIRECT_FROM = 1024 };
/* A link carries a smaller round in less time than zstd takes to start. */
enum { PACK_ROUNDS_FROM = 64 * 1024 };

static int here(const struct mdx_tree *tree)
{
    return tree->core->layout.here;
}

bool mdx_tree_is_below(const struct mdx_tree *tree, int host, int top)
{
    while (host >= 0 && host != top)
        host = tree->hosts[host].parent;
    return host == top;
}

int mdx_tree_edge_to(const struct mdx_tree *tree, int host)
{
    while (host != 0 && tree->hosts[host].parent != here(tree))
        host = tree->hosts[host].parent;
    for (int edge = 1; host != 0 && edge <= tree->child_count; edge++)
        if (tree->edges[edge].host == host)
            return edge;
    return 0;
}

bool mdx_tree_is_first_child(const struct mdx_tree *tree)
{
    int host = 1;
    while (host < here(tree) &&
           (tree->hosts[host].parent != tree->branch.parent || mdx_host_is_lost(tree->core, host)))
        host++;
    return host == here(tree);
}

static void note_traffic(struct mdx_tree *tree, const struct mdx_message *message)
{
    tree->is_shared |= (message->type == MDX_MSG_REQUEST && !message->request.is_routine) ||
                       message->type >= MDX_MSG_JOB ||
                       (message->type == MDX_MSG_GATHER && message->round.group != 0) ||
                       (message->type == MDX_MSG_CALL && message->call.is_shared);
}

static void transmit(struct mdx_tree *tree, struct mdx_message message,
                     const struct mdx_slice *parts, size_t count)
{
    const struct mdx_tree_links *links = &tree->links;
    note_traffic(tree, &message);
    if (tree->sequencer.lanes && mdx_message_is_routed(&message)) {
        mdx_sequencer_send(tree, message, parts, count);
        return;
    }
    if (message.to != MDX_ALL_HOSTS)
        links->send(links->context, tree->edges[mdx_tree_edge_to(tree, (int)message.to)].host,
                    message, parts, count);
    for (int i = 0; message.to == MDX_ALL_HOSTS && i < tree->branch.child_count; i++)
        links->send(links->context, tree->branch.children[i], message, parts, count);
}

static bool address(struct mdx_tree *tree, int host, struct mdx_message *message)
{
    message->to = (uint32_t)host;
    message->from = (uint32_t)here(tree);
    if (host == here(tree))
        mdx_failure_raise_error(tree->core, MODEX_CORRUPT, "a message is for its own sender");
    return host != here(tree);
}

void mdx_tree_send_parts(struct mdx_tree *tree, int host, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count)
{
    if (address(tree, host, &message))
        transmit(tree, message, parts, count);
}

void mdx_tree_send(struct mdx_tree *tree, int host, struct mdx_message message)
{
    mdx_tree_send_parts(tree, host, message, &(struct mdx_slice){NULL, message.body}, 1);
}

void mdx_tree_send_cards(struct mdx_tree *tree, int host, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count)
{
    size_t size = 0;
    for (size_t i = 0; i < count; i++)
        size += parts[i].span.size;
    if (!address(tree, host, &message))
        return;
    note_traffic(tree, &message);
    if ((size < DIRECT_FROM && message.type != MDX_MSG_CHUNK) || tree->sequencer.lanes ||
        tree->edges[mdx_tree_edge_to(tree, host)].host == host ||
        !tree->links.send_direct(tree->links.context, message, parts, count))
        transmit(tree, message, parts, count);
}

void mdx_tree_flood(struct mdx_tree *tree, int first, const struct mdx_edge *except,
                    struct mdx_message message)
{
    for (int edge = first; edge <= tree->child_count; edge++)
        if (&tree->edges[edge] != except && tree->edges[edge].host >= 0 &&
            !tree->edges[edge].is_cut)
            mdx_tree_send(tree, tree->edges[edge].host, message);
}

bool mdx_tree_check(struct mdx_tree *tree, const struct mdx_buffer *body)
{
    if (body->failed)
        mdx_failure_raise_error(tree->core, MODEX_NO_MEMORY, "out of memory");
    return !body->failed;
}

struct mdx_codec *mdx_tree_codec_for(struct mdx_tree *tree, const struct mdx_round *round,
                                     const struct mdx_records *records)
{
    bool pays = records->bytes.size * (size_t)round->group->layout.host_count >= PACK_ROUNDS_FROM;
    return pays ? &tree->codec : NULL;
}

modex_status_t mdx_tree_read_bundle(struct mdx_span *entries, struct mdx_tag tag, uint32_t sequence,
                                    struct mdx_bundle *bundle, uint64_t *size)
{
    modex_status_t status = mdx_bundle_read_entry(entries, bundle);
    if (status != MODEX_OK)
        return status;
    if (!mdx_tag_equal(bundle->tag, tag) || bundle->number != sequence || tag.kind == MDX_FINALIZE)
        return mdx_fail(MODEX_CORRUPT, "a bundle belongs to another round");
    if (__builtin_add_overflow(*size, bundle->unpacked_size, size))
        *size = UINT64_MAX;
    return MODEX_OK;
}

bool mdx_tree_relay(struct mdx_core *core, const struct mdx_message *message, struct mdx_blob *blob)
{
    uint32_t hosts = (uint32_t)core->layout.host_count;
    uint32_t own = (uint32_t)core->layout.here;
    bool is_for_all = message->to == MDX_ALL_HOSTS;
    if (message->from >= hosts || message->from == own || (message->to >= hosts && !is_for_all) ||
        (message->to != own && !mdx_message_is_routed(message))) {
        mdx_failure_raise_error(core, MODEX_CORRUPT, "a hub sent a message with no such host");
        return false;
    }
    if (message->to != own)
        transmit(core->transport.state, *message, &(struct mdx_slice){blob, message->body}, 1);
    return message->to == own || is_for_all;
}

/* ---- The core's transport ---- */

static modex_status_t forward(void *tree, int host, uint32_t ticket, const struct mdx_request *ask)
{
    struct mdx_buffer body = {0};
    mdx_request_write(&body, ask);
    modex_status_t status = mdx_buffer_status(&body);
    if (status == MODEX_OK)
        mdx_tree_send(
            tree, host,
            (struct mdx_message){MDX_MSG_REQUEST,
                                 .request = {ticket, .is_routine = mdx_request_is_routine(ask)},
                                 .body = mdx_buffer_span(&body)});
    mdx_buffer_free(&body);
    return status;
}

static void reply(void *tree, int host, uint32_t ticket, modex_status_t status,
                  struct mdx_span value)
{
    mdx_tree_send_cards(tree, host,
                        (struct mdx_message){MDX_MSG_ANSWER, .request = {ticket, .status = status}},
                        &(struct mdx_slice){NULL, value}, 1);
}

static void post(void *context, struct mdx_message message)
{
    struct mdx_tree *tree = context;
    mdx_tree_send(tree, tree->branch.parent < 0 ? (int)MDX_ALL_HOSTS : 0, message);
}

static void contribute(void *context, struct mdx_round *round)
{
    const struct mdx_tree *tree = context;
    (tree->sequencer.lanes ? mdx_star_contribute : mdx_allgather_contribute)(context, round);
}

static void progress(void *context)
{
    struct mdx_tree *tree = context;
    if (tree->sequencer.lanes) {
        mdx_healing_progress(tree);
        mdx_sequencer_progress(tree);
    }
    mdx_outage_progress(tree);
    mdx_sweep_progress(tree);
    mdx_shutdown_progress(tree);
}

static void release(void *tree)
{
    mdx_allgather_clear(tree);
    mdx_sweep_clear(tree);
    mdx_outage_clear(tree);
    mdx_star_clear(tree);
    mdx_sequencer_clear(tree);
    free(tree);
}

modex_status_t mdx_tree_open(struct mdx_core *core, struct mdx_node *hosts,
                             struct mdx_tree_links links)
{
    static const struct mdx_transport_ops ops = {.kind = MDX_LINKS,
                                                 .contribute = contribute,
                                                 .watch = mdx_sweep_watch,
                                                 .report = mdx_sweep_report,
                                                 .forward = forward,
                                                 .reply = reply,
                                                 .progress = progress,
                                                 .free = release,
                                                 .post = post,
                                                 .lose = mdx_healing_report};
    int own = core->layout.here;
    struct mdx_branch branch = {.parent = hosts[own].parent};
    for (int host = 1; host < core->layout.host_count; host++) {
        if (hosts[host].parent == own && branch.child_count == MDX_FAN_OUT)
            return mdx_fail(MODEX_CORRUPT, "the node map gives this host too many children");
        if (hosts[host].parent == own)
            branch.children[branch.child_count++] = host;
    }
    bool may_adopt = core->settings.survive && own == 0;
    int room = may_adopt ? core->layout.host_count : 1 + branch.child_count;
    struct mdx_tree *tree = calloc(1, sizeof *tree + (size_t)room * sizeof *tree->edges);
    if (!tree)
        return mdx_no_memory();
    *tree = (struct mdx_tree){core, hosts, links, branch, branch.child_count, .edge_room = room};
    tree->edges[0].host = branch.parent;
    for (int i = 0; i < branch.child_count; i++)
        tree->edges[1 + i].host = branch.children[i];
    TAILQ_INIT(&tree->allgathers);
    TAILQ_INIT(&tree->sweeps);
    TAILQ_INIT(&tree->outages);
    TAILQ_INIT(&tree->stars);
    core->transport = (struct mdx_transport){&ops, tree};
    return core->settings.survive ? mdx_sequencer_open(tree) : MODEX_OK;
}

modex_status_t mdx_tree_take_routed(struct mdx_tree *tree, const struct mdx_message *message,
                                    struct mdx_blob *blob)
{
    struct mdx_request ask;
    switch (message->type) {
    case MDX_MSG_GATHER:
    case MDX_MSG_SPREAD:
    case MDX_MSG_PIECES:
    case MDX_MSG_CHUNK:
    case MDX_MSG_RECEIVED:
        return mdx_allgather_receive(tree, message, blob);
    case MDX_MSG_REQUEST:
        if (!mdx_request_read(message->body, &ask))
            return mdx_fail(MODEX_CORRUPT, "it is cut short");
        mdx_request_serve(tree->core, (int)message->from, message->request.ticket, &ask);
        return MODEX_OK;
    case MDX_MSG_ANSWER:
        mdx_request_answered(tree->core, message->request.ticket,
                             mdx_status_from_wire(message->request.status), message->body);
        return MODEX_OK;
    default:
        return message->type >= MDX_MSG_JOB && message->type <= MDX_MSG_JOB_OVER
                   ? mdx_spawn_receive(tree->core, message)
                   : mdx_fail(MODEX_CORRUPT, "its type %u is unknown", message->type);
    }
}

static modex_status_t take_from_neighbour(struct mdx_tree *tree, int neighbour,
                                          const struct mdx_message *message, struct mdx_blob *blob)
{
    int edge = mdx_tree_edge_to(tree, (int)message->from);
    if (neighbour != (int)message->from || tree->edges[edge].host != neighbour)
        return mdx_fail(MODEX_CORRUPT, "only a neighbour may send its type %u", message->type);
    tree->edges[edge].missed_sweep = false;
    if (message->type == MDX_MSG_NUMBERED)
        return mdx_sequencer_receive(tree, edge, message, blob);
    if (message->type == MDX_MSG_OUTAGE)
        return mdx_outage_receive(tree, edge, message);
    return message->type >= MDX_MSG_QUERY && message->type <= MDX_MSG_FAULT
               ? mdx_sweep_receive(tree, edge, message)
               : mdx_shutdown_receive(tree, edge, message);
}

void mdx_tree_receive(struct mdx_core *core, int neighbour, const struct mdx_message *message,
                      struct mdx_blob *blob)
{
    struct mdx_tree *tree = core->transport.state;
    note_traffic(tree, message);
    modex_status_t status = mdx_message_is_routed(message)
                                ? mdx_tree_take_routed(tree, message, blob)
                                : take_from_neighbour(tree, neighbour, message, blob);
    if (status == MODEX_CORRUPT)
        mdx_error_prepend("a message from %s is refused: ",
                          mdx_core_host_name(core, (int)message->from));
    if (status != MODEX_OK)
        mdx_failure_raise_error(core, status, mdx_error());
}
