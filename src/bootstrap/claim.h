/* A task's children inherit its variables. This keeps them from taking its rank. */
#ifndef MDX_BOOTSTRAP_CLAIM_H
#define MDX_BOOTSTRAP_CLAIM_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

/* The rank is this process's until it closes `*claim`, which may stay -1. */
MDX_MUST_USE modex_status_t mdx_claim_rank(uint64_t job, int rank, const char *rank_variable,
                                           int *claim);
/* The same for a task's one connection to a PMI or PMIx launcher, before anything is sent on it:
 * launchers answer a second user by hanging, or by ending the job. */
MDX_MUST_USE modex_status_t mdx_claim_task(bool pmix, int *claim);

#endif
