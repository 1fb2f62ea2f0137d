/* The native door: frames on the hub's abstract socket. */
#ifndef MDX_HUB_NATIVE_H
#define MDX_HUB_NATIVE_H

#include "hub/hub.h"

/* Takes a socket that the hub has accepted. */
void mdx_native_greet(struct mdx_hub *hub, int fd);
bool mdx_native_is_stranger(const struct mdx_connection *connection);

/* For every door that speaks frames. */

/* Consumes one frame; false if none is whole. Refuses a client that sends anything else. */
bool mdx_native_next(struct mdx_connection *connection, struct mdx_span *in, uint64_t body_max,
                     struct mdx_frame *frame);
/* Sends mdx_error() and drops the client. */
void mdx_native_refuse(struct mdx_connection *connection, modex_status_t status);
void mdx_native_deliver(struct mdx_connection *connection, int table);
void mdx_native_ask(struct mdx_connection *connection, const struct mdx_frame *frame,
                    enum mdx_door door);
void mdx_native_answer(struct mdx_connection *connection, const struct mdx_request *request,
                       modex_status_t status, struct mdx_span value);

#endif
