/* One real hub, with a socket for each of its ranks, in one allgather of a made-up job. */
#ifndef MDX_CLI_BENCH_SIMULATION_H
#define MDX_CLI_BENCH_SIMULATION_H

#include "cli/bench/other_hosts.h"

/* What the round costs that one host. */
struct mdx_host_cost {
    uint64_t operations; /* puts, barriers and gets that the launcher would serve */
    uint64_t table_bytes;
    uint64_t peak_bytes; /* the table, and the most that the process grew by */
    double get_ns, random_get_ns;
};

/* Checks every card. */
MDX_MUST_USE modex_status_t mdx_simulate(const struct mdx_made_up_job *job, double *ms,
                                         struct mdx_host_cost *cost);

#endif
