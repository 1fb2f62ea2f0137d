/* Losses on their way through the tree, and the tree without a lost host.
 *
 * A hub reports a child that is dead, or has been silent for MODEX_LINK_TIMEOUT. One that loses its
 * parent asks the root to adopt it, and does so after half that time, since the root may have
 * given the parent up and be waiting for its children. The root alone decides, by what it hears
 * first, and never takes back a host that it has given up. */
#include "overlay/tree.h"

#include "core/blame.h"
#include "core/departure.h"
#include "core/failure.h"
#include "core/loss.h"

static void send_loss(struct mdx_tree *tree, enum mdx_message_type type, uint32_t process,
                      const struct mdx_fault *fault)
{
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_message message = {type, type == MDX_MSG_LOSS ? MDX_ALL_HOSTS : 0,
                                  .loss = {process}};
    struct mdx_slice body = {NULL, mdx_fault_pack(fault, tree->core->now_us, room)};
    mdx_sequencer_send(tree, message, &body, 1);
}

void mdx_healing_report(void *tree, int process, const struct mdx_fault *fault)
{
    send_loss(tree, MDX_MSG_LOST, (uint32_t)process, fault);
}

static struct mdx_edge *child_edge(struct mdx_tree *tree, int host)
{
    for (int edge = 1; edge <= tree->child_count; edge++)
        if (tree->edges[edge].host == host)
            return &tree->edges[edge];
    return NULL;
}

static void cut(struct mdx_tree *tree, struct mdx_edge *edge)
{
    if (!edge || edge->is_cut)
        return;
    edge->is_cut = true;
    edge->state = MDX_LINK_LEFT;
    tree->links.close(tree->links.context, edge->host);
    tree->core->changed = true;
}

/* ---- At the root ---- */

/* It is silent until it has come. */
static void move_to_root(struct mdx_tree *tree, int host)
{
    tree->hosts[host].parent = 0;
    tree->edges[++tree->child_count] =
        (struct mdx_edge){host, MDX_LINK_SILENT, .since = tree->core->now};
    mdx_sequencer_send(
        tree, (struct mdx_message){MDX_MSG_MOVED, MDX_ALL_HOSTS, .moved = {(uint32_t)host}}, NULL,
        0);
}

static void give_up(struct mdx_tree *tree, const struct mdx_fault *fault)
{
    if (!mdx_sequencer_has_lane(tree, fault->host))
        return;
    mdx_sequencer_close_lane(tree, fault->host);
    cut(tree, child_edge(tree, fault->host));
    send_loss(tree, MDX_MSG_LOSS, MDX_WHOLE_HOST, fault);
    for (int host = 1; host < tree->core->layout.host_count; host++)
        if (tree->hosts[host].parent == fault->host && mdx_sequencer_has_lane(tree, host))
            move_to_root(tree, host);
    tree->core->changed = true;
}

bool mdx_healing_may_adopt(const struct mdx_core *core, const struct mdx_message *rejoin)
{
    const struct mdx_tree *tree = core->transport.state;
    return mdx_survives(core) && core->layout.here == 0 && !core->released && rejoin->from > 0 &&
           rejoin->from < (uint32_t)core->layout.host_count &&
           mdx_sequencer_has_lane(tree, (int)rejoin->from);
}

void mdx_healing_adopt(struct mdx_core *core, const struct mdx_message *rejoin)
{
    struct mdx_tree *tree = core->transport.state;
    int orphan = (int)rejoin->from;
    int parent = tree->hosts[orphan].parent;
    if (parent != 0)
        move_to_root(tree, orphan);
    /* The hub above a dead one may have died too. */
    if (parent != 0 && rejoin->rejoin.parent_state == MDX_LINK_DEAD) {
        struct mdx_fault fault = mdx_blame_hub(
            tree, rejoin->rejoin.parent_was_vacant ? MDX_FAULT_HOST_LEFT : MDX_FAULT_HUB_ENDED,
            parent);
        give_up(tree, &fault);
    }
    mdx_tree_set_link(core, orphan, MDX_LINK_UP, 0);
    for (int host = 1; host < core->layout.host_count; host++)
        if (mdx_tree_is_below(tree, host, orphan))
            mdx_sequencer_resend(tree, host);
}

/* ---- On every host ---- */

/* An alert or a sweep may have been lost with the host. */
static void repeat_sweeps(struct mdx_tree *tree)
{
    struct mdx_round *round;
    tree->shutdown.alerted = true;
    TAILQ_FOREACH (round, &tree->core->rounds, next)
        if (round->arrived > 0)
            round->stall.queried[MDX_FOR_DEPARTURES] = round->awaited_elsewhere = false;
}

/* The word has come by the host's new way, so that way is open. */
static modex_status_t take_move(struct mdx_tree *tree, uint32_t host)
{
    int here = tree->core->layout.here;
    if (host == 0 || host >= (uint32_t)tree->core->layout.host_count ||
        ((int)host == here && tree->branch.parent != 0))
        return mdx_fail(MODEX_CORRUPT, "it moves no host");
    repeat_sweeps(tree);
    if (here == 0)
        return MODEX_OK;
    cut(tree, child_edge(tree, (int)host));
    tree->hosts[host].parent = 0;
    if (mdx_tree_is_below(tree, here, (int)host)) {
        mdx_sequencer_resend(tree, 0);
        tree->shutdown.vacant = false;
    }
    return MODEX_OK;
}

modex_status_t mdx_healing_receive(struct mdx_tree *tree, const struct mdx_message *message)
{
    struct mdx_core *core = tree->core;
    struct mdx_fault fault;
    bool is_host = message->loss.process == MDX_WHOLE_HOST;
    if (message->type == MDX_MSG_MOVED)
        return take_move(tree, message->moved.host);
    if (message->type > MDX_MSG_LOSS || !mdx_fault_read(message->body, core->now_us, &fault) ||
        (is_host ? fault.host <= 0 || fault.host >= core->layout.host_count ||
                       fault.host == core->layout.here
                 : message->loss.process > INT32_MAX))
        return mdx_fail(MODEX_CORRUPT, "it tells of no loss");
    if (message->type == MDX_MSG_LOST && !is_host) {
        send_loss(tree, MDX_MSG_LOSS, message->loss.process, &fault);
    } else if (message->type == MDX_MSG_LOST) {
        if (tree->hosts[fault.host].parent == (int)message->from) /* else it has moved since */
            give_up(tree, &fault);
    } else if (is_host) {
        cut(tree, child_edge(tree, fault.host));
        repeat_sweeps(tree);
        mdx_loss_take_host(core, &fault);
    } else {
        mdx_loss_take_process(core, (int)message->loss.process, &fault);
    }
    return MODEX_OK;
}

/* ---- This host's own links ---- */

static bool is_gone(struct mdx_tree *tree, const struct mdx_edge *edge, uint32_t limit)
{
    return edge->state >= MDX_LINK_LEFT ||
           (edge->state == MDX_LINK_SILENT && limit && mdx_is_due(tree->core, edge->since + limit));
}

static struct mdx_fault blame(const struct mdx_tree *tree, const struct mdx_edge *edge)
{
    return mdx_blame_hub(tree,
                         edge->state == MDX_LINK_SILENT ? MDX_FAULT_HOST_SILENT
                         : edge->departure              ? MDX_FAULT_HOST_LEFT
                                                        : MDX_FAULT_HUB_ENDED,
                         edge->host);
}

static void lose_child(struct mdx_tree *tree, struct mdx_edge *edge)
{
    struct mdx_fault fault = blame(tree, edge);
    cut(tree, edge);
    if (tree->core->layout.here == 0)
        give_up(tree, &fault);
    else
        send_loss(tree, MDX_MSG_LOST, MDX_WHOLE_HOST, &fault);
}

/* The root is told anew how far this host has come. */
static void rejoin(struct mdx_tree *tree)
{
    struct mdx_edge *edge = tree->edges;
    struct mdx_message message = {MDX_MSG_REJOIN, 0, (uint32_t)tree->core->layout.here,
                                  .rejoin = {edge->state, edge->departure != NULL}};
    free(edge->departure);
    free(edge->last_words);
    *edge = (struct mdx_edge){.host = 0};
    tree->branch.parent = tree->hosts[tree->core->layout.here].parent = 0;
    tree->shutdown.done_jobs = 0;
    tree->core->changed = true;
    if (!tree->links.rejoin(tree->links.context, message))
        mdx_failure_raise_error(tree->core, MODEX_NO_MEMORY, "out of memory");
}

/* The children may yet reach the root by themselves. Ranks that need nothing more may run on. */
static void drop_out(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    for (int edge = 1; edge <= tree->child_count; edge++)
        cut(tree, &tree->edges[edge]);
    cut(tree, tree->edges);
    mdx_core_release(core);
    if (!mdx_departure_is_complete(core)) {
        struct mdx_fault fault = mdx_fault(
            MODEX_PEER_LOST, true,
            "host %s is out of the job: %s, the host of rank 0, has ended, is cut off from it or "
            "has given it up (MODEX_LINK_TIMEOUT)",
            mdx_core_host_name(core, core->layout.here), mdx_core_host_name(core, 0));
        mdx_shutdown_decide(tree, &fault, true);
    }
}

static void watch_parent(struct mdx_tree *tree)
{
    struct mdx_edge *edge = tree->edges;
    uint32_t limit = tree->core->settings.link_timeout_ms;
    if (edge->host != 0 && (edge->is_refused || is_gone(tree, edge, (limit + 1) / 2)))
        rejoin(tree);
    if (edge->host != 0 || !is_gone(tree, edge, limit))
        return;
    if (edge->state == MDX_LINK_DEAD && !edge->departure) {
        struct mdx_fault fault = blame(tree, edge);
        mdx_failure_raise(tree->core, &fault);
    } else {
        drop_out(tree);
    }
}

void mdx_healing_progress(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    if (!mdx_survives(core) || (core->released && !tree->edges[0].is_cut))
        return;
    if (core->layout.here != 0)
        watch_parent(tree);
    for (int index = 1; index <= tree->child_count && mdx_survives(core); index++) {
        struct mdx_edge *edge = &tree->edges[index];
        if (!edge->is_cut && is_gone(tree, edge, core->settings.link_timeout_ms))
            lose_child(tree, edge);
    }
}
