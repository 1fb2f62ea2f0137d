/* The supervisor of a hub under `modex exec`. It starts and ends ranks through their wrappers. */
#ifndef MDX_CLI_SUPERVISOR_H
#define MDX_CLI_SUPERVISOR_H

#include "runtime/host.h"

struct mdx_exec_supervisor {
    struct mdx_supervisor calls;
    struct mdx_host host;
    char *const *environment;
    int own_rank; /* whose wrapper runs it */
};

void mdx_exec_supervisor_init(struct mdx_exec_supervisor *supervisor, struct mdx_door_choice doors,
                              char *const *environment);

#endif
