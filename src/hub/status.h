/* The hub's side of `modex status`. The hub that is asked puts the question to every host, and
 * passes each report on as it comes. No hub waits for another, so a silent one holds nothing up. */
#ifndef MDX_HUB_STATUS_H
#define MDX_HUB_STATUS_H

#include "hub/connection.h"

/* For a client of our own user whose first frame is an MDX_ASK_STATUS. */
void mdx_status_serve(struct mdx_connection *connection, uint32_t ticket);
/* As the overlay's `status`. */
void mdx_status_receive(void *context, int neighbour, const struct mdx_message *message);

#endif
