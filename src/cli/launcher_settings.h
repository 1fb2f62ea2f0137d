/* What users and sites set for an MPI's own launcher, by variable, MCA parameter or file. `modex
 * run` stands in for that launcher, so it follows each such setting, or refuses it. */
#ifndef MDX_CLI_LAUNCHER_SETTINGS_H
#define MDX_CLI_LAUNCHER_SETTINGS_H

#include "cli/run_options.h"

/* After the last option, which beats any setting. `given` are the variables that the command line
 * sets for all programs. Those that the settings ask for go to `exported`. */
MDX_MUST_USE modex_status_t mdx_launcher_settings_apply(struct mdx_run_options *options,
                                                        struct mdx_span given,
                                                        struct mdx_buffer *exported);

#endif
