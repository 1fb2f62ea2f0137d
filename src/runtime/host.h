/* What `modex run` and `modex exec` set up beside a host's hub: the janitor, the doors and the
 * spawner. */
#ifndef MDX_RUNTIME_HOST_H
#define MDX_RUNTIME_HOST_H

#include "door/doors.h"
#include "runtime/janitor.h"
#include "runtime/spawner.h"

struct mdx_host {
    struct mdx_doors doors; /* the caller sets its choice, start and context */
    struct mdx_janitor janitor;
    struct mdx_spawner spawner; /* and its first fields */
};

MDX_MUST_USE modex_status_t mdx_host_reserve(int ranks, size_t descriptors_per_rank);
/* Leads to the start of the ranks. A failure is the job's. */
void mdx_host_open(struct mdx_host *host, struct mdx_hub *hub, char *const *environment);
void mdx_host_close(struct mdx_host *host, bool ended_well);

#endif
