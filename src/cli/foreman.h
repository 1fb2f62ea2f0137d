/* The supervisor of a hub under `modex exec`. It starts and ends ranks through their keepers. */
#ifndef MDX_CLI_FOREMAN_H
#define MDX_CLI_FOREMAN_H

#include "runtime/host.h"

struct mdx_foreman {
    struct mdx_supervisor supervisor;
    struct mdx_host host;
    char *const *environment;
};

void mdx_foreman_init(struct mdx_foreman *foreman, struct mdx_door_choice doors,
                      char *const *environment);

#endif
