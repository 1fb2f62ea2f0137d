/* What follows a fault: the hosts agree on one, ranks get it as an error, one host prints it, and
 * the supervisor ends the job. */
#ifndef MDX_CORE_FAILURE_H
#define MDX_CORE_FAILURE_H

#include "core/state.h"

/* A fault of this host. Without a time, it happens now. */
void mdx_failure_raise(struct mdx_core *core, const struct mdx_fault *fault);
/* Raises an error for the ranks that can handle one. */
void mdx_failure_raise_error(struct mdx_core *core, modex_status_t status, const char *cause);
/* From the transport: the fault to act on, whether this host prints it, and who else knows it. */
void mdx_failure_settle(struct mdx_core *core, const struct mdx_fault *fault, bool ours,
                        enum mdx_reach reach);
void mdx_failure_progress(struct mdx_core *core);

#endif
