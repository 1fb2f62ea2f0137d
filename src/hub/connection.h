/* A client's socket on the hub's loop. It never blocks, so no client can hold up another. It is
 * not a bufferevent, since those can neither pass a descriptor nor send without SIGPIPE. */
#ifndef MDX_HUB_CONNECTION_H
#define MDX_HUB_CONNECTION_H

#include "format/fault.h"
#include "format/frame.h"
#include "hub/board.h"

#include <sys/queue.h>

struct mdx_connection;
struct mdx_hub;
struct mdx_member;

/* A door is a protocol that the hub speaks. All but `step` may be NULL. */
struct mdx_door_ops {
    /* Consumes and handles one message; false if none is whole. */
    bool (*step)(struct mdx_connection *, struct mdx_span *in);
    /* The round is complete. `table` is borrowed, and -1 for an empty round. */
    void (*deliver)(struct mdx_connection *, int table);
    /* With a failure, `value` is the sentence about it. */
    void (*answer)(struct mdx_connection *, const struct mdx_request *, modex_status_t,
                   struct mdx_span value);
    /* Only for doors whose clients can handle a failed job. */
    void (*fail)(struct mdx_connection *, const struct mdx_fault *);
    void (*closed)(struct mdx_connection *);
};

struct mdx_connection {
    TAILQ_ENTRY(mdx_connection) link;
    struct mdx_hub *hub;
    const struct mdx_door_ops *door;
    void *state; /* the door's */
    int rank;    /* -1 for a stranger */
    enum mdx_role role;
    int appnum;
    bool called_roll, in_round;
    bool told;     /* of the job's failure */
    size_t wanted; /* the size of the next message, where the door knows it */

    int fd;
    struct event *readable, *writable;
    struct mdx_buffer in, out;
    size_t sent; /* of `out` */
    int passing; /* a descriptor that goes out with the next write */
    bool dropped, paused;
};

/* Takes `fd`, also on failure. */
MDX_MUST_USE modex_status_t mdx_connection_open(struct mdx_hub *hub, int fd,
                                                const struct mdx_door_ops *door,
                                                struct mdx_connection **connection);
/* Reads no more, and closes once the caller has returned to the loop. */
void mdx_connection_drop(struct mdx_connection *connection);
/* Closes at once: never from a door's function. */
void mdx_connection_free(struct mdx_connection *connection);
/* Handles what has come in, without waiting for the loop. May free the connection. */
void mdx_connection_read(struct mdx_connection *connection);

/* Queues what the socket does not take. `passed` is borrowed, or -1. A failure drops the client. */
void mdx_connection_send(struct mdx_connection *connection, struct mdx_span head,
                         struct mdx_span tail, int passed);
void mdx_connection_send_frame(struct mdx_connection *connection, const struct mdx_frame *frame,
                               int passed);

#endif
