/* What processes put. A commit goes two ways: each key into the next fence's table, and all of it
 * to the hub, for those who ask without a fence. The rest is kept in this process. */
#ifndef MDX_PMIX_SHIM_CARDS_H
#define MDX_PMIX_SHIM_CARDS_H

#include "pmix_shim/client.h"

/* Call these with the lock held. */

/* Appends all that a rank of our job has committed, as entries. Waits for its first commit. */
MDX_MUST_USE modex_status_t mdx_pmix_fetch_commits(int rank, struct mdx_buffer *entries);
/* This rank's. */
struct mdx_span mdx_pmix_own_commits(void);
/* Keeps those of the entries that are meant for this host. */
MDX_MUST_USE pmix_status_t mdx_pmix_keep_commits(const pmix_proc_t *owner, bool is_local,
                                                 struct mdx_span entries);
/* Keeps a value for this process alone. */
MDX_MUST_USE pmix_status_t mdx_pmix_keep(const pmix_proc_t *owner, const char *key,
                                         const pmix_value_t *value);
/* The same for what a member has told the group with that context id. */
MDX_MUST_USE pmix_status_t mdx_pmix_keep_for_group(const pmix_proc_t *owner, size_t id,
                                                   const pmix_info_t *info);
void mdx_pmix_forget_cards(void);

#endif
