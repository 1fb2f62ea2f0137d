/* The process that has srun start a job's tasks, one on each host. srun cuts long lines, holds back
 * prompts and turns SIGTERM into SIGKILL, so it gets none of that: output, input, signals and
 * statuses pass through it as the records of step_record.h. */
#ifndef MDX_RUNTIME_STEP_HEAD_H
#define MDX_RUNTIME_STEP_HEAD_H

#include "runtime/child.h"

struct mdx_step_plan {
    char *const *srun; /* its whole command line */
    int tasks;
    struct mdx_span job;    /* what each task is told */
    uint32_t time_limit_ms; /* 0 for none */
    uint32_t grace_ms;      /* that the tasks give their ranks */
    bool survives;          /* a lost task */
};

/* Returns once srun has ended. `*ending` is the job's, also after a failure. */
MDX_MUST_USE modex_status_t mdx_step_run(const struct mdx_step_plan *plan,
                                         struct mdx_ending_of_rank *ending);

#endif
