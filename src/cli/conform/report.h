/* Prints results on standard output as they come, as TAP or as one JSON document. */
#ifndef MDX_CLI_CONFORM_REPORT_H
#define MDX_CLI_CONFORM_REPORT_H

#include "cli/conform/judges.h"
#include "cli/json.h"

struct mdx_report {
    bool is_json;
    struct mdx_json json;
    int total;
    int counts[MDX_FAIL + 1]; /* by verdict */
};

struct mdx_report mdx_report_begin(bool is_json, char *const *launcher);
void mdx_report_add(struct mdx_report *report, enum mdx_protocol protocol,
                    const struct mdx_rule *rule, const struct mdx_result *result);
/* `error` is NULL, or why the run is incomplete. */
void mdx_report_end(struct mdx_report *report, const char *error);

#endif
