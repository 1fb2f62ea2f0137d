/* One side's two pipes for the records of step_record.h. Both block. */
#ifndef MDX_RUNTIME_STEP_PIPE_H
#define MDX_RUNTIME_STEP_PIPE_H

#include "format/step_record.h"

struct mdx_step_pipe {
    int in, out;
    struct mdx_buffer received, scratch;
    size_t used; /* of `received` */
};

/* A long body goes as several records. Any thread may send. A failure shows as the end of `in`. */
void mdx_step_pipe_send(const struct mdx_step_pipe *pipe, enum mdx_step_type type, uint32_t number,
                        struct mdx_span body);
/* Reads once. False at the end. */
bool mdx_step_pipe_receive(struct mdx_step_pipe *pipe);
/* Of what has been read. It is valid until the next call of either. */
bool mdx_step_pipe_next(struct mdx_step_pipe *pipe, struct mdx_step_record *record);
void mdx_step_pipe_close(struct mdx_step_pipe *pipe);

#endif
