/* What PMIx's clients are told of a job, by the door through libpmix's server and by the shim.
 * A fact that we do not have is left out. */
#ifndef MDX_DOOR_PMIX_JOB_FACTS_H
#define MDX_DOOR_PMIX_JOB_FACTS_H

#include "door/description.h"
#include "door/job_layout.h"
#include "door/pmix_job_hosts.h"
#include "launcher/libpmix.h"

#include <sys/queue.h>

struct mdx_pmix_job {
    struct mdx_layout layout;
    struct mdx_description description;
    /* All zero for the first job: */
    int first; /* process */
    struct mdx_job_layout memory;
    const struct mdx_pmix_host *names; /* of the first job's hosts */
    pmix_proc_t parent;
    LIST_ENTRY(mdx_pmix_job) link;
};

pmix_proc_t mdx_pmix_job_process(const struct mdx_pmix_job *job, int rank);
/* The first job's number for a host of this one. */
int mdx_pmix_job_host(const struct mdx_pmix_job *job, int host);

/* The makings of lists of pmix_info_t. */
struct mdx_pmix_facts {
    /* Set by the caller: */
    const struct mdx_pmix_job *job;
    const struct mdx_pmix_host *hosts; /* the job's */

    struct mdx_buffer owned; /* pointers to what the lists borrow */
    bool failed;             /* for want of memory */
};

/* What the job's description does not have of a rank. */
struct mdx_pmix_place {
    uint16_t local_rank, node_rank;
    bool is_brief;                 /* only what the MPIs read of another host's rank is wanted */
    const char *folder, *locality; /* of a rank of this host; each may be NULL */
};

/* Each of these appends to `list`. The job's `folder` may be NULL. */
void mdx_pmix_describe_job(struct mdx_pmix_facts *facts, const char *folder,
                           struct mdx_buffer *list);
/* Those of the job that name every rank. `prefix` goes in front of a plain list. */
void mdx_pmix_describe_maps(struct mdx_pmix_facts *facts, const char *prefix,
                            struct mdx_buffer *list);
/* A host's name and number. */
void mdx_pmix_name_host(const struct mdx_pmix_facts *facts, int host, struct mdx_buffer *list);
void mdx_pmix_describe_this_host(struct mdx_pmix_facts *facts, struct mdx_buffer *list);
void mdx_pmix_describe_application(const struct mdx_pmix_facts *facts, uint32_t index,
                                   struct mdx_buffer *list);
void mdx_pmix_describe_rank(struct mdx_pmix_facts *facts, int rank, struct mdx_pmix_place place,
                            struct mdx_buffer *list);
/* Appends `sublist` as one fact, and takes it. */
void mdx_pmix_add_sublist(struct mdx_pmix_facts *facts, const char *key, struct mdx_buffer *sublist,
                          struct mdx_buffer *list);

/* Frees `memory` with the facts. Gives NULL, and fails them, without it. */
void *mdx_pmix_facts_own(struct mdx_pmix_facts *facts, void *memory);
void mdx_pmix_facts_free(struct mdx_pmix_facts *facts);

#endif
