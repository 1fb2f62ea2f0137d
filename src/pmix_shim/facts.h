/* What the shim tells of its job: the facts of the PMIx door, made when they are asked for. */
#ifndef MDX_PMIX_SHIM_FACTS_H
#define MDX_PMIX_SHIM_FACTS_H

#include "pmix_shim/client.h"

/* A round, in which the ranks tell what only they know. */
MDX_MUST_USE modex_status_t mdx_pmix_learn_facts(void);
/* With the lock held. A rank that the job does not have, such as the wildcard, means the job. */
MDX_MUST_USE pmix_status_t mdx_pmix_find_fact(pmix_rank_t rank, const char *key, MDX_SETTINGS,
                                              pmix_value_t *value);
void mdx_pmix_forget_facts(void);

#endif
