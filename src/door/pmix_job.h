/* Describing the job to libpmix's server. */
#ifndef MDX_DOOR_PMIX_JOB_H
#define MDX_DOOR_PMIX_JOB_H

#include "base/buffer.h"
#include "format/layout.h"
#include "launcher/libpmix.h"

struct mdx_pmix_job {
    struct mdx_libpmix lib;
    struct mdx_layout layout;
    const char *folder;
    pmix_nspace_t name;
};

/* Starts the server and registers the job. */
MDX_MUST_USE modex_status_t mdx_pmix_job_serve(struct mdx_pmix_job *job,
                                               pmix_server_module_t *upcalls);
/* Registers a local rank, and appends its variables, each ended by NUL. */
MDX_MUST_USE modex_status_t mdx_pmix_job_admit(const struct mdx_pmix_job *job, int rank,
                                               struct mdx_buffer *variables);

#endif
