/* A made-up job: its tree, and what its hosts would send. */
#ifndef MDX_CLI_BENCH_MADE_UP_JOB_H
#define MDX_CLI_BENCH_MADE_UP_JOB_H

#include "cli/made_up.h"
#include "format/bundle.h"
#include "format/record.h"

struct mdx_made_up_job {
    int ranks, per_host;
    int peers; /* whose cards each rank fetches; 0 for an allgather */
    struct mdx_made_up cards;
};

static inline int mdx_made_up_hosts(const struct mdx_made_up_job *job)
{
    return (job->ranks + job->per_host - 1) / job->per_host;
}

int mdx_made_up_local_size(const struct mdx_made_up_job *job, int host);
/* As the tree grows when the hosts come in order. */
int mdx_made_up_parent(int host);
/* The child of `here` below which `host` is, or is itself; -1 if there is none. */
int mdx_made_up_branch(int here, int host);

/* The allgather's records of `count` ranks from `first` on. */
MDX_MUST_USE modex_status_t mdx_made_up_records(const struct mdx_made_up_job *job, int first,
                                                int count, struct mdx_records *records);
/* These append. */
MDX_MUST_USE modex_status_t mdx_made_up_registration(const struct mdx_made_up_job *job, int host,
                                                     struct mdx_buffer *out);
/* The host's bundle, as an entry of a message between hubs. */
MDX_MUST_USE modex_status_t mdx_made_up_entry(const struct mdx_made_up_job *job, int host,
                                              struct mdx_codec *codec, struct mdx_buffer *out);

#endif
