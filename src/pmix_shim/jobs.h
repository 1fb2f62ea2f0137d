/* Spawned jobs. libmodex has no round between jobs, but they share its names. So a job that meets
 * another publishes a directory: all that its ranks have committed. */
#ifndef MDX_PMIX_SHIM_JOBS_H
#define MDX_PMIX_SHIM_JOBS_H

#include "pmix_shim/client.h"

/* The namespace of the job with that id. */
void mdx_pmix_name_job(const char *id, char name[PMIX_MAX_NSLEN + 1]);
/* False unless a rank on the shim has spawned this job. */
bool mdx_pmix_find_parent(pmix_proc_t *parent);
/* Before any other put: what other jobs need to know of this rank. `locality` may be NULL. */
MDX_MUST_USE modex_status_t mdx_pmix_introduce_rank(const char *locality);

/* Call these without the lock. */

MDX_MUST_USE pmix_status_t mdx_pmix_publish_directory(void);
/* Reads the directory of the process's job, unless that is known. `size` may be NULL. */
MDX_MUST_USE pmix_status_t mdx_pmix_learn_job(const pmix_proc_t *process, bool wait,
                                              uint32_t *size);
void mdx_pmix_forget_jobs(void);

#endif
