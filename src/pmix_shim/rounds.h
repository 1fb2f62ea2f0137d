/* PMIx's collectives: fences, connects and groups. */
#ifndef MDX_PMIX_SHIM_ROUNDS_H
#define MDX_PMIX_SHIM_ROUNDS_H

void mdx_pmix_forget_groups(void);

#endif
