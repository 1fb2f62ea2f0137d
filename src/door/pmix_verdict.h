/* Telling every member of a fence that it has failed. From 4.2.3 to 6.1, libpmix passes the failure
 * to one of the host's members, and tells the others that the fence has succeeded. */
#ifndef MDX_DOOR_PMIX_VERDICT_H
#define MDX_DOOR_PMIX_VERDICT_H

#include "launcher/libpmix.h"

#include <stdbool.h>

/* Whether mdx_pmix_fail_fence works with this library, whose server has started. */
bool mdx_pmix_can_fail_fence(const struct mdx_libpmix *library);
/* In place of a call of `fenced` with that failure. */
void mdx_pmix_fail_fence(pmix_modex_cbfunc_t fenced, pmix_status_t status, void *context);

#endif
