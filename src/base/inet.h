/* TCP sockets, over IPv4 and IPv6. None blocks, and forked children lose them all. */
#ifndef MDX_BASE_INET_H
#define MDX_BASE_INET_H

#include "base/wait.h"

#include <netinet/in.h>
#include <stdbool.h>

union mdx_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

struct mdx_host_port {
    char host[256];
    int port;
};

/* HOST:PORT, where an IPv6 address may stand in brackets. */
MDX_MUST_USE bool mdx_host_port_parse(const char *text, struct mdx_host_port *target);
/* From digits; no name is looked up. The port is 0. */
MDX_MUST_USE bool mdx_address_parse(const char *text, union mdx_address *address);
/* The same for "localhost", 127.0.0.0/8 and ::1; false for any other host. */
MDX_MUST_USE bool mdx_loopback_parse(const char *host, union mdx_address *address);
/* False for a family other than IPv4 and IPv6. */
MDX_MUST_USE bool mdx_address_copy(const struct sockaddr *from, union mdx_address *to);

/* These three return the socket, or -1 with errno. For port 0, the first two set the port that the
 * kernel has chosen. IPv6's wildcard address takes IPv4 too. */
int mdx_inet_bind(union mdx_address *address);
int mdx_inet_listen(union mdx_address *address);
/* Begins to connect. `max_segment` limits the packets of both ends; 0 leaves that to the kernel. */
int mdx_inet_connect(const union mdx_address *address, int max_segment);

/* Waits for the end of mdx_inet_connect, whose -1 it takes too. Gives MODEX_NOT_FOUND, with errno,
 * if that has failed. */
MDX_MUST_USE modex_status_t mdx_inet_await_connection(int fd, struct mdx_wait *wait);
/* Looks the host up, and tries each of its addresses once. Gives MODEX_NOT_FOUND where another try
 * may do better. An `impatient` call gives an address 3 s, and not the kernel's 2 minutes. */
MDX_MUST_USE modex_status_t mdx_inet_dial(const char *host_and_port, bool impatient,
                                          struct mdx_wait *wait, int *fd);

/* While `*fd` is open the kernel hands the port to nobody, but whoever asks for it by number, with
 * SO_REUSEADDR, can listen there. */
MDX_MUST_USE modex_status_t mdx_reserve_port(int *fd, uint16_t *port);

#endif
