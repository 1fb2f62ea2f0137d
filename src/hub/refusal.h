/* For doors whose clients get only a code, and would not show why they were refused. */
#ifndef MDX_HUB_REFUSAL_H
#define MDX_HUB_REFUSAL_H

#include "format/request.h"
#include "hub/hub.h"

/* Prints a refusal once, since each rank of the host is likely to get the same. */
void mdx_hub_say_once(struct mdx_hub *hub, struct mdx_span why);
/* Prints why a spawn has failed, or that the job cannot offer something; not a mere no. */
void mdx_door_explain(struct mdx_hub *hub, const struct mdx_request *request, modex_status_t status,
                      struct mdx_span why);
/* The group of those processes, which ascend. A refusal is printed. */
MDX_MUST_USE modex_status_t mdx_door_find_group(struct mdx_hub *hub, struct mdx_span members,
                                                struct mdx_span name, struct mdx_group **group);

#endif
