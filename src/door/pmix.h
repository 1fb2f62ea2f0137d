/* The PMIx door. libpmix cannot be a client and a server in one process, so the server runs in a
 * helper, which speaks to the hub for all the host's ranks. */
#ifndef MDX_DOOR_PMIX_H
#define MDX_DOOR_PMIX_H

#include "door/collective.h"
#include "hub/hub.h"

#include <sys/types.h>

#define MDX_PMIX_HELPER_COMMAND "pmix-server"
enum { MDX_PMIX_HELPER_FD = 3 };

struct mdx_pmix_door {
    /* The process may start, with these variables, each ended by NUL. Called in their order. */
    void (*ready)(void *context, int rank, struct mdx_span variables);
    /* In place of the calls of `ready` that are still due. */
    void (*unavailable)(void *context, const char *why);
    void *context;

    struct mdx_connection *connection;
    pid_t helper;
    int ready_count;
    struct mdx_collectives collectives;
};

/* The helper gets `environment`, and `description` as the body of its first message. */
MDX_MUST_USE modex_status_t mdx_pmix_door_open(struct mdx_pmix_door *door, struct mdx_hub *hub,
                                               struct mdx_span description,
                                               char *const *environment);
/* A spawned job, also one with no rank on this host. The door must have a connection. */
MDX_MUST_USE modex_status_t mdx_pmix_door_add(const struct mdx_pmix_door *door,
                                              const struct mdx_job *job,
                                              struct mdx_span description);
void mdx_pmix_door_remove(const struct mdx_pmix_door *door, const struct mdx_job *job);
/* Gives the helper, if there is one, what is now our standard output or error. */
void mdx_pmix_door_pass_stream(const struct mdx_pmix_door *door, int stream);
/* Waits for the helper to remove the files that ranks have registered, so it is for after the hub's
 * loop. */
void mdx_pmix_door_close(struct mdx_pmix_door *door);

/* The helper process. */
int mdx_pmix_helper_main(int argc, char **argv);

#endif
