/* How a job on the shim ends when something goes wrong. */
#ifndef MDX_PMIX_SHIM_ENDING_H
#define MDX_PMIX_SHIM_ENDING_H

#include "pmix_shim/client.h"

/* A rank that waits inside its MPI is in no round, and not every launcher ends a job that has lost
 * a task. So a thread waits for word of that. */
MDX_MUST_USE modex_status_t mdx_pmix_start_watching(void);
void mdx_pmix_stop_watching(void);

/* For a failure that the job cannot outlive. Open MPI would take no notice of a fence's status. */
_Noreturn void mdx_pmix_end_job(const char *why);

#endif
