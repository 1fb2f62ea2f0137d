/* A launcher's task that starts all ranks of its host. It runs the hub itself, and a second thread
 * is that hub's launcher proxy, in the name of the host's first rank. */
#ifndef MDX_RUNTIME_HOST_TASK_H
#define MDX_RUNTIME_HOST_TASK_H

#include "client/client.h"

#include <stdatomic.h>

/* How a host's part of a job has ended. */
struct mdx_host_end {
    struct mdx_ending_of_rank ending;
    bool has_fault;
    bool aborts; /* other hosts may not know of the fault, so the launcher must end them */
};

struct mdx_host_task {
    struct mdx_client client;

    const struct mdx_supervisor *supervisor;
    struct mdx_hub *hub;
    pthread_t proxy;
    bool has_proxy;
    int wakeup; /* posted once there is a hub, and when joining has failed */
    struct event *on_wakeup;
    atomic_bool has_failed;
    modex_status_t status; /* valid once it `has_failed`, like the error */
    char error[MDX_ERROR_MAX];
};

/* Reaches the launcher. The bootstrap's rank and size are then the task's and the tasks'. Leave
 * after a failure too. */
MDX_MUST_USE modex_status_t mdx_host_task_open(struct mdx_host_task *task,
                                               const struct mdx_bootstrap_ops *backend,
                                               uint32_t timeout_ms);
/* Makes the hub of the supervisor's `procs`, which joins once its loop runs. If that fails, the
 * loop ends. `task_of` has each of the `size` ranks' task, and must last until the task leaves. */
MDX_MUST_USE modex_status_t mdx_host_task_join(struct mdx_host_task *task,
                                               const struct mdx_supervisor *supervisor,
                                               const int *task_of, int size);
/* After the loop: why the hub has not opened. */
MDX_MUST_USE modex_status_t mdx_host_task_status(const struct mdx_host_task *task);
/* Frees the hub. */
void mdx_host_task_stop(struct mdx_host_task *task);
/* Once all output is out. */
void mdx_host_task_leave(struct mdx_host_task *task, struct mdx_host_end end);

#endif
