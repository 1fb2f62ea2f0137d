/* Taking clients in and letting them go, and the sockets at which they knock. */
#ifndef MDX_HUB_ADMISSION_H
#define MDX_HUB_ADMISSION_H

#include "hub/connection.h"

struct mdx_listener;

/* Takes `fd`, unless it fails. */
MDX_MUST_USE modex_status_t mdx_connection_open(struct mdx_hub *hub, int fd,
                                                const struct mdx_door_ops *door,
                                                struct mdx_connection **connection);
/* Closes at once: never from a door's function. */
void mdx_connection_free(struct mdx_connection *connection);

/* Takes `fd`, also on failure. What knocks goes to the hub's `accept`. */
MDX_MUST_USE modex_status_t mdx_listener_open(struct mdx_hub *hub, struct mdx_listener *listener,
                                              int fd);
void mdx_listener_close(struct mdx_listener *listener);

#endif
