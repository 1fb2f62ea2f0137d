/* The front of the file in which Cray PALS, and Slurm and Flux in its place, describe a job. */
#ifndef MDX_FORMAT_APINFO_H
#define MDX_FORMAT_APINFO_H

#include "base/span.h"

#include <modex.h>

/* Enough of the file for mdx_apinfo_read. */
enum { MDX_APINFO_FRONT = 128 };

struct mdx_apinfo {
    int ranks, hosts;
};

MDX_MUST_USE modex_status_t mdx_apinfo_read(struct mdx_span front, uint64_t file_size,
                                            struct mdx_apinfo *info);

#endif
