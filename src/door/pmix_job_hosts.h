/* The names that PMIx's clients are told for a job's hosts. */
#ifndef MDX_DOOR_PMIX_JOB_HOSTS_H
#define MDX_DOOR_PMIX_JOB_HOSTS_H

#include "format/layout.h"

#include <limits.h>

/* A host as libpmix knows it. */
struct mdx_pmix_host {
    char name[HOST_NAME_MAX + 16];
};

/* One for each host of the layout, for the caller to free. NULL without memory. */
struct mdx_pmix_host *mdx_pmix_name_hosts(const struct mdx_layout *layout);

#endif
