/* What a launcher would do, for a modex_abort that can reach none. */
#ifndef MDX_HUB_ABORT_H
#define MDX_HUB_ABORT_H

#include "hub/state.h"

/* Kills this host's other ranks, and ends the hub's own process with exit_code. */
void mdx_hub_end_ranks(const struct mdx_hub *hub, int exit_code);

#endif
