/* The transport over links, without their sockets. The hosts form a tree with host 0 as its root. A
 * round's bundles go up to its coordinator and down again, and cross each link once. */
#ifndef MDX_OVERLAY_TREE_H
#define MDX_OVERLAY_TREE_H

#include "base/blob.h"
#include "core/state.h"
#include "format/link.h"
#include "format/node_map.h"

/* The children of one hub, at most. 8,192 hosts are then three links from the root. */
enum { MDX_FAN_OUT = 32 };

/* How messages travel. Each link keeps their order. `parts` begin with the frame's header. */
struct mdx_wire {
    void *context;
    /* To the parent or a child. */
    void (*send)(void *context, int neighbour, const struct mdx_slice *parts, size_t count);
    /* To any other host, on a link of its own; false if there can be none. If making that link
     * fails later, the message comes back through mdx_tree_relay. */
    bool (*send_direct)(void *context, int host, const struct mdx_slice *parts, size_t count);
};

/* Borrows `hosts`, the plan's. */
MDX_MUST_USE modex_status_t mdx_tree_open(struct mdx_core *core, const struct mdx_node *hosts,
                                          struct mdx_wire wire);
/* Passes on a message that is for other hosts; true if it is for this one, or for this one too. The
 * frame's body lies in `blob`. */
bool mdx_tree_relay(struct mdx_core *core, const struct mdx_frame *frame, struct mdx_blob *blob);
/* Takes one that is for this host. */
void mdx_tree_receive(struct mdx_core *core, const struct mdx_frame *frame, struct mdx_blob *blob);
/* Sends one with no cards along the tree. */
void mdx_tree_send(struct mdx_core *core, int host, struct mdx_frame frame);

enum mdx_link_loss { MDX_LINK_CLOSED, MDX_LINK_SILENT };
void mdx_tree_lose(struct mdx_core *core, int host, enum mdx_link_loss loss);

#endif
