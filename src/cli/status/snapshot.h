/* The state of one job, put together from its hosts' reports. No I/O. */
#ifndef MDX_CLI_STATUS_SNAPSHOT_H
#define MDX_CLI_STATUS_SNAPSHOT_H

#include "format/layout.h"
#include "format/status.h"

/* Of a rank whose host has sent no report. */
enum { MDX_ACTIVITY_UNKNOWN = MDX_ACTIVITIES };

struct mdx_seen_host {
    struct mdx_buffer bytes; /* empty without a report */
    struct mdx_host_report report;
};

struct mdx_seen_rank {
    struct mdx_fact fact;
    int host;
};

enum mdx_presence { MDX_NO_MEMBER, MDX_MISSING, MDX_PRESENT };

struct mdx_seen_round {
    struct mdx_fact fact; /* with the longest wait of any host */
    int first_host;       /* whose report has given the members */
    uint8_t *presence;    /* for each of the snapshot's ranks */
};

/* Set `layout`, which stays all zero for a job that is still joining, and zero the rest. */
struct mdx_snapshot {
    struct mdx_layout layout;
    struct mdx_seen_host *hosts;
    int host_count, reported;
    const struct mdx_host_report *own; /* of the hub that was asked */

    /* Once it is finished: */
    struct mdx_seen_rank *ranks; /* ascending by job and rank */
    struct mdx_seen_round *rounds;
    uint8_t *is_lost; /* for each rank: the job goes on without it */
    size_t rank_count, round_count;
};

/* The first report must be that of the hub that was asked. */
MDX_MUST_USE modex_status_t mdx_snapshot_add(struct mdx_snapshot *snapshot, struct mdx_span bytes);
/* Whether another report can come. */
bool mdx_snapshot_expects_more(const struct mdx_snapshot *snapshot);
/* After at least one report. */
MDX_MUST_USE modex_status_t mdx_snapshot_finish(struct mdx_snapshot *snapshot);
struct mdx_span mdx_snapshot_host_name(const struct mdx_snapshot *snapshot, int host);
void mdx_snapshot_free(struct mdx_snapshot *snapshot);

#endif
