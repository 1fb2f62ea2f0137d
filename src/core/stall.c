#include "core/stall.h"

#include "core/failure.h"
#include "core/round.h"

#include <stdio.h>
#include <stdlib.h>

enum { NAMES_ROOM = MDX_ERROR_MAX - 300, HOSTS_SHOWN = 8 };

int64_t mdx_stall_due(const struct mdx_core *core, const struct mdx_round *round,
                      enum mdx_sweep_purpose purpose, struct mdx_stall_report *report)
{
    int64_t since = round->stall.since;
    *report = (struct mdx_stall_report){purpose, .tag = round->tag, .since = since};
    if (purpose == MDX_FOR_NOTICE)
        return core->settings.stall_ms ? since + core->settings.stall_ms : MDX_NEVER;
    uint32_t limit = mdx_is_supervised(core) ? core->settings.timeout_ms : 0;
    report->fatal = limit > 0 && since + limit <= round->stall.deadline;
    return report->fatal ? since + limit : round->stall.deadline;
}

/* Where ranks wait unseen, we only know who has never come. */
void mdx_stall_find_missing(const struct mdx_core *core, const struct mdx_group *group,
                            uint32_t sequence, const struct mdx_stall_report *report,
                            struct mdx_buffer *missing)
{
    const struct mdx_round *round = mdx_round_find(core, group, sequence);
    bool empty = !round || round->arrived == 0;
    for (int index = 0; index < group->layout.local_size; index++) {
        const struct mdx_rank *rank = group->local[index];
        bool waits_unseen = empty && rank->joined && rank->job->unseen_waiters > 0 &&
                            rank->job->joined < rank->job->local_size;
        bool unknown = rank->joined && !report->tag.kind && !(round && round->awaited_elsewhere);
        struct mdx_missing member = {
            core->layout.here, rank->joined ? MDX_CONNECTED : MDX_NEVER_CONNECTED, rank->process};
        if ((empty || !round->places[index].present) && !waits_unseen && !unknown &&
            rank->standing == MDX_IN_JOB)
            mdx_write(missing, mdx_span(&member, sizeof member));
    }
}

static int compare_processes(const void *left, const void *right)
{
    return ((const struct mdx_missing *)left)->process -
           ((const struct mdx_missing *)right)->process;
}

static int compare_places(const struct mdx_missing *a, const struct mdx_missing *b)
{
    return a->host != b->host ? a->host - b->host : (int)a->absence - (int)b->absence;
}

static int compare_missing(const void *left, const void *right)
{
    int order = compare_places(left, right);
    return order ? order : compare_processes(left, right);
}

/* They ascend. */
static void name_processes(const struct mdx_core *core, const struct mdx_missing *list,
                           size_t count, struct mdx_buffer *who)
{
    for (size_t i = 0; i < count;) {
        const struct mdx_job *job = mdx_job_of(core, list[i].process);
        struct mdx_buffer ranks = {0};
        const char *joint = i ? " and " : "";
        for (; i < count && mdx_job_of(core, list[i].process) == job; i++)
            mdx_write32(&ranks, (uint32_t)(list[i].process - (job ? job->first : 0)));
        mdx_printf(who, "%s%s", joint,
                   mdx_name_ranks((const void *)ranks.data, ranks.size / sizeof(int)).text);
        if (job && job->spawned)
            mdx_printf(who, " of spawned job %u", job->spawned->number);
        mdx_buffer_free(&ranks);
    }
}

/* With too many hosts for a phrase each, the ranks count for more. */
static void name_briefly(const struct mdx_core *core, struct mdx_missing *list, size_t count,
                         struct mdx_buffer *who)
{
    struct mdx_buffer hosts = {0};
    size_t host_count = 0;
    for (size_t i = 0; i < count; i++)
        if ((i == 0 || list[i].host != list[i - 1].host) && host_count++ < HOSTS_SHOWN)
            mdx_printf(&hosts, "%s, ", mdx_core_host_name(core, list[i].host));
    qsort(list, count, sizeof *list, compare_processes);
    name_processes(core, list, count, who);
    mdx_printf(who, " on %zu hosts (%.*s...)", host_count, MDX_SPAN_ARGS(mdx_buffer_span(&hosts)));
    mdx_buffer_free(&hosts);
}

void mdx_stall_name(const struct mdx_core *core, struct mdx_buffer *missing, struct mdx_buffer *who)
{
    static const char *const absences[] = {"never connected", "connected",
                                           "its hub does not answer"};
    struct mdx_missing *list = (void *)missing->data;
    size_t count = missing->size / sizeof *list;
    if (count > 0)
        qsort(list, count, sizeof *list, compare_missing);
    for (size_t first = 0, end = 0; first < count && who->size <= NAMES_ROOM; first = end) {
        while (end < count && compare_places(&list[first], &list[end]) == 0)
            end++;
        mdx_printf(who, "%s", first ? " and " : "");
        name_processes(core, list + first, end - first, who);
        mdx_printf(who, " on %s (%s)", mdx_core_host_name(core, list[first].host),
                   absences[list[first].absence]);
    }
    if (who->size > NAMES_ROOM) {
        who->size = 0;
        name_briefly(core, list, count, who);
    }
}

struct mdx_fault mdx_stall_fault(const struct mdx_core *core, const struct mdx_stall_report *report,
                                 struct mdx_span who)
{
    int64_t tenths = report->since ? (core->now - report->since + 50) / 100 : 0;
    char waited[48] = "in time";
    if (tenths > 0)
        snprintf(waited, sizeof waited, "within %jd.%d s", (intmax_t)(tenths / 10),
                 (int)(tenths % 10));
    struct mdx_phrase round =
        report->tag.kind ? mdx_tag_name(report->tag) : (struct mdx_phrase){"the exchange"};
    const char *consequence = report->purpose == MDX_FOR_NOTICE
                                  ? "still waiting (MODEX_TIMEOUT sets a limit)"
                                  : "timed out";
    if (who.size == 0)
        return mdx_fault(
            MODEX_TIMED_OUT, report->fatal,
            "every rank has reached %s, but its cards did not cross the network %s; %s", round.text,
            waited, consequence);
    return mdx_fault(MODEX_TIMED_OUT, report->fatal, "%.*s did not reach %s %s; %s",
                     MDX_SPAN_ARGS(who), round.text, waited, consequence);
}

void mdx_stall_conclude(struct mdx_core *core, const struct mdx_stall_report *report,
                        struct mdx_buffer *missing)
{
    struct mdx_buffer who = {0};
    mdx_stall_name(core, missing, &who);
    struct mdx_fault fault = mdx_stall_fault(core, report, mdx_buffer_span(&who));
    if (report->purpose == MDX_FOR_TIME_OUT)
        mdx_failure_raise(core, &fault);
    else if (who.size > 0)
        core->actions.say(core->actions.context, fault.text);
    mdx_buffer_free(&who);
}

static bool conclude_here(struct mdx_core *core, const struct mdx_round *round,
                          enum mdx_sweep_purpose purpose)
{
    struct mdx_stall_report report;
    if (!mdx_is_due(core, mdx_stall_due(core, round, purpose, &report)))
        return false;
    struct mdx_buffer missing = {0};
    mdx_stall_find_missing(core, round->group, round->sequence, &report, &missing);
    mdx_stall_conclude(core, &report, &missing);
    mdx_buffer_free(&missing);
    return true;
}

void mdx_stall_watch_here(struct mdx_core *core, struct mdx_round *round)
{
    if (!mdx_round_is_full(round) && !conclude_here(core, round, MDX_FOR_TIME_OUT) &&
        !round->stall.noticed)
        round->stall.noticed = conclude_here(core, round, MDX_FOR_NOTICE);
}

/* Ranks in PMIx, or waiting for a note, may be waiting for one that has never connected. That
 * counts as a wait in the job's next round. */
static void mind_unseen_waiters(struct mdx_core *core, const struct mdx_job *job)
{
    struct mdx_group *world = job->world;
    bool suspected = job->unseen_waiters > 0 && job->joined < job->local_size;
    struct mdx_round *round = suspected ? mdx_round_open(core, world, world->completed)
                                        : mdx_round_find(core, world, world->completed);
    if (round && suspected)
        mdx_round_start_clock(round, core->now);
    else if (round && round->arrived == 0 && !round->awaited_elsewhere)
        mdx_round_free(core, round);
}

/* The ranks that were in it have ended, and one that ends is never late. */
static bool is_deserted(const struct mdx_core *core, const struct mdx_round *round)
{
    bool deserted = false;
    for (int index = 0; core->ended > 0 && index < round->group->layout.local_size; index++)
        deserted |= round->group->local[index]->state == MDX_RANK_ENDED &&
                    round->group->local[index]->standing != MDX_LOST;
    return deserted;
}

void mdx_stall_progress(struct mdx_core *core)
{
    const struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next)
        if (job->world && job->world->local && mdx_is_healthy(core))
            mind_unseen_waiters(core, job);
    struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        if (!mdx_is_healthy(core) || !round->stall.since ||
            round->sequence != round->group->completed || is_deserted(core, round))
            continue;
        if (round->group->layout.host_count == 1)
            mdx_stall_watch_here(core, round);
        else
            core->transport.ops->watch(core->transport.state, round);
    }
}
