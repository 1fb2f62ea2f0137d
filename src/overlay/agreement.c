#include "overlay/agreement.h"

#include "core/failure.h"
#include "core/spawn.h"

enum {
    EARLIER_FAULT_MS = 50, /* for a cause that is on its way while its effect has arrived */
    ROOT_MS = 2000,        /* for the root to answer a fault */
    OTHER_HOSTS_MS = 3000, /* for them to end their ranks, once we have ended ours */
    STRAY_LOSS_MS = 1000,  /* for the tree to explain why a link outside it has ended */
};

static bool decides(const struct mdx_tree *tree)
{
    return tree->branch.parent < 0 || tree->agreement.cut_off;
}

/* `host` is -1 for all below this one. A fault that cannot be sent shows as a lost link later. */
static void send_fault(struct mdx_tree *tree, enum mdx_link_message type, int host,
                       const struct mdx_fault *fault)
{
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_buffer body = {room, .capacity = sizeof room}; /* memory may be what has failed */
    struct mdx_frame frame = mdx_link_frame(type, 0, tree->agreement.broken);
    mdx_fault_write(&body, fault);
    frame.body = mdx_buffer_span(&body);
    if (host < 0)
        mdx_route_down(tree, frame);
    else
        mdx_route(tree, host, frame);
}

static void consider(struct mdx_tree *tree, const struct mdx_fault *fault)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_fault *candidate = &agreement->candidate;
    bool fatal = fault->fatal && mdx_is_supervised(tree->core);
    if (agreement->decided >= (fatal ? MDX_A_FATAL_FAULT : MDX_AN_ERROR))
        return;
    if (candidate->status == MODEX_OK)
        agreement->decide_at = tree->core->now + EARLIER_FAULT_MS;
    bool candidate_is_fatal = candidate->fatal && mdx_is_supervised(tree->core);
    if (candidate->status == MODEX_OK || fatal > candidate_is_fatal ||
        (fatal == candidate_is_fatal && fault->time_us < candidate->time_us))
        *candidate = *fault;
    tree->core->changed = true;
}

/* Hop by hop, so that a host that is cut off from the root can decide in its place. */
void mdx_agreement_report(struct mdx_tree *tree, const struct mdx_fault *fault)
{
    if (decides(tree))
        consider(tree, fault);
    else
        send_fault(tree, MDX_LINK_FAULT, tree->branch.parent, fault);
}

static void accept_fault(struct mdx_tree *tree, const struct mdx_fault *fault, bool ours)
{
    struct mdx_agreement *agreement = &tree->agreement;
    agreement->decided =
        fault->fatal && mdx_is_supervised(tree->core) ? MDX_A_FATAL_FAULT : MDX_AN_ERROR;
    mdx_failure_settle(tree->core, fault, ours, agreement->broken ? MDX_STRANDED : MDX_TOLD);
}

static void decide(struct mdx_tree *tree)
{
    struct mdx_agreement *agreement = &tree->agreement;
    send_fault(tree, MDX_LINK_AGREED, -1, &agreement->candidate);
    accept_fault(tree, &agreement->candidate, agreement->speaks);
    agreement->candidate = (struct mdx_fault){0};
}

/* Left untold, the hosts below would blame this one when it ends. Told, they print nothing. */
void mdx_agreement_give_up_on_root(struct mdx_tree *tree, bool speaks)
{
    struct mdx_fault fault = tree->core->failure.fault;
    if (tree->core->failure.state != MDX_REPORTED)
        return;
    tree->agreement.broken = true;
    send_fault(tree, MDX_LINK_AGREED, -1, &fault);
    accept_fault(tree, &fault, speaks || tree->branch.child_count > 0);
}

static struct mdx_phrase name_ranks_of(const struct mdx_layout *layout, int host)
{
    struct mdx_buffer ranks = {0};
    for (int rank = mdx_layout_leader(layout, host); rank < layout->size; rank++)
        if (mdx_layout_host_of(layout, rank) == host)
            mdx_write(&ranks, mdx_span(&rank, sizeof rank));
    struct mdx_phrase phrase = mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int));
    mdx_buffer_free(&ranks);
    return phrase;
}

static void blame_host(struct mdx_tree *tree, int host, enum mdx_link_loss loss)
{
    struct mdx_core *core = tree->core;
    const char *name = mdx_core_host_name(core, host);
    struct mdx_fault fault =
        loss == MDX_LINK_CLOSED
            ? mdx_fault(MODEX_PEER_LOST, true, "rank %d on %s ended, and its host's hub with it",
                        tree->hosts[host].hub_rank, name)
            : mdx_fault(MODEX_PEER_LOST, true,
                        "host %s (%s) is down or cut off: it did not answer within %g s "
                        "(MODEX_LINK_TIMEOUT)",
                        name, name_ranks_of(&core->layout, host).text,
                        core->settings.link_timeout_ms / 1e3);
    fault.time_us = core->now_us;
    tree->agreement.broken = true;
    /* Also if a fault of ours is under way: that one may have been lost with the link. */
    mdx_agreement_report(tree, &fault);
    mdx_failure_raise(core, &fault);
}

/* When the root has ended, each of its children has the same to say, and the first does. */
static bool is_roots_first_child(const struct mdx_tree *tree)
{
    int host = 1;
    while (host < tree->core->layout.here && tree->hosts[host].parent != 0)
        host++;
    return host == tree->core->layout.here;
}

void mdx_agreement_lose(struct mdx_tree *tree, int host, enum mdx_link_loss loss)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_core *core = tree->core;
    if (core->released)
        return;
    if (host == tree->branch.parent) {
        agreement->cut_off = true;
        agreement->speaks = host == 0 && (loss == MDX_LINK_SILENT || is_roots_first_child(tree));
    } else if (tree->hosts[host].parent != core->layout.here) {
        if (!agreement->stray_at) {
            agreement->stray_host = host;
            agreement->stray_loss = loss;
            agreement->stray_at = core->now;
        }
        return;
    }
    blame_host(tree, host, loss);
}

static void tell_of_departure(struct mdx_tree *tree)
{
    struct mdx_agreement *agreement = &tree->agreement;
    if (agreement->left_sent || agreement->closing)
        return;
    agreement->left_sent = true;
    if (tree->branch.parent >= 0) {
        mdx_route(tree, tree->branch.parent, mdx_link_frame(MDX_LINK_LEFT, 0, 0));
        return;
    }
    agreement->closing = tree->core->changed = true;
    mdx_route_down(tree, mdx_link_frame(MDX_LINK_CLOSING, 0, 0));
}

/* A fault of ours that the root has not decided on came too late for it. */
static void end(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    if (core->failure.state == MDX_REPORTED)
        mdx_failure_settle(core, &core->failure.fault, true, MDX_TOLD);
    mdx_core_release(core);
}

modex_status_t mdx_agreement_receive(struct mdx_tree *tree, const struct mdx_frame *frame)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_fault fault;
    if (frame->type == MDX_LINK_FAULT || frame->type == MDX_LINK_AGREED) {
        if (!mdx_fault_read(frame->body, &fault))
            return mdx_fail(MODEX_CORRUPT, "it gives no cause");
        agreement->broken |= frame->link.number != 0;
    }
    switch (frame->type) {
    case MDX_LINK_FAULT:
        mdx_agreement_report(tree, &fault);
        return MODEX_OK;
    case MDX_LINK_AGREED:
        accept_fault(tree, &fault, false);
        return MODEX_OK;
    case MDX_LINK_LEFT:
        tell_of_departure(tree);
        return MODEX_OK;
    case MDX_LINK_CLOSING:
        agreement->closing = true;
        return MODEX_OK;
    case MDX_LINK_DONE:
        agreement->children_done[frame->link.number != 0]++;
        return MODEX_OK;
    case MDX_LINK_END:
        end(tree);
        return MODEX_OK;
    default:
        return mdx_fail(MODEX_UNSUPPORTED, "its type %d is unknown; use one modex on all hosts",
                        frame->type);
    }
}

/* After a fatal fault, every host must have printed and cleaned up before a launcher sees a task
 * fail, since it may then kill the rest. */
static void report_done(struct mdx_tree *tree)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_core *core = tree->core;
    bool doomed = mdx_is_supervised(core) && core->failure.fault.fatal;
    if (core->ended < core->rank_count || (doomed && core->life < MDX_STOPPED) ||
        agreement->done_sent[doomed] || agreement->candidate.status != MODEX_OK ||
        agreement->children_done[doomed] < tree->branch.child_count)
        return;
    /* A host that has said that it is done may have been given spawned ranks since. */
    if (!doomed && tree->branch.parent < 0 && mdx_spawn_is_live(core))
        return;
    agreement->done_sent[doomed] = true;
    if (tree->branch.parent >= 0) {
        mdx_route(tree, tree->branch.parent, mdx_link_frame(MDX_LINK_DONE, 0, doomed));
    } else {
        mdx_route_down(tree, mdx_link_frame(MDX_LINK_END, 0, 0));
        end(tree);
    }
}

static void stop_waiting_for_others(struct mdx_tree *tree)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_core *core = tree->core;
    if (!agreement->stopped_at)
        agreement->stopped_at = core->now;
    if (agreement->broken || core->failure.reach != MDX_TOLD ||
        mdx_is_due(core, agreement->stopped_at + OTHER_HOSTS_MS)) {
        core->failure.reach = MDX_STRANDED;
        mdx_core_release(core);
    }
}

void mdx_agreement_progress(struct mdx_tree *tree)
{
    struct mdx_agreement *agreement = &tree->agreement;
    struct mdx_core *core = tree->core;
    if (agreement->candidate.status != MODEX_OK && mdx_is_due(core, agreement->decide_at))
        decide(tree);
    if (core->released) {
        end(tree);
        return;
    }
    if (core->failure.state == MDX_REPORTED && mdx_is_due(core, core->failure.at + ROOT_MS))
        mdx_agreement_give_up_on_root(tree, true);
    if (agreement->stray_at && mdx_is_healthy(core) &&
        mdx_is_due(core, agreement->stray_at + STRAY_LOSS_MS))
        blame_host(tree, agreement->stray_host, agreement->stray_loss);
    if (core->ended + core->hung_up > 0)
        tell_of_departure(tree);
    report_done(tree);
    if (core->life == MDX_STOPPED && !core->released)
        stop_waiting_for_others(tree);
}
