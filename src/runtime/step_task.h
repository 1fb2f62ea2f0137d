/* A task of the step that step_head.h starts. Its standard streams become pipes, which a thread
 * connects to the head's, and the head's signals reach it as if they had been sent here. */
#ifndef MDX_RUNTIME_STEP_TASK_H
#define MDX_RUNTIME_STEP_TASK_H

#include "runtime/host_task.h"
#include "runtime/step_pipe.h"

struct mdx_step_task {
    int number;
    struct mdx_buffer job; /* as the head has described it */
    int time_limit;        /* a wakeup, posted in task 0 when the job has reached that */
    /* Set by the caller once it takes signals. Until then a request to end ends the process. */
    atomic_bool is_serving;

    struct mdx_step_pipe pipe;
    pthread_t thread;
    int finish;     /* a wakeup for the thread */
    int outputs[2]; /* the read ends of our own output and errors */
    int input;      /* the write end of our own input */
    struct mdx_buffer unwritten;
    bool input_has_ended;
};

/* Waits for the job's description. After a failure the process must exit with one. */
MDX_MUST_USE modex_status_t mdx_step_task_open(struct mdx_step_task *task);
/* Passes on the last output, and how the task has ended. `cause` is printed once for all tasks that
 * have one. The process then exits with 0, so that srun adds no line of its own. */
void mdx_step_task_close(struct mdx_step_task *task, struct mdx_host_end end, const char *cause);

#endif
