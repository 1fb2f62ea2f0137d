/* The arguments of PMIx_Spawn, as a request of format/spawn.h. */
#ifndef MDX_DOOR_PMIX_JOB_SPAWN_H
#define MDX_DOOR_PMIX_JOB_SPAWN_H

#include "base/buffer.h"
#include "launcher/libpmix.h"

struct mdx_pmix_spawn {
    const pmix_info_t *settings;
    size_t setting_count;
    const pmix_app_t *apps;
    size_t app_count;
    const char *folder;        /* the parent's host server's, which its variables may name */
    struct mdx_span variables; /* for every program: NAME=VALUE, each ended by NUL */
};

/* Fails for a setting that cannot be served. A lack of memory shows in `out`. */
MDX_MUST_USE modex_status_t mdx_pmix_spawn_write(struct mdx_buffer *out,
                                                 const struct mdx_pmix_spawn *call);

#endif
