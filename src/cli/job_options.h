/* The options that `modex run` and `modex exec` share. */
#ifndef MDX_CLI_JOB_OPTIONS_H
#define MDX_CLI_JOB_OPTIONS_H

#include "cli/options.h"
#include "door/doors.h"

struct mdx_job_options {
    struct mdx_settings settings;
    struct mdx_door_choice doors;
    bool has_grace;
    uint32_t grace_ms;
    bool wants_help;

    /* Of `modex exec` alone: */
    char **program;
    int per_host; /* the ranks that each task starts; 0 for a wrapper of one */
    const char *bind_to;
};

/* Their target is a struct mdx_job_options. */
extern const struct mdx_option mdx_job_option_table[];

MDX_MUST_USE modex_status_t mdx_job_options_begin(struct mdx_job_options *options);
/* `help` is the part that comes before the shared options. */
void mdx_job_options_help(const char *help);
/* The words that follow `modex exec`. */
MDX_MUST_USE modex_status_t mdx_job_options_parse(char **words, struct mdx_job_options *options);
/* The same, from "exec" on. False if the command is over, with `*exit_status`: the help or
 * an error has been printed. */
bool mdx_job_options_read(char **argv, const char *help, struct mdx_job_options *options,
                          int *exit_status);

#endif
