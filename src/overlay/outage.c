/* Links of the tree that are silent, or whose far hub has gone. A hub that has died with ranks is a
 * fault at once. Any other outage is announced on both sides of the link, and is a fault only for
 * a host whose own round or request needs a host beyond it. In a job that survives losses,
 * healing.c acts on them instead. */
#include "overlay/tree.h"

#include "base/limits.h"
#include "core/failure.h"
#include "core/requests.h"
#include "core/round.h"

enum { HOSTS_SHOWN = 8 };

struct mdx_outage {
    TAILQ_ENTRY(mdx_outage) next;
    const struct mdx_tree *tree;
    int child;     /* the host at the link's lower end */
    bool is_above; /* this host is that one, or below it */
    int64_t since; /* of the silence */
    bool has_left; /* the far hub has, for good */
    struct mdx_fault departure;
};

static int far_host(const struct mdx_outage *outage)
{
    return outage->is_above ? outage->tree->hosts[outage->child].parent : outage->child;
}

static bool is_beyond(const void *context, int host)
{
    const struct mdx_outage *outage = context;
    return mdx_tree_is_below(outage->tree, host, outage->child) != outage->is_above;
}

/* `departure` is NULL unless the far hub has left. */
static modex_status_t record(struct mdx_tree *tree, int child, enum mdx_link_state state,
                             int64_t since, const struct mdx_fault *departure)
{
    struct mdx_outage *outage;
    TAILQ_FOREACH (outage, &tree->outages, next)
        if (outage->child == child)
            break;
    if (outage)
        TAILQ_REMOVE(&tree->outages, outage, next);
    free(outage);
    if (state == MDX_LINK_UP)
        return MODEX_OK;
    outage = malloc(sizeof *outage);
    if (!outage)
        return mdx_no_memory();
    *outage =
        (struct mdx_outage){.tree = tree,
                            .child = child,
                            .is_above = mdx_tree_is_below(tree, tree->core->layout.here, child),
                            .since = since,
                            .has_left = departure != NULL};
    if (departure)
        outage->departure = *departure;
    TAILQ_INSERT_TAIL(&tree->outages, outage, next);
    tree->core->changed = true;
    return MODEX_OK;
}

static void announce(struct mdx_tree *tree, struct mdx_edge *edge,
                     const struct mdx_fault *departure)
{
    struct mdx_core *core = tree->core;
    int child = edge == tree->edges ? core->layout.here : edge->host;
    enum mdx_link_state state = departure ? MDX_LINK_LEFT : edge->state;
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_message message = {
        MDX_MSG_OUTAGE, .outage = {(uint32_t)child, state, (uint64_t)(core->now - edge->since)}};
    if (departure)
        message.body = mdx_fault_pack(departure, core->now_us, room);
    edge->announced = state != MDX_LINK_UP;
    mdx_tree_flood(tree, 0, edge, message);
    if (record(tree, child, state, edge->since, departure) != MODEX_OK)
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
}

modex_status_t mdx_outage_receive(struct mdx_tree *tree, int edge,
                                  const struct mdx_message *message)
{
    struct mdx_core *core = tree->core;
    struct mdx_fault departure;
    bool has_left = message->outage.state == MDX_LINK_LEFT;
    if (message->outage.child == 0 || message->outage.child >= (uint32_t)core->layout.host_count ||
        message->outage.state > MDX_LINK_LEFT || message->outage.age_ms > INT64_MAX / 4 ||
        (has_left && !mdx_fault_read(message->body, core->now_us, &departure)))
        return mdx_fail(MODEX_CORRUPT, "it tells of no link");
    mdx_tree_flood(tree, 0, &tree->edges[edge], *message);
    return record(tree, (int)message->outage.child, (enum mdx_link_state)message->outage.state,
                  core->now - (int64_t)message->outage.age_ms, has_left ? &departure : NULL);
}

struct mdx_fault mdx_blame_hub(const struct mdx_tree *tree, enum mdx_fault_kind kind, int host)
{
    return (struct mdx_fault){MODEX_PEER_LOST, 1, true, kind, .rank = tree->hosts[host].hub_rank,
                              .host = host};
}

void mdx_tree_fail_link(struct mdx_core *core, int neighbour, const struct mdx_fault *fault)
{
    struct mdx_tree *tree = core->transport.state;
    tree->edges[mdx_tree_edge_to(tree, neighbour)].has_failed = true;
    mdx_failure_raise(core, fault);
}

void mdx_tree_set_refused(struct mdx_core *core, int neighbour, bool is_refused)
{
    struct mdx_tree *tree = core->transport.state;
    tree->edges[mdx_tree_edge_to(tree, neighbour)].is_refused = is_refused;
}

/* Without a supervisor, a hub that leaves takes a rank with it, which a later init would need. */
void mdx_tree_set_link(struct mdx_core *core, int neighbour, enum mdx_link_state state,
                       int64_t age_ms)
{
    struct mdx_tree *tree = core->transport.state;
    struct mdx_edge *edge = &tree->edges[mdx_tree_edge_to(tree, neighbour)];
    bool is_gone = state >= MDX_LINK_LEFT;
    bool was_vacant =
        edge->departure ||
        (state == MDX_LINK_LEFT && (mdx_is_supervised(core) || core->ended == core->rank_count));
    if (edge->host != neighbour || edge->state >= MDX_LINK_LEFT)
        return;
    edge->state = is_gone && was_vacant && !mdx_survives(core) ? MDX_LINK_LEFT : state;
    edge->since = core->now - age_ms;
    edge->noticed = false;
    core->changed = true;
    if (core->released || mdx_survives(core) || state == MDX_LINK_SILENT ||
        (state == MDX_LINK_UP && !edge->announced))
        return;
    struct mdx_fault fault =
        mdx_blame_hub(tree, was_vacant ? MDX_FAULT_HOST_LEFT : MDX_FAULT_HUB_ENDED, neighbour);
    if (!is_gone || was_vacant)
        announce(tree, edge, !is_gone ? NULL : edge->departure ? edge->departure : &fault);
    else if (state == MDX_LINK_DEAD || !edge->has_failed)
        mdx_failure_raise(core, edge->last_words ? edge->last_words : &fault);
}

/* ---- Who needs a host beyond it ---- */

static bool has_member_beyond(const struct mdx_outage *outage, const struct mdx_group *group)
{
    for (int host = 0; host < group->layout.host_count; host++)
        if (is_beyond(outage, mdx_group_host(group, host)))
            return true;
    return false;
}

static bool is_starting_beyond(const struct mdx_outage *outage, const struct mdx_job *job)
{
    bool is_starting = job->spawned && job->spawned->state == MDX_SPAWNED_CHECKED;
    for (int rank = 0; is_starting && rank < job->size; rank++)
        if (is_beyond(outage, job->hosts[rank]))
            return true;
    return false;
}

/* MDX_NEVER while nothing here does. `*member` tells whether a round lacks the far hub's ranks. */
static int64_t needed_since(const struct mdx_outage *outage, bool *member)
{
    const struct mdx_core *core = outage->tree->core;
    int64_t since = mdx_request_waits_since(core, is_beyond, outage);
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        if (!mdx_round_has_waiter(round) || !has_member_beyond(outage, round->group))
            continue;
        since = round->stall.since < since ? round->stall.since : since;
        for (int host = 0; host < round->group->layout.host_count; host++)
            *member |= mdx_group_host(round->group, host) == far_host(outage);
    }
    const struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next)
        if (is_starting_beyond(outage, job) && job->spawned->since < since)
            since = job->spawned->since;
    return since;
}

static void judge(struct mdx_tree *tree, const struct mdx_outage *outage)
{
    struct mdx_core *core = tree->core;
    uint32_t limit = core->settings.link_timeout_ms;
    bool member = false;
    int64_t since = needed_since(outage, &member);
    if (since == MDX_NEVER)
        return;
    struct mdx_fault fault = mdx_blame_hub(
        tree, outage->has_left ? MDX_FAULT_HOST_LEFT : MDX_FAULT_HOST_SILENT, far_host(outage));
    if (outage->has_left)
        mdx_failure_raise(core, member ? &outage->departure : &fault);
    else if (limit && mdx_is_due(core, (since > outage->since ? since : outage->since) + limit))
        mdx_failure_raise(core, &fault);
}

/* ---- Silences of this host's own links ---- */

/* The upper end prints it. A root that is cut off may not be heard, so its first child does too. */
static void give_notice(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    struct mdx_buffer hosts = {0};
    int count = 0;
    for (int index = 0; index <= tree->child_count; index++) {
        struct mdx_edge *edge = &tree->edges[index];
        if (edge->state != MDX_LINK_SILENT || edge->noticed ||
            core->now - edge->since < MDX_SILENCE_NOTICE_MS - MDX_REDIAL_MS)
            continue;
        edge->noticed = true;
        if ((index > 0 || (edge->host == 0 && mdx_tree_is_first_child(tree))) &&
            count++ < HOSTS_SHOWN)
            mdx_printf(&hosts, "%s%s", count > 1 ? ", " : "", mdx_core_host_name(core, edge->host));
    }
    if (count > HOSTS_SHOWN)
        mdx_printf(&hosts, " and %d more", count - HOSTS_SHOWN);
    if (count > 0)
        core->actions.say(core->actions.context,
                          mdx_fault(MODEX_PEER_LOST, false,
                                    "%s has had no answer from %.*s for %d s; still trying "
                                    "(MODEX_LINK_TIMEOUT limits how long a round waits for that)",
                                    mdx_core_host_name(core, core->layout.here),
                                    MDX_SPAN_ARGS(mdx_buffer_span(&hosts)),
                                    MDX_SILENCE_NOTICE_MS / 1000)
                              .text);
    mdx_buffer_free(&hosts);
}

/* Every host hears of an announcement, so it waits while no time-out can be near. */
void mdx_outage_progress(struct mdx_tree *tree)
{
    struct mdx_core *core = tree->core;
    uint32_t limit = core->settings.link_timeout_ms;
    if (core->released || !mdx_is_healthy(core))
        return;
    for (int index = 0; index <= tree->child_count; index++) {
        struct mdx_edge *edge = &tree->edges[index];
        if (edge->state != MDX_LINK_SILENT)
            continue;
        if (!edge->announced && limit && !mdx_survives(core) &&
            mdx_is_due(core, edge->since + limit / 2))
            announce(tree, edge, NULL);
        if (!edge->noticed && mdx_is_due(core, edge->since + MDX_SILENCE_NOTICE_MS))
            give_notice(tree);
    }
    const struct mdx_outage *outage;
    TAILQ_FOREACH (outage, &tree->outages, next)
        if (mdx_is_healthy(core))
            judge(tree, outage); /* NOLINT(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE */
}

void mdx_outage_clear(struct mdx_tree *tree)
{
    for (struct mdx_outage *at = TAILQ_FIRST(&tree->outages), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        free(at);
    }
    for (int edge = 0; edge <= tree->child_count; edge++) {
        free(tree->edges[edge].departure);
        free(tree->edges[edge].last_words);
    }
}
