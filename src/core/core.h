/* The core as its driver sees it. Set the time, feed events through the headers below, and then
 * make progress. state.h has the terms. */
#ifndef MDX_CORE_CORE_H
#define MDX_CORE_CORE_H

#include "core/departure.h"
#include "core/failure.h"
#include "core/loss.h"
#include "core/requests.h"
#include "core/round.h"

/* The caller has set the settings, supervision, actions, layout and time, and zeroed the rest. It
 * sets the transport next. Close the core after a failure too. */
MDX_MUST_USE modex_status_t mdx_core_open(struct mdx_core *core);
/* Frees the transport too. */
void mdx_core_close(struct mdx_core *core);

/* Does all that is due. Returns when more will be, or MDX_NEVER. */
int64_t mdx_core_progress(struct mdx_core *core);
/* Once its ranks have ended, this host does not wait for those of other hosts. */
static inline void mdx_core_leave(struct mdx_core *core)
{
    core->is_leaving = true;
}
/* False where this host's ranks are through their last finalize: hubs that leave after it are no
 * failure of theirs, and the other hosts still need its result. */
bool mdx_core_has_failed(const struct mdx_core *core);
/* Clears every pointer to a client that has gone. */
void mdx_core_forget(struct mdx_core *core, const void *client);

#endif
