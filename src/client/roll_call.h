/* Joining without links: the hosts learn of each other through the launcher, in two more barriers.
 */
#ifndef MDX_CLIENT_ROLL_CALL_H
#define MDX_CLIENT_ROLL_CALL_H

#include "client/client.h"

MDX_MUST_USE modex_status_t mdx_barrier_timed_out(int size);
/* Finishes the barrier that the process is in, and returns only once every rank has entered it. */
MDX_MUST_USE modex_status_t mdx_pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait);
/* Follows an MDX_FALLBACK: the leaders exchange their hosts' registrations in one more barrier. */
MDX_MUST_USE modex_status_t mdx_fallback_join(struct mdx_client *client,
                                              const struct mdx_frame *order, struct mdx_wait *wait);

#endif
