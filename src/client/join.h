/* The three ways for a client to join a job. Leave it after a failure too. */
#ifndef MDX_CLIENT_JOIN_H
#define MDX_CLIENT_JOIN_H

#include "client/client.h"

/* At the hub that MODEX_HUB names. */
MDX_MUST_USE modex_status_t mdx_join_hub(struct mdx_client *client, struct mdx_wait *wait);
/* As a job's only rank: no hub, no thread, no socket. */
MDX_MUST_USE modex_status_t mdx_join_alone(struct mdx_client *client);
/* With the other ranks of the open bootstrap. With a supervisor the client is a wrapper: that
 * supervisor serves if the hub comes to run here, and the hub's supervisor gets `proc_info`. */
MDX_MUST_USE modex_status_t mdx_join_others(struct mdx_client *client,
                                            const struct mdx_supervisor *supervisor,
                                            struct mdx_span proc_info, struct mdx_wait *wait);

#endif
