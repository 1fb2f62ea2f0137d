/* The command line of `modex run`, which is that of MPICH's and Open MPI's mpiexec. */
#ifndef MDX_CLI_RUN_OPTIONS_H
#define MDX_CLI_RUN_OPTIONS_H

#include "base/limits.h"
#include "cli/job_options.h"
#include "cli/placement.h"
#include "door/linkage.h"
#include "runtime/relay.h"

/* One of the programs that ':' separates. */
struct mdx_program {
    char **words;
    int size;                /* 0 until it is chosen, if not given */
    struct mdx_buffer hosts; /* as in host_list.h */
    char *folder;            /* absolute; NULL for ours */
    struct mdx_buffer variables;
};

struct mdx_run_options {
    bool is_step_task; /* set before reading: the step's head has read about hosts, and warned */

    struct mdx_job_options job;
    struct mdx_program *programs;
    int program_count;
    uint32_t time_limit_ms; /* 0 for none */
    struct mdx_allocation allocation;
    int per_host, per_node; /* Hydra's -ppn and Open MPI's -N; each 0 if not given */
    bool has_hydras_options, has_machine_file;
    struct mdx_placement placement;
    const char *cpu_set;         /* NULL if not given */
    struct mdx_phrase placed_by; /* the setting that has had a say in it, if any */
    struct mdx_linkage linkage;  /* of the first program that links an MPI, else of the last */
    struct mdx_relay_style output;
    bool pty_is_chosen, has_no_input, reports_bindings, shows_map, wants_version;

    /* Chosen afterwards: */
    int size;  /* of all programs together */
    int slots; /* of the host lists, else of the allocation, else the cores */
    struct mdx_host_map map;
    int here; /* this host in the map. A task numbers the hosts by their tasks */
};

/* `argv` begins with the command's name, and is cut at the colons. The options begin as zero. Free
 * them after a failure too. */
MDX_MUST_USE modex_status_t mdx_run_options_read(char **argv, struct mdx_run_options *options);
/* The value of --app, or NULL, and then whether a program follows the options. */
const char *mdx_run_options_app_file(char **argv, bool *has_program);
/* Acts on an option that takes no value, by its first name. */
void mdx_run_options_switch(struct mdx_run_options *options, struct mdx_span name);
void mdx_run_options_help(void);
void mdx_run_options_free(struct mdx_run_options *options);

static inline bool mdx_run_only_asks(const struct mdx_run_options *options)
{
    return options->job.wants_help || options->wants_version;
}

static inline uint32_t mdx_run_grace_ms(const struct mdx_run_options *options)
{
    return options->job.has_grace ? options->job.grace_ms : MDX_SERVER_GRACE_MS;
}

#endif
