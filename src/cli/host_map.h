/* Which host each rank of `modex run` gets, by the rules of the MPIs' own launchers. */
#ifndef MDX_CLI_HOST_MAP_H
#define MDX_CLI_HOST_MAP_H

#include "cli/host_list.h"

enum mdx_map_rule {
    /* Open MPI's: a host has all its slots in one place, and extra ranks are spread evenly. */
    MDX_FILL_HOSTS,
    /* Hydra's: ranks follow the list, from its start again if need be. A bare name is one slot. */
    MDX_FOLLOW_LIST,
    /* Intel's, but for a machine file: the same, with each host once and with all its slots. */
    MDX_FOLLOW_HOSTS,
    MDX_ONE_FOR_EACH_LINE, /* Open MPI's "seq" */
};

enum mdx_numbering { MDX_AS_MAPPED, MDX_HOST_BY_HOST, MDX_ROUND_THE_HOSTS };

struct mdx_map_rules {
    enum mdx_map_rule rule;
    int per_host; /* in place of each host's slots, unless 0 */
    int cores;    /* the slots of this host, if it has none allocated */
    bool skips_this_host;
    /* For MDX_FILL_HOSTS: */
    int turn; /* how many ranks a host gets before the next does; 0 for all that it has slots for */
    enum mdx_numbering numbering;
    bool ignores_slots;           /* as Open MPI does by node, where it may oversubscribe */
    bool keeps_allocations_order; /* and not the list's, as Open MPI 4 does */
};

/* All zero is an empty one. */
struct mdx_host_map {
    int *host_of; /* by rank */
    int size;
    int *used; /* by host: its ranks so far */
};

/* `list` has the entries of host_list.h, or none for the whole allocation. */
MDX_MUST_USE modex_status_t mdx_count_slots(const struct mdx_allocation *allocation,
                                            struct mdx_span list, struct mdx_map_rules rules,
                                            int *slots);
/* Adds one program's ranks. `earlier` ranks of other programs have followed the same list. */
MDX_MUST_USE modex_status_t mdx_host_map_add(struct mdx_host_map *map,
                                             const struct mdx_allocation *allocation,
                                             struct mdx_span list, struct mdx_map_rules rules,
                                             int ranks, int earlier);
void mdx_host_map_free(struct mdx_host_map *map);

#endif
