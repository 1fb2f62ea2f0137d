#include "door/pmix_job_facts.h"

#include "format/mapping.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

void *mdx_pmix_facts_own(struct mdx_pmix_facts *facts, void *memory)
{
    if (memory)
        mdx_write(&facts->owned, mdx_span((const void *)&memory, sizeof memory));
    if (memory && !facts->owned.failed)
        return memory;
    free(memory);
    facts->failed = true;
    return NULL;
}

void mdx_pmix_facts_free(struct mdx_pmix_facts *facts)
{
    void **owned = (void **)(void *)facts->owned.data;
    for (size_t i = 0; i < facts->owned.size / sizeof *owned; i++)
        free(owned[i]);
    mdx_buffer_free(&facts->owned);
}

static void *own_buffer(struct mdx_pmix_facts *facts, struct mdx_buffer *buffer)
{
    facts->failed |= buffer->failed;
    return mdx_pmix_facts_own(facts, buffer->data);
}

static void add(struct mdx_buffer *list, const char *key, pmix_value_t value)
{
    pmix_info_t fact = mdx_pmix_info(key, value);
    mdx_write(list, mdx_span(&fact, sizeof fact));
}

static void add_count(struct mdx_buffer *list, const char *key, int count)
{
    add(list, key, mdx_pmix_u32((uint32_t)count));
}

static void add_rank(struct mdx_buffer *list, const char *key, uint32_t rank)
{
    add(list, key, (pmix_value_t){.type = PMIX_PROC_RANK, .data.rank = rank});
}

/* Takes `items`. */
static pmix_value_t array_of(struct mdx_pmix_facts *facts, pmix_data_type_t type, size_t item_size,
                             struct mdx_buffer *items)
{
    pmix_data_array_t contents = {type, items->size / item_size, own_buffer(facts, items)};
    pmix_data_array_t *array = mdx_pmix_facts_own(facts, malloc(sizeof *array));
    if (array)
        *array = contents;
    return (pmix_value_t){.type = PMIX_DATA_ARRAY, .data.darray = array};
}

void mdx_pmix_add_sublist(struct mdx_pmix_facts *facts, const char *key, struct mdx_buffer *sublist,
                          struct mdx_buffer *list)
{
    add(list, key, array_of(facts, PMIX_INFO, sizeof(pmix_info_t), sublist));
}

pmix_proc_t mdx_pmix_job_process(const struct mdx_pmix_job *job, int rank)
{
    pmix_proc_t process = {.rank = (pmix_rank_t)rank};
    snprintf(process.nspace, sizeof process.nspace, "%s", job->description.name);
    return process;
}

int mdx_pmix_job_host(const struct mdx_pmix_job *job, int host)
{
    return job->first ? ((const int *)(const void *)job->memory.hosts.data)[host] : host;
}

static int host_of(const void *layout, int rank)
{
    return mdx_layout_host_of(layout, rank);
}

/* Without it, each rank of an MPICH on PMIx asks for the ranks of each host. */
static void describe_mapping(struct mdx_pmix_facts *facts, struct mdx_buffer *list)
{
    struct mdx_buffer mapping = {0};
    mdx_mapping_offer(&mapping, facts->job->layout.size, host_of, &facts->job->layout);
    if (mapping.size > 0)
        add(list, PMIX_ANL_MAP, mdx_pmix_string(own_buffer(facts, &mapping)));
    else
        mdx_buffer_free(&mapping);
}

/* As plain lists, since libpmix's packing of names overflows on long ones. */
void mdx_pmix_describe_maps(struct mdx_pmix_facts *facts, const char *prefix,
                            struct mdx_buffer *list)
{
    const struct mdx_layout *layout = &facts->job->layout;
    struct mdx_buffer *ranks =
        mdx_pmix_facts_own(facts, calloc((size_t)layout->host_count, sizeof *ranks));
    struct mdx_buffer nodes = {0};
    struct mdx_buffer processes = {0};
    if (!ranks)
        return;
    for (int rank = 0; rank < layout->size; rank++) {
        struct mdx_buffer *own = &ranks[mdx_layout_host_of(layout, rank)];
        mdx_printf(own, "%s%d", own->size ? "," : "", rank);
    }
    for (int i = 0; i < layout->host_count; i++) {
        mdx_printf(&nodes, "%s%s", i ? "," : prefix, facts->hosts[i].name);
        mdx_printf(&processes, "%s%.*s", i ? ";" : prefix,
                   MDX_SPAN_ARGS(mdx_buffer_span(&ranks[i])));
        facts->failed |= ranks[i].failed;
        mdx_buffer_free(&ranks[i]);
    }
    add(list, PMIX_NODE_MAP, mdx_pmix_string(own_buffer(facts, &nodes)));
    add(list, PMIX_PROC_MAP, mdx_pmix_string(own_buffer(facts, &processes)));
    describe_mapping(facts, list);
}

/* Some clients ask this of their job, and some of their own rank. */
static void describe_parent(struct mdx_pmix_facts *facts, struct mdx_buffer *list)
{
    pmix_proc_t *parent =
        *facts->job->parent.nspace ? mdx_pmix_facts_own(facts, malloc(sizeof *parent)) : NULL;
    if (!parent)
        return;
    *parent = facts->job->parent;
    add(list, PMIX_SPAWNED, mdx_pmix_true());
    add(list, PMIX_PARENT_ID, (pmix_value_t){.type = PMIX_PROC, .data.proc = parent});
}

void mdx_pmix_describe_job(struct mdx_pmix_facts *facts, const char *folder,
                           struct mdx_buffer *list)
{
    const struct mdx_description *description = &facts->job->description;
    struct mdx_buffer sizes = {0};
    struct mdx_buffer leaders = {0};
    add(list, PMIX_JOBID, mdx_pmix_string(facts->job->layout.job_id));
    add_count(list, PMIX_JOB_SIZE, facts->job->layout.size);
    add(list, PMIX_UNIV_SIZE, mdx_pmix_u32(description->universe));
    add(list, PMIX_MAX_PROCS, mdx_pmix_u32(description->universe));
    add(list, PMIX_JOB_NUM_APPS, mdx_pmix_u32(description->application_count));
    add_rank(list, PMIX_NPROC_OFFSET, (uint32_t)facts->job->first);
    add_count(list, PMIX_NUM_NODES, facts->job->layout.host_count);
    mdx_description_list(&sizes, description, false);
    mdx_description_list(&leaders, description, true);
    add(list, "OMPI_APP_SIZES", mdx_pmix_string(own_buffer(facts, &sizes)));
    add(list, "OMPI_FIRST_RANKS", mdx_pmix_string(own_buffer(facts, &leaders)));
    if (folder) {
        add(list, PMIX_TMPDIR, mdx_pmix_string(folder));
        add(list, PMIX_NSDIR, mdx_pmix_string(folder));
        add(list, PMIX_TDIR_RMCLEAN, mdx_pmix_true());
    }
    describe_parent(facts, list);
}

void mdx_pmix_name_host(const struct mdx_pmix_facts *facts, int host, struct mdx_buffer *list)
{
    add(list, PMIX_HOSTNAME, mdx_pmix_string(facts->hosts[host].name));
    add_count(list, PMIX_NODEID, host);
}

void mdx_pmix_describe_this_host(struct mdx_pmix_facts *facts, struct mdx_buffer *list)
{
    const struct mdx_layout *layout = &facts->job->layout;
    struct mdx_buffer peers = {0};
    struct mdx_buffer processes = {0};
    for (int i = 0; i < layout->local_size; i++) {
        pmix_proc_t process = mdx_pmix_job_process(facts->job, mdx_layout_local_rank(layout, i));
        mdx_printf(&peers, "%s%u", i ? "," : "", process.rank);
        mdx_write(&processes, mdx_span(&process, sizeof process));
    }
    add_count(list, PMIX_LOCAL_SIZE, layout->local_size);
    add_count(list, PMIX_NODE_SIZE, layout->local_size);
    add_rank(list, PMIX_LOCALLDR, (uint32_t)mdx_layout_leader(layout, layout->here));
    add(list, PMIX_LOCAL_PEERS, mdx_pmix_string(own_buffer(facts, &peers)));
    add(list, PMIX_LOCAL_PROCS, array_of(facts, PMIX_PROC, sizeof(pmix_proc_t), &processes));
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    add(list, PMIX_AVAIL_PHYS_MEMORY, (pmix_value_t){PMIX_UINT64, .data.uint64 = memory});
    if (facts->job->description.oversubscribed) /* Open MPI asks only whether it is there */
        add(list, PMIX_NODE_OVERSUBSCRIBED, mdx_pmix_true());
}

/* Slurm gives different programs one application number, so the ranks must agree on a fact. */
static struct mdx_proc_info shared_proc_info(const struct mdx_pmix_facts *facts,
                                             uint32_t application)
{
    struct mdx_proc_info shared = mdx_proc_info_read(mdx_span(NULL, 0));
    bool first = true;
    for (int i = 0; i < facts->job->layout.local_size; i++) {
        const struct mdx_local_rank *rank = &facts->job->description.ranks[i];
        if (facts->job->description.members[mdx_layout_local_rank(&facts->job->layout, i)]
                .application != application)
            continue;
        if (first)
            shared = rank->proc_info;
        first = false;
        if (strcmp(shared.folder, rank->proc_info.folder) != 0)
            shared.folder = "";
        if (strcmp(shared.command_line, rank->proc_info.command_line) != 0)
            shared.command_line = "";
    }
    return shared;
}

void mdx_pmix_describe_application(const struct mdx_pmix_facts *facts, uint32_t index,
                                   struct mdx_buffer *list)
{
    const struct mdx_application *application = &facts->job->description.applications[index];
    struct mdx_proc_info proc_info = shared_proc_info(facts, index);
    add(list, PMIX_APPNUM, mdx_pmix_u32(application->number));
    add(list, PMIX_APP_SIZE, mdx_pmix_u32(application->size));
    add_rank(list, PMIX_APPLDR, application->leader);
    if (*proc_info.folder)
        add(list, PMIX_WDIR, mdx_pmix_string(proc_info.folder));
    if (*proc_info.command_line)
        add(list, PMIX_APP_ARGV, mdx_pmix_string(proc_info.command_line));
}

static void describe_local_rank(struct mdx_pmix_facts *facts, int rank, struct mdx_pmix_place place,
                                struct mdx_buffer *list)
{
    int index = mdx_layout_local_index(&facts->job->layout, rank);
    const struct mdx_proc_info *proc_info = &facts->job->description.ranks[index].proc_info;
    if (place.folder)
        add(list, PMIX_PROCDIR, mdx_pmix_string(place.folder));
    add(list, PMIX_HOSTNAME, mdx_pmix_string(facts->hosts[facts->job->layout.here].name));
    add_count(list, PMIX_REINCARNATION, 0);
    describe_parent(facts, list);
    /* As with PRRTE, only a bound rank has a locality. */
    if (proc_info->bound)
        add(list, PMIX_CPUSET, mdx_pmix_string(proc_info->cpus));
    if (proc_info->bound && place.locality)
        add(list, PMIX_LOCALITY_STRING, mdx_pmix_string(place.locality));
}

static pmix_value_t small_number(uint16_t number)
{
    return (pmix_value_t){PMIX_UINT16, .data.uint16 = number};
}

/* Open MPI needs every rank's node id to reorder a graph. */
void mdx_pmix_describe_rank(struct mdx_pmix_facts *facts, int rank, struct mdx_pmix_place place,
                            struct mdx_buffer *list)
{
    const struct mdx_description *description = &facts->job->description;
    const struct mdx_member *member = &description->members[rank];
    int host = mdx_layout_host_of(&facts->job->layout, rank);
    add_rank(list, PMIX_RANK, (uint32_t)rank);
    add_count(list, PMIX_NODEID, host);
    add(list, PMIX_APPNUM, mdx_pmix_u32(description->applications[member->application].number));
    if (!place.is_brief) {
        add_rank(list, PMIX_GLOBAL_RANK, (uint32_t)(facts->job->first + rank));
        add(list, PMIX_LOCAL_RANK, small_number(place.local_rank));
        add(list, PMIX_NODE_RANK, small_number(place.node_rank));
        add_rank(list, PMIX_APP_RANK, member->rank_in_application);
    }
    if (host == facts->job->layout.here)
        describe_local_rank(facts, rank, place, list);
}
