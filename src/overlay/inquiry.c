#include "overlay/inquiry.h"

#include "core/failure.h"
#include "core/round.h"
#include "core/stall.h"
#include "overlay/agreement.h"

enum {
    DEPARTURE_PATIENCE_MS = 20, /* a round that is merely under way needs no inquiry */
    ROLL_MS = 800,              /* for every host to answer */
    COORDINATOR_MS = 1500,      /* for the coordinator to; a rank gives its hub 2000 */
};

struct mdx_inquiry {
    TAILQ_ENTRY(mdx_inquiry) next;
    struct mdx_group *group;
    uint32_t sequence;
    struct mdx_stall_report report;
    int64_t deadline; /* MDX_NEVER once it is concluded */
    struct mdx_buffer absentees;
    int answers;
    bool answered[]; /* by host of the job */
};

static void write_inquiry(const struct mdx_core *core, const struct mdx_group *group,
                          const struct mdx_stall_report *report, struct mdx_buffer *out)
{
    mdx_write32(out, report->purpose);
    mdx_write32(out, report->fatal);
    mdx_write64(out, (uint64_t)(core->now - report->since));
    mdx_tag_write(out, report->tag);
    if (mdx_group_is_subset(group))
        mdx_write(out, mdx_buffer_span(&group->members));
}

static bool read_inquiry(const struct mdx_core *core, struct mdx_span *in,
                         struct mdx_stall_report *report)
{
    uint32_t purpose;
    uint32_t fatal;
    uint64_t waited;
    if (!mdx_read32(in, &purpose) || purpose >= MDX_PURPOSE_COUNT || !mdx_read32(in, &fatal) ||
        !mdx_read64(in, &waited) || waited > INT64_MAX / 2 || !mdx_tag_read(in, &report->tag))
        return false;
    report->purpose = (enum mdx_inquiry_purpose)purpose;
    report->fatal = fatal != 0;
    report->since = core->now - (int64_t)waited;
    return true;
}

/* From now on, the end of a member that the round lacks is a fault here. */
static void take_roll(struct mdx_core *core, struct mdx_group *group, uint32_t sequence,
                      const struct mdx_stall_report *report, struct mdx_buffer *absentees)
{
    struct mdx_round *round = report->tag.kind ? mdx_round_open(core, group, sequence)
                                               : mdx_round_find(core, group, sequence);
    if (round) {
        round->awaited_elsewhere |= report->tag.kind != 0;
        round->stall.noticed |= report->purpose == MDX_FOR_NOTICE;
    }
    core->changed = true;
    if (report->purpose != MDX_FOR_DEPARTURES)
        mdx_stall_find_absentees(core, group, sequence, report, absentees);
}

static void call_roll(struct mdx_tree *tree, const struct mdx_inquiry *inquiry)
{
    const struct mdx_group *group = inquiry->group;
    struct mdx_buffer body = {0};
    struct mdx_frame roll = mdx_link_frame(MDX_LINK_ROLL, group->id, inquiry->sequence);
    write_inquiry(tree->core, group, &inquiry->report, &body);
    roll.body = mdx_buffer_span(&body);
    bool everywhere = group->layout.host_count == tree->core->layout.host_count;
    if (mdx_route_check(tree, &body) && everywhere)
        mdx_route_down(tree, roll);
    for (int host = 1; !body.failed && !everywhere && host < group->layout.host_count; host++)
        mdx_route(tree, mdx_group_host(group, host), roll);
    mdx_buffer_free(&body);
}

static struct mdx_inquiry *find(const struct mdx_tree *tree, uint64_t group, uint32_t sequence,
                                uint32_t purpose)
{
    struct mdx_inquiry *inquiry;
    TAILQ_FOREACH (inquiry, &tree->inquiries, next)
        if (inquiry->group->id == group && inquiry->sequence == sequence &&
            inquiry->report.purpose == purpose)
            return inquiry;
    return NULL;
}

static void coordinate(struct mdx_tree *tree, struct mdx_group *group, uint32_t sequence,
                       const struct mdx_stall_report *report)
{
    struct mdx_core *core = tree->core;
    if (find(tree, group->id, sequence, report->purpose))
        return;
    struct mdx_inquiry *inquiry = calloc(1, sizeof *inquiry + (size_t)core->layout.host_count);
    if (!inquiry) {
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
        return;
    }
    inquiry->group = group;
    inquiry->sequence = sequence;
    inquiry->report = *report;
    inquiry->deadline = report->purpose == MDX_FOR_DEPARTURES ? MDX_NEVER : core->now + ROLL_MS;
    inquiry->answers = inquiry->answered[core->layout.here] = true;
    TAILQ_INSERT_TAIL(&tree->inquiries, inquiry, next);
    take_roll(core, group, sequence, report, &inquiry->absentees);
    call_roll(tree, inquiry);
}

static void inquire(struct mdx_tree *tree, struct mdx_round *round,
                    const struct mdx_stall_report *report)
{
    int coordinator = mdx_coordinator(tree, round->group);
    round->stall.inquired_at[report->purpose] = tree->core->now;
    tree->core->changed = true;
    if (coordinator == tree->core->layout.here) {
        coordinate(tree, round->group, round->sequence, report);
        return;
    }
    struct mdx_buffer body = {0};
    struct mdx_frame frame = mdx_link_frame(MDX_LINK_INQUIRE, round->group->id, round->sequence);
    write_inquiry(tree->core, round->group, report, &body);
    frame.body = mdx_buffer_span(&body);
    if (mdx_route_check(tree, &body))
        mdx_route(tree, coordinator, frame);
    mdx_buffer_free(&body);
}

/* `answered` is by host of the job; with NULL, only the coordinator is silent. */
static void add_silent_hosts(const struct mdx_tree *tree, const struct mdx_group *group,
                             const bool *answered, struct mdx_buffer *absentees)
{
    for (int member = 0; member < group->layout.size; member++) {
        int host = mdx_group_host(group, mdx_layout_host_of(&group->layout, member));
        struct mdx_absentee absentee = {host, MDX_HUB_IS_SILENT, mdx_group_process(group, member)};
        if (answered ? !answered[host] : host == mdx_coordinator(tree, group))
            mdx_write(absentees, mdx_span(&absentee, sizeof absentee));
    }
}

/* Every host that waits would say the same, so the group's first speaks. That one may be waiting in
 * another group, and so the job's first speaks too. */
static void conclude_without_coordinator(struct mdx_tree *tree, struct mdx_round *round,
                                         const struct mdx_stall_report *report)
{
    struct mdx_core *core = tree->core;
    struct mdx_buffer absentees = {0};
    int coordinator = mdx_coordinator(tree, round->group);
    bool speaks = round->group->layout.here == (mdx_group_host(round->group, 0) == coordinator) ||
                  (coordinator == 0 && core->layout.here == 1);
    mdx_stall_find_absentees(core, round->group, round->sequence, report, &absentees);
    add_silent_hosts(tree, round->group, NULL, &absentees);
    round->stall.noticed = true;
    if (speaks || report->purpose == MDX_FOR_TIME_OUT)
        mdx_stall_conclude(core, report, &absentees);
    if (report->purpose == MDX_FOR_TIME_OUT && coordinator == 0) /* else the root may answer */
        mdx_agreement_give_up_on_root(tree, speaks);
    mdx_buffer_free(&absentees);
}

static void watch_for(struct mdx_tree *tree, struct mdx_round *round,
                      enum mdx_inquiry_purpose purpose)
{
    struct mdx_core *core = tree->core;
    struct mdx_stall_report report;
    int64_t due = mdx_stall_due(core, round, purpose, &report);
    int64_t inquired_at = round->stall.inquired_at[purpose];
    if (purpose == MDX_FOR_DEPARTURES)
        due = round->stall.since + DEPARTURE_PATIENCE_MS;
    if (!inquired_at && mdx_is_due(core, due))
        inquire(tree, round, &report);
    else if (inquired_at && purpose != MDX_FOR_DEPARTURES &&
             mdx_coordinator(tree, round->group) != core->layout.here &&
             mdx_is_due(core, inquired_at + COORDINATOR_MS))
        conclude_without_coordinator(tree, round, &report);
}

void mdx_inquiry_watch(struct mdx_tree *tree, struct mdx_round *round)
{
    if (tree->agreement.closing && round->arrived > 0 && !round->awaited_elsewhere)
        watch_for(tree, round, MDX_FOR_DEPARTURES);
    watch_for(tree, round, MDX_FOR_TIME_OUT);
    if (!round->stall.noticed && mdx_is_healthy(tree->core))
        watch_for(tree, round, MDX_FOR_NOTICE);
}

static void answer_roll(struct mdx_tree *tree, const struct mdx_frame *roll,
                        enum mdx_inquiry_purpose purpose, const struct mdx_buffer *absentees)
{
    const struct mdx_absentee *list = (const void *)absentees->data;
    struct mdx_buffer body = {0};
    struct mdx_frame frame =
        mdx_link_frame(MDX_LINK_ABSENT, mdx_link_group(roll), roll->link.number);
    mdx_write32(&body, purpose);
    for (size_t i = 0; i < absentees->size / sizeof *list; i++) {
        mdx_write32(&body, list[i].absence);
        mdx_write32(&body, (uint32_t)list[i].process);
    }
    frame.body = mdx_buffer_span(&body);
    if (purpose != MDX_FOR_DEPARTURES && mdx_route_check(tree, &body))
        mdx_route(tree, (int)roll->link.from, frame);
    mdx_buffer_free(&body);
}

static modex_status_t take_answer(struct mdx_tree *tree, const struct mdx_frame *frame)
{
    struct mdx_span in = frame->body;
    uint32_t purpose = MDX_PURPOSE_COUNT;
    struct mdx_inquiry *inquiry =
        mdx_read32(&in, &purpose) ? find(tree, mdx_link_group(frame), frame->link.number, purpose)
                                  : NULL;
    if (!inquiry || inquiry->answered[frame->link.from])
        return MODEX_OK;
    inquiry->answered[frame->link.from] = true;
    inquiry->answers++;
    for (uint32_t absence, process; mdx_read32(&in, &absence) && mdx_read32(&in, &process);) {
        struct mdx_absentee absentee = {(int)frame->link.from, (enum mdx_absence)absence,
                                        (int)process};
        if (absence > MDX_CONNECTED ||
            mdx_host_of_process(tree->core, (int)process) != absentee.host)
            return mdx_fail(MODEX_CORRUPT, "it names a rank of another host");
        mdx_write(&inquiry->absentees, mdx_span(&absentee, sizeof absentee));
    }
    return MODEX_OK;
}

modex_status_t mdx_inquiry_receive(struct mdx_tree *tree, const struct mdx_frame *frame)
{
    struct mdx_core *core = tree->core;
    struct mdx_span members = frame->body;
    struct mdx_stall_report report;
    if (frame->type == MDX_LINK_ABSENT)
        return take_answer(tree, frame);
    if (!read_inquiry(core, &members, &report))
        return mdx_fail(MODEX_CORRUPT, "it is no inquiry");
    struct mdx_group *group = mdx_group_find(core, mdx_link_group(frame));
    struct mdx_buffer absentees = {0};
    bool past = group && mdx_round_is_past(group, frame->link.number);
    modex_status_t status =
        past ? MODEX_OK : mdx_group_describe(core, mdx_link_group(frame), members, &group);
    if (status != MODEX_OK || !mdx_is_healthy(core))
        return status;
    if (frame->type == MDX_LINK_INQUIRE) {
        if (past)
            return MODEX_OK;
        if (mdx_coordinator(tree, group) != core->layout.here)
            return mdx_fail(MODEX_CORRUPT, "this host does not coordinate the group");
        coordinate(tree, group, frame->link.number, &report);
        return MODEX_OK;
    }
    if (!past)
        take_roll(core, group, frame->link.number, &report, &absentees);
    answer_roll(tree, frame, report.purpose, &absentees);
    mdx_buffer_free(&absentees);
    return MODEX_OK;
}

static void release(struct mdx_tree *tree, struct mdx_inquiry *inquiry)
{
    TAILQ_REMOVE(&tree->inquiries, inquiry, next);
    mdx_buffer_free(&inquiry->absentees);
    free(inquiry);
}

void mdx_inquiry_progress(struct mdx_tree *tree)
{
    for (struct mdx_inquiry *at = TAILQ_FIRST(&tree->inquiries), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        if (mdx_round_is_past(at->group, at->sequence) || !at->group->local ||
            !mdx_is_healthy(tree->core)) {
            release(tree, at);
        } else if (at->deadline != MDX_NEVER && (at->answers == at->group->layout.host_count ||
                                                 mdx_is_due(tree->core, at->deadline))) {
            at->deadline = MDX_NEVER;
            add_silent_hosts(tree, at->group, at->answered, &at->absentees);
            mdx_stall_conclude(tree->core, &at->report, &at->absentees);
        }
    }
}

void mdx_inquiry_clear(struct mdx_tree *tree)
{
    for (struct mdx_inquiry *at = TAILQ_FIRST(&tree->inquiries), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        release(tree, at);
    }
}
