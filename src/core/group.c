#include "core/group.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

struct mdx_job *mdx_job_of(const struct mdx_core *core, int process)
{
    struct mdx_job *job;
    TAILQ_FOREACH (job, &core->jobs, next)
        if (process >= job->first && process - job->first < job->size)
            return job;
    return NULL;
}

int mdx_host_of_process(const struct mdx_core *core, int process)
{
    const struct mdx_job *job = mdx_job_of(core, process);
    return job ? job->hosts[process - job->first] : -1;
}

int mdx_spawned_appnum(const struct mdx_job *job, int rank)
{
    struct mdx_span rest = job->spawned->request.programs;
    int appnum = 0;
    for (struct mdx_spawn_program program;
         mdx_spawn_next_program(&rest, &program) && (rank -= (int)program.size) >= 0;)
        appnum++;
    return appnum;
}

struct mdx_phrase mdx_name_rank(uint32_t job, int rank, const char *host)
{
    struct mdx_phrase phrase;
    if (job)
        snprintf(phrase.text, sizeof phrase.text, "rank %d of spawned job %u on %s", rank, job,
                 host ? host : "?");
    else
        snprintf(phrase.text, sizeof phrase.text, "rank %d on %s", rank, host ? host : "?");
    return phrase;
}

struct mdx_phrase mdx_name_process(const struct mdx_core *core, int process)
{
    const struct mdx_job *job = mdx_job_of(core, process);
    return mdx_name_rank(job && job->spawned ? job->spawned->number : 0,
                         process - (job ? job->first : 0),
                         mdx_core_host_name(core, mdx_host_of_process(core, process)));
}

static int compare_process(const void *process, const void *rank)
{
    return *(const int *)process - ((const struct mdx_rank *)rank)->process;
}

struct mdx_rank *mdx_local_rank(const struct mdx_core *core, int process)
{
    const struct mdx_job *job = mdx_job_of(core, process);
    if (!job || !job->ranks)
        return NULL;
    return bsearch(&process, job->ranks, (size_t)job->local_size, sizeof *job->ranks,
                   compare_process);
}

int mdx_group_local_index(const struct mdx_group *group, int process)
{
    if (group->members.size == 0)
        return mdx_layout_local_index(&group->layout, process);
    for (int index = 0; index < group->layout.local_size; index++)
        if (group->local[index]->process == process)
            return index;
    return -1;
}

struct mdx_group *mdx_group_find(const struct mdx_core *core, uint64_t id)
{
    const struct mdx_entry *entry = mdx_dict_find(&core->groups, mdx_span(&id, sizeof id));
    void *group = NULL;
    if (entry)
        memcpy(&group, entry->value.data, sizeof group);
    return group;
}

static modex_status_t find_or_add(struct mdx_core *core, uint64_t id, struct mdx_group **group)
{
    *group = mdx_group_find(core, id);
    if (*group)
        return MODEX_OK;
    *group = calloc(1, sizeof **group);
    if (!*group)
        return mdx_no_memory();
    (*group)->id = id;
    struct mdx_entry entry = {mdx_span(&id, sizeof id), .value = mdx_span(group, sizeof(void *))};
    modex_status_t status = mdx_dict_set(&core->groups, entry);
    if (status != MODEX_OK)
        free(*group);
    return status;
}

/* A job's world goes by its first process, so the top bit is free to mark a subset. */
uint64_t mdx_group_id(struct mdx_span members, struct mdx_span name)
{
    return XXH3_64bits_withSeed(members.data, members.size, XXH3_64bits(name.data, name.size)) |
           UINT64_C(1) << 63;
}

void mdx_group_rest(struct mdx_group *group)
{
    mdx_buffer_free(&group->layout_bytes);
    mdx_buffer_free(&group->members);
    mdx_buffer_free(&group->hosts);
    free(group->local);
    group->local = NULL;
    group->layout = (struct mdx_layout){0};
}

static modex_status_t find_local_members(const struct mdx_core *core, struct mdx_group *group)
{
    group->local = calloc((size_t)group->layout.local_size, sizeof(void *));
    if (!group->local)
        return mdx_no_memory();
    for (int index = 0; index < group->layout.local_size; index++)
        group->local[index] = mdx_local_rank(
            core, mdx_group_process(group, mdx_layout_local_rank(&group->layout, index)));
    return MODEX_OK;
}

static int compare_ints(const void *left, const void *right)
{
    return *(const int *)left - *(const int *)right;
}

/* `scratch` has room for every member, and is left with their hosts. */
static modex_status_t place_members(const struct mdx_core *core, struct mdx_group *group,
                                    int *scratch, int size)
{
    for (int member = 0; member < size; member++) {
        scratch[member] = mdx_group_process(group, member);
        if (mdx_host_of_process(core, scratch[member]) < 0)
            return mdx_fail(MODEX_INVALID, "there is no rank %d in the job", scratch[member]);
    }
    qsort(scratch, (size_t)size, sizeof *scratch, compare_ints);
    group->newest = scratch[size - 1];
    for (int member = 1; member < size; member++)
        if (scratch[member] == scratch[member - 1])
            return mdx_fail(MODEX_INVALID, "rank %d is in the subset twice", scratch[member]);
    for (int member = 0; member < size; member++)
        scratch[member] = mdx_host_of_process(core, mdx_group_process(group, member));
    return MODEX_OK;
}

/* From the group's members. */
static modex_status_t lay_out(const struct mdx_core *core, struct mdx_group *group)
{
    size_t size = group->members.size / sizeof(int);
    int *hosts = calloc(size, sizeof *hosts);
    modex_status_t status = hosts && !group->members.failed
                                ? place_members(core, group, hosts, (int)size)
                                : mdx_no_memory();
    if (status == MODEX_OK) {
        struct mdx_layout whole = core->layout;
        whole.job_id = mdx_job_of(core, mdx_group_process(group, 0))->id;
        status =
            mdx_layout_write_group(&group->layout_bytes, &whole, hosts, (int)size, &group->hosts);
    }
    free(hosts);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_buffer_span(&group->layout_bytes), &group->layout);
    if (status == MODEX_OK)
        status = find_local_members(core, group);
    if (status != MODEX_OK)
        mdx_group_rest(group);
    return status;
}

modex_status_t mdx_group_describe(struct mdx_core *core, uint64_t id, struct mdx_span members,
                                  struct mdx_group **group)
{
    modex_status_t status = find_or_add(core, id, group);
    if (status != MODEX_OK || (*group)->local)
        return status;
    if (members.size == 0 || members.size % sizeof(int) != 0 ||
        members.size > MDX_RANKS_MAX * sizeof(int))
        return mdx_fail(MODEX_INVALID, "a subset has 1 to %d ranks", MDX_RANKS_MAX);
    mdx_write(&(*group)->members, members);
    return lay_out(core, *group);
}

static modex_status_t add_local_ranks(struct mdx_core *core, struct mdx_job *job)
{
    int count = 0;
    for (int rank = 0; rank < job->size; rank++)
        count += job->hosts[rank] == core->layout.here;
    if (count > 0 && !(job->ranks = calloc((size_t)count, sizeof *job->ranks)))
        return mdx_no_memory();
    for (int rank = 0; job->local_size < count; rank++)
        if (job->hosts[rank] == core->layout.here) {
            struct mdx_rank *local = &job->ranks[job->local_size++];
            *local = (struct mdx_rank){.job = job, .process = job->first + rank};
            TAILQ_INSERT_TAIL(&core->ranks, local, next);
        }
    core->rank_count += count;
    return MODEX_OK;
}

modex_status_t mdx_job_add(struct mdx_core *core, int first, int size, const int *hosts)
{
    struct mdx_job *job = malloc(sizeof *job);
    if (!job)
        return mdx_no_memory();
    *job = (struct mdx_job){.first = first, .size = size, .hosts = hosts};
    const char *id = core->layout.job_id;
    if (first == 0)
        snprintf(job->id, sizeof job->id, "%s", id);
    else
        snprintf(job->id, sizeof job->id, "%016" PRIx64,
                 (uint64_t)XXH3_64bits_withSeed(id, strlen(id), (uint64_t)first));
    TAILQ_INSERT_TAIL(&core->jobs, job, next);
    modex_status_t status = add_local_ranks(core, job);
    if (status == MODEX_OK && job->ranks)
        status = find_or_add(core, (uint64_t)first, &job->world);
    if (status != MODEX_OK || !job->ranks)
        return status;
    if (first == 0) {
        job->world->layout = core->layout;
        return find_local_members(core, job->world);
    }
    for (int rank = 0; rank < size; rank++)
        mdx_write32(&job->world->members, (uint32_t)(first + rank));
    return lay_out(core, job->world);
}

static struct mdx_group *group_in(const struct mdx_entry *entry)
{
    void *group;
    memcpy(&group, entry->value.data, sizeof group);
    return group;
}

static bool is_of(const struct mdx_job *job, int process)
{
    return process >= job->first && process - job->first < job->size;
}

static bool has_process_of(const struct mdx_group *group, const struct mdx_job *job)
{
    for (size_t member = 0; member < group->members.size / sizeof(int); member++)
        if (is_of(job, mdx_group_process(group, (int)member)))
            return true;
    return false;
}

struct sweep {
    const struct mdx_job *job;
    struct mdx_buffer ids; /* of groups to free */
};

static void rest_group(const struct mdx_entry *entry, void *sweep)
{
    if (has_process_of(group_in(entry), ((const struct sweep *)sweep)->job))
        mdx_group_rest(group_in(entry));
}

bool mdx_job_rest(struct mdx_core *core, const struct mdx_job *job)
{
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next)
        if (has_process_of(round->group, job))
            return false;
    mdx_dict_visit(&core->groups, rest_group, &(struct sweep){.job = job});
    return true;
}

static void free_group(struct mdx_group *group)
{
    mdx_group_rest(group);
    free(group);
}

static void list_group(const struct mdx_entry *entry, void *context)
{
    struct sweep *sweep = context;
    const struct mdx_group *group = group_in(entry);
    if (group == sweep->job->world || is_of(sweep->job, group->newest))
        mdx_write64(&sweep->ids, group->id);
}

static void free_job(struct mdx_job *job)
{
    free(job->spawned);
    free(job->ranks);
    free(job);
}

void mdx_job_remove(struct mdx_core *core, struct mdx_job *job)
{
    if (!job)
        return;
    struct sweep sweep = {.job = job};
    mdx_dict_visit(&core->groups, list_group, &sweep);
    struct mdx_span ids = mdx_buffer_span(&sweep.ids);
    for (uint64_t id; mdx_read64(&ids, &id);) {
        free_group(mdx_group_find(core, id));
        mdx_dict_remove(&core->groups, mdx_span(&id, sizeof id));
    }
    mdx_buffer_free(&sweep.ids);
    for (int index = 0; index < job->local_size; index++)
        TAILQ_REMOVE(&core->ranks, &job->ranks[index], next);
    core->rank_count -= job->local_size;
    core->ended -= job->ended;
    TAILQ_REMOVE(&core->jobs, job, next);
    free_job(job);
}

static void free_entry(const struct mdx_entry *entry, void *unused)
{
    (void)unused;
    free_group(group_in(entry));
}

void mdx_groups_clear(struct mdx_core *core)
{
    mdx_dict_visit(&core->groups, free_entry, NULL);
    mdx_dict_clear(&core->groups);
    for (struct mdx_job *job = TAILQ_FIRST(&core->jobs), *later; job; job = later) {
        later = TAILQ_NEXT(job, next);
        free_job(job);
    }
}
