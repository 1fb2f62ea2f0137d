/* The command line that `modex run` and `modex exec` share. */
#ifndef MDX_CLI_JOB_OPTIONS_H
#define MDX_CLI_JOB_OPTIONS_H

#include "door/doors.h"

struct mdx_job_options {
    int size; /* of `modex run` */
    struct mdx_settings settings;
    struct mdx_door_choice doors;
    char **program;
};

/* False if the command is over, with `*exit_status`: the help or an error has been printed.
 * `help` is the part of it that comes before the shared options. */
bool mdx_job_options_read(int argc, char **argv, bool takes_size, const char *help,
                          struct mdx_job_options *options, int *exit_status);

#endif
