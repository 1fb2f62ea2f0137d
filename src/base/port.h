/* Keeping a TCP port free for another process. */
#ifndef MDX_BASE_PORT_H
#define MDX_BASE_PORT_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

/* While `*fd` is open the kernel hands the port to nobody, but whoever asks for it by number, with
 * SO_REUSEADDR, can listen there. The caller closes `*fd` after a failure too. */
MDX_MUST_USE modex_status_t mdx_reserve_port(int *fd, uint16_t *port);

#endif
