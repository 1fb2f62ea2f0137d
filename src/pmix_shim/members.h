/* A round among any processes: a subset within each job, and names between the jobs. */
#ifndef MDX_PMIX_SHIM_MEMBERS_H
#define MDX_PMIX_SHIM_MEMBERS_H

#include "pmix_shim/client.h"

struct mdx_pmix_round {
    const char *call, *name; /* with the members, these tell one series of rounds from another */
    const pmix_proc_t *members;
    size_t count;
    uint32_t timeout_ms; /* 0 for the user's. A time-out ends the job */
    struct mdx_span contribution;
};

/* Appends every member's contribution. Call without the lock. */
MDX_MUST_USE pmix_status_t mdx_pmix_gather(const struct mdx_pmix_round *round,
                                           struct mdx_buffer *all);
/* Reads one of them. */
MDX_MUST_USE bool mdx_pmix_next_contribution(struct mdx_span *all, pmix_proc_t *member,
                                             struct mdx_span *bytes);

#endif
