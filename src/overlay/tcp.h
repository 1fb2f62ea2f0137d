/* This host's addresses, and TCP sockets on them that never block. */
#ifndef MDX_OVERLAY_TCP_H
#define MDX_OVERLAY_TCP_H

#include "base/interfaces.h"
#include "base/settings.h"
#include "format/contact.h"

/* The addresses among `all` that MODEX_INTERFACE allows, without ports or host name. The fastest
 * networks come first, with those of unknown speed: a virtual machine's only one may be such. */
void mdx_tcp_choose(const char *setting, const struct mdx_interfaces *all,
                    uint32_t (*speed_of)(const struct mdx_interface *), struct mdx_endpoints *own);
/* The same for this host. Fails if there is none. */
MDX_MUST_USE modex_status_t mdx_tcp_addresses(const struct mdx_settings *settings,
                                              struct mdx_endpoints *own);
/* On the endpoint's address, at a port that MODEX_PORTS allows, which it sets. */
MDX_MUST_USE modex_status_t mdx_tcp_listen(const struct mdx_settings *settings,
                                           struct mdx_endpoint *endpoint, int *fd);
/* Begins to connect. Returns the socket, or -1 with errno. With `small_segments`, both ends send
 * only packets that any path carries. */
int mdx_tcp_connect(const struct mdx_endpoint *endpoint, bool small_segments);

struct mdx_endpoint mdx_endpoint_of(const union mdx_address *address);
struct mdx_phrase mdx_endpoint_name(const struct mdx_endpoint *endpoint);

#endif
