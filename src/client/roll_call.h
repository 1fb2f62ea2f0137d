/* Joining without links: the hosts learn of each other through the launcher, in two more barriers.
 */
#ifndef MDX_CLIENT_ROLL_CALL_H
#define MDX_CLIENT_ROLL_CALL_H

#include "client/client.h"

/* Ends with the hub's welcome. */
MDX_MUST_USE modex_status_t mdx_call_roll(struct mdx_client *client, struct mdx_span contact,
                                          struct mdx_wait *wait);

/* Finishes the barrier that the rank has entered, once every rank has entered it too. */
MDX_MUST_USE modex_status_t mdx_pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_barrier_timed_out(int size);

#endif
