/* Opening a hub's core, and carrying out its actions. */
#ifndef MDX_HUB_ACTIONS_H
#define MDX_HUB_ACTIONS_H

#include "hub/state.h"

/* From the hub's node map. The caller sets the core's transport next, and then the hub's stage. */
MDX_MUST_USE modex_status_t mdx_hub_open_core(struct mdx_hub *hub);

#endif
