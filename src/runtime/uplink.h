/* The connection to the launcher, in a task that starts ranks and is none itself. */
#ifndef MDX_RUNTIME_UPLINK_H
#define MDX_RUNTIME_UPLINK_H

#include "client/client.h"

/* Opens the bootstrap, and keeps its socket from the ranks. */
MDX_MUST_USE modex_status_t mdx_task_reach_launcher(struct mdx_bootstrap *bootstrap,
                                                    const struct mdx_bootstrap_ops *backend,
                                                    struct mdx_wait *wait);
/* Returns whether the launcher has been told to end the job. */
bool mdx_task_abort(struct mdx_uplink *uplink, int status);
/* Finishes any barrier. `meets_others` enters one more, so that every host has printed and cleaned
 * up before the launcher sees a task fail. Returns whether it may take this for an orderly end. */
bool mdx_task_pass_last_barrier(struct mdx_uplink *uplink, bool meets_others, uint32_t grace_ms);
/* As mdx_client_leave, for a task that ends next. */
void mdx_task_leave(struct mdx_client *client, bool goodbye);

#endif
