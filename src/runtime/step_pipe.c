#include "runtime/step_pipe.h"

#include "base/descriptor.h"
#include "runtime/relay.h"

#include <errno.h>
#include <unistd.h>

enum { READ_SIZE = 64 * 1024 };

/* A write for each line, which a pipe does not mix with another thread's. */
void mdx_step_pipe_send(const struct mdx_step_pipe *pipe, enum mdx_step_type type, uint32_t number,
                        struct mdx_span body)
{
    struct mdx_buffer line = {0};
    do {
        struct mdx_span part = mdx_span(body.data, mdx_min(body.size, MDX_STEP_BODY_MAX));
        mdx_advance(&body, part.size);
        line.size = 0;
        mdx_step_record_write(&line, (struct mdx_step_record){type, number, part});
    } while (!line.failed && mdx_write_out(pipe->out, mdx_buffer_span(&line)) == 0 &&
             body.size > 0);
    mdx_buffer_free(&line);
}

bool mdx_step_pipe_receive(struct mdx_step_pipe *pipe)
{
    mdx_buffer_consume(&pipe->received, pipe->used);
    pipe->used = 0;
    uint8_t *room = mdx_buffer_reserve(&pipe->received, READ_SIZE);
    ssize_t got = room ? TEMP_FAILURE_RETRY(read(pipe->in, room, READ_SIZE)) : 0;
    pipe->received.size += got > 0 ? (size_t)got : 0;
    return got > 0;
}

bool mdx_step_pipe_next(struct mdx_step_pipe *pipe, struct mdx_step_record *record)
{
    struct mdx_span rest = mdx_buffer_span(&pipe->received);
    mdx_advance(&rest, pipe->used);
    bool found = mdx_step_record_read(&rest, &pipe->scratch, record);
    pipe->used = pipe->received.size - rest.size;
    return found;
}

void mdx_step_pipe_close(struct mdx_step_pipe *pipe)
{
    mdx_close(&pipe->in);
    mdx_close(&pipe->out);
    mdx_buffer_free(&pipe->received);
    mdx_buffer_free(&pipe->scratch);
}
