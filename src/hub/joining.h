/* The hub's side of joining a job, in its talk with launcher proxies: the processes that hold the
 * launcher's connections. client/join.c is theirs. */
#ifndef MDX_HUB_JOINING_H
#define MDX_HUB_JOINING_H

#include "hub/state.h"

#define MDX_MIXED_JOB "either all ranks of a job run under \"modex exec\", or none"

MDX_MUST_USE modex_status_t mdx_joining_begin(struct mdx_hub *hub);
/* False for a frame that has no part in it. */
bool mdx_joining_receive(struct mdx_connection *connection, const struct mdx_frame *frame);
/* With the layout of the client's group, as `layout_fd`. */
void mdx_joining_welcome(struct mdx_connection *connection, int layout_fd);
void mdx_joining_end(struct mdx_hub *hub);

#endif
