/* Requests, and those among them that cannot be answered at once: what is not there yet, and what
 * is on another host. Names are kept by host 0, and a published card by its owner's host. */
#ifndef MDX_CORE_REQUESTS_H
#define MDX_CORE_REQUESTS_H

#include "core/state.h"

/* The waiter gets the answer, now or later. */
void mdx_request_ask(struct mdx_core *core, struct mdx_waiter waiter,
                     const struct mdx_request *request);
/* Answers the client's open requests with MODEX_INTERRUPTED. */
void mdx_request_withdraw(struct mdx_core *core, const void *client);
void mdx_request_forget(struct mdx_core *core, const void *client);
/* The earliest time since which a live client of this host has waited for an answer from a host for
 * which `is_affected` holds, or MDX_NEVER. */
int64_t mdx_request_waits_since(const struct mdx_core *core,
                                bool (*is_affected)(const void *context, int host),
                                const void *context);
/* Whether a client of this host waits for just this spawn. True once for each request. */
bool mdx_request_claim_spawn(struct mdx_core *core, const struct mdx_spawned *spawned);
/* Sends another host a request that has no answer. A failure loses it. */
void mdx_request_notify(struct mdx_core *core, int host, const struct mdx_request *request);
/* The same for a PMIx event, which goes to every other host. */
MDX_MUST_USE modex_status_t mdx_request_notify_others(struct mdx_core *core,
                                                      const struct mdx_request *request);

/* From the transport: another host's request, and the answer to one of ours. */
void mdx_request_serve(struct mdx_core *core, int host, uint32_t number,
                       const struct mdx_request *request);
void mdx_request_answered(struct mdx_core *core, uint32_t number, modex_status_t status,
                          struct mdx_span value);

/* Takes an MDX_SPAWN on host 0; the answer goes to mdx_request_answered. */
typedef modex_status_t mdx_spawn_handler(struct mdx_core *, uint32_t number,
                                         const struct mdx_request *);
void mdx_request_progress(struct mdx_core *core, mdx_spawn_handler *spawn);
void mdx_request_clear(struct mdx_core *core);

#endif
