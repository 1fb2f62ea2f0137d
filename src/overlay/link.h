/* Authenticated TCP connections between hubs: listening for them, dialling them, and noticing when
 * the other host has gone. What they carry is the caller's business. */
#ifndef MDX_OVERLAY_LINK_H
#define MDX_OVERLAY_LINK_H

#include "base/settings.h"
#include "base/stream.h"
#include "format/frame.h"
#include "overlay/handshake.h"

struct mdx_link;

/* `purpose` is what the caller has attached to a dial or a link. */
struct mdx_network_ops {
    /* A dial has ended, in a link or else for the reason `why`. */
    void (*dialled)(void *owner, int purpose, struct mdx_link *link, const char *why);
    /* The frame's body lies in `blob`. */
    void (*received)(void *owner, struct mdx_link *, const struct mdx_frame *,
                     struct mdx_blob *blob);
    /* The last word of a link that we have not closed. `error` is an errno, or 0. */
    void (*lost)(void *owner, struct mdx_link *, int error);
};

struct mdx_link {
    TAILQ_ENTRY(mdx_link) next;
    struct mdx_network *network;
    struct mdx_stream stream;
    struct mdx_handshake handshake;
    struct mdx_dial *dial; /* while it is one of a dial's attempts */
    int watches; /* the handshake is timed in turns of the watchdog, which a stop does not add to */
    bool closed;
    void *peer; /* the caller's */
};

struct mdx_network {
    /* The caller sets these and listening.host, and zeroes the rest. */
    struct event_base *loop;
    const struct mdx_settings *settings;
    const struct mdx_identity *identity;
    const struct mdx_network_ops *ops;
    void *owner;

    struct mdx_endpoints addresses; /* this host's */
    struct mdx_endpoints listening;
    struct event *acceptors[MDX_ENDPOINTS_MAX];
    bool accepting;
    TAILQ_HEAD(, mdx_link) links;
    TAILQ_HEAD(, mdx_dial) dials;
    struct event *watchdog;
};

/* Fails if this host has no address. Close the network after a failure too. */
MDX_MUST_USE modex_status_t mdx_network_open(struct mdx_network *network);
/* Gives what is still queued a moment to leave. */
void mdx_network_close(struct mdx_network *network);

/* At `listening`, unless it does already. */
MDX_MUST_USE modex_status_t mdx_network_listen(struct mdx_network *network);
void mdx_network_stop_listening(struct mdx_network *network);
/* Tries all endpoints side by side, and keeps the first whose hub holds the secret. */
MDX_MUST_USE modex_status_t mdx_network_dial(struct mdx_network *network,
                                             const struct mdx_endpoints *endpoints, int purpose,
                                             uint32_t patience_ms);

void mdx_link_send(struct mdx_link *link, const struct mdx_slice *parts, size_t count);
/* The body lies in `blob`, which may be NULL. */
void mdx_link_send_frame(struct mdx_link *link, const struct mdx_frame *frame,
                         struct mdx_blob *blob);
/* NULL is allowed. The caller hears no more of it. */
void mdx_link_close(struct mdx_link *link);

#endif
