/* The host's topology as hwloc's XML, which spares each rank of MPICH a discovery of its own. A
 * child process makes the file when the first rank asks, since that can take seconds. */
#ifndef MDX_DOOR_TOPOLOGY_H
#define MDX_DOOR_TOPOLOGY_H

#include "base/attributes.h"

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#define MDX_TOPOLOGY_COMMAND "export-topology"

struct event;
struct event_base;

/* All zero before the discovery. */
struct mdx_topology {
    enum { MDX_TOPOLOGY_UNASKED, MDX_TOPOLOGY_PENDING, MDX_TOPOLOGY_SETTLED } state;
    char file[PATH_MAX]; /* once settled, empty if there is none */
    pid_t child;
    struct event *ended;
    void (*settled)(void *context);
    void *context;
};

/* Unless that leaves it settled, `settled` is called from the loop. The file goes into `folder`. */
void mdx_topology_discover(struct mdx_topology *topology, struct event_base *loop,
                           const char *folder, void (*settled)(void *context), void *context);
/* Ends a discovery that is under way. */
void mdx_topology_close(struct mdx_topology *topology);

/* The child process. */
int mdx_topology_main(int argc, char **argv);

#endif
