/* Jobs and groups: which process is where, and which are a group's members. */
#ifndef MDX_CORE_GROUP_H
#define MDX_CORE_GROUP_H

#include "core/state.h"

/* Adds the job of `size` ranks that begins at the process `first`. It borrows `hosts`. */
MDX_MUST_USE modex_status_t mdx_job_add(struct mdx_core *core, int first, int size,
                                        const int *hosts);
/* Frees the layouts of the groups that have a process of the job. False, and frees none, while one
 * of them has a round open. */
bool mdx_job_rest(struct mdx_core *core, const struct mdx_job *job);
/* With the groups that cannot be used again. Takes NULL too. */
void mdx_job_remove(struct mdx_core *core, struct mdx_job *job);
void mdx_groups_clear(struct mdx_core *core);
/* NULL for a process that does not exist. */
struct mdx_job *mdx_job_of(const struct mdx_core *core, int process);
int mdx_spawned_appnum(const struct mdx_job *job, int rank);
/* For messages: "rank 3 on n1", or "rank 0 of spawned job 2 on n1". */
struct mdx_phrase mdx_name_rank(uint32_t job, int rank, const char *host);
struct mdx_phrase mdx_name_process(const struct mdx_core *core, int process);

/* -1 for a process that does not exist. */
int mdx_host_of_process(const struct mdx_core *core, int process);
/* NULL for a process of another host. */
struct mdx_rank *mdx_local_rank(const struct mdx_core *core, int process);

/* NULL if it has never been described on this host. */
struct mdx_group *mdx_group_find(const struct mdx_core *core, uint64_t id);
/* Groups with equal members, in the same order, and equal names are the same group. */
uint64_t mdx_group_id(struct mdx_span members, struct mdx_span name);
/* `members` are processes as u32; some must be on this host. They are read only if needed. */
MDX_MUST_USE modex_status_t mdx_group_describe(struct mdx_core *core, uint64_t id,
                                               struct mdx_span members, struct mdx_group **group);
/* Gives back the memory of a subset that is not in use. */
void mdx_group_rest(struct mdx_group *group);

static inline bool mdx_group_is_subset(const struct mdx_group *group)
{
    return group->id >> 63;
}

static inline int mdx_group_process(const struct mdx_group *group, int member)
{
    return group->members.size ? ((const int *)(const void *)group->members.data)[member] : member;
}

/* The job's number for a host of the group. */
static inline int mdx_group_host(const struct mdx_group *group, int host)
{
    return group->hosts.size ? ((const int *)(const void *)group->hosts.data)[host] : host;
}

static inline bool mdx_group_spans_job(const struct mdx_core *core, const struct mdx_group *group)
{
    return group->layout.host_count == core->layout.host_count;
}

/* A shrink has a group of its own with the same members. A rank may have seen a death by itself,
 * and shrink while others are still in the round that the loss is about to fail. */
static inline uint64_t mdx_shrink_group_id(uint64_t group)
{
    return mdx_group_id(mdx_span(&group, sizeof group), mdx_text("shrink"));
}

/* -1 unless the process is a member on this host. */
int mdx_group_local_index(const struct mdx_group *group, int process);

#endif
