/* One real host of a made-up job, from init to the end of one exchange: its hub, a thread for each
 * of its ranks, and its links. */
#ifndef MDX_CLI_BENCH_SIMULATION_H
#define MDX_CLI_BENCH_SIMULATION_H

#include "cli/bench/made_up_job.h"

/* What that costs the host. */
struct mdx_host_cost {
    double init_ms, exchange_ms;
    uint64_t operations; /* puts, barriers and gets that the launcher would serve */
    uint64_t table_bytes;
    uint64_t peak_bytes;  /* the table, and the most that the process grew by */
    uint64_t connections; /* with other hubs, in all */
    uint64_t descriptors; /* that the hub holds after init */
    uint64_t bytes_sent, bytes_received;
    double get_ns, random_get_ns;
};

/* `host` is 0, the root, or 1, which is as busy as any other. Checks every card. */
MDX_MUST_USE modex_status_t mdx_simulate(const struct mdx_made_up_job *job, int host,
                                         struct mdx_host_cost *cost);

#endif
