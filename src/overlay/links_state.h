/* What the files behind links.h share. */
#ifndef MDX_OVERLAY_LINKS_STATE_H
#define MDX_OVERLAY_LINKS_STATE_H

#include "base/timer.h"
#include "overlay/census.h"
#include "overlay/link.h"
#include "overlay/links.h"

/* The purpose of a dial to a parent. That of any other is the host that it is for. */
enum { MDX_FOR_PARENT = -1 };

enum mdx_links_stage {
    MDX_LINKS_SEEKING, /* a parent */
    MDX_LINKS_IN_TREE, /* adopted, or the root */
    MDX_LINKS_SERVING,
    MDX_LINKS_UNUSED, /* the job has fallen back, or failed */
};

/* The hub at the other end of a link. */
struct mdx_peer {
    struct mdx_link *link; /* NULL while there is none */
    int hub_rank;
    int host; /* from the plan on */
    struct mdx_endpoints endpoints;
};

struct mdx_links {
    struct mdx_links_config config;
    struct mdx_network network;
    enum mdx_links_stage stage;
    char obstacle[MDX_ERROR_MAX]; /* why this host can have no link; else empty */
    struct mdx_peer parent, children[MDX_FAN_OUT];
    int child_count;

    /* growth.c */
    bool is_root, started;
    unsigned redirects;
    struct mdx_buffer unregistered; /* procs */
    struct mdx_census census;
    struct mdx_timer timer;

    /* shortcut.c */
    TAILQ_HEAD(, mdx_shortcut) shortcuts;
    int shortcut_count;
    struct mdx_timer call_timer;
};

/* growth.c */

void mdx_growth_dialled(struct mdx_links *links, struct mdx_link *link, const char *why);
void mdx_growth_receive(struct mdx_links *links, struct mdx_link *link,
                        const struct mdx_frame *frame, struct mdx_blob *blob);
void mdx_growth_lose(struct mdx_links *links, struct mdx_peer *peer, int error);
/* For `timer`. */
void mdx_growth_lose_patience(void *context);

/* shortcut.c: links outside the tree, made when cards first need one */

/* As mdx_wire's send_direct. */
bool mdx_shortcut_send(void *links, int host, const struct mdx_slice *parts, size_t count);
/* MDX_LINK_CALL, and MDX_LINK_DIRECT on `link`. */
void mdx_shortcut_receive(struct mdx_links *links, struct mdx_link *link,
                          const struct mdx_frame *frame);
void mdx_shortcut_dialled(struct mdx_links *links, int host, struct mdx_link *link,
                          const char *why);
/* For `call_timer`. */
void mdx_shortcut_give_up_calls(void *context);
void mdx_shortcut_clear(struct mdx_links *links);

#endif
