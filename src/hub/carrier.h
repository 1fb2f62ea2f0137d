/* The hub's talk with carriers: the processes that hold the launcher's connections. */
#ifndef MDX_HUB_CARRIER_H
#define MDX_HUB_CARRIER_H

#include "hub/hub.h"

/* False for a frame that is none of a carrier's. */
bool mdx_carrier_handle(struct mdx_connection *connection, const struct mdx_frame *frame);
void mdx_carrier_closed(struct mdx_connection *connection);
/* Sends the layout. */
void mdx_carrier_welcome(struct mdx_connection *connection);

#endif
