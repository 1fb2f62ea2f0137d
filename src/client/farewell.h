/* How a process ends towards its launcher, so that no other rank is left waiting. */
#ifndef MDX_CLIENT_FAREWELL_H
#define MDX_CLIENT_FAREWELL_H

#include "client/session.h"

/* At exit, with the session claimed for good. */
void mdx_farewell(struct mdx_session *session, int exit_code);
/* `session` may be NULL. */
_Noreturn void mdx_abort_job(struct mdx_session *session, int status, const char *message);

#endif
