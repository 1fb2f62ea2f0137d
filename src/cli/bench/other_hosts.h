/* A made-up job as its first host sees it: an uplink that holds every other host's parcel, as a
 * PMI launcher does after the barrier. */
#ifndef MDX_CLI_BENCH_OTHER_HOSTS_H
#define MDX_CLI_BENCH_OTHER_HOSTS_H

#include "cli/made_up.h"
#include "format/record.h"
#include "launcher/uplink.h"

struct mdx_made_up_job {
    int ranks, per_host;
    struct mdx_made_up cards;
};

static inline int mdx_made_up_hosts(const struct mdx_made_up_job *job)
{
    return (job->ranks + job->per_host - 1) / job->per_host;
}

/* The allgather's records of the ranks from `first` to before `end`. */
MDX_MUST_USE modex_status_t mdx_made_up_records(const struct mdx_made_up_job *job, int first,
                                                int end, struct mdx_records *records);
MDX_MUST_USE modex_status_t mdx_made_up_layout(const struct mdx_made_up_job *job,
                                               const char *job_id, struct mdx_buffer *layout);
/* Good for one round. Close the uplink after a failure too. */
MDX_MUST_USE modex_status_t mdx_other_hosts_open(const struct mdx_made_up_job *job,
                                                 struct mdx_uplink *uplink);

#endif
