/* The job's folder on a host, and the files that ranks ask to have removed, such as Open MPI's
 * shared memory. A launcher's PMIx server does all this where there is one. */
#ifndef MDX_PMIX_SHIM_CLEANUP_H
#define MDX_PMIX_SHIM_CLEANUP_H

#include "pmix_shim/client.h"

/* For one rank of a host. Also removes what killed jobs have left. */
void mdx_pmix_make_folder(void);
/* For the others. */
void mdx_pmix_adopt_folder(struct mdx_span path);
/* NULL if there is none. */
const char *mdx_pmix_folder(void);

/* After a job that has ended well; does nothing in a rank that has not made the folder. */
void mdx_pmix_remove_folder(void);
/* This rank's files. */
void mdx_pmix_clean_up_rank(void);
/* The folder and the files of all its ranks, which are about to be killed. */
void mdx_pmix_clean_up_host(void);

#endif
