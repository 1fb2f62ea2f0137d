/* What modex doctor finds, and the two ways to show it. */
#ifndef MDX_CLI_DOCTOR_FINDINGS_H
#define MDX_CLI_DOCTOR_FINDINGS_H

#include "base/error.h"
#include "base/settings.h"
#include "cli/doctor/linked_mpi.h"
#include "launcher/uplink.h"

enum { MDX_BACKENDS_MAX = 12, MDX_PROBLEMS_MAX = 4, MDX_DOCTOR_CARD = 4096 };

struct mdx_findings {
    struct {
        const char *name;
        char refusal[MDX_ERROR_MAX]; /* "" if it could be used */
    } backends[MDX_BACKENDS_MAX];
    size_t backend_count;

    const char *libpmix_path, *libpmix_version; /* NULL if none loads */
    char libpmix_error[MDX_ERROR_MAX];
    struct mdx_settings settings;
    uint64_t descriptor_limit;

    /* Where the job was joined; else NULL. */
    modex_t *job;
    const char *launcher;
    const char *transport_remark; /* why the hosts have no links */
    const struct mdx_uplink *uplink;
    double init_ms, exchange_ms;
    bool exchanged;

    bool has_program, needs_exec;
    struct mdx_channeled_mpi program;
    const char *verdict;

    struct {
        char what[MDX_ERROR_MAX];
        const char *cure;
    } problems[MDX_PROBLEMS_MAX];
    size_t problem_count;
};

/* examine.c */

void mdx_examine_job(struct mdx_findings *findings, uint32_t timeout_ms);
/* After the job, since what a program needs depends on the launcher. */
void mdx_examine_program(struct mdx_findings *findings, const char *program);

/* report.c */

void mdx_findings_print(const struct mdx_findings *findings);
void mdx_findings_print_json(const struct mdx_findings *findings);

#endif
