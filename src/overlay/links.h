/* A hub's links to other hubs: growing the tree from the contact info, and then carrying the tree's
 * messages. The root alone chooses between links and the launcher. It chooses links once it has
 * counted every rank, so a hub that has not reached it knows the choice without being told. */
#ifndef MDX_OVERLAY_LINKS_H
#define MDX_OVERLAY_LINKS_H

#include "format/contact.h"
#include "overlay/tree.h"

struct event_base;
struct mdx_links;

struct mdx_links_config {
    struct event_base *loop;
    const struct mdx_settings *settings;
    const struct mdx_identity *identity;
    int size, hub_rank;
    bool has_launcher; /* to fall back on; its barrier also shows that every rank has come */

    /* Growing ends in one call of one of these three. The first calls mdx_links_serve. */
    void *context;
    void (*planned)(void *context, struct mdx_span plan);
    void (*fell_back)(void *context, const char *why); /* "" where another host knows why */
    void (*failed)(void *context, const struct mdx_fault *);
    /* Called before each event for the core. */
    struct mdx_core *(*core)(void *context);
};

/* How long a hub tries to reach another, and the root waits for the next one. A large job's hubs
 * overflow the root's queue of connections, and then need TCP's retries. */
static inline uint32_t mdx_links_patience_ms(int size)
{
    return 2400 + (uint32_t)mdx_min((size_t)size / 4, 8000);
}

MDX_MUST_USE modex_status_t mdx_links_create(const struct mdx_links_config *config,
                                             struct mdx_links **links);
void mdx_links_free(struct mdx_links *links);

/* Learns this host's addresses while the launcher's barrier is awaited. Opens no port. */
void mdx_links_prepare(struct mdx_links *links);
/* Makes this hub the root. `endpoints` is for the contact info, and empty if there can be no links.
 */
void mdx_links_listen(struct mdx_links *links, struct mdx_endpoints *endpoints);
/* Every hub has the contact info, or can have it by now. */
void mdx_links_start(struct mdx_links *links, const struct mdx_endpoints *root);
/* Ranks of this host, at any time until growing has ended. */
void mdx_links_register(struct mdx_links *links, struct mdx_proc *procs, size_t count);
/* A rank will wait no longer: has the root name those that have not come. */
void mdx_links_time_out(struct mdx_links *links);
/* This host cannot join: tells those that it can reach. */
void mdx_links_give_up(struct mdx_links *links, const struct mdx_fault *fault);

/* Makes the links the transport of the core, which is open. */
MDX_MUST_USE modex_status_t mdx_links_serve(struct mdx_links *links, const struct mdx_node *hosts);

#endif
