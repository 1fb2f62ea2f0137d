/* A hub's links to other hubs: wiring up the tree from the contact info, and then carrying the
 * tree's messages. It has no socket and no clock of its own.
 *
 * The root alone chooses between links and the launcher. It chooses links once every rank is
 * registered, so a hub that has given up on reaching it knows the choice without being told. */
#ifndef MDX_OVERLAY_OVERLAY_H
#define MDX_OVERLAY_OVERLAY_H

#include "overlay/network.h"
#include "overlay/pipeline.h"

struct mdx_overlay;

struct mdx_overlay_config {
    struct mdx_network network;
    const struct mdx_settings *settings;
    const struct mdx_identity *identity;
    struct mdx_host_name host;
    int size, hub_rank;
    int fan_out;       /* 1 to MDX_FAN_OUT */
    size_t chunk_size; /* MDX_CHUNK_SIZE, but in tests */
    bool has_launcher; /* to fall back on; its barrier also shows that every rank has come */
    bool may_be_stale; /* the contact info may be that of an earlier job */

    void *context;
    /* Wire-up ends in one call of one of these three. The first calls mdx_overlay_serve. */
    void (*mapped)(void *context, struct mdx_span node_map);
    void (*fell_back)(void *context, const char *why); /* "" where another host knows why */
    void (*failed)(void *context, const struct mdx_fault *);
    /* At most once, and always before a fallback: every rank of this host is to pass a barrier of
     * the launcher, and mdx_overlay_pass_barrier follows. */
    void (*order_barrier)(void *context);
    void (*say)(void *context, const char *line);
    /* MDX_MSG_ASK_STATUS and MDX_MSG_STATUS, from a neighbour in the tree. May be NULL. */
    void (*status)(void *context, int neighbour, const struct mdx_message *);
    /* Called before each event for the core. */
    struct mdx_core *(*core)(void *context);
};

MDX_MUST_USE modex_status_t mdx_overlay_create(const struct mdx_overlay_config *config,
                                               struct mdx_overlay **overlay);
/* For the network's events. */
struct mdx_links *mdx_overlay_links(struct mdx_overlay *overlay);
/* Does all that is due. Returns when more will be, or MDX_NEVER. */
int64_t mdx_overlay_progress(struct mdx_overlay *overlay);
/* The hub is leaving, and hears no more. It makes progress until its last messages are out. */
void mdx_overlay_finish(struct mdx_overlay *overlay, bool has_failed);
bool mdx_overlay_has_finished(const struct mdx_overlay *overlay);
void mdx_overlay_free(struct mdx_overlay *overlay);

/* wireup.c */

/* Learns this host's addresses while the launcher's barrier is awaited. Opens no port. */
void mdx_overlay_prepare(struct mdx_overlay *overlay);
/* Makes this hub the root. `endpoints` is for the contact info; empty if there can be no links. */
void mdx_overlay_listen(struct mdx_overlay *overlay, struct mdx_endpoints *endpoints);
/* Why this host can have no link; else "". */
const char *mdx_overlay_obstacle(const struct mdx_overlay *overlay);
/* For a job that has no launcher to go through in their place. */
struct mdx_fault mdx_overlay_refusal(const char *why);
/* Every hub has the contact info, or can have it by now. */
void mdx_overlay_start(struct mdx_overlay *overlay, const struct mdx_endpoints *root);
/* Ranks of this host, at any time until wire-up has ended. */
void mdx_overlay_register(struct mdx_overlay *overlay, struct mdx_proc *procs, size_t count);
/* The ranks that the barrier has shown to be here must have been registered. */
void mdx_overlay_pass_barrier(struct mdx_overlay *overlay);
/* A rank will wait no longer: has the root name those that have not come. */
void mdx_overlay_time_out(struct mdx_overlay *overlay);
/* This host cannot join: tells those that it can reach. */
void mdx_overlay_give_up(struct mdx_overlay *overlay, const struct mdx_fault *fault);

/* Makes the overlay the transport of the core, which is open. */
MDX_MUST_USE modex_status_t mdx_overlay_serve(struct mdx_overlay *overlay, struct mdx_node *hosts);

#endif
