/* The two kinds of task under `modex exec`. Slurm's plug-in uses the first too. */
#ifndef MDX_CLI_EXEC_H
#define MDX_CLI_EXEC_H

#include "cli/job_options.h"
#include "runtime/children.h"

/* Joins the launcher's job, and supervises the rank until the hub lets go. Prints any failure.
 * Returns how the task is to end. Once in a process; `adoption` may be NULL. */
struct mdx_ending_of_rank mdx_exec_wrap(const struct mdx_job_options *options,
                                        const struct mdx_parent *parent,
                                        const struct mdx_adoption *adoption);
/* The same for a task that starts all ranks of its host. */
struct mdx_ending_of_rank mdx_exec_host(const struct mdx_job_options *job);

#endif
