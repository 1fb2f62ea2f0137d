/* Starts this host's ranks of a job as our children, and is their hub. */
#ifndef MDX_CLI_HOST_JOB_H
#define MDX_CLI_HOST_JOB_H

#include "cli/run_options.h"
#include "runtime/step_task.h"

/* `task` has reached the launcher of a job on several hosts, and is NULL for one on this host
 * alone. `step` is NULL unless that launcher is our own srun. `*end` is set after a failure too. */
MDX_MUST_USE modex_status_t mdx_host_job_run(const struct mdx_run_options *options,
                                             struct mdx_host_task *task, struct mdx_step_task *step,
                                             struct mdx_host_end *end);

#endif
