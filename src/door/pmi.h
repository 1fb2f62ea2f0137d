/* The PMI door: PMI-1 and PMI-2 on one descriptor, with the same keys. */
#ifndef MDX_DOOR_PMI_H
#define MDX_DOOR_PMI_H

#include "door/topology.h"
#include "format/pmi_kvs.h"
#include "hub/hub.h"

/* By which Hydra passes its -memory-alloc-kinds to MPICH. */
#define MDX_MEMORY_KINDS_KEY "PMI_mpi_memory_alloc_kinds"

/* The keys of one job. */
struct mdx_pmi_space {
    LIST_ENTRY(mdx_pmi_space) link;
    const struct mdx_job *job;
    struct mdx_kvs kvs;
    uint64_t stored_round;
    struct mdx_buffer mapping; /* empty if it would be too long */
    char parents_id[MDX_JOB_ID_LENGTH + 1];
};

struct mdx_pmi_door {
    bool pmi1, pmi2;
    int value_max; /* see pmi_value_limit.h; values of any length up to a card's are taken */
    int universe;  /* the user's, or 0 */
    struct mdx_span memory_kinds; /* the outer launcher's; empty if it has none */
    bool serves_mpich, closed;
    LIST_HEAD(, mdx_pmi_space) spaces;
    const char *folder; /* for the topology's file; may be NULL */
    struct mdx_topology topology;
    LIST_HEAD(, mdx_pmi_client) topology_waiters;
};

/* For a job with ranks on this host. Remove it after a failure too. */
MDX_MUST_USE modex_status_t mdx_pmi_door_add(struct mdx_pmi_door *door, struct mdx_hub *hub,
                                             const struct mdx_job *job);
/* Once no client of the job is heard any more. */
void mdx_pmi_door_remove(struct mdx_pmi_door *door, const struct mdx_job *job);
/* Hears no client any more. */
void mdx_pmi_door_close(struct mdx_pmi_door *door);

/* Makes a connection for the process `rank`. The caller closes `*fd`, the rank's end. */
MDX_MUST_USE modex_status_t mdx_pmi_door_connect(struct mdx_pmi_door *door, struct mdx_hub *hub,
                                                 int rank, int *fd);

#endif
