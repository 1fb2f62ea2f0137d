/* Which hosts a spawned job's ranks get. */
#ifndef MDX_CORE_PLACEMENT_H
#define MDX_CORE_PLACEMENT_H

#include "core/state.h"

/* Appends each rank's host, as a u32. "localhost" is `parents_host`. */
MDX_MUST_USE modex_status_t mdx_place_spawn(struct mdx_core *core, const struct mdx_spawn *spawn,
                                            int parents_host, struct mdx_buffer *hosts);

#endif
