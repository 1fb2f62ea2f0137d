/* A socket on a libevent loop. It never blocks, so no peer can hold up another. It is not a
 * bufferevent, since those can neither pass a descriptor nor send without SIGPIPE. */
#ifndef MDX_BASE_STREAM_H
#define MDX_BASE_STREAM_H

#include "base/blob.h"

#include <sys/queue.h>

struct event_base;

struct mdx_stream_ops {
    /* Consumes and handles one message; false if none is whole. `in` lies in the stream's blob. */
    bool (*step)(void *owner, struct mdx_span *in);
    /* The last call: the owner closes the stream. `error` is an errno, or 0 for an orderly end. */
    void (*ended)(void *owner, int error);
    /* Whether a peer that does not read its answers is not heard until it does. */
    bool throttles;
};

struct mdx_stream {
    const struct mdx_stream_ops *ops;
    void *owner;
    int fd, error;
    int passed; /* the last descriptor that came in, until the owner closes it; else -1 */
    struct event *readable, *writable;
    struct mdx_blob *in;
    size_t wanted; /* the size of the next message, where the owner knows it */
    STAILQ_HEAD(, mdx_queued) out;
    size_t queued; /* bytes in `out` */
    bool dropped, paused;
    bool notes_sender; /* set by the owner, with SO_PASSCRED; then no descriptor can come in */
    pid_t sender;      /* of the last bytes; 0 if unknown */
};

/* Takes `fd`, which may still be connecting. Close the stream after a failure too. */
MDX_MUST_USE modex_status_t mdx_stream_open(struct mdx_stream *stream, struct event_base *loop,
                                            int fd, const struct mdx_stream_ops *ops, void *owner);
/* Never from the stream's own `step`. */
void mdx_stream_close(struct mdx_stream *stream);
/* Reads no more, and ends once the caller has returned to the loop. */
void mdx_stream_drop(struct mdx_stream *stream, int error);
/* Handles what has come in, without waiting for the loop. May end the stream. */
void mdx_stream_read(struct mdx_stream *stream);
/* Queues what the socket does not take. `passed` is a borrowed descriptor, or -1. */
void mdx_stream_send(struct mdx_stream *stream, const struct mdx_slice *parts, size_t count,
                     int passed);

#endif
