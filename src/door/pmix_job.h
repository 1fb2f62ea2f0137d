/* Describing a job to libpmix's server. */
#ifndef MDX_DOOR_PMIX_JOB_H
#define MDX_DOOR_PMIX_JOB_H

#include "door/pmix_job_facts.h"
#include "door/pmix_server.h"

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
