/* Holds what the hubs print, and how the job ends, against what really happened. */
#include "simulation.h"

#include <ctype.h>
#include <stdio.h>

/* For every host to have acted on a failure, beyond any time-out that is involved. */
enum { REACTION_MS = 15000 };

static int culprits_host(const struct script *script)
{
    return script->host_of[script->culprit];
}

/* One that is lost cannot know it, and blames the others. */
static bool is_lost(const struct host *host)
{
    const struct script *script = &host->simulation->script;
    bool dies_with_rank = script->mishap == RANK_IS_KILLED && !script->supervision &&
                          script->hub_rank[host->number] == script->culprit;
    return host->number == culprits_host(script) && script->mishap != LINK_BREAKS &&
           (script->mishap >= HUB_DIES || dies_with_rank);
}

/* ---- Stalls ---- */

/* Reads every list such as "ranks 0-2,7" that comes before the words about the round. */
static void read_named_ranks(const char *line, bool named[RANKS_MAX])
{
    const char *end = strstr(line, " did not reach");
    const char *start = strstr(line, "after an error: ");
    memset(named, 0, RANKS_MAX);
    for (char *at = strstr(start ? start : line, "rank"); at && at < end; at = strstr(at, "rank")) {
        at = strchr(at, ' ');
        while ((*at == ' ' || *at == ',') && isdigit((unsigned char)at[1])) {
            long first = strtol(at + 1, &at, 10);
            long last = *at == '-' ? strtol(at + 1, &at, 10) : first;
            for (long rank = first; rank <= last && rank < RANKS_MAX; rank++)
                named[rank] = true;
        }
    }
}

/* True if some rank waits in the round for another. */
static bool find_missing(const struct simulation *simulation, int index, bool missing[RANKS_MAX])
{
    const struct step *step = &simulation->script.steps[index];
    const struct group *group = &simulation->script.groups[step->group];
    int count = 0;
    memset(missing, 0, RANKS_MAX);
    for (int member = 0; member < group->size; member++)
        count += missing[group->members[member]] =
            !simulation->arrived[index][group->members[member]];
    return step->activity == ROUND && count > 0 && count < group->size;
}

/* The stalled step whose missing ranks are exactly those of the line, or -1. Through a launcher, a
 * host names only its own. */
static int find_stalled_step(const struct simulation *simulation, const char *line, bool unnoticed)
{
    const struct script *script = &simulation->script;
    bool named[RANKS_MAX];
    bool missing[RANKS_MAX];
    read_named_ranks(line, named);
    for (int step = 0; step < script->step_count; step++) {
        bool fits =
            find_missing(simulation, step, missing) && !(unnoticed && simulation->noticed[step]);
        for (int rank = 0; fits && rank < script->size; rank++)
            fits = script->through_launcher ? named[rank] <= missing[rank]
                                            : named[rank] == missing[rank];
        if (fits)
            return step;
    }
    return -1;
}

static void judge_notice(struct simulation *simulation, const char *line)
{
    const struct script *script = &simulation->script;
    if (script->mishap == HUB_STOPS || script->mishap == HUB_PAUSES ||
        script->mishap == NETWORK_IS_FLAKY)
        return; /* it holds up more ranks than its own */
    int step = find_stalled_step(simulation, line, !script->through_launcher);
    if (expect(simulation,
               step >= 0 && (script->mishap == RANKS_ARE_LATE || script->mishap == RANKS_ARE_STUCK),
               "this notice is wrong, or not the first: %s", line))
        simulation->noticed[step] = true;
}

void judge_notices(struct simulation *simulation)
{
    bool missing[RANKS_MAX];
    if (simulation->script.through_launcher && !simulation->script.supervision)
        return; /* only the first two hosts speak of another's ranks, and both may be late */
    for (int step = 0; step < simulation->script.step_count; step++)
        expect(simulation, !find_missing(simulation, step, missing) || simulation->noticed[step],
               "step %d has stalled without a notice", step);
}

/* ---- Failures ---- */

MDX_PRINTF(2, 3) static bool says(const char *text, const char *format, ...)
{
    char words[128];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(words, sizeof words, format, arguments);
    va_end(arguments);
    return strstr(text, words);
}

/* A stopped hub silences the hosts whose messages it should pass on, and holds up other groups. */
static bool blames_stopped_hub(const struct script *script, const char *text)
{
    return !script->flat || script->group_count > 1
               ? says(text, "timed out") || says(text, "and its host's hub with it")
               : says(text, " on n%d (its hub does not answer)", culprits_host(script));
}

static bool blames_culprit(const struct simulation *simulation, const char *text)
{
    const struct script *script = &simulation->script;
    int rank = script->culprit;
    int host = culprits_host(script);
    switch (script->mishap) {
    case RANKS_ARE_STUCK:
        return says(text, "timed out") && find_stalled_step(simulation, text, false) >= 0;
    case RANK_IS_KILLED:
        return says(text, "rank %d on n%d %s", rank, host,
                    script->supervision ? "was killed by signal 9" : "ended");
    case RANK_EXITS_EARLY:
        return says(text, "rank %d on n%d exited with status 0", rank, host);
    case RANK_ABORTS:
        return says(text, "rank %d on n%d aborted the job with status 7: on purpose", rank, host);
    case RANK_ABANDONS:
        return says(text, "rank %d on n%d left the job: on purpose", rank, host);
    case RANK_DISAGREES:
        return says(text, "rank %d on n%d is in ", rank, host);
    case ROUND_IS_TOO_BIG:
        return says(text, "raise MODEX_ROUND_MAX");
    case HUB_DIES:
        return script->supervision ? says(text, "the hub of host n%d (", host)
                                   : says(text, "rank %d on n%d ended, and its host's hub",
                                          script->hub_rank[host], host);
    case HUB_STOPS:
        return blames_stopped_hub(script, text);
    case HOST_IS_CUT_OFF:
        return says(text, "host n%d (", host);
    case LINK_BREAKS:
        return says(text, "host n%d (", host) || says(text, "host n%d (", script->parent[host]);
    default:
        return false;
    }
}

void judge_line(struct host *host, const char *line)
{
    struct simulation *simulation = host->simulation;
    trace(simulation, "n%d prints: %s", host->number, line);
    if (is_lost(host))
        return;
    if (says(line, "a rank is still waiting for")) {
        expect(simulation, simulation->script.mishap != NO_MISHAP, "n%d printed: %s", host->number,
               line);
    } else if (says(line, "still trying")) {
        expect(simulation,
               simulation->outage_count > 0 || simulation->script.mishap == NETWORK_IS_FLAKY,
               "n%d printed: %s", host->number, line);
    } else if (says(line, "still waiting")) {
        judge_notice(simulation, line);
    } else {
        simulation->reports++;
        expect(simulation, blames_culprit(simulation, line), "n%d blames wrongly: %s", host->number,
               line);
    }
}

/* Hosts that cannot reach one decider cannot know who else speaks. */
static bool has_one_decider(const struct script *script)
{
    if (script->through_launcher || script->mishap == LINK_BREAKS)
        return false;
    if (script->mishap == HUB_STOPS)
        return script->flat && script->group_count == 1 &&
               (culprits_host(script) != 0 || !script->round_timeout_ms);
    for (int host = 0; script->mishap == HOST_IS_CUT_OFF && host < script->host_count; host++)
        if (script->parent[host] == culprits_host(script))
            return false;
    return true;
}

static void judge_failed_host(const struct host *host, const struct host *first)
{
    struct simulation *simulation = host->simulation;
    const struct script *script = &simulation->script;
    const struct mdx_fault *fault = script->supervision ? &host->core.failure.fault : &host->error;
    const struct mdx_fault *agreed =
        script->supervision ? &first->core.failure.fault : &first->error;
    int64_t limit = REACTION_MS + script->round_timeout_ms + script->settings.timeout_ms;
    if (script->mishap == HUB_STOPS || script->mishap == HOST_IS_CUT_OFF ||
        script->mishap == LINK_BREAKS)
        limit += (int64_t)STEPS_MAX * 2 * IMPATIENT_MS; /* each request to it takes that long */
    expect(simulation, host->failed_at && host->failed_at <= simulation->mishap_at + limit * MS,
           "n%d has not failed in time", host->number);
    expect(simulation, !host->error.status || blames_culprit(simulation, host->error.text),
           "n%d gave its ranks the wrong error: %s", host->number, host->error.text);
    expect(simulation, blames_culprit(simulation, fault->text), "n%d ends with the wrong fault: %s",
           host->number, fault->text);
    if (has_one_decider(script) && script->mishap != HUB_STOPS)
        expect(simulation,
               strcmp(fault->text, agreed->text) == 0 && fault->exit_code == agreed->exit_code,
               "n%d and n%d disagree: %s / %s", first->number, host->number, agreed->text,
               fault->text);
}

/* Through a launcher, a death that every host has been told of is printed once too. */
static bool must_report_once(const struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    bool told = script->mishap >= RANK_IS_KILLED && script->mishap <= RANK_ABANDONS;
    for (int number = 0; number < script->host_count; number++)
        told &= simulation->hosts[number].core.failure.reach == MDX_TOLD;
    return told || has_one_decider(script);
}

static void judge_failure(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    const struct host *first = NULL;
    for (int number = 0; number < script->host_count; number++) {
        const struct host *host = &simulation->hosts[number];
        if (is_lost(host) || (simulation->killed && !host->failed_at))
            continue;
        first = first ? first : host;
        judge_failed_host(host, first);
    }
    if (!script->supervision || script->copes)
        expect(simulation, simulation->reports == 0, "a hub printed what its ranks get as errors");
    else
        expect(simulation,
               simulation->reports == 1 ||
                   (simulation->reports > 1 && !must_report_once(simulation)),
               "the job has %d reports", simulation->reports);
}

/* ---- Success ---- */

static bool holds_nothing(const struct script *script, const struct mdx_core *core)
{
    bool all_finalized =
        script->group_count == 1 && script->steps[script->step_count - 1].tag.kind == MDX_FINALIZE;
    const struct mdx_tree *tree = core->transport.state;
    return TAILQ_EMPTY(&core->rounds) && TAILQ_EMPTY(&core->requests) &&
           !(all_finalized && core->store.scopes) &&
           (core->transport.ops->kind != MDX_LINKS || TAILQ_EMPTY(&tree->allgathers));
}

static void judge_success(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    for (int number = 0; number < script->host_count; number++) {
        const struct host *host = &simulation->hosts[number];
        expect(simulation,
               !host->failed_at && (!script->supervision || mdx_is_healthy(&host->core)),
               "n%d has failed: %s", number, host->core.failure.fault.text);
        expect(simulation, holds_nothing(script, &host->core),
               "n%d has a round, request or card left", number);
    }
    for (int rank = 0; rank < script->size; rank++)
        expect(simulation, has_finished(&simulation->ranks[rank]), "rank %d has not finished",
               rank);
}

void judge_end(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    for (int number = 0; !simulation->killed && number < script->host_count; number++) {
        const struct host *host = &simulation->hosts[number];
        expect(simulation, host->closed || host->stopped_until == MDX_NEVER, "n%d hangs", number);
    }
    if (is_survived(script->mishap))
        judge_success(simulation);
    else
        judge_failure(simulation);
}
