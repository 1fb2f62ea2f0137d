/* The launcher transport: all hosts exchange one bundle each in a barrier of the launcher. A hub
 * never touches the launcher itself; its leader, the proxy of its lowest rank, does that for it.
 * A fault, the job's end and a poll each travel in place of a round's bundle. */
#ifndef MDX_FALLBACK_LAUNCHER_H
#define MDX_FALLBACK_LAUNCHER_H

#include "core/state.h"

struct mdx_proxies {
    void *context;
    /* To the launcher proxy of the rank with that local index; false if it has gone. */
    bool (*send)(void *context, int index, const struct mdx_frame *frame);
    /* Of the launcher; see uplink.h. */
    uint32_t barrier_limit_ms;
    bool needs_closing_barrier;
};

MDX_MUST_USE modex_status_t mdx_launcher_open(struct mdx_core *core, struct mdx_proxies proxies);
/* Takes a frame from a proxy; false for one that is not the transport's. */
bool mdx_launcher_receive(struct mdx_core *core, const struct mdx_frame *frame);

#endif
