/* How a process ends towards its launcher, so that no other rank is left waiting. */
#ifndef MDX_CLIENT_EXIT_HANDLER_H
#define MDX_CLIENT_EXIT_HANDLER_H

#include "client/context.h"

/* With no handle open: lets the process end by _exit or exec, if nothing is lost by that. */
void mdx_say_goodbye_early(struct mdx_context *context);
/* At exit, with the context claimed for good. */
void mdx_handle_exit(struct mdx_context *context, int exit_code);
/* Has the hub blame this rank, and breaks the context. Where another thread `is_waiting` on the
 * channel, that wait ends. */
void mdx_abandon_job(struct mdx_context *context, const char *reason, bool is_waiting);
/* `context` may be NULL. */
_Noreturn void mdx_abort_job(struct mdx_context *context, int status, const char *message);

#endif
