/* What belongs to the process and not to a handle: its one launcher, forking, and exiting. */
#ifndef MDX_CLIENT_PROCESS_H
#define MDX_CLIENT_PROCESS_H

#include "client/context.h"

/* Refuses a forked child. */
MDX_MUST_USE modex_status_t mdx_process_check(void);

/* Gives a new handle its context, and its number among the context's handles. */
MDX_MUST_USE modex_status_t mdx_process_attach(const struct modex_options *options,
                                               struct mdx_context **context, uint32_t *handle);
void mdx_process_detach(struct mdx_context *context);
/* `request` is the body of the subset's MDX_SUBSET. */
MDX_MUST_USE modex_status_t mdx_process_attach_subset(struct mdx_context *top,
                                                      struct mdx_span request,
                                                      struct mdx_wait *wait,
                                                      struct mdx_context **context);
void mdx_process_detach_subset(struct mdx_context *context, struct mdx_span request);

/* `context` may be NULL. */
_Noreturn void mdx_process_abort(struct mdx_context *context, int status, const char *message);

#endif
