/* What overlay.c, wireup.c, direct.c and rejoin.c share. */
#ifndef MDX_OVERLAY_STATE_H
#define MDX_OVERLAY_STATE_H

#include "overlay/link.h"
#include "overlay/overlay.h"
#include "overlay/registry.h"
#include "overlay/tree.h"

/* The hub at the other end of a link. */
struct mdx_peer {
    struct mdx_link *link; /* NULL while there is none */
    int hub_rank;
    int host; /* from the node map on */
    bool is_direct;
};

/* The parent, or a child. */
struct mdx_neighbour {
    struct mdx_peer peer;
    struct mdx_endpoints endpoints;
    bool has_registered, has_passed;
    bool is_silent, is_refused; /* as the tree knows it */
    bool noticed;
};

struct mdx_overlay {
    struct mdx_overlay_config config;
    struct mdx_links links;
    enum {
        MDX_OVERLAY_SEEKING,  /* a parent */
        MDX_OVERLAY_IN_TREE,  /* adopted, or the root */
        MDX_OVERLAY_GIVEN_UP, /* on links; the fallback follows the barrier */
        MDX_OVERLAY_SERVING,
        MDX_OVERLAY_UNUSED, /* the job has fallen back or failed, or the hub is leaving */
    } stage;
    struct mdx_endpoints listening;
    struct mdx_neighbour neighbours[1 + MDX_FAN_OUT]; /* the parent first */
    int child_count;

    /* wireup.c */
    char reason[MDX_ERROR_MAX]; /* why this host has no link; else empty */
    bool is_prepared, is_started;
    bool has_asked; /* the hub that it has dialled, to be adopted */
    int64_t dialled_at;
    unsigned redirects;
    struct mdx_buffer unregistered; /* procs */
    struct mdx_registry registry;
    int64_t news_at; /* of the last rank that the root has heard of; 0 once that is acted on */
    enum { MDX_NO_BARRIER, MDX_IN_BARRIER, MDX_PAST_BARRIER, MDX_BARRIER_REPORTED } barrier;

    /* direct.c */
    TAILQ_HEAD(, mdx_direct) directs;
    int direct_count[2];

    /* rejoin.c */
    struct mdx_endpoints root;
    bool may_adopt;                 /* so its ports stay open */
    struct mdx_neighbour *adoptees; /* the root's further children */
    int adoptee_count;
};

static inline struct mdx_core *mdx_overlay_core(const struct mdx_overlay *overlay)
{
    return overlay->config.core(overlay->config.context);
}

/* overlay.c */

/* NULL if the host has never been one. */
struct mdx_neighbour *mdx_overlay_neighbour(struct mdx_overlay *overlay, int host);
/* At `listening`, unless it does already. The ports stay open while the hub has a link. */
MDX_MUST_USE modex_status_t mdx_overlay_open_ports(struct mdx_overlay *overlay);

/* wireup.c */

/* As the links' `connected` and `redirect`. */
void mdx_wireup_connected(void *context, struct mdx_link *link);
bool mdx_wireup_redirect(void *context, struct mdx_message *message, struct mdx_buffer *body);
void mdx_wireup_receive(struct mdx_overlay *overlay, struct mdx_link *link,
                        const struct mdx_message *message, struct mdx_blob *blob);
void mdx_wireup_lose(struct mdx_overlay *overlay, struct mdx_neighbour *neighbour,
                     enum mdx_link_state fate);
void mdx_wireup_fail(struct mdx_overlay *overlay, modex_status_t status, const char *cause);
void mdx_wireup_progress(struct mdx_overlay *overlay);

/* rejoin.c */

/* As the tree's `rejoin`. */
bool mdx_rejoin_ask(void *overlay, struct mdx_message rejoin);
/* Takes an MDX_MSG_REJOIN on a link without a peer. A goodbye is the refusal. */
void mdx_rejoin_answer(struct mdx_overlay *overlay, struct mdx_link *link,
                       const struct mdx_message *rejoin);

/* direct.c */

/* As the tree's `send_direct`. */
bool mdx_direct_send(void *overlay, struct mdx_message message, const struct mdx_slice *parts,
                     size_t count);
/* MDX_MSG_CALL and MDX_MSG_RESENT. */
void mdx_direct_receive(struct mdx_overlay *overlay, const struct mdx_message *message,
                        struct mdx_blob *blob);
/* Closes the link, and sends along the tree what it has not delivered. */
void mdx_direct_retire(struct mdx_overlay *overlay, struct mdx_peer *peer);
void mdx_direct_progress(struct mdx_overlay *overlay);
void mdx_direct_clear(struct mdx_overlay *overlay);

#endif
