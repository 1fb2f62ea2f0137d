/* The overlay's real network: TCP sockets and a timer on a hub's loop. */
#ifndef MDX_OVERLAY_SOCKETS_H
#define MDX_OVERLAY_SOCKETS_H

#include "overlay/overlay.h"

struct event_base;
struct mdx_sockets;

/* Makes the overlay too; `config` needs no network. */
MDX_MUST_USE modex_status_t mdx_sockets_open(struct event_base *loop,
                                             struct mdx_overlay_config config,
                                             struct mdx_sockets **sockets,
                                             struct mdx_overlay **overlay);
/* Blocks until the last messages are out, without running the loop. Frees the overlay too. */
void mdx_sockets_close(struct mdx_sockets *sockets, bool has_failed);

#endif
