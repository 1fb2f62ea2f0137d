/* The layout of a spawned job, which the doors and the PMIx helper each make. */
#ifndef MDX_DOOR_JOB_LAYOUT_H
#define MDX_DOOR_JOB_LAYOUT_H

#include "format/layout.h"

/* It has only its own hosts. On a host with no rank of it, `here` is -1. */
struct mdx_job_layout {
    struct mdx_buffer bytes;
    struct mdx_buffer hosts; /* ints: the first job's number for each */
};

/* Makes `*layout`, which borrows from `memory`. `hosts` has each rank's, as `first` numbers them.
 */
MDX_MUST_USE modex_status_t mdx_job_layout_make(struct mdx_job_layout *memory,
                                                const struct mdx_layout *first, const char *id,
                                                struct mdx_span hosts, struct mdx_layout *layout);
void mdx_job_layout_free(struct mdx_job_layout *memory);

#endif
