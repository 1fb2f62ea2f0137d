/* A file for each rank's output and errors, named as by Open MPI 4 or by Hydra. */
#ifndef MDX_RUNTIME_OUTPUT_FILES_H
#define MDX_RUNTIME_OUTPUT_FILES_H

#include "base/span.h"

#include <modex.h>

/* All zero asks for none. */
struct mdx_output_files {
    struct mdx_span folder;  /* of JOB/rank.RANK/stdout and stderr */
    int size;                /* of the first job, whose ranks get equally many digits */
    const char *patterns[2]; /* in place of that: %r is the rank, %g the job and %h the host */
    bool copies;             /* the output also goes where it would without a file */
};

/* `index` is 0 for output and 1 for errors. */
static inline bool mdx_has_output_file(const struct mdx_output_files *files, int index)
{
    return files->folder.size > 0 || files->patterns[index];
}

/* Jobs count from 1. */
MDX_MUST_USE modex_status_t mdx_output_file_open(const struct mdx_output_files *files, int index,
                                                 int job, int rank, int *fd);

#endif
