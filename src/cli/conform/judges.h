/* The half of each rule that runs in the checker. */
#ifndef MDX_CLI_CONFORM_JUDGES_H
#define MDX_CLI_CONFORM_JUDGES_H

#include "cli/conform/trial.h"

struct mdx_result {
    enum mdx_message_kind verdict; /* MDX_PASS to MDX_FAIL */
    struct mdx_phrase finding;
    /* Set by the rules on limits, in bytes. `line` is 0 unless whole lines are limited. */
    struct {
        int promised, longest, line;
        bool is_exact;
    } limit;
};

typedef void mdx_judge(struct mdx_trial *trial, const struct mdx_rule *rule,
                       struct mdx_result *result);

/* judge_job.c. A job that hangs or dies fails a required rule, and warns on a recommended one. */
mdx_judge mdx_judge_required, mdx_judge_recommended;
mdx_judge mdx_judge_init, mdx_judge_finalize, mdx_judge_abort;

/* judge_limits.c */
mdx_judge mdx_judge_key_limit, mdx_judge_key_overflow;
mdx_judge mdx_judge_value_limit, mdx_judge_value_overflow;

MDX_PRINTF(3, 4)
void mdx_result_set(struct mdx_result *result, enum mdx_message_kind verdict, const char *format,
                    ...);

#endif
