/* A client's socket on the hub's loop, and the door that it has come through. */
#ifndef MDX_HUB_CONNECTION_H
#define MDX_HUB_CONNECTION_H

#include "base/stream.h"
#include "core/state.h"

struct mdx_connection;
struct mdx_hub;
struct mdx_listener;
struct mdx_seat;

/* A complete round, as one waiter gets it. */
struct mdx_delivery {
    uint64_t number;   /* counts the hub's rounds, and so tells a door which table it has seen */
    uint32_t ticket;   /* the waiter's */
    int table;         /* borrowed; -1 for an empty round */
    uint32_t sequence; /* of the round in its group */
    int lost;          /* members that it has gone on without; the same on every host */
};

/* A door is a protocol that the hub speaks. All but `step` may be NULL. */
struct mdx_door_ops {
    /* Consumes and handles one message; false if none is whole. */
    bool (*step)(struct mdx_connection *, struct mdx_span *in);
    void (*deliver)(struct mdx_connection *, struct mdx_delivery);
    /* With a failure, `value` is the sentence about it. */
    void (*answer)(struct mdx_connection *, uint32_t ticket, const struct mdx_request *,
                   modex_status_t, struct mdx_span value);
    /* Only for doors whose clients can handle a failed job. */
    void (*fail)(struct mdx_connection *, const struct mdx_fault *, enum mdx_reach);
    void (*closed)(struct mdx_connection *);
    /* Only for the PMIx server: a request about a process of this host. */
    void (*consult)(struct mdx_connection *, uint32_t number, const struct mdx_request *);
    /* Where the job survives losses: of any process, before a round ends because of it. */
    void (*lose)(struct mdx_connection *, const struct mdx_loss *);
    /* In place of `deliver`. A door without it makes only rounds that go on. */
    void (*fail_round)(struct mdx_connection *, uint32_t ticket, const char *why);
};

struct mdx_connection {
    TAILQ_ENTRY(mdx_connection) next;
    struct mdx_hub *hub;
    struct mdx_stream stream;
    const struct mdx_door_ops *door;
    void *state;             /* the door's */
    struct mdx_seat *seat;   /* on the board, or NULL */
    int rank;                /* -1 for a stranger */
    bool told;               /* of the job's failure */
    bool is_supervised_rank; /* whose end may follow from that */
};

TAILQ_HEAD(mdx_connections, mdx_connection);

/* Takes `fd`, unless it fails. */
MDX_MUST_USE modex_status_t mdx_connection_open(struct mdx_hub *hub, int fd,
                                                const struct mdx_door_ops *door,
                                                struct mdx_connection **connection);
/* Closes at once: never from a door's function. */
void mdx_connection_free(struct mdx_connection *connection);
/* Reads no more, and closes once the caller has returned to the loop. */
void mdx_connection_drop(struct mdx_connection *connection);
/* Queues what the socket does not take. `passed` is borrowed, or -1. A failure drops the client. */
void mdx_connection_send(struct mdx_connection *connection, struct mdx_span head,
                         struct mdx_span tail, int passed);
void mdx_connection_send_frame(struct mdx_connection *connection, const struct mdx_frame *frame,
                               int passed);
/* NULL where there is none. */
struct mdx_connection *mdx_connections_pmix_server(const struct mdx_connections *connections);
/* Gives the error to each client that can handle one and has not had it. The rank that runs the hub
 * comes last, since it may then end the process. True if a supervised rank is among them. */
bool mdx_connections_fail(struct mdx_connections *connections, int own_rank,
                          const struct mdx_fault *fault, enum mdx_reach reach);

/* Takes `fd`, also on failure. What knocks goes to the hub's `accept`. */
MDX_MUST_USE modex_status_t mdx_listener_open(struct mdx_hub *hub, struct mdx_listener *listener,
                                              int fd);
void mdx_listener_close(struct mdx_listener *listener);

#endif
