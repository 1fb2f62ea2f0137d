/* The transport of a job on one host, which has nobody to tell. */
#ifndef MDX_OVERLAY_ALONE_H
#define MDX_OVERLAY_ALONE_H

#include "core/state.h"

void mdx_alone_open(struct mdx_core *core);

#endif
