/* Runs a launcher once, in a session of its own, under a deadline. */
#ifndef MDX_CLI_CONFORM_JOB_H
#define MDX_CLI_CONFORM_JOB_H

#include "base/text.h"

#include <modex.h>

struct mdx_job_end {
    bool timed_out;
    int status;                  /* as a shell gives it */
    struct mdx_phrase complaint; /* the start of its standard error, as one line */
};

typedef void mdx_line_reader(struct mdx_span line, void *context);

/* Hands each line of standard output to `read_line`. A signal that would end us ends the job
 * first. Fails only if the command cannot be run. */
MDX_MUST_USE modex_status_t mdx_job_run(char *const *command, uint32_t timeout_ms,
                                        mdx_line_reader *read_line, void *context,
                                        struct mdx_job_end *end);

#endif
