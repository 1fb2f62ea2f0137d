/* The host server: what `modex run` and `modex exec` keep beside a host's hub. It opens the doors,
 * and supervises the ranks that are its own children: those of every spawned job, and those of the
 * first job unless the launcher has started a task for each. */
#ifndef MDX_RUNTIME_SERVER_H
#define MDX_RUNTIME_SERVER_H

#include "base/limits.h"
#include "door/doors.h"
#include "runtime/children.h"
#include "runtime/epilog.h"
#include "runtime/relay.h"

enum { MDX_DESCRIPTORS_PER_CHILD = 4 }; /* two sockets and two pipes */

struct mdx_server {
    /* Set by the caller: */
    struct mdx_doors doors;       /* its first fields; its calls only without a `plan` */
    struct mdx_children children; /* its parent and grace */
    struct mdx_relay *relay;      /* NULL leaves the children our output */
    /* What a rank of the first job runs, and where. Valid until the next call, but for the program.
     * NULL if those ranks are not our children. */
    struct mdx_child_plan (*plan)(void *context, int rank);
    /* May be NULL. That rank is about to start. */
    void (*starting)(void *context, int rank);
    void *context;

    struct mdx_hub *hub;
    struct mdx_spawner_ops spawner;
    struct mdx_epilog epilog;
    LIST_HEAD(, mdx_served_job) jobs;
    struct mdx_cpus cpus;        /* of a rank that is not bound */
    struct mdx_buffer proc_info; /* of the rank last asked about */
    int failed_status;           /* of the first child that has failed, or 0 */
};

/* For ranks that have that many descriptors each in this process. */
MDX_MUST_USE modex_status_t mdx_server_reserve(int ranks, size_t descriptors_per_rank);
/* Leads to the start of the ranks. Close it after a failure too. */
MDX_MUST_USE modex_status_t mdx_server_open(struct mdx_server *server, struct mdx_hub *hub);
/* The rank's end of its PMI connection, for the caller to close; -1 if that door is shut. */
MDX_MUST_USE modex_status_t mdx_server_connect_pmi(struct mdx_server *server, int process, int *fd);

/* For a struct mdx_supervisor whose context begins with the server. The last ends the hub's loop.
 */
void mdx_server_stop(void *context, struct mdx_hub *hub);
void mdx_server_stopped(void *server, struct mdx_hub *hub);
void mdx_server_finished(void *server, struct mdx_hub *hub);

/* After the hub's loop, since it waits for the doors and the epilog. */
void mdx_server_close(struct mdx_server *server);

#endif
