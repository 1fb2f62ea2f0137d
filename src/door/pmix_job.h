/* Describing a job to libpmix's server. A fact that we do not have is left out. */
#ifndef MDX_DOOR_PMIX_JOB_H
#define MDX_DOOR_PMIX_JOB_H

#include "door/description.h"
#include "door/job_layout.h"
#include "door/pmix_server.h"

#include <sys/queue.h>

struct mdx_pmix_job {
    struct mdx_layout layout;
    struct mdx_description description;
    /* All zero for the first job: */
    int first; /* process */
    struct mdx_job_layout memory;
    const struct mdx_pmix_host *names; /* of the first job's hosts */
    pmix_proc_t parent;
    LIST_ENTRY(mdx_pmix_job) link;
};

pmix_proc_t mdx_pmix_job_process(const struct mdx_pmix_job *job, int rank);
/* The first job's number for a host of this one. */
int mdx_pmix_job_host(const struct mdx_pmix_job *job, int host);

/* Once for each job, in the order of their processes. `node_ranks` counts the processes of each of
 * the first job's hosts so far. */
MDX_MUST_USE modex_status_t mdx_pmix_job_register(const struct mdx_pmix_server *server,
                                                  const struct mdx_pmix_job *job,
                                                  uint16_t *node_ranks);
/* Registers a local rank, and appends its variables, each ended by NUL. */
MDX_MUST_USE modex_status_t mdx_pmix_job_admit(const struct mdx_pmix_server *server,
                                               const struct mdx_pmix_job *job, int rank,
                                               struct mdx_buffer *variables);

#endif
