/* The host's topology. Its first rank discovers it with the program's own hwloc, for all. */
#ifndef MDX_PMIX_SHIM_TOPOLOGY_H
#define MDX_PMIX_SHIM_TOPOLOGY_H

#include "door/description.h"
#include "pmix_shim/client.h"

/* For every rank of the host. Fills in the localities that its bound ranks still lack, by local
 * index and for the caller to free. Only the first rank's `wants_xml` counts. */
MDX_MUST_USE modex_status_t mdx_pmix_share_topology(const struct mdx_local_rank *ranks,
                                                    bool wants_xml, char **localities);
/* As hwloc's XML. Call with the lock held. */
MDX_MUST_USE pmix_status_t mdx_pmix_find_topology(pmix_value_t *value);
void mdx_pmix_close_topology(void);

#endif
