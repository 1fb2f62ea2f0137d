/* The rules that "modex conform" checks. protocol/launchers.md states each of them. */
#ifndef MDX_CLI_CONFORM_RULES_H
#define MDX_CLI_CONFORM_RULES_H

#include "cli/conform/message.h"

enum mdx_protocol { MDX_PROTOCOL_PMI1, MDX_PROTOCOL_PMI2, MDX_PROTOCOL_PMIX, MDX_PROTOCOLS };
extern const char *const mdx_protocol_names[MDX_PROTOCOLS];

enum { MDX_SHORT_KEY = 16, MDX_ABORT_CODE = 7 };

/* Lengths to try in turn: first, first + step, and so on, then last. */
struct mdx_ladder {
    int first, step, last;
    int key_length; /* for a ladder of values */
};

struct mdx_probe;
struct mdx_trial;
struct mdx_result;

struct mdx_rule {
    const char *name;
    unsigned protocols; /* one bit for each */
    /* Runs in every rank, and ends the process with a verdict. */
    void (*check)(struct mdx_probe *probe);
    /* Runs in the checker: starts the jobs, and makes one result of their ranks' verdicts. */
    void (*judge)(struct mdx_trial *trial, const struct mdx_rule *rule, struct mdx_result *result);
    const char *summary;
};

/* The first is "init", on which the others depend. */
extern const struct mdx_rule mdx_rules[];
extern const size_t mdx_rule_count;

const struct mdx_rule *mdx_rule_find(struct mdx_span name);
MDX_MUST_USE bool mdx_protocol_find(struct mdx_span name, enum mdx_protocol *protocol);

static inline bool mdx_rule_applies(const struct mdx_rule *rule, enum mdx_protocol protocol)
{
    return rule->protocols >> protocol & 1;
}

#endif
