/* PMIx's publish, lookup and unpublish, on the job's names. */
#ifndef MDX_PMIX_SHIM_NAMES_H
#define MDX_PMIX_SHIM_NAMES_H

void mdx_pmix_forget_names(void);

#endif
