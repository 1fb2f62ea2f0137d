/* The native door: frames on the hub's abstract sockets. */
#ifndef MDX_HUB_NATIVE_H
#define MDX_HUB_NATIVE_H

#include "hub/state.h"

/* Takes a socket that the hub has accepted. */
void mdx_native_greet(struct mdx_hub *hub, int fd, bool in_election);
void mdx_native_take_from_slot(struct mdx_connection *connection, const struct mdx_frame *frame);
bool mdx_native_is_stranger(const struct mdx_connection *connection);

#endif
