/* What one hub tells `modex status` about its host: a head, then a list of facts. Every number in
 * this file is on the wire; protocol/status.md specifies them. */
#ifndef MDX_FORMAT_STATUS_H
#define MDX_FORMAT_STATUS_H

#include "base/buffer.h"

enum mdx_host_stage {
    MDX_HOST_JOINING,
    MDX_HOST_SERVING,
    MDX_HOST_FAILED,
    MDX_HOST_STAGES,
};

enum mdx_fact_type {
    MDX_FACT_RANK = 1,
    MDX_FACT_ROUND,
    MDX_FACT_MEMBERS,
    MDX_FACT_ARRIVED,
    MDX_FACT_LINK,
    MDX_FACT_LOST,
};

enum mdx_activity {
    MDX_NOT_CONNECTED,
    MDX_IS_JOINING,
    MDX_IS_CONNECTED,
    MDX_IS_WAITING, /* in a round */
    MDX_HAS_FINALIZED,
    MDX_HAS_HUNG_UP,
    MDX_HAS_ENDED, /* nobody has told how */
    MDX_HAS_EXITED,
    MDX_WAS_KILLED,
    MDX_ACTIVITIES,
};

enum mdx_link_kind { MDX_TO_PARENT, MDX_TO_CHILD, MDX_DIRECT_LINK, MDX_LINK_KINDS };

enum { MDX_FACT_WORDS = 6 };

/* `job` is 0, or the number of a spawned job. */
struct mdx_fact {
    uint32_t type;
    union {
        uint32_t words[MDX_FACT_WORDS];
        struct {
            uint32_t job, rank, pid, activity;
            uint32_t code; /* the exit status or the signal */
            uint32_t is_stopped;
        } rank;
        struct {
            uint32_t group[2], sequence, kind, door, waited_ms;
        } round;
        /* Members of the last round, those of this host that are in it, or lost ranks. */
        struct {
            uint32_t job, first, count, step;
        } ranks;
        struct {
            uint32_t host, kind, state, silent_ms;
        } link;
    };
};

struct mdx_host_report {
    uint32_t host, stage, transport, job_size, hub_pid;
    struct mdx_span name;
    struct mdx_span note; /* the job's fault, or who has yet to join */
    struct mdx_span facts;
};

/* The facts may be left empty, and appended one by one. */
void mdx_host_report_write(struct mdx_buffer *out, const struct mdx_host_report *report);
void mdx_fact_write(struct mdx_buffer *out, const struct mdx_fact *fact);
/* Checks every fact too. The report borrows from `in`. */
MDX_MUST_USE bool mdx_host_report_read(struct mdx_span in, struct mdx_host_report *report);
/* False at the end. */
MDX_MUST_USE bool mdx_fact_read(struct mdx_span *facts, struct mdx_fact *fact);

#endif
