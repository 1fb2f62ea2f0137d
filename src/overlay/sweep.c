/* One way to ask every host: a query goes up the tree, a sweep comes down, and each hub passes up
 * what it and its children have found. That is who is missing from a round, or the earliest fault.
 * The top of the sweep concludes. A hub whose parent does not answer becomes the top itself. */
#include "overlay/tree.h"

#include "base/limits.h"
#include "core/departure.h"
#include "core/failure.h"
#include "core/loss.h"
#include "core/round.h"
#include "core/stall.h"

struct mdx_sweep {
    TAILQ_ENTRY(mdx_sweep) next;
    uint64_t group;
    uint32_t sequence;              /* of the round; for blame, the severity */
    struct mdx_stall_report report; /* its purpose, too */
    struct mdx_buffer members;      /* processes; none for the first job's ranks */
    enum { ASKED, SWEEPING } stage;
    bool is_top, is_orphan;
    int64_t deadline;
    int64_t swept_us;
    int awaited; /* edges */
    bool has_members, has_looked;

    bool waiting;                        /* some rank is in the round */
    struct mdx_buffer missing;           /* struct mdx_missing */
    struct mdx_fault earliest, reported; /* found, and only heard of; without a status if none */
    struct {
        bool has_members, is_awaited;
    } edges[];
};

static bool is_for_blame(const struct mdx_sweep *sweep)
{
    return sweep->report.purpose == MDX_FOR_BLAME;
}

static void set_awaited(struct mdx_sweep *sweep, int edge, bool is_awaited)
{
    sweep->awaited += is_awaited - sweep->edges[edge].is_awaited;
    sweep->edges[edge].is_awaited = is_awaited;
}

static struct mdx_sweep *find(const struct mdx_tree *tree, uint64_t group, uint32_t sequence,
                              uint32_t purpose)
{
    struct mdx_sweep *sweep;
    TAILQ_FOREACH (sweep, &tree->sweeps, next)
        if (sweep->group == group && sweep->sequence == sequence &&
            sweep->report.purpose == purpose)
            break;
    return sweep;
}

static void release(struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    TAILQ_REMOVE(&tree->sweeps, sweep, next);
    mdx_buffer_free(&sweep->members);
    mdx_buffer_free(&sweep->missing);
    free(sweep);
}

static int member_count(const struct mdx_tree *tree, const struct mdx_sweep *sweep)
{
    return sweep->members.size ? (int)(sweep->members.size / sizeof(int)) : tree->core->layout.size;
}

static int member_at(const struct mdx_sweep *sweep, int index)
{
    return sweep->members.size ? (int)mdx_load32(sweep->members.data + (size_t)index * sizeof(int))
                               : index;
}

/* A member of a spawned job that has been forgotten has no host. */
static void find_members(const struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    const struct mdx_core *core = tree->core;
    if (sweep->members.size == 0) {
        for (int edge = tree->branch.parent < 0; edge <= tree->child_count; edge++)
            sweep->edges[edge].has_members = true;
        sweep->has_members = true;
        return;
    }
    for (int i = 0, count = member_count(tree, sweep); i < count; i++) {
        int host = mdx_host_of_process(core, member_at(sweep, i));
        sweep->has_members |= host == core->layout.here;
        if (host >= 0 && host != core->layout.here)
            sweep->edges[mdx_tree_edge_to(tree, host)].has_members = true;
    }
}

/* A hub waits longer than its parent does, so the highest one takes over. */
static int64_t orphaned_at(const struct mdx_tree *tree)
{
    int64_t time = tree->core->now;
    for (int host = tree->branch.parent; host >= 0; host = tree->hosts[host].parent)
        time += MDX_PARENT_MS;
    return time;
}

/* NULL without memory. */
static struct mdx_sweep *add(struct mdx_tree *tree, uint64_t group, uint32_t sequence,
                             const struct mdx_stall_report *report, struct mdx_span members)
{
    struct mdx_sweep *sweep =
        calloc(1, sizeof *sweep + (size_t)tree->edge_room * sizeof *sweep->edges);
    if (!sweep)
        return NULL;
    sweep->group = group;
    sweep->sequence = sequence;
    sweep->report = *report;
    TAILQ_INSERT_TAIL(&tree->sweeps, sweep, next);
    mdx_write(&sweep->members, members);
    if (sweep->members.failed) {
        release(tree, sweep);
        return NULL;
    }
    find_members(tree, sweep);
    sweep->is_top = !sweep->edges[0].has_members;
    sweep->deadline = !sweep->is_top ? orphaned_at(tree)
                                     : tree->core->now + (is_for_blame(sweep) ? MDX_BLAME_MS : 0);
    tree->core->changed = true;
    return sweep;
}

static struct mdx_message message_of(const struct mdx_tree *tree, const struct mdx_sweep *sweep,
                                     enum mdx_message_type type)
{
    const struct mdx_stall_report *report = &sweep->report;
    return (struct mdx_message){
        type, .sweep = {sweep->group, sweep->sequence, (uint16_t)report->purpose, report->fatal,
                        sweep->waiting, .age_ms = (uint32_t)(tree->core->now - report->since)}};
}

static void send_query(struct mdx_tree *tree, const struct mdx_sweep *sweep, int edge,
                       struct mdx_message message)
{
    uint8_t room[MDX_TAG_SIZE];
    struct mdx_buffer tag = {room, .capacity = sizeof room};
    mdx_tag_write(&tag, sweep->report.tag);
    mdx_tree_send_parts(tree, tree->edges[edge].host, message,
                        (struct mdx_slice[]){{NULL, mdx_buffer_span(&tag)},
                                             {NULL, mdx_buffer_span(&sweep->members)}},
                        2);
}

/* ---- Asking ---- */

static modex_status_t query(struct mdx_tree *tree, uint64_t group, uint32_t sequence,
                            const struct mdx_stall_report *report, struct mdx_span members)
{
    if (find(tree, group, sequence, report->purpose))
        return MODEX_OK;
    const struct mdx_sweep *sweep = add(tree, group, sequence, report, members);
    if (sweep && !sweep->is_top)
        send_query(tree, sweep, 0, message_of(tree, sweep, MDX_MSG_QUERY));
    return sweep ? MODEX_OK : mdx_no_memory();
}

/* A subset may wait for a member that is in its last finalize, of which no alert tells. */
static void watch_for(struct mdx_tree *tree, struct mdx_round *round,
                      enum mdx_sweep_purpose purpose)
{
    struct mdx_core *core = tree->core;
    struct mdx_stall_report report;
    int64_t due = mdx_stall_due(core, round, purpose, &report);
    if (purpose == MDX_FOR_DEPARTURES)
        due = tree->shutdown.alerted              ? round->stall.since + MDX_BLAME_MS / 2
              : mdx_group_is_subset(round->group) ? round->stall.since + MDX_SWEEP_MS
                                                  : MDX_NEVER;
    if (round->stall.queried[purpose] || !mdx_is_healthy(core) || !mdx_is_due(core, due))
        return;
    round->stall.queried[purpose] = true;
    if (query(tree, round->group->id, round->sequence, &report,
              mdx_buffer_span(&round->group->members)) != MODEX_OK)
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
}

void mdx_sweep_watch(void *tree, struct mdx_round *round)
{
    if (round->arrived > 0 && !round->awaited_elsewhere)
        watch_for(tree, round, MDX_FOR_DEPARTURES);
    watch_for(tree, round, MDX_FOR_TIME_OUT);
    if (!round->stall.noticed)
        watch_for(tree, round, MDX_FOR_NOTICE);
}

static void keep_earlier(struct mdx_fault *kept, const struct mdx_fault *fault)
{
    if (fault->status != MODEX_OK && (kept->status == MODEX_OK || mdx_fault_precedes(fault, kept)))
        *kept = *fault;
}

static void pass_up(struct mdx_tree *tree, const struct mdx_fault *fault)
{
    uint8_t room[MDX_FAULT_MAX];
    enum mdx_severity severity = mdx_severity_of(tree, fault);
    if (severity <= tree->shutdown.decided)
        return;
    struct mdx_sweep *sweep = find(tree, 0, severity, MDX_FOR_BLAME);
    if (!sweep) {
        struct mdx_stall_report report = {MDX_FOR_BLAME, .since = tree->core->now};
        sweep = add(tree, 0, severity, &report, mdx_span(NULL, 0));
    }
    if (tree->branch.parent >= 0 && (!sweep || sweep->reported.status == MODEX_OK))
        mdx_tree_send(tree, tree->branch.parent,
                      (struct mdx_message){
                          MDX_MSG_FAULT, .body = mdx_fault_pack(fault, tree->core->now_us, room)});
    if (sweep)
        keep_earlier(&sweep->reported, fault);
    else /* memory may be what has failed */
        mdx_shutdown_decide(tree, fault, tree->branch.parent < 0);
}

/* A launcher that has seen a rank die may kill its hub before the sweep. The neighbours are then
 * to blame that rank, and not the hub. */
void mdx_sweep_report(void *context, const struct mdx_fault *own)
{
    struct mdx_tree *tree = context;
    uint8_t room[MDX_FAULT_MAX];
    if (own->kind == MDX_FAULT_RANK_ENDED && own->host == tree->core->layout.here)
        mdx_tree_flood(tree, 0, NULL,
                       (struct mdx_message){MDX_MSG_DEATH,
                                            .body = mdx_fault_pack(own, tree->core->now_us, room)});
    pass_up(tree, own);
}

/* ---- Sweeping ---- */

static void begin(struct mdx_tree *tree, struct mdx_sweep *sweep, uint32_t budget_us)
{
    struct mdx_message message = message_of(tree, sweep, MDX_MSG_SWEEP);
    sweep->stage = SWEEPING;
    sweep->swept_us = tree->core->now_us;
    sweep->deadline = tree->core->now + budget_us / 1000;
    message.sweep.spent_us = budget_us / 4 * 3;
    for (int edge = 1; edge <= tree->child_count; edge++) {
        set_awaited(sweep, edge, sweep->edges[edge].has_members && !tree->edges[edge].is_cut);
        if (sweep->edges[edge].is_awaited)
            send_query(tree, sweep, edge, message);
    }
    tree->core->changed = true;
}

/* From now on, the end of a member that the round lacks is a fault here. */
static modex_status_t look_for_members(struct mdx_core *core, struct mdx_sweep *sweep)
{
    const struct mdx_stall_report *report = &sweep->report;
    struct mdx_group *group = mdx_group_find(core, sweep->group);
    if (group && mdx_round_is_past(group, sweep->sequence))
        return MODEX_OK;
    modex_status_t status =
        mdx_group_describe(core, sweep->group, mdx_buffer_span(&sweep->members), &group);
    if (status != MODEX_OK || !mdx_round_is_possible(core, group, report->tag))
        return status;
    struct mdx_round *round = report->tag.kind ? mdx_round_open(core, group, sweep->sequence)
                                               : mdx_round_find(core, group, sweep->sequence);
    if (round) {
        round->awaited_elsewhere |= report->tag.kind != 0;
        round->stall.noticed |= report->purpose == MDX_FOR_NOTICE;
        sweep->waiting |= round->stall.since != 0;
        if (round->arrived == 0)
            round->tag = report->tag;
    }
    core->changed = true;
    if (report->purpose != MDX_FOR_DEPARTURES)
        mdx_stall_find_missing(core, group, sweep->sequence, report, &sweep->missing);
    return MODEX_OK;
}

static void look_here(struct mdx_tree *tree, struct mdx_sweep *sweep, bool must)
{
    struct mdx_core *core = tree->core;
    const struct mdx_fault *own = &core->failure.fault;
    if (is_for_blame(sweep) && !must && mdx_departure_is_unclear(core))
        return;
    sweep->has_looked = true;
    if (!is_for_blame(sweep) && sweep->has_members && look_for_members(core, sweep) != MODEX_OK)
        mdx_failure_raise_error(core, MODEX_CORRUPT, mdx_error());
    if (is_for_blame(sweep) && core->failure.state == MDX_REPORTED &&
        mdx_severity_of(tree, own) == sweep->sequence)
        keep_earlier(&sweep->earliest, own);
}

/* An orphan knows nothing of the hosts beyond its parent, so it names the parent's ranks. */
static void add_silent_hosts(const struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    const struct mdx_core *core = tree->core;
    int parent = sweep->is_orphan ? tree->branch.parent : -1;
    bool parent_is_named = parent < 0;
    for (int i = 0, count = member_count(tree, sweep); (sweep->awaited || parent >= 0) && i < count;
         i++) {
        struct mdx_missing missing = {mdx_host_of_process(core, member_at(sweep, i)),
                                      MDX_HUB_IS_SILENT, member_at(sweep, i)};
        if (missing.host < 0 || missing.host == core->layout.here ||
            mdx_is_lost(core, missing.process))
            continue;
        parent_is_named |= missing.host == parent;
        if (missing.host == parent || sweep->edges[mdx_tree_edge_to(tree, missing.host)].is_awaited)
            mdx_write(&sweep->missing, mdx_span(&missing, sizeof missing));
    }
    if (!parent_is_named) {
        struct mdx_missing relay = {parent, MDX_HUB_IS_SILENT, tree->hosts[parent].hub_rank};
        mdx_write(&sweep->missing, mdx_span(&relay, sizeof relay));
    }
}

static void answer(struct mdx_tree *tree, const struct mdx_sweep *sweep)
{
    const struct mdx_missing *list = (const void *)sweep->missing.data;
    struct mdx_message found = message_of(tree, sweep, MDX_MSG_FOUND);
    struct mdx_buffer body = {0};
    uint8_t room[MDX_FAULT_MAX];
    for (size_t i = 0; i < sweep->missing.size / sizeof *list; i++) {
        mdx_write32(&body, list[i].absence);
        mdx_write32(&body, (uint32_t)list[i].process);
    }
    found.sweep.spent_us = (uint32_t)(tree->core->now_us - sweep->swept_us);
    found.body = sweep->earliest.status == MODEX_OK
                     ? mdx_buffer_span(&body)
                     : mdx_fault_pack(&sweep->earliest, tree->core->now_us, room);
    if (mdx_tree_check(tree, &body))
        mdx_tree_send(tree, tree->branch.parent, found);
    mdx_buffer_free(&body);
}

/* All children of a lost hub see the same, so the first speaks. Whatever else an orphan has found,
 * it may be alone in knowing. */
static void conclude_blame(struct mdx_tree *tree, const struct mdx_sweep *sweep)
{
    const struct mdx_fault *fault = &sweep->earliest;
    bool blames_parent = fault->host == tree->branch.parent &&
                         (fault->kind == MDX_FAULT_HUB_ENDED ||
                          (fault->kind == MDX_FAULT_RANK_ENDED && tree->edges[0].last_words));
    if (fault->status != MODEX_OK)
        mdx_shutdown_decide(tree, fault,
                            !blames_parent || (fault->host == 0 && mdx_tree_is_first_child(tree)));
}

static void conclude_stall(struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    struct mdx_core *core = tree->core;
    bool speaks = !sweep->is_orphan || sweep->members.size > 0 || mdx_tree_is_first_child(tree);
    bool is_time_out = sweep->report.purpose == MDX_FOR_TIME_OUT;
    if (sweep->report.purpose == MDX_FOR_DEPARTURES || (!sweep->waiting && !sweep->awaited))
        return;
    bool has_other_fault = find(tree, 0, MDX_AN_ERROR, MDX_FOR_BLAME) ||
                           find(tree, 0, MDX_A_FATAL_FAULT, MDX_FOR_BLAME);
    const struct mdx_missing *missing = (const void *)sweep->missing.data;
    for (size_t i = 0; is_time_out && i < sweep->missing.size / sizeof *missing; i++)
        tree->shutdown.partial |=
            missing[i].absence == MDX_HUB_IS_SILENT && !mdx_is_supervised(core);
    if (speaks || is_time_out)
        mdx_stall_conclude(core, &sweep->report, &sweep->missing);
    /* A sweep for blame would only wait for the same silent hubs again. */
    if (is_time_out && core->failure.state == MDX_REPORTED &&
        (sweep->is_orphan || (tree->branch.parent < 0 && !has_other_fault)))
        mdx_shutdown_decide(tree, &core->failure.fault, speaks);
}

/* A hub that has left has no ranks to miss, and outage.c sees to those who need it. */
static bool has_all_answers(const struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    for (int edge = 1; edge <= tree->child_count; edge++)
        if (tree->edges[edge].state >= MDX_LINK_LEFT)
            set_awaited(sweep, edge, false);
    return sweep->has_looked && sweep->awaited == 0;
}

/* Returns whether the sweep is over. */
static bool advance(struct mdx_tree *tree, struct mdx_sweep *sweep)
{
    struct mdx_core *core = tree->core;
    if (is_for_blame(sweep) ? sweep->sequence <= tree->shutdown.decided : !mdx_is_healthy(core))
        return true;
    if (sweep->stage == ASKED) {
        bool has_parent = sweep->is_top || tree->edges[0].state < MDX_LINK_LEFT;
        if (!mdx_is_due(core, has_parent ? sweep->deadline : sweep->report.since + MDX_BLAME_MS))
            return false;
        sweep->is_orphan = !sweep->is_top;
        sweep->is_top = true;
        begin(tree, sweep, MDX_SWEEP_MS * 1000);
    }
    bool is_late = mdx_is_due(core, sweep->deadline);
    if (!sweep->has_looked)
        look_here(tree, sweep, is_late);
    if (!has_all_answers(tree, sweep) && !is_late)
        return false;
    for (int edge = 1; edge <= tree->child_count; edge++)
        tree->edges[edge].missed_sweep |= sweep->edges[edge].is_awaited;
    if (sweep->earliest.status == MODEX_OK || sweep->awaited)
        keep_earlier(&sweep->earliest, &sweep->reported);
    if (sweep->report.purpose == MDX_FOR_NOTICE || sweep->report.purpose == MDX_FOR_TIME_OUT)
        add_silent_hosts(tree, sweep);
    if (sweep->is_top) {
        is_for_blame(sweep) ? conclude_blame(tree, sweep) : conclude_stall(tree, sweep);
        return true;
    }
    answer(tree, sweep);
    /* A hub that knows of a fault must get a verdict, from above or else from itself. */
    keep_earlier(&sweep->reported, &sweep->earliest);
    sweep->stage = ASKED;
    sweep->has_looked = false;
    sweep->deadline = orphaned_at(tree);
    core->changed = true;
    return sweep->reported.status == MODEX_OK;
}

void mdx_sweep_progress(struct mdx_tree *tree)
{
    for (struct mdx_sweep *at = TAILQ_FIRST(&tree->sweeps), *later; at; at = later) {
        bool is_over = advance(tree, at);
        later = TAILQ_NEXT(at, next);
        if (is_over)
            release(tree, at);
    }
}

/* ---- Messages ---- */

/* The two clocks need not agree: the answer has been on its way for no longer than the sweep has
 * lasted here, less what the child has spent. */
static modex_status_t take_fault(const struct mdx_tree *tree, struct mdx_sweep *sweep,
                                 const struct mdx_message *found)
{
    int64_t now_us = tree->core->now_us;
    int64_t on_the_way = now_us - sweep->swept_us - found->sweep.spent_us;
    struct mdx_fault fault;
    if (!mdx_fault_read(found->body, now_us, &fault))
        return mdx_fail(MODEX_CORRUPT, "it gives no cause");
    fault.earliest_us -= on_the_way > 0 ? on_the_way : 0;
    keep_earlier(&sweep->earliest, &fault);
    return MODEX_OK;
}

static modex_status_t take_answer(struct mdx_tree *tree, int edge, const struct mdx_message *found)
{
    struct mdx_span in = found->body;
    struct mdx_sweep *sweep =
        find(tree, found->sweep.group, found->sweep.sequence, found->sweep.purpose);
    if (!sweep || sweep->stage != SWEEPING || !sweep->edges[edge].is_awaited)
        return MODEX_OK;
    set_awaited(sweep, edge, false);
    sweep->waiting |= found->sweep.waiting != 0;
    if (is_for_blame(sweep))
        return in.size > 0 ? take_fault(tree, sweep, found) : MODEX_OK;
    for (uint32_t absence, process; mdx_read32(&in, &absence) && mdx_read32(&in, &process);) {
        struct mdx_missing missing = {mdx_host_of_process(tree->core, (int)process),
                                      (enum mdx_absence)absence, (int)process};
        if (absence > MDX_HUB_IS_SILENT)
            return mdx_fail(MODEX_CORRUPT, "it names a rank for no known reason");
        if (missing.host >= 0)
            mdx_write(&sweep->missing, mdx_span(&missing, sizeof missing));
    }
    return MODEX_OK;
}

static modex_status_t take_query(struct mdx_tree *tree, const struct mdx_message *message)
{
    struct mdx_span members = message->body;
    struct mdx_stall_report report = {(enum mdx_sweep_purpose)message->sweep.purpose,
                                      message->sweep.fatal != 0,
                                      .since = tree->core->now - message->sweep.age_ms};
    uint32_t purposes = message->type == MDX_MSG_QUERY ? MDX_FOR_BLAME : MDX_FOR_BLAME + 1;
    if (message->sweep.purpose >= purposes || !mdx_tag_read(&members, &report.tag) ||
        members.size % sizeof(int) != 0 || (members.size == 0) != (message->sweep.group == 0))
        return mdx_fail(MODEX_CORRUPT, "it asks about no round");
    if (message->type == MDX_MSG_QUERY)
        return query(tree, message->sweep.group, message->sweep.sequence, &report, members);
    struct mdx_sweep *sweep =
        find(tree, message->sweep.group, message->sweep.sequence, report.purpose);
    if (!sweep &&
        !(sweep = add(tree, message->sweep.group, message->sweep.sequence, &report, members)))
        return mdx_no_memory();
    struct mdx_sweep *asked;
    TAILQ_FOREACH (asked, &tree->sweeps, next) /* the parent is there, and will come to them */
        if (asked->stage == ASKED && !asked->is_top)
            asked->deadline = orphaned_at(tree);
    sweep->is_top = sweep->is_orphan = false;
    if (sweep->stage == ASKED)
        begin(tree, sweep, (uint32_t)mdx_min(message->sweep.spent_us, MDX_SWEEP_MS * (size_t)1000));
    return MODEX_OK;
}

modex_status_t mdx_sweep_receive(struct mdx_tree *tree, int edge, const struct mdx_message *message)
{
    struct mdx_fault fault;
    if ((edge == 0) != (message->type == MDX_MSG_SWEEP))
        return mdx_fail(MODEX_CORRUPT, "it goes the wrong way");
    if (message->type == MDX_MSG_FOUND)
        return take_answer(tree, edge, message);
    if (message->type != MDX_MSG_FAULT)
        return take_query(tree, message);
    if (!mdx_fault_read(message->body, tree->core->now_us, &fault))
        return mdx_fail(MODEX_CORRUPT, "it gives no cause");
    pass_up(tree, &fault);
    return MODEX_OK;
}

void mdx_sweep_clear(struct mdx_tree *tree)
{
    for (struct mdx_sweep *at = TAILQ_FIRST(&tree->sweeps), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        release(tree, at);
    }
}
