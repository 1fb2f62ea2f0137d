/* What a job's transport can do. Ask these, and never which transport it is. */
#ifndef MDX_CORE_TRANSPORT_H
#define MDX_CORE_TRANSPORT_H

#include "core/state.h"

/* Whether one host can talk to another by itself, as groups, fetches and spawn need. If not, every
 * exchange is a barrier of all the launcher's tasks, which must stay for it, and names are the
 * launcher's. */
static inline bool mdx_can_reach_each_host(const struct mdx_core *core)
{
    return core->layout.host_count == 1 || core->transport.ops->reply;
}

#endif
