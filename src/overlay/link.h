/* Links between hubs, without sockets or a clock. A link delivers each message once and in order,
 * over as many TCP connections as that takes: the end that dialled it dials again.
 *
 * Only one thing shows that a hub has died: a FIN without a goodbye, which its kernel sends for it.
 * Firewalls reset connections, and so do we. But a kernel also resets one that has unread bytes,
 * so a link of the tree has a second connection, its lifeline, which carries none. */
#ifndef MDX_OVERLAY_LINK_H
#define MDX_OVERLAY_LINK_H

#include "base/settings.h"
#include "format/fault.h"
#include "overlay/cipher.h"
#include "overlay/network.h"
#include "overlay/outbox.h"

/* One TCP connection. */
struct mdx_conn {
    TAILQ_ENTRY(mdx_conn) next;
    struct mdx_links *links;
    struct mdx_socket *socket; /* NULL once it is closed */
    struct mdx_link *link;     /* for an accepted one, NULL until the dialer has proved itself */
    struct mdx_hello hello;
    struct mdx_cipher cipher;
    struct mdx_buffer in, out;
    size_t endpoint; /* which of the link's it has dialled */
    int64_t since, examined_at;
    int64_t watch_at;    /* 0 while the kernel has nothing to send */
    int64_t stuck_since; /* 0 while it is not */
    bool said_goodbye;
};

/* The end of a link that dials. */
struct mdx_dial {
    struct mdx_endpoints endpoints;
    uint32_t hub, attempts, rounds;
    int64_t next_at, lifeline_at;
    int64_t answered_at;           /* by the other host's kernel, at least */
    int errors[MDX_ENDPOINTS_MAX]; /* the last for each; 0 for no answer */
    bool refused[MDX_ENDPOINTS_MAX];
    bool rejected[MDX_ENDPOINTS_MAX]; /* the last attempt was, at once, as unreachable */
};

struct mdx_link {
    TAILQ_ENTRY(mdx_link) next;
    struct mdx_links *links;
    void *peer; /* the owner's */
    uint64_t id;
    struct mdx_dial *dial; /* NULL at the end that listens */
    struct mdx_conn *conn, *lifeline;
    uint32_t newest_conn, newest_lifeline; /* attempts, against replays and latecomers */
    bool was_up, wants_lifeline;

    struct mdx_outbox outbox;
    struct mdx_blob *in; /* the start of the next message */
    uint64_t received, reported;
    bool owes_ack, wants_ack;
    int64_t ack_at;    /* 0 if all is acknowledged */
    int64_t needed_at; /* when the last message came that the other end would stay for */

    int64_t silent_since;     /* 0 while it is not */
    int damage;               /* connections in a row that brought damaged records, and no byte */
    enum mdx_link_state fate; /* from the lifeline; it counts once the connection has ended too */
    int64_t fate_at;
    enum { MDX_LINK_OPEN, MDX_LINK_FINISHING, MDX_LINK_CLOSED } stage;
    int64_t finish_at;
    bool is_patient; /* in finishing */
};

struct mdx_link_owner {
    void *context;
    /* The body lies in `blob`. A link that another hub has opened has no peer at first. */
    void (*receive)(void *context, struct mdx_link *, const struct mdx_message *,
                    struct mdx_blob *blob);
    /* The other hub has left, or is dead. The link is closed after the call. */
    void (*lose)(void *context, struct mdx_link *, enum mdx_link_state);
    void (*fail)(void *context, struct mdx_link *, modex_status_t); /* no memory, or damage */
    /* A link that we dial is up for the first time. What is sent now leaves with our proof. */
    void (*connected)(void *context, struct mdx_link *);
    /* Whether a hub that dials the root is to get no link, but only this message. */
    bool (*redirect)(void *context, struct mdx_message *, struct mdx_buffer *body);
};

struct mdx_links {
    /* The owner sets these, and calls mdx_links_init. */
    struct mdx_network network;
    struct mdx_link_owner owner;
    const struct mdx_identity *identity;
    uint32_t hub; /* that hellos must be for */
    bool is_root;
    uint32_t timeout_ms;

    struct mdx_endpoints addresses; /* this host's */
    TAILQ_HEAD(, mdx_link) links;
    TAILQ_HEAD(, mdx_conn) conns;
    int64_t now, next_due;
};

void mdx_links_init(struct mdx_links *links);
/* Begins a turn, and frees what was closed. The owner's own timers follow, by mdx_links_is_due. */
void mdx_links_progress(struct mdx_links *links);
/* Whether that time has come. If not, `next_due` is no later. */
bool mdx_links_is_due(struct mdx_links *links, int64_t time);
void mdx_links_clear(struct mdx_links *links);

/* A link that waits to be dialled, with a random id for 0. NULL without memory. */
struct mdx_link *mdx_link_new(struct mdx_links *links, uint64_t id);
/* The body is `parts`. */
void mdx_link_send_parts(struct mdx_link *link, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count);
/* The body lies in `blob`, which may be NULL. `link` may be NULL too. */
void mdx_link_send(struct mdx_link *link, struct mdx_message message, struct mdx_blob *blob);
/* Bytes of whole messages that the owner has had. */
uint64_t mdx_link_delivered(const struct mdx_link *link);
/* Whether it has yet to deliver what a round or a request depends on. */
bool mdx_link_owes(const struct mdx_link *link);
/* These two take NULL, and the owner hears no more of the link. */
void mdx_link_close(struct mdx_link *link);
/* Says goodbye once its messages are delivered. A patient one outlasts an outage for that. */
void mdx_link_finish(struct mdx_link *link, bool is_patient);

/* dial.c */

/* Tries the endpoints side by side, again and again. NULL without memory. */
struct mdx_link *mdx_link_dial(struct mdx_links *links, uint64_t id,
                               const struct mdx_endpoints *endpoints, uint32_t hub);
/* For a link that has never been up: whether every address has said no. */
bool mdx_dial_is_refused(const struct mdx_dial *dial);
/* What each address has done. */
void mdx_dial_explain(const struct mdx_dial *dial, struct mdx_buffer *out);

/* Between link.c and dial.c */

/* For every MDX_PING_MS. A proxy on the way would close an idle connection, and with a FIN. */
void mdx_dial_ping(struct mdx_links *links);
void mdx_dial_progress(struct mdx_link *link);
void mdx_dial_record(const struct mdx_conn *attempt, int error);
/* NULL without memory. */
struct mdx_conn *mdx_conn_new(struct mdx_links *links);
/* Takes NULL too. */
void mdx_conn_close(struct mdx_conn *conn, bool reset);
void mdx_conn_watch_lifeline(struct mdx_conn *conn);

#endif
