#include "door/pmix_job.h"

#include "base/error.h"
#include "format/mapping.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A key costs libpmix's server 2 KiB for each rank that has it. In a larger job, the ranks of other
 * hosts get only those that the MPIs read. */
enum { DESCRIBE_IN_FULL_BELOW = 4096 };

struct registration {
    const struct mdx_pmix_server *server;
    const struct mdx_pmix_job *job;
    const struct mdx_layout *layout;
    const struct mdx_description *description;
    struct mdx_pmix_host *hosts;
    uint16_t *node_ranks;
    const char *folder;      /* the job's */
    struct mdx_buffer list;  /* of pmix_info_t */
    struct mdx_buffer owned; /* pointers to what the list borrows */
    bool failed;
};

/* Frees `memory` once the job is registered. Gives NULL, and fails the registration, without it. */
static void *own(struct registration *r, void *memory)
{
    if (memory)
        mdx_write(&r->owned, mdx_span((const void *)&memory, sizeof memory));
    if (memory && !r->owned.failed)
        return memory;
    free(memory);
    r->failed = true;
    return NULL;
}

static void *own_buffer(struct registration *r, struct mdx_buffer *buffer)
{
    r->failed |= buffer->failed;
    return own(r, buffer->data);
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
static pmix_value_t array_of(struct registration *r, pmix_data_type_t type, size_t item_size,
                             struct mdx_buffer *items)
{
    pmix_data_array_t contents = {type, items->size / item_size, own_buffer(r, items)};
    pmix_data_array_t *array = own(r, malloc(sizeof *array));
    if (array)
        *array = contents;
    return (pmix_value_t){.type = PMIX_DATA_ARRAY, .data.darray = array};
}

static void add_sublist(struct registration *r, const char *key, struct mdx_buffer *list)
{
    add(&r->list, key, array_of(r, PMIX_INFO, sizeof(pmix_info_t), list));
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
static void describe_mapping(struct registration *r)
{
    struct mdx_buffer mapping = {0};
    mdx_mapping_offer(&mapping, r->layout->size, host_of, r->layout);
    if (mapping.size > 0)
        add(&r->list, PMIX_ANL_MAP, mdx_pmix_string(own_buffer(r, &mapping)));
    else
        mdx_buffer_free(&mapping);
}

/* As plain lists, since libpmix's packing of names overflows on long ones. */
static void describe_maps(struct registration *r)
{
    const struct mdx_layout *layout = r->layout;
    struct mdx_buffer *ranks = own(r, calloc((size_t)layout->host_count, sizeof *ranks));
    struct mdx_buffer nodes = {0};
    struct mdx_buffer processes = {0};
    if (!ranks)
        return;
    for (int rank = 0; rank < layout->size; rank++) {
        struct mdx_buffer *list = &ranks[mdx_layout_host_of(layout, rank)];
        mdx_printf(list, "%s%d", list->size ? "," : "", rank);
    }
    const char *prefix = mdx_pmix_list_prefix(r->server);
    for (int i = 0; i < layout->host_count; i++) {
        mdx_printf(&nodes, "%s%s", i ? "," : prefix, r->hosts[i].name);
        mdx_printf(&processes, "%s%.*s", i ? ";" : prefix,
                   MDX_SPAN_ARGS(mdx_buffer_span(&ranks[i])));
        r->failed |= ranks[i].failed;
        mdx_buffer_free(&ranks[i]);
    }
    add(&r->list, PMIX_NODE_MAP, mdx_pmix_string(own_buffer(r, &nodes)));
    add(&r->list, PMIX_PROC_MAP, mdx_pmix_string(own_buffer(r, &processes)));
}

/* Some clients ask this of their job, and some of their own rank. */
static void describe_parent(struct registration *r, struct mdx_buffer *list)
{
    pmix_proc_t *parent = r->job->first ? own(r, malloc(sizeof *parent)) : NULL;
    if (!parent)
        return;
    *parent = r->job->parent;
    add(list, PMIX_SPAWNED, mdx_pmix_true());
    add(list, PMIX_PARENT_ID, (pmix_value_t){.type = PMIX_PROC, .data.proc = parent});
}

static void describe_job(struct registration *r)
{
    const struct mdx_description *description = r->description;
    struct mdx_buffer folder = {0};
    struct mdx_buffer sizes = {0};
    struct mdx_buffer leaders = {0};
    add(&r->list, PMIX_JOBID, mdx_pmix_string(r->layout->job_id));
    add_count(&r->list, PMIX_JOB_SIZE, r->layout->size);
    add(&r->list, PMIX_UNIV_SIZE, mdx_pmix_u32(description->universe));
    add(&r->list, PMIX_MAX_PROCS, mdx_pmix_u32(description->universe));
    add(&r->list, PMIX_JOB_NUM_APPS, mdx_pmix_u32(description->application_count));
    add_rank(&r->list, PMIX_NPROC_OFFSET, (uint32_t)r->job->first);
    add_count(&r->list, PMIX_NUM_NODES, r->layout->host_count);
    mdx_description_list(&sizes, description, false);
    mdx_description_list(&leaders, description, true);
    add(&r->list, "OMPI_APP_SIZES", mdx_pmix_string(own_buffer(r, &sizes)));
    add(&r->list, "OMPI_FIRST_RANKS", mdx_pmix_string(own_buffer(r, &leaders)));
    /* Open MPI 4 removes the folder that it is given, so it gets one inside the job's, which has
     * the shared memory of ranks that may still run. */
    mdx_printf(&folder, "%s/%s", r->server->folder, r->layout->job_id);
    if (!folder.failed && r->layout->local_size > 0)
        mkdir((const char *)folder.data, S_IRWXU);
    mdx_printf(&folder, "/tmp");
    const char *path = r->folder = own_buffer(r, &folder);
    if (path && r->layout->local_size > 0)
        mkdir(path, S_IRWXU);
    add(&r->list, PMIX_TMPDIR, mdx_pmix_string(path));
    add(&r->list, PMIX_NSDIR, mdx_pmix_string(path));
    add(&r->list, PMIX_TDIR_RMCLEAN, mdx_pmix_true());
    describe_parent(r, &r->list);
}

/* Each key stands in the job's list too, where older clients look for it. */
static void describe_host(struct registration *r)
{
    const struct mdx_layout *layout = r->layout;
    struct mdx_buffer list = {0};
    struct mdx_buffer peers = {0};
    struct mdx_buffer processes = {0};
    for (int i = 0; i < layout->local_size; i++) {
        pmix_proc_t process = mdx_pmix_job_process(r->job, mdx_layout_local_rank(layout, i));
        mdx_printf(&peers, "%s%u", i ? "," : "", process.rank);
        mdx_write(&processes, mdx_span(&process, sizeof process));
    }
    add(&list, PMIX_HOSTNAME, mdx_pmix_string(r->hosts[layout->here].name));
    add_count(&list, PMIX_NODEID, layout->here);
    size_t name_size = list.size;
    add_count(&list, PMIX_LOCAL_SIZE, layout->local_size);
    add_count(&list, PMIX_NODE_SIZE, layout->local_size);
    add_rank(&list, PMIX_LOCALLDR, (uint32_t)mdx_layout_leader(layout, layout->here));
    add(&list, PMIX_LOCAL_PEERS, mdx_pmix_string(own_buffer(r, &peers)));
    add(&list, PMIX_LOCAL_PROCS, array_of(r, PMIX_PROC, sizeof(pmix_proc_t), &processes));
    uint64_t memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    add(&list, PMIX_AVAIL_PHYS_MEMORY, (pmix_value_t){PMIX_UINT64, .data.uint64 = memory});
    if (r->description->oversubscribed) /* Open MPI asks only whether it is there */
        add(&list, PMIX_NODE_OVERSUBSCRIBED, mdx_pmix_true());
    if (!list.failed)
        mdx_write(&r->list, mdx_span(list.data + name_size, list.size - name_size));
    add_sublist(r, PMIX_NODE_INFO_ARRAY, &list);
}

/* Slurm gives different programs one application number, so the ranks must agree on a fact. */
static struct mdx_proc_info shared_proc_info(const struct registration *r, uint32_t application)
{
    struct mdx_proc_info shared = mdx_proc_info_read(mdx_span(NULL, 0));
    bool first = true;
    for (int i = 0; i < r->layout->local_size; i++) {
        const struct mdx_local_rank *rank = &r->description->ranks[i];
        if (r->description->members[mdx_layout_local_rank(r->layout, i)].application != application)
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

static void describe_application(struct registration *r, uint32_t index)
{
    const struct mdx_application *application = &r->description->applications[index];
    struct mdx_proc_info proc_info = shared_proc_info(r, index);
    struct mdx_buffer list = {0};
    add(&list, PMIX_APPNUM, mdx_pmix_u32(application->number));
    add(&list, PMIX_APP_SIZE, mdx_pmix_u32(application->size));
    add_rank(&list, PMIX_APPLDR, application->leader);
    if (*proc_info.folder)
        add(&list, PMIX_WDIR, mdx_pmix_string(proc_info.folder));
    if (*proc_info.command_line)
        add(&list, PMIX_APP_ARGV, mdx_pmix_string(proc_info.command_line));
    add_sublist(r, PMIX_APP_INFO_ARRAY, &list);
}

/* As with PRRTE, only a bound rank has a locality. */
static void describe_binding(struct registration *r, const char *cpus, struct mdx_buffer *list)
{
    add(list, PMIX_CPUSET, mdx_pmix_string(cpus));
    char *locality = mdx_pmix_locality(r->server, cpus);
    if (locality)
        add(list, PMIX_LOCALITY_STRING, mdx_pmix_string(own(r, locality)));
}

static void describe_local_rank(struct registration *r, int rank, int index,
                                struct mdx_buffer *list)
{
    const struct mdx_proc_info *proc_info = &r->description->ranks[index].proc_info;
    struct mdx_buffer folder = {0};
    mdx_printf(&folder, "%s/%d", r->folder ? r->folder : "", rank);
    const char *path = own_buffer(r, &folder);
    if (!r->failed && mkdir(path, S_IRWXU) == 0)
        add(list, PMIX_PROCDIR, mdx_pmix_string(path));
    add(list, PMIX_HOSTNAME, mdx_pmix_string(r->hosts[r->layout->here].name));
    add_count(list, PMIX_REINCARNATION, 0);
    describe_parent(r, list);
    if (proc_info->bound)
        describe_binding(r, proc_info->cpus, list);
}

static pmix_value_t small_number(uint16_t number)
{
    return (pmix_value_t){PMIX_UINT16, .data.uint16 = number};
}

/* Those of other hosts too: once one rank is described, libpmix derives nothing but host names from
 * the maps. Open MPI needs every rank's node id to reorder a graph. */
static void describe_ranks(struct registration *r)
{
    uint16_t *local_ranks = own(r, calloc((size_t)r->layout->host_count, sizeof *local_ranks));
    for (int rank = 0; local_ranks && rank < r->layout->size; rank++) {
        const struct mdx_member *member = &r->description->members[rank];
        int host = mdx_layout_host_of(r->layout, rank);
        struct mdx_buffer list = {0};
        add_rank(&list, PMIX_RANK, (uint32_t)rank);
        add_count(&list, PMIX_NODEID, host);
        add(&list, PMIX_APPNUM,
            mdx_pmix_u32(r->description->applications[member->application].number));
        uint16_t local_rank = local_ranks[host]++;
        uint16_t node_rank = r->node_ranks[mdx_pmix_job_host(r->job, host)]++;
        if (host == r->layout->here || r->layout->size < DESCRIBE_IN_FULL_BELOW) {
            add_rank(&list, PMIX_GLOBAL_RANK, (uint32_t)(r->job->first + rank));
            add(&list, PMIX_LOCAL_RANK, small_number(local_rank));
            add(&list, PMIX_NODE_RANK, small_number(node_rank));
            add_rank(&list, PMIX_APP_RANK, member->rank_in_application);
        }
        if (host == r->layout->here)
            describe_local_rank(r, rank, mdx_layout_local_index(r->layout, rank), &list);
        add_sublist(r, PMIX_PROC_INFO_ARRAY, &list);
    }
}

static modex_status_t describe_and_register(struct registration *r)
{
    r->hosts = own(r, mdx_pmix_name_hosts(r->layout));
    if (!r->hosts)
        return mdx_no_memory();
    for (int host = 0; r->job->names && host < r->layout->host_count; host++)
        r->hosts[host] = r->job->names[mdx_pmix_job_host(r->job, host)];
    describe_job(r);
    describe_maps(r);
    describe_mapping(r);
    if (r->layout->local_size > 0)
        describe_host(r);
    for (uint32_t index = 0; index < r->description->application_count; index++)
        describe_application(r, index);
    describe_ranks(r);
    if (r->failed || r->list.failed)
        return mdx_no_memory();
    pmix_proc_t job = mdx_pmix_job_process(r->job, 0);
    pmix_status_t status = r->server->lib.server_register_nspace(
        job.nspace, r->layout->local_size, (void *)r->list.data, r->list.size / sizeof(pmix_info_t),
        NULL, NULL);
    return mdx_pmix_check(r->server, status, "PMIx_server_register_nspace");
}

modex_status_t mdx_pmix_job_register(const struct mdx_pmix_server *server,
                                     const struct mdx_pmix_job *job, uint16_t *node_ranks)
{
    struct registration r = {server, job, &job->layout, .description = &job->description};
    r.node_ranks = node_ranks;
    modex_status_t status = describe_and_register(&r);
    void **owned = (void **)(void *)r.owned.data;
    for (size_t i = 0; i < r.owned.size / sizeof *owned; i++)
        free(owned[i]);
    mdx_buffer_free(&r.owned);
    mdx_buffer_free(&r.list);
    return status;
}

modex_status_t mdx_pmix_job_admit(const struct mdx_pmix_server *server,
                                  const struct mdx_pmix_job *job, int rank,
                                  struct mdx_buffer *variables)
{
    pmix_proc_t process = mdx_pmix_job_process(job, rank);
    char **list = NULL;
    modex_status_t status = mdx_pmix_check(
        server,
        server->lib.server_register_client(&process, geteuid(), getegid(), NULL, NULL, NULL),
        "PMIx_server_register_client");
    if (status == MODEX_OK)
        status = mdx_pmix_check(server, server->lib.server_setup_fork(&process, &list),
                                "PMIx_server_setup_fork");
    for (char **at = list; at && *at; at++) {
        mdx_write_string(variables, mdx_text(*at));
        free(*at);
    }
    free(list);
    return status == MODEX_OK ? mdx_buffer_status(variables) : status;
}
