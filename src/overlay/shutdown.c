/* How the hosts end together. "Done" goes up the tree and "end" comes down, so that a hub stays
 * while others may need it. After a fatal fault the same happens once more, since every host must
 * have printed and cleaned up before a launcher sees a task fail and kills the rest. */
#include "overlay/tree.h"

#include "base/limits.h"
#include "core/departure.h"
#include "core/failure.h"

enum mdx_severity mdx_severity_of(const struct mdx_tree *tree, const struct mdx_fault *fault)
{
    return fault->fatal && mdx_is_supervised(tree->core) ? MDX_A_FATAL_FAULT : MDX_AN_ERROR;
}

static bool is_doomed(const struct mdx_tree *tree)
{
    return mdx_is_supervised(tree->core) && tree->core->failure.fault.fatal;
}

/* A host that has said that it is done may have been given spawned ranks since. */
static bool is_done(const struct mdx_tree *tree, const struct mdx_edge *edge, bool doomed)
{
    return doomed ? edge->has_stopped : edge->done_jobs == 1 + tree->core->spawning.jobs;
}

/* A hub that has left had no ranks, but the hosts beyond it may. */
static bool hides_ranks(const struct mdx_tree *tree, int index)
{
    const struct mdx_edge *edge = &tree->edges[index];
    if (edge->state != MDX_LINK_LEFT)
        return edge->state == MDX_LINK_DEAD;
    for (int host = 0; !is_done(tree, edge, false) && host < tree->core->layout.host_count; host++)
        if (host != edge->host && host != tree->core->layout.here &&
            mdx_tree_edge_to(tree, host) == index)
            return true;
    return false;
}

/* Where the job survives losses, a host that cannot be told ends by itself. And this one may be
 * what the others go on without, so it must not have the launcher end them. */
static enum mdx_reach reach_of(const struct mdx_tree *tree)
{
    return tree->shutdown.partial && !tree->core->settings.survive ? MDX_STRANDED : MDX_TOLD;
}

static void settle(struct mdx_tree *tree, const struct mdx_fault *fault, bool prints)
{
    struct mdx_shutdown *shutdown = &tree->shutdown;
    uint8_t room[MDX_FAULT_MAX];
    if (mdx_severity_of(tree, fault) <= shutdown->decided)
        return;
    shutdown->decided = mdx_severity_of(tree, fault);
    shutdown->partial |= fault->kind == MDX_FAULT_HOST_SILENT || fault->kind == MDX_FAULT_HUB_ENDED;
    for (int edge = 0; edge <= tree->child_count; edge++)
        shutdown->partial |= hides_ranks(tree, edge);
    mdx_tree_flood(tree, 1, NULL,
                   (struct mdx_message){MDX_MSG_VERDICT, .end.partial = shutdown->partial,
                                        .body = mdx_fault_pack(fault, tree->core->now_us, room)});
    mdx_failure_settle(tree->core, fault, prints, reach_of(tree));
}

void mdx_shutdown_decide(struct mdx_tree *tree, const struct mdx_fault *fault, bool prints)
{
    if (mdx_severity_of(tree, fault) <= tree->shutdown.decided)
        return;
    tree->shutdown.is_orphan = tree->branch.parent >= 0;
    tree->shutdown.partial |= tree->shutdown.is_orphan && tree->edges[0].state != MDX_LINK_LEFT;
    settle(tree, fault, prints);
}

/* A launcher would wait for ever for the tasks beyond such a link. */
static bool leaves_host_behind(const struct mdx_tree *tree)
{
    bool leaves = false;
    for (const struct mdx_edge *edge = tree->edges; edge <= tree->edges + tree->child_count; edge++)
        leaves |= !edge->has_stopped && (edge->state == MDX_LINK_SILENT || edge->missed_sweep);
    return leaves;
}

/* A fault of ours that has had no verdict came too late for the others. */
static void release(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    if (core->failure.state == MDX_REPORTED)
        mdx_failure_settle(core, &core->failure.fault, true, MDX_TOLD);
    tree->shutdown.partial |= is_doomed(tree) && leaves_host_behind(tree);
    if (tree->shutdown.partial && is_doomed(tree))
        core->failure.reach = reach_of(tree);
    mdx_core_release(core);
}

static void end(struct mdx_tree *tree)
{
    mdx_tree_flood(tree, 1, NULL,
                   (struct mdx_message){MDX_MSG_END, .end.partial = tree->shutdown.partial});
    release(tree);
}

static void alert(struct mdx_tree *tree, const struct mdx_edge *from)
{
    if (!tree->shutdown.alerted)
        mdx_tree_flood(tree, 0, from, (struct mdx_message){.type = MDX_MSG_ALERT});
    tree->core->changed |= !tree->shutdown.alerted;
    tree->shutdown.alerted = true;
}

static modex_status_t keep_fault(struct mdx_fault **kept, const struct mdx_fault *fault)
{
    if (!fault) {
        free(*kept);
        *kept = NULL;
        return MODEX_OK;
    }
    if (!*kept && !(*kept = malloc(sizeof **kept)))
        return mdx_no_memory();
    **kept = *fault;
    return MODEX_OK;
}

modex_status_t mdx_shutdown_receive(struct mdx_tree *tree, int edge,
                                    const struct mdx_message *message)
{
    struct mdx_fault fault;
    bool has_fault = message->type == MDX_MSG_VERDICT || message->type == MDX_MSG_DEATH ||
                     (message->type == MDX_MSG_VACANT && message->body.size > 0);
    bool goes_down = message->type == MDX_MSG_VERDICT || message->type == MDX_MSG_END;
    if (has_fault && !mdx_fault_read(message->body, tree->core->now_us, &fault))
        return mdx_fail(MODEX_CORRUPT, "it gives no cause");
    if (goes_down ? edge != 0 : message->type == MDX_MSG_DONE && edge == 0)
        return mdx_fail(MODEX_CORRUPT, "it goes the wrong way");
    switch (message->type) {
    case MDX_MSG_ALERT:
        alert(tree, &tree->edges[edge]);
        return MODEX_OK;
    case MDX_MSG_VERDICT:
        tree->shutdown.partial |= message->end.partial != 0;
        settle(tree, &fault, false);
        return MODEX_OK;
    case MDX_MSG_VACANT:
        return keep_fault(&tree->edges[edge].departure, has_fault ? &fault : NULL);
    case MDX_MSG_DEATH:
        return keep_fault(&tree->edges[edge].last_words, &fault);
    case MDX_MSG_DONE:
        tree->shutdown.partial |= message->end.partial != 0;
        tree->edges[edge].has_stopped |= message->end.fatal != 0;
        tree->edges[edge].done_jobs = message->end.jobs;
        return MODEX_OK;
    case MDX_MSG_END:
        tree->shutdown.partial |= message->end.partial != 0;
        end(tree);
        return MODEX_OK;
    default:
        return mdx_fail(MODEX_CORRUPT, "its type %u is unknown", message->type);
    }
}

/* A silent host is the launcher's business, unless it may still need this one: for bytes that it
 * has not had, or because the job has used names, subsets or spawn. A failed job gives it as long
 * as the others have to end their ranks, and one that survives losses leaves it to healing.c. */
static bool is_given_up(struct mdx_tree *tree, const struct mdx_edge *edge)
{
    struct mdx_core *core = tree->core;
    uint32_t limit = core->settings.link_timeout_ms;
    if (mdx_survives(core))
        return edge->is_cut;
    if (edge->state != MDX_LINK_SILENT)
        return edge->state != MDX_LINK_UP;
    if (is_doomed(tree))
        return core->failure.fault.kind == MDX_FAULT_HOST_SILENT;
    if (!mdx_is_healthy(core) ||
        (!tree->is_shared && !tree->links.owes(tree->links.context, edge->host)))
        return mdx_is_due(core, edge->since + MDX_REDIAL_MS); /* a goodbye would be better */
    return limit && mdx_is_due(core, edge->since + limit);
}

static bool are_children_done(struct mdx_tree *tree, bool doomed)
{
    bool all = true;
    for (int index = 1; index <= tree->child_count; index++) {
        const struct mdx_edge *edge = &tree->edges[index];
        all &= is_done(tree, edge, doomed) || is_given_up(tree, edge);
        tree->shutdown.partial |= doomed && !edge->has_stopped && hides_ranks(tree, index);
    }
    return all;
}

static void report_done(struct mdx_tree *tree)
{
    struct mdx_shutdown *shutdown = &tree->shutdown;
    struct mdx_core *core = tree->core;
    bool doomed = is_doomed(tree);
    if (core->failure.state == MDX_REPORTED || (doomed && core->life < MDX_STOPPED) ||
        !are_children_done(tree, doomed) ||
        (mdx_survives(core) && !mdx_sequencer_has_delivered(tree)))
        return;
    uint32_t jobs = 1 + core->spawning.jobs;
    if (tree->branch.parent >= 0 && (doomed ? !shutdown->has_stopped : shutdown->done_jobs != jobs))
        mdx_tree_send(tree, tree->branch.parent,
                      (struct mdx_message){MDX_MSG_DONE, .end = {doomed, shutdown->partial, jobs}});
    shutdown->has_stopped = doomed;
    shutdown->done_jobs = jobs;
    if (tree->branch.parent < 0 || (doomed && shutdown->is_orphan) ||
        is_given_up(tree, tree->edges)) {
        shutdown->partial |= doomed && hides_ranks(tree, 0);
        end(tree);
    }
}

/* So that a launcher which kills this hub with its last task does not fail the job by that. */
static void report_vacancy(struct mdx_tree *tree)
{
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_core *core = tree->core;
    struct mdx_message message = {.type = MDX_MSG_VACANT};
    bool is_vacant = mdx_survives(core)
                         ? mdx_departure_has_begun(core)
                         : mdx_is_supervised(core) && core->ended == core->rank_count;
    if (!mdx_is_healthy(core) || tree->shutdown.vacant == is_vacant)
        return;
    tree->shutdown.vacant = !tree->shutdown.vacant;
    if (tree->shutdown.vacant) {
        struct mdx_fault departure = mdx_departure_fault(core);
        message.body = mdx_fault_pack(&departure, core->now_us, room);
    }
    mdx_tree_flood(tree, 0, NULL, message);
}

/* A launcher may kill a hub that leaves, along with what its links have yet to send again. */
static bool has_delivered(struct mdx_tree *tree)
{
    for (int index = 0; index <= tree->child_count; index++) {
        const struct mdx_edge *edge = &tree->edges[index];
        if (edge->host >= 0 && tree->links.owes(tree->links.context, edge->host) &&
            !is_given_up(tree, edge))
            return mdx_is_due(tree->core, tree->core->now + MDX_ACK_DELAY_MS);
    }
    return true;
}

/* A hub that has not answered is waited for that long only if the user has asked for the grace. */
static uint32_t grace_of_others(const struct mdx_tree *tree)
{
    const struct mdx_settings *settings = &tree->core->settings;
    bool all_answer = true;
    for (int edge = 1; edge <= tree->child_count; edge++)
        all_answer &= !tree->edges[edge].missed_sweep;
    return all_answer || settings->has_grace ? settings->grace_ms : 0;
}

/* The parent does not stay to see that its word of the job's end has come. */
static void notice_parents_end(struct mdx_tree *tree)
{
    const struct mdx_edge *parent = tree->edges;
    if (parent->state != MDX_LINK_SILENT || !parent->is_refused || tree->shutdown.done_jobs == 0 ||
        !mdx_is_due(tree->core, parent->since + MDX_FALLBACK_MS))
        return;
    tree->links.close(tree->links.context, parent->host);
    mdx_tree_set_link(tree->core, parent->host, MDX_LINK_LEFT, 0);
}

void mdx_shutdown_progress(struct mdx_tree *tree)
{
    struct mdx_shutdown *shutdown = &tree->shutdown;
    struct mdx_core *core = tree->core;
    notice_parents_end(tree);
    if (core->released) {
        release(tree);
        return;
    }
    if (core->ended + core->hung_up > 0)
        alert(tree, NULL);
    report_vacancy(tree);
    if (core->ended < core->rank_count)
        return;
    report_done(tree);
    if (core->is_leaving && !mdx_survives(core) && !is_doomed(tree) &&
        core->failure.state != MDX_REPORTED && has_delivered(tree))
        release(tree);
    if (core->life != MDX_STOPPED || core->released)
        return;
    shutdown->stopped_at = shutdown->stopped_at ? shutdown->stopped_at : core->now;
    if (mdx_is_due(core, shutdown->stopped_at + grace_of_others(tree) + MDX_OTHER_HOSTS_MS)) {
        shutdown->partial = true;
        end(tree);
    }
}
