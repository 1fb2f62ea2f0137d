/* The ranks of a simulated host, as threads, and a stand-in for their launcher. */
#ifndef MDX_CLI_BENCH_SIMULATED_RANK_H
#define MDX_CLI_BENCH_SIMULATED_RANK_H

#include "cli/bench/made_up_job.h"
#include "client/context.h"

/* The caller sets the first five, and makes the wakeups. */
struct mdx_simulated_host {
    const struct mdx_made_up_job *job;
    int host;
    struct mdx_settings settings;
    char job_key[MDX_TOKEN_LENGTH + 1];
    struct mdx_buffer contact; /* on host 0, rank 0 sets it */

    /* Each of these rings once the ranks have all got that far. `go` is the caller's to ring. */
    struct mdx_milestone {
        atomic_int count;
        int wakeup;
    } in_barrier, joined, go, done;
    atomic_uint_least64_t operations;
};

struct mdx_simulated_rank {
    struct mdx_simulated_host *host;
    int rank;
    pthread_t thread;
    struct mdx_context context;
    int table;
    struct mdx_fault failure;
};

/* It joins, waits for `go`, and makes the exchange. Close its context once its thread has ended. */
MDX_MUST_USE modex_status_t mdx_simulated_rank_start(struct mdx_simulated_rank *rank);

#endif
