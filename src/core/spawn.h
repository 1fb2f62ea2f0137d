/* The life of a spawned job. Host 0 numbers and places it, and tells every host. It starts only if
 * each of its hosts can run its programs, and is forgotten once its last rank has ended. */
#ifndef MDX_CORE_SPAWN_H
#define MDX_CORE_SPAWN_H

#include "core/state.h"

/* On host 0. Unless this fails, the request with that number is answered later. */
MDX_MUST_USE modex_status_t mdx_spawn_ask(struct mdx_core *core, uint32_t ticket,
                                          const struct mdx_request *ask);
/* The messages from MDX_MSG_JOB to MDX_MSG_JOB_OVER. */
MDX_MUST_USE modex_status_t mdx_spawn_receive(struct mdx_core *core,
                                              const struct mdx_message *message);
/* The host will say no more of any job. */
void mdx_spawn_lose_host(struct mdx_core *core, int host);
/* After the transport's, which lets go of the groups that this has put to rest. */
void mdx_spawn_progress(struct mdx_core *core);

#endif
