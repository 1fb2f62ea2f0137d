/* `modex run` on the hosts of a Slurm allocation. srun starts one more `modex run` on each, which
 * reads the same command line, and is told what only the first can know: where each rank goes. */
#ifndef MDX_CLI_RUN_STEP_H
#define MDX_CLI_RUN_STEP_H

#include "cli/run_options.h"
#include "runtime/child.h"

/* The only argument of those. */
#define MDX_STEP_TASK_OPTION "--step-task"

/* `argv` is as it was before the options were read. `*ending` is set after a failure too. */
MDX_MUST_USE modex_status_t mdx_run_step(const struct mdx_run_options *options, char *const *argv,
                                         struct mdx_ending_of_rank *ending);
/* Returns the exit status. */
int mdx_run_step_task(void);

#endif
