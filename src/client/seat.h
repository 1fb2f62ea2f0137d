/* A process's place in the job: its rank, its hub, and its connection to the launcher. */
#ifndef MDX_CLIENT_SEAT_H
#define MDX_CLIENT_SEAT_H

#include "client/channel.h"
#include "hub/thread.h"
#include "launcher/uplink.h"

struct mdx_seat {
    struct mdx_settings settings;
    struct mdx_uplink uplink;
    struct mdx_channel link;
    struct mdx_hub_thread hub; /* in one process of each host */
    struct mdx_mapping layout_bytes;
    struct mdx_layout layout;
    int rank, appnum;
};

#define MDX_NO_SEAT ((struct mdx_seat){.link = MDX_NO_CHANNEL})

/* Three ways to take a seat. Leave it after a failure too. */

/* At the hub that MODEX_HUB names. */
MDX_MUST_USE modex_status_t mdx_seat_at_hub(struct mdx_seat *seat, struct mdx_wait *wait);
/* As a job's only rank: no hub, no thread, no socket. */
MDX_MUST_USE modex_status_t mdx_seat_alone(struct mdx_seat *seat);
/* With the other ranks of the open uplink, in at most three barriers. With a supervisor the seat is
 * a keeper's, and that supervisor serves if the hub comes to run here. */
MDX_MUST_USE modex_status_t mdx_seat_with_others(struct mdx_seat *seat,
                                                 const struct mdx_supervisor *supervisor,
                                                 struct mdx_identity *identity,
                                                 struct mdx_wait *wait);
/* The last step at a hub: takes the layout. */
MDX_MUST_USE modex_status_t mdx_seat_await_welcome(struct mdx_seat *seat, struct mdx_wait *wait);
void mdx_seat_leave(struct mdx_seat *seat, bool goodbye);

static inline bool mdx_seat_is_leader(const struct mdx_seat *seat)
{
    return seat->rank == mdx_layout_leader(&seat->layout, seat->layout.here);
}

#endif
