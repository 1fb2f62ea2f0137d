/* A round's bundles on their way through the tree of its group's hosts. */
#ifndef MDX_OVERLAY_GATHERING_H
#define MDX_OVERLAY_GATHERING_H

#include "overlay/route.h"

void mdx_gathering_contribute(struct mdx_tree *tree, struct mdx_round *round);
/* MDX_LINK_GATHER, _SPREAD and _PIECES. */
MDX_MUST_USE modex_status_t mdx_gathering_receive(struct mdx_tree *tree,
                                                  const struct mdx_frame *frame,
                                                  struct mdx_blob *blob);
void mdx_gathering_clear(struct mdx_tree *tree);

#endif
