/* Keeping other users away from libpmix's port. */
#ifndef MDX_DOOR_PMIX_PORT_H
#define MDX_DOOR_PMIX_PORT_H

#include "base/attributes.h"

#include <modex.h>
#include <stdbool.h>

/* From now on, this process accepts TCP connections only from its own user on this host. Fails
 * where the kernel cannot tell. */
MDX_MUST_USE modex_status_t mdx_pmix_guard_port(void);
/* Of a connection that has been accepted. */
bool mdx_pmix_peer_is_our_user(int fd);

#endif
