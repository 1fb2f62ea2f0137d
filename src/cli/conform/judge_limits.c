/* Finds the real limits of keys and values. Each job climbs a ladder of lengths until one fails,
 * and the next job climbs the gap below that rung, so a launcher may hang or die on each. */
#include "cli/conform/judges.h"

enum {
    PMI_RUNGS = 32,
    PMIX_RUNGS = 4, /* every PMIx fence carries all earlier values again */
    LONGEST_PMI_KEY = 255,
    CLASSIC_KEY = 63,
    LEAST_PMI1_CEILING = 16384,
    MOST_PROMISED = 1 << 20,
    NAME_DRIFT = 4, /* the next job's name may be longer or shorter */
    /* Slurm's PMI-2 server has no length check, and a pair near 2048 bytes overruns its buffer. */
    PMI2_CEILING = 1536,
};

static int smaller(int a, int b)
{
    return a < b ? a : b;
}

static int larger(int a, int b)
{
    return a > b ? a : b;
}

/* The last rung that worked, or first - step. */
static int climb(struct mdx_trial *trial, const struct mdx_rule *rule, struct mdx_ladder ladder,
                 struct mdx_limit *limit)
{
    struct mdx_trial_outcome outcome = mdx_trial_run(trial, rule, &ladder);
    limit->beyond = outcome.verdict;
    limit->finding = outcome.finding;
    if (outcome.verdict == MDX_PASS)
        return ladder.last;
    int failed = smaller(outcome.length, ladder.last);
    return failed <= ladder.first
               ? ladder.first - ladder.step
               : ladder.first + (failed - ladder.first - 1) / ladder.step * ladder.step;
}

/* Searches (floor, ceiling]. A gap that holds no failure after all reopens the search. */
static struct mdx_limit search(struct mdx_trial *trial, const struct mdx_rule *rule, int floor,
                               int ceiling, int key_length)
{
    int rungs = trial->service.protocol == MDX_PROTOCOL_PMIX ? PMIX_RUNGS : PMI_RUNGS;
    struct mdx_limit limit = {.is_measured = true, .longest = floor};
    for (int top = ceiling; limit.longest < ceiling && trial->status == MODEX_OK;) {
        int step = (top - limit.longest + rungs - 1) / rungs;
        struct mdx_ladder ladder = {limit.longest + step, step, top, key_length};
        limit.longest = climb(trial, rule, ladder, &limit);
        if (limit.beyond != MDX_PASS && step == 1)
            break;
        top = limit.beyond == MDX_PASS ? ceiling : smaller(limit.longest + step, top);
    }
    return limit;
}

static int promised_key(const struct mdx_service *service)
{
    int most = service->protocol == MDX_PROTOCOL_PMIX ? service->key_room - 1 : LONGEST_PMI_KEY;
    return larger(smaller(service->key_room - 1, most), MDX_SHORT_KEY);
}

static int promised_value(const struct mdx_service *service)
{
    return larger(smaller(service->value_room - 1, MOST_PROMISED), 1);
}

static const struct mdx_limit *measure_keys(struct mdx_trial *trial)
{
    struct mdx_service *service = &trial->service;
    int ceiling = larger(promised_key(service), LONGEST_PMI_KEY);
    if (!service->keys.is_measured)
        service->keys = search(trial, mdx_rule_find(mdx_text("key-limit")), MDX_SHORT_KEY - 1,
                               ceiling, MDX_SHORT_KEY);
    return &service->keys;
}

/* A long one, since the limit of values must hold whatever the key. */
static int key_for_values(struct mdx_trial *trial)
{
    int legal = smaller(promised_key(&trial->service), CLASSIC_KEY);
    return larger(smaller(measure_keys(trial)->longest, legal), MDX_SHORT_KEY);
}

static const struct mdx_limit *measure_values(struct mdx_trial *trial, const struct mdx_rule *rule)
{
    struct mdx_service *service = &trial->service;
    const int ceilings[MDX_PROTOCOLS] = {
        [MDX_PROTOCOL_PMI1] = larger(2 * promised_value(service), LEAST_PMI1_CEILING),
        [MDX_PROTOCOL_PMI2] = PMI2_CEILING,
        [MDX_PROTOCOL_PMIX] = promised_value(service),
    };
    if (!service->values.is_measured)
        service->values =
            search(trial, rule, 0, ceilings[service->protocol], key_for_values(trial));
    return &service->values;
}

/* The limit is the line's if, with a shorter key, a line of the same length is the last to work. */
static int measure_line(struct mdx_trial *trial, const struct mdx_rule *rule, int longest)
{
    const struct mdx_service *service = &trial->service;
    int line = service->put_overhead + key_for_values(trial) + longest;
    int expected = line - service->put_overhead - MDX_SHORT_KEY;
    if (expected <= longest + NAME_DRIFT)
        return 0;
    struct mdx_ladder edge = {expected - NAME_DRIFT, 1, expected + NAME_DRIFT, MDX_SHORT_KEY};
    struct mdx_limit shorter;
    int reached = climb(trial, rule, edge, &shorter);
    return service->put_overhead + MDX_SHORT_KEY + reached == line ? line : 0;
}

static void judge_limit(const struct mdx_limit *limit, int promised, struct mdx_result *result)
{
    result->limit.promised = promised;
    result->limit.longest = limit->longest;
    result->limit.is_exact = limit->beyond != MDX_PASS;
    if (limit->longest >= promised)
        mdx_result_set(result, MDX_PASS, "%d bytes must work, and %s%d do", promised,
                       result->limit.is_exact ? "" : "at least ", limit->longest);
    else
        mdx_result_set(result, MDX_FAIL, "%d bytes must work, but %s", promised,
                       limit->finding.text);
}

static void judge_overflow(const struct mdx_limit *limit, struct mdx_result *result)
{
    mdx_result_set(result, limit->beyond <= MDX_WARN ? MDX_PASS : MDX_FAIL, "%s",
                   limit->finding.text);
}

void mdx_judge_key_limit(struct mdx_trial *trial, const struct mdx_rule *rule,
                         struct mdx_result *result)
{
    (void)rule;
    judge_limit(measure_keys(trial), promised_key(&trial->service), result);
}

void mdx_judge_key_overflow(struct mdx_trial *trial, const struct mdx_rule *rule,
                            struct mdx_result *result)
{
    (void)rule;
    judge_overflow(measure_keys(trial), result);
}

void mdx_judge_value_limit(struct mdx_trial *trial, const struct mdx_rule *rule,
                           struct mdx_result *result)
{
    const struct mdx_limit *limit = measure_values(trial, rule);
    judge_limit(limit, promised_value(&trial->service), result);
    if (result->verdict == MDX_FAIL && trial->service.protocol == MDX_PROTOCOL_PMI1)
        result->limit.line = measure_line(trial, rule, limit->longest);
    if (result->limit.line > 0)
        mdx_result_set(result, MDX_FAIL,
                       "%d bytes must work, but the whole put line is limited to %d, which leaves "
                       "%d beside a key of %d",
                       result->limit.promised, result->limit.line, limit->longest,
                       key_for_values(trial));
}

void mdx_judge_value_overflow(struct mdx_trial *trial, const struct mdx_rule *rule,
                              struct mdx_result *result)
{
    judge_overflow(measure_values(trial, rule), result);
}
