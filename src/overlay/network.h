/* What links need of the world: TCP and a clock. sockets.c gives them the real ones, and the
 * simulation its own. */
#ifndef MDX_OVERLAY_NETWORK_H
#define MDX_OVERLAY_NETWORK_H

#include "format/contact.h"

struct mdx_conn;
struct mdx_links;
struct mdx_socket; /* the network's own */

/* What the kernel knows. The other host's kernel answers also while its hub is stopped. */
enum mdx_socket_state {
    MDX_SOCKET_CONNECTING,
    MDX_SOCKET_IDLE, /* all that was sent has been acknowledged */
    MDX_SOCKET_SENDING,
    MDX_SOCKET_STUCK, /* a packet has gone unanswered */
};

/* None of these calls back. */
struct mdx_network {
    void *context;
    /* In ms, above 0, and without the time for which the process was stopped. */
    int64_t (*now)(void *context);
    /* Asks for a turn of progress, at that time or earlier. */
    void (*wake)(void *context, int64_t time);
    /* Fails if this host has none. */
    modex_status_t (*addresses)(void *context, struct mdx_endpoints *own);
    /* At those addresses. Sets the ports, and leaves out what cannot be used. */
    modex_status_t (*listen)(void *context, struct mdx_endpoints *endpoints);
    void (*stop_listening)(void *context);
    /* Begins to connect; NULL with errno. */
    struct mdx_socket *(*connect)(void *context, const struct mdx_endpoint *, bool small_segments,
                                  struct mdx_conn *);
    /* Returns how many bytes it has taken. For the rest, mdx_conn_send follows. */
    size_t (*send)(struct mdx_socket *, struct mdx_span bytes);
    enum mdx_socket_state (*examine)(struct mdx_socket *);
    /* The connection ends with ETIMEDOUT once that many probes have gone unanswered. */
    void (*keep_alive)(struct mdx_socket *, int idle_s, int interval_s, int probes);
    void (*close)(struct mdx_socket *, bool reset);
};

/* The network's events. */

/* False while further connections should stay in the kernel's queue. */
bool mdx_links_have_room(struct mdx_links *links);
/* Takes `socket`. NULL if it has been closed again. */
struct mdx_conn *mdx_links_accept(struct mdx_links *links, struct mdx_socket *socket);
void mdx_conn_receive(struct mdx_conn *conn, struct mdx_span bytes);
void mdx_conn_send(struct mdx_conn *conn);
/* `error` is an errno, or 0 for a FIN. The socket is closed in the call. */
void mdx_conn_end(struct mdx_conn *conn, int error);

#endif
