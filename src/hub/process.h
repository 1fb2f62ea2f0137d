/* A hub in a process of its own, which outlives the rank that starts it. */
#ifndef MDX_HUB_PROCESS_H
#define MDX_HUB_PROCESS_H

#include "hub/hub.h"

/* Takes `listener`, also on failure. If `*tie` is closed before the hub has opened, the hub ends.
 * One that has opened ends with the job's last rank. */
MDX_MUST_USE modex_status_t mdx_hub_process_start(const struct mdx_hub_config *config, int listener,
                                                  int *tie);

#endif
