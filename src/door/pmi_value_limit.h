/* The limit on a value that the PMI-1 door advertises. MPICH 5 cuts a host's address into nine
 * values at the classic limit, and other clients overrun their buffers above it. Writer and reader
 * each cut by their own limit, so host 0 chooses for the job, and publishes that as a name. */
#ifndef MDX_DOOR_PMI_VALUE_LIMIT_H
#define MDX_DOOR_PMI_VALUE_LIMIT_H

#include "core/state.h"

enum { MDX_CLASSIC_VALUE_MAX = 1024 };

/* On every host, before its ranks start. `*limit` is the user's, or else 0 until it is known. */
void mdx_value_limit_choose(int *limit, struct mdx_core *core, bool for_mpich_5);
/* Where it is not known yet. The waiter gets the answer to an MDX_NAME_AWAIT, for the next one. */
void mdx_value_limit_ask(struct mdx_core *core, struct mdx_waiter waiter, int process);
void mdx_value_limit_take(int *limit, modex_status_t status, struct mdx_span answer);

#endif
