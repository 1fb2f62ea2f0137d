/* The launcher proxy: what a hub asks of a process that holds a connection to the launcher. */
#ifndef MDX_CLIENT_PROXY_H
#define MDX_CLIENT_PROXY_H

#include "client/client.h"

/* Does what the hub asks until it sends any other frame, which is `*frame`. A failure of the
 * launcher goes to the hub, and comes back as the hub's. */
MDX_MUST_USE modex_status_t mdx_proxy_serve(struct mdx_client *client, struct mdx_frame *frame,
                                            struct mdx_wait *wait);
/* Passes `status` on to the hub if it is a failure. */
MDX_MUST_USE modex_status_t mdx_proxy_report(struct mdx_client *client, modex_status_t status,
                                             const char *cause, struct mdx_wait *wait);

#endif
