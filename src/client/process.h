/* What belongs to the process and not to a handle: its one launcher, forking, and exiting. */
#ifndef MDX_CLIENT_PROCESS_H
#define MDX_CLIENT_PROCESS_H

#include "client/session.h"

/* Refuses a forked child. */
MDX_MUST_USE modex_status_t mdx_process_check(void);

/* Gives a new handle its session, and its number among the session's handles. */
MDX_MUST_USE modex_status_t mdx_process_attach(const struct modex_options *options,
                                               struct mdx_session **session, uint32_t *handle);
void mdx_process_detach(struct mdx_session *session);

/* `session` may be NULL. */
_Noreturn void mdx_process_abort(struct mdx_session *session, int status, const char *message);

#endif
