/* Describing a job to libpmix's server. A fact that we do not have is left out. */
#ifndef MDX_DOOR_PMIX_JOB_H
#define MDX_DOOR_PMIX_JOB_H

#include "door/description.h"
#include "door/pmix_server.h"

struct mdx_pmix_job {
    struct mdx_layout layout;
    struct mdx_description description;
};

/* Once for each job. */
MDX_MUST_USE modex_status_t mdx_pmix_job_register(const struct mdx_pmix_server *server,
                                                  const struct mdx_pmix_job *job);
/* Registers a local rank, and appends its variables, each ended by NUL. */
MDX_MUST_USE modex_status_t mdx_pmix_job_admit(const struct mdx_pmix_server *server,
                                               const struct mdx_pmix_job *job, int rank,
                                               struct mdx_buffer *variables);

#endif
