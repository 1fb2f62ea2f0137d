/* The launcher proxy's side of the launcher transport: what a process that holds a connection to
 * the launcher does for its hub. */
#ifndef MDX_FALLBACK_PROXY_H
#define MDX_FALLBACK_PROXY_H

#include "format/frame.h"
#include "format/layout.h"
#include "launcher/uplink.h"

struct mdx_proxy {
    struct mdx_uplink *uplink;
    const struct mdx_layout *layout; /* empty while joining */
    uint64_t round_max;
    /* The channel to the hub. */
    int fd;
    void *channel;
    modex_status_t (*send)(void *channel, const struct mdx_frame *, struct mdx_wait *);
};

/* Whether the frame is for mdx_proxy_obey. */
bool mdx_proxy_is_order(const struct mdx_frame *frame);
MDX_MUST_USE modex_status_t mdx_proxy_obey(struct mdx_proxy *proxy, const struct mdx_frame *order,
                                           struct mdx_wait *wait);
/* Follows an MDX_FALLBACK: the leaders exchange their hosts' registrations in one more barrier. */
MDX_MUST_USE modex_status_t mdx_proxy_join(struct mdx_proxy *proxy, const struct mdx_frame *order,
                                           struct mdx_wait *wait);

#endif
