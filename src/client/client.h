/* A process's place in the job: its rank, its channel to the hub, and its way to the launcher. */
#ifndef MDX_CLIENT_CLIENT_H
#define MDX_CLIENT_CLIENT_H

#include "base/sealed.h"
#include "bootstrap/bootstrap.h"
#include "client/channel.h"
#include "fallback/proxy.h"
#include "hub/thread.h"

struct mdx_client {
    struct mdx_settings settings;
    struct mdx_bootstrap bootstrap;
    struct mdx_channel channel;
    struct mdx_hub_thread hub; /* in at most one process of each host */
    int hub_tie;               /* in its place, to a hub in a process of its own; else -1 */
    struct mdx_identity
        identity;   /* as far as it is known: the hub's address and token always are */
    int rank, size; /* in the job */

    /* From the hub's welcome: */
    struct mdx_mapping layout_bytes;
    struct mdx_layout layout; /* of the job, or of a subset */
    int appnum;
    bool needs_barriers, survives;
    enum mdx_transport_kind transport;
    char reason[MDX_ERROR_MAX]; /* why the job goes through its launcher */
};

#define MDX_NO_CLIENT ((struct mdx_client){.channel = MDX_NO_CHANNEL, .hub_tie = -1})

/* Connects to the hub at `address`, as the client's rank. */
MDX_MUST_USE modex_status_t mdx_client_say_hello(struct mdx_client *client, const char *address,
                                                 enum mdx_role role, struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_client_take_welcome(struct mdx_client *client,
                                                    const struct mdx_frame *welcome);
MDX_MUST_USE modex_status_t mdx_client_await_welcome(struct mdx_client *client,
                                                     struct mdx_wait *wait);
/* Takes `fd`. */
MDX_MUST_USE modex_status_t mdx_client_map_layout(struct mdx_client *client, int fd);
struct mdx_proxy mdx_client_proxy(struct mdx_client *client);
/* Does what the hub asks until it sends any other frame, which is `*frame`. A failure of the
 * launcher goes to the hub, and comes back as the hub's. */
MDX_MUST_USE modex_status_t mdx_proxy_serve(struct mdx_client *client, struct mdx_frame *frame,
                                            struct mdx_wait *wait);
/* Passes `status` on to the hub if it is a failure. */
MDX_MUST_USE modex_status_t mdx_proxy_report(struct mdx_client *client, modex_status_t status,
                                             const char *cause, struct mdx_wait *wait);
/* Also after a failure. The layout stays. */
void mdx_client_leave(struct mdx_client *client, bool goodbye);

/* Whether its rounds take part in the launcher's barriers. */
static inline bool mdx_client_needs_barriers(const struct mdx_client *client)
{
    return client->bootstrap.uplink.state && client->needs_barriers;
}

static inline bool mdx_client_is_leader(const struct mdx_client *client)
{
    return client->rank == mdx_layout_leader(&client->layout, client->layout.here);
}

#endif
