/* What `modex run` and its tasks in a Slurm step tell each other, through srun's standard input and
 * output. Each record is a line that Slurm keeps whole; see protocol/step.md. No I/O here. */
#ifndef MDX_FORMAT_STEP_RECORD_H
#define MDX_FORMAT_STEP_RECORD_H

#include "base/buffer.h"

enum {
    MDX_STEP_BODY_MAX = 790, /* so that a line stays below Slurm's 1024 bytes */
    MDX_STEP_WINDOW = 32768, /* of input that rank 0 has not taken; as lines, less than a pipe */
};

/* Every number here is on the wire. */
enum mdx_step_type {
    MDX_STEP_TEXT = 0, /* no record: what something else has printed, such as a task prolog */

    /* To all tasks: */
    MDX_STEP_JOB = 1,        /* body: the next part of the job's description */
    MDX_STEP_START = 2,      /* that was all of it */
    MDX_STEP_INPUT = 3,      /* body: bytes for rank 0, or none at their end */
    MDX_STEP_SIGNAL = 4,     /* number: the signal */
    MDX_STEP_TIME_LIMIT = 5, /* the job has reached it */
    MDX_STEP_CLOSE = 6,      /* number: a stream that nobody reads any more */
    MDX_STEP_GOODBYE = 7,    /* number: a task whose end has arrived */

    /* From the task that is their number: */
    MDX_STEP_READY = 8,
    MDX_STEP_TAKEN = 9, /* body: how many more bytes of input, as a u32 */
    MDX_STEP_OUTPUT = 10,
    MDX_STEP_ERRORS = 11,
    MDX_STEP_CAUSE = 12, /* body: the next part of why the task could not serve its ranks */
    MDX_STEP_END = 13,   /* body: a byte each for the status, the signal, and whether it aborts */
};

struct mdx_step_record {
    enum mdx_step_type type;
    uint32_t number;
    struct mdx_span body;
};

/* The body has at most MDX_STEP_BODY_MAX bytes. */
void mdx_step_record_write(struct mdx_buffer *out, struct mdx_step_record record);
/* Consumes one record, or the text before one. False if more must come first. The body borrows from
 * `in` or `scratch`. */
bool mdx_step_record_read(struct mdx_span *in, struct mdx_buffer *scratch,
                          struct mdx_step_record *record);

#endif
