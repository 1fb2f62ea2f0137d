/* TCP connections to a host by name, which may not be up yet. */
#ifndef MDX_BOOTSTRAP_DIAL_H
#define MDX_BOOTSTRAP_DIAL_H

#include "base/inet.h"

/* Tries until it succeeds or the wait ends. `address` is as for mdx_host_port_parse. */
MDX_MUST_USE modex_status_t mdx_dial(const char *address, struct mdx_wait *wait, int *fd);

#endif
