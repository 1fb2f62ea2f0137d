/* What a hub asks of a process that holds a connection to the launcher. */
#ifndef MDX_CLIENT_ERRAND_H
#define MDX_CLIENT_ERRAND_H

#include "client/seat.h"

/* Runs the hub's errands until it sends any other frame, which is `*frame`. A failure of the
 * launcher goes to the hub, and comes back as the hub's. */
MDX_MUST_USE modex_status_t mdx_run_errands(struct mdx_seat *seat, struct mdx_frame *frame,
                                            struct mdx_wait *wait);
/* Passes `status` on to the hub if it is a failure. */
MDX_MUST_USE modex_status_t mdx_report_to_hub(struct mdx_seat *seat, modex_status_t status,
                                              struct mdx_wait *wait);

#endif
