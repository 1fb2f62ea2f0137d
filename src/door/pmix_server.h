/* Starting libpmix's server, and what it knows of this host. */
#ifndef MDX_DOOR_PMIX_SERVER_H
#define MDX_DOOR_PMIX_SERVER_H

#include "door/pmix_job_hosts.h"
#include "launcher/libpmix.h"

struct mdx_pmix_server {
    /* Set by the caller: */
    const char *folder;
    const char *programs_library; /* the libpmix that the ranks will load; NULL if unknown */

    struct mdx_libpmix lib;
};

/* `layout` is the first job's. */
MDX_MUST_USE modex_status_t mdx_pmix_server_start(struct mdx_pmix_server *server,
                                                  const struct mdx_layout *layout,
                                                  pmix_server_module_t *upcalls);
MDX_MUST_USE modex_status_t mdx_pmix_check(const struct mdx_pmix_server *server,
                                           pmix_status_t status, const char *call);
/* What goes in front of a plain list of hosts or ranks. */
const char *mdx_pmix_list_prefix(const struct mdx_pmix_server *server);
/* The packages, caches and cores of a list of CPUs, for the caller to free. NULL if unknown. */
char *mdx_pmix_locality(const struct mdx_pmix_server *server, const char *cpus);

#endif
