/* What modex doctor finds, and the two ways to show it. */
#ifndef MDX_CLI_DOCTOR_FINDINGS_H
#define MDX_CLI_DOCTOR_FINDINGS_H

#include "base/error.h"
#include "base/settings.h"
#include "cli/doctor/probe_shell.h"
#include "cli/doctor/problems.h"
#include "launcher/uplink.h"

enum { MDX_BACKENDS_MAX = 12, MDX_DOCTOR_CARD = 4096 };

enum { MDX_TRIED_NATIVE, MDX_TRIED_PMI1, MDX_TRIED_PMI2, MDX_TRIED_PMIX, MDX_TRIED_COUNT };
extern const char *const mdx_door_names[MDX_TRIED_COUNT];

struct mdx_findings {
    struct mdx_command_line line;
    uint32_t timeout_ms;

    struct {
        const char *name;
        char refusal[MDX_ERROR_MAX]; /* "" if it could be used */
    } backends[MDX_BACKENDS_MAX];
    size_t backend_count;

    const char *libpmix_path, *libpmix_version; /* NULL if none loads */
    char libpmix_error[MDX_ERROR_MAX];
    struct mdx_settings settings;
    bool has_settings;
    uint64_t descriptor_limit;

    /* Where the job was joined; else NULL. */
    modex_t *job;
    const char *launcher;
    const char *transport_reason; /* why the hosts have no links */
    const struct mdx_uplink *uplink;
    double init_ms, exchange_ms;
    bool exchanged;
    bool has_launcher, is_served; /* the second by modex run or modex exec */

    struct mdx_linked_program program;
    const char *verdict;          /* NULL without a program */
    bool needs_exec, has_plug_in; /* the second: Slurm's would serve it in our place */
    struct mdx_buffer fabric;     /* the variables of door/fabric.h */

    bool tried_doors;
    char door_errors[MDX_TRIED_COUNT][MDX_ERROR_MAX]; /* "" for one that opens */

    struct mdx_problems problems;
};

/* examine_job.c */

void mdx_examine_job(struct mdx_findings *findings);
const char *mdx_cure_for(modex_status_t status, const char *error);

/* examine_network.c */

/* Rounds, of small cards only, so that they pass where large packets do not. */
MDX_MUST_USE modex_status_t mdx_examine_network(struct mdx_findings *findings);

/* examine_program.c */

/* Rounds, once the job has exchanged. What a program needs depends on the launcher. */
MDX_MUST_USE modex_status_t mdx_examine_program(struct mdx_findings *findings);

/* examine_host.c */

/* After the program, since that decides which doors are needed. */
void mdx_examine_host(struct mdx_findings *findings);
/* `folder` is our path to the program's /dev/shm. */
void mdx_examine_shared_memory(struct mdx_findings *findings, const char *folder);

/* report.c */

void mdx_findings_print(const struct mdx_findings *findings);
void mdx_findings_print_json(const struct mdx_findings *findings);

#endif
