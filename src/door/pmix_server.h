/* Starting libpmix's server, and what it knows of this host. */
#ifndef MDX_DOOR_PMIX_SERVER_H
#define MDX_DOOR_PMIX_SERVER_H

#include "format/layout.h"
#include "launcher/libpmix.h"

#include <limits.h>

struct mdx_pmix_server {
    /* Set by the caller: */
    const char *folder;
    const char *programs_library; /* the libpmix that the ranks will load; NULL if unknown */

    struct mdx_libpmix lib;
};

/* A host as libpmix knows it. */
struct mdx_pmix_host {
    char name[HOST_NAME_MAX + 16];
};

/* `layout` is the first job's. */
MDX_MUST_USE modex_status_t mdx_pmix_server_start(struct mdx_pmix_server *server,
                                                  const struct mdx_layout *layout,
                                                  pmix_server_module_t *upcalls);
MDX_MUST_USE modex_status_t mdx_pmix_check(const struct mdx_pmix_server *server,
                                           pmix_status_t status, const char *call);
/* One for each host of the layout, for the caller to free. NULL without memory. */
struct mdx_pmix_host *mdx_pmix_name_hosts(const struct mdx_layout *layout);
/* What goes in front of a plain list of hosts or ranks. */
const char *mdx_pmix_list_prefix(const struct mdx_pmix_server *server);
/* The packages, caches and cores of a list of CPUs, for the caller to free. NULL if unknown. */
char *mdx_pmix_locality(const struct mdx_pmix_server *server, const char *cpus);

#endif
