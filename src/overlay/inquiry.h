/* Finding out who is missing from a round. A host that has waited long enough asks the group's
 * coordinator, which calls the roll of the group's hosts and makes one report for all. */
#ifndef MDX_OVERLAY_INQUIRY_H
#define MDX_OVERLAY_INQUIRY_H

#include "overlay/route.h"

void mdx_inquiry_watch(struct mdx_tree *tree, struct mdx_round *round);
/* MDX_LINK_INQUIRE, _ROLL and _ABSENT. */
MDX_MUST_USE modex_status_t mdx_inquiry_receive(struct mdx_tree *tree,
                                                const struct mdx_frame *frame);
void mdx_inquiry_progress(struct mdx_tree *tree);
void mdx_inquiry_clear(struct mdx_tree *tree);

#endif
