/* Trying again and again: often at first, and less often as the wait grows long. */
#ifndef MDX_BOOTSTRAP_PACE_H
#define MDX_BOOTSTRAP_PACE_H

#include "base/wait.h"

enum { MDX_BEAT_MAX_MS = 200 };

/* Sleeps until the next try of a wait that began at `since`. Fails as mdx_await does, but a
 * time-out leaves mdx_error() as it was, since that says why the last try failed. */
MDX_MUST_USE modex_status_t mdx_await_beat(int64_t since, struct mdx_wait *wait);

#endif
