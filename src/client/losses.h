/* How a handle hears of lost ranks. */
#ifndef MDX_CLIENT_LOSSES_H
#define MDX_CLIENT_LOSSES_H

#include "client/handle.h"

/* For a new handle that has its context and layout. Does nothing unless the job survives losses. */
MDX_MUST_USE modex_status_t mdx_losses_watch(modex_t *job);

#endif
