/* The checker's side of a probe: starts it under the launcher and sums up its ranks' messages. */
#ifndef MDX_CLI_CONFORM_TRIAL_H
#define MDX_CLI_CONFORM_TRIAL_H

#include "cli/conform/job.h"
#include "cli/conform/rules.h"

/* The longest key or value that works, and what becomes of the next. */
struct mdx_limit {
    bool is_measured;
    int longest;
    enum mdx_message_kind beyond; /* MDX_PASS if nothing longer was tried, MDX_WARN for a refusal */
    struct mdx_phrase finding;
};

/* What is known of the protocol on trial. */
struct mdx_service {
    enum mdx_protocol protocol;
    bool has_agreed;
    int key_room, value_room;
    int put_overhead; /* of a PMI-1 line in the latest job, whose name is part of it */
    struct mdx_limit keys, values;
};

struct mdx_trial {
    char **launcher;
    uint32_t timeout_ms, patience_ms;
    int processes;
    struct mdx_service service;
    /* Once this is a failure, mdx_error() explains it and no more jobs start. */
    modex_status_t status;
};

struct mdx_trial_outcome {
    /* The worst verdict; MDX_BROKEN also if a rank gave none. */
    enum mdx_message_kind verdict;
    struct mdx_phrase finding;
    int length;       /* the rung of that verdict, or 0 */
    bool has_verdict; /* from at least one rank */
    bool has_step;
    struct mdx_job_end end;
};

/* Sets trial->processes, with a job that speaks no protocol. */
void mdx_trial_begin(struct mdx_trial *trial);
/* `ladder` is NULL for the rules that climb none. */
struct mdx_trial_outcome mdx_trial_run(struct mdx_trial *trial, const struct mdx_rule *rule,
                                       const struct mdx_ladder *ladder);

#endif
