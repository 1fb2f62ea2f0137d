/* The rules that one job decides. */
#include "cli/conform/judges.h"

#include <stdarg.h>
#include <stdio.h>

void mdx_result_set(struct mdx_result *result, enum mdx_message_kind verdict, const char *format,
                    ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(result->finding.text, sizeof result->finding.text, format, arguments);
    va_end(arguments);
    result->verdict = verdict;
}

static struct mdx_trial_outcome run(struct mdx_trial *trial, const struct mdx_rule *rule,
                                    enum mdx_message_kind worst, struct mdx_result *result)
{
    struct mdx_trial_outcome outcome = mdx_trial_run(trial, rule, NULL);
    mdx_result_set(result, outcome.verdict < worst ? outcome.verdict : worst, "%s",
                   outcome.finding.text);
    return outcome;
}

void mdx_judge_required(struct mdx_trial *trial, const struct mdx_rule *rule,
                        struct mdx_result *result)
{
    run(trial, rule, MDX_FAIL, result);
}

void mdx_judge_recommended(struct mdx_trial *trial, const struct mdx_rule *rule,
                           struct mdx_result *result)
{
    run(trial, rule, MDX_WARN, result);
}

/* Nothing in the environment promises PMI-2, so a server that cannot take the request has none. */
void mdx_judge_init(struct mdx_trial *trial, const struct mdx_rule *rule, struct mdx_result *result)
{
    struct mdx_trial_outcome outcome = run(trial, rule, MDX_FAIL, result);
    if (trial->service.protocol == MDX_PROTOCOL_PMI2 && outcome.verdict == MDX_BROKEN &&
        !trial->service.has_agreed)
        mdx_result_set(result, MDX_SKIP, "not offered, and not safe to ask for: %s",
                       outcome.finding.text);
}

static bool fail_if_running(const struct mdx_trial_outcome *outcome, struct mdx_result *result)
{
    if (outcome->end.timed_out)
        mdx_result_set(result, MDX_FAIL, "the launcher does not exit after it");
    return outcome->end.timed_out;
}

void mdx_judge_finalize(struct mdx_trial *trial, const struct mdx_rule *rule,
                        struct mdx_result *result)
{
    struct mdx_trial_outcome outcome = run(trial, rule, MDX_FAIL, result);
    if (outcome.verdict == MDX_PASS && !fail_if_running(&outcome, result) &&
        outcome.end.status != 0)
        mdx_result_set(result, MDX_FAIL, "every rank finalizes and exits 0, yet the status is %d",
                       outcome.end.status);
}

void mdx_judge_abort(struct mdx_trial *trial, const struct mdx_rule *rule,
                     struct mdx_result *result)
{
    struct mdx_trial_outcome outcome = run(trial, rule, MDX_FAIL, result);
    int status = outcome.end.status;
    bool carries_code = trial->service.protocol != MDX_PROTOCOL_PMI2;
    if (outcome.has_verdict || !outcome.has_step || fail_if_running(&outcome, result))
        return;
    if (status == 0)
        mdx_result_set(result, MDX_FAIL, "the aborted job has status 0");
    else if (carries_code && status != MDX_ABORT_CODE)
        mdx_result_set(result, MDX_WARN, "code %d ends the job with status %d", MDX_ABORT_CODE,
                       status);
    else
        mdx_result_set(result, MDX_PASS, "it ends the job with status %d", status);
}
