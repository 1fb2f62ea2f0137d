/* The core's clock and its turn on the loop. Events only change the core's state. Once the loop has
 * found all that is ready, the core makes progress on all of it together. */
#ifndef MDX_HUB_PROGRESS_H
#define MDX_HUB_PROGRESS_H

#include "core/core.h"
#include "hub/hub.h"

/* The core of an open hub, for an event: its clock is set, and its progress will follow. */
struct mdx_core *mdx_hub_core(struct mdx_hub *hub);
/* Raises an error for the ranks that can handle one. Before the hub has opened, joining fails. */
void mdx_hub_fail(struct mdx_hub *hub, modex_status_t status, const char *cause);
/* As mdx_rank_enter_door, unless the supervisor lets no rank join. */
void mdx_hub_enter_door(struct mdx_hub *hub, int rank, enum mdx_door door);
/* For the hub's event. */
void mdx_hub_progress(int fd, short events, void *context);

#endif
