/* The command line of `modex run`, which is that of MPICH's and Open MPI's mpiexec. */
#ifndef MDX_CLI_RUN_OPTIONS_H
#define MDX_CLI_RUN_OPTIONS_H

#include "cli/job_options.h"
#include "cli/placement.h"
#include "door/linkage.h"
#include "runtime/relay.h"

/* One of the programs that ':' separates. */
struct mdx_program {
    char **words;
    int size;
    char *folder; /* absolute; NULL for ours */
    struct mdx_buffer variables;
};

struct mdx_run_options {
    struct mdx_job_options job;
    struct mdx_program *programs;
    int program_count;
    int size;               /* of all programs together */
    int slots;              /* of the host list, else the cores */
    uint32_t time_limit_ms; /* 0 for none */
    struct mdx_placement placement;
    struct mdx_phrase placed_by; /* the setting that has had a say in it, if any */
    struct mdx_linkage linkage;  /* of the first program that links an MPI, else of the last */
    struct mdx_relay_style output;
    bool pty_is_chosen, reports_bindings, wants_version;
};

/* Cuts `words` at the colons. Free the options after a failure too. */
MDX_MUST_USE modex_status_t mdx_run_options_read(char **words, struct mdx_run_options *options);
/* Acts on an option that takes no value, by its first name. */
void mdx_run_options_switch(struct mdx_run_options *options, struct mdx_span name);
void mdx_run_options_help(void);
void mdx_run_options_free(struct mdx_run_options *options);

#endif
