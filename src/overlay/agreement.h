/* How the hosts agree on the job's end. Faults go to the root, which picks the earliest and tells
 * all; a host that has lost its way to the root does that for the hosts below it. */
#ifndef MDX_OVERLAY_AGREEMENT_H
#define MDX_OVERLAY_AGREEMENT_H

#include "overlay/route.h"

void mdx_agreement_report(struct mdx_tree *tree, const struct mdx_fault *fault);
/* Acts on this host's own fault, and has the hosts below it do the same. */
void mdx_agreement_give_up_on_root(struct mdx_tree *tree, bool speaks);
void mdx_agreement_lose(struct mdx_tree *tree, int host, enum mdx_link_loss loss);
/* The messages from MDX_LINK_FAULT on. */
MDX_MUST_USE modex_status_t mdx_agreement_receive(struct mdx_tree *tree,
                                                  const struct mdx_frame *frame);
void mdx_agreement_progress(struct mdx_tree *tree);

#endif
