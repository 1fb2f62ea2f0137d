#include "door/pmix_job.h"

#include "base/dict.h"
#include "base/error.h"
#include "base/identity.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SHARE_TOPOLOGY_FROM = 8, RANK_FACTS = 6 };

struct host {
    /* libpmix tells hosts apart by name alone, and parses digits and punctuation in names. */
    char name[HOST_NAME_MAX + 16];
    struct mdx_buffer ranks; /* "0,2,4" */
};

struct description {
    struct host *hosts;
    struct mdx_buffer host_names, host_ranks, facts;
    char *node_map, *process_map;
    pmix_info_t (*rank_facts)[RANK_FACTS];
    pmix_data_array_t *rank_arrays;
    char ranks_folder[PATH_MAX];
};

static modex_status_t checked(const struct mdx_pmix_job *job, pmix_status_t status,
                              const char *call)
{
    if (status == PMIX_SUCCESS || status == PMIX_OPERATION_SUCCEEDED)
        return MODEX_OK;
    return mdx_fail(MODEX_SYSTEM, "%s failed in %s: %s", call, job->lib.path,
                    job->lib.Error_string(status));
}

/* Containers of one machine share its name, and are hosts of their own to us. */
static modex_status_t name_hosts(const struct mdx_layout *layout, struct host *hosts)
{
    struct mdx_dict taken = {0};
    modex_status_t status = MODEX_OK;
    for (int i = 0; status == MODEX_OK && i < layout->host_count; i++) {
        const char *name = mdx_layout_host_name(layout, i);
        struct mdx_entry entry = {.key = mdx_span(name, strcspn(name, "."))};
        if (entry.key.size == 0 || mdx_dict_find(&taken, entry.key) || strpbrk(name, ",;[] "))
            snprintf(hosts[i].name, sizeof hosts[i].name, "modex-host-%d", i);
        else
            snprintf(hosts[i].name, sizeof hosts[i].name, "%s", name);
        status = mdx_dict_set(&taken, entry);
    }
    mdx_dict_clear(&taken);
    return status;
}

static modex_status_t make_maps(const struct mdx_pmix_job *job, struct description *d)
{
    const struct mdx_layout *layout = &job->layout;
    for (int rank = 0; rank < layout->size; rank++) {
        struct mdx_buffer *ranks = &d->hosts[mdx_layout_host_of(layout, rank)].ranks;
        mdx_printf(ranks, "%s%d", ranks->size ? "," : "", rank);
    }
    for (int i = 0; i < layout->host_count; i++) {
        if (d->hosts[i].ranks.failed)
            return mdx_no_memory();
        mdx_printf(&d->host_names, "%s%s", i ? "," : "", d->hosts[i].name);
        mdx_printf(&d->host_ranks, "%s%s", i ? ";" : "", (const char *)d->hosts[i].ranks.data);
    }
    if (d->host_names.failed || d->host_ranks.failed)
        return mdx_no_memory();
    pmix_status_t status = job->lib.generate_regex((const char *)d->host_names.data, &d->node_map);
    if (status == PMIX_SUCCESS)
        status = job->lib.generate_ppn((const char *)d->host_ranks.data, &d->process_map);
    return checked(job, status, "mapping the hosts");
}

static void add_fact(struct description *d, const char *key, pmix_value_t value)
{
    pmix_info_t fact = mdx_pmix_info(key, value);
    mdx_write(&d->facts, mdx_span(&fact, sizeof fact));
}

static pmix_value_t rank_value(int rank)
{
    return (pmix_value_t){.type = PMIX_PROC_RANK, .data.rank = (pmix_rank_t)rank};
}

static void describe_job(const struct mdx_pmix_job *job, struct description *d)
{
    const struct mdx_layout *layout = &job->layout;
    add_fact(d, PMIX_JOBID, mdx_pmix_string(layout->job_id));
    add_fact(d, PMIX_JOB_SIZE, mdx_pmix_u32((uint32_t)layout->size));
    add_fact(d, PMIX_UNIV_SIZE, mdx_pmix_u32((uint32_t)layout->size));
    add_fact(d, PMIX_MAX_PROCS, mdx_pmix_u32((uint32_t)layout->size));
    add_fact(d, PMIX_JOB_NUM_APPS, mdx_pmix_u32(1));
    add_fact(d, PMIX_APPNUM, mdx_pmix_u32(0));
    add_fact(d, PMIX_NUM_NODES, mdx_pmix_u32((uint32_t)layout->host_count));
    add_fact(d, PMIX_NODE_MAP, mdx_pmix_string(d->node_map));
    add_fact(d, PMIX_PROC_MAP, mdx_pmix_string(d->process_map));
    add_fact(d, PMIX_LOCAL_SIZE, mdx_pmix_u32((uint32_t)layout->local_size));
    add_fact(d, PMIX_LOCAL_PEERS, mdx_pmix_string((const char *)d->hosts[layout->here].ranks.data));
    add_fact(d, PMIX_LOCALLDR, rank_value(mdx_layout_leader(layout, layout->here)));
    /* Open MPI 4 removes the folder that it is given, so it gets one inside ours. */
    snprintf(d->ranks_folder, sizeof d->ranks_folder, "%s/ranks", job->folder);
    mkdir(d->ranks_folder, S_IRWXU);
    add_fact(d, PMIX_TMPDIR, mdx_pmix_string(d->ranks_folder));
    add_fact(d, PMIX_NSDIR, mdx_pmix_string(d->ranks_folder));
    add_fact(d, PMIX_TDIR_RMCLEAN, mdx_pmix_true());
}

/* The maps say where the other hosts' ranks are, so the cost here is the host's and not the job's.
 */
static void describe_rank(const struct mdx_layout *layout, struct description *d, int index)
{
    pmix_value_t local_rank = {.type = PMIX_UINT16, .data.uint16 = (uint16_t)index};
    pmix_info_t *facts = d->rank_facts[index];
    facts[0] = mdx_pmix_info(PMIX_RANK, rank_value(mdx_layout_local_rank(layout, index)));
    facts[1] = mdx_pmix_info(PMIX_LOCAL_RANK, local_rank);
    facts[2] = mdx_pmix_info(PMIX_NODE_RANK, local_rank);
    facts[3] = mdx_pmix_info(PMIX_NODEID, mdx_pmix_u32((uint32_t)layout->here));
    facts[4] = mdx_pmix_info(PMIX_HOSTNAME, mdx_pmix_string(d->hosts[layout->here].name));
    facts[5] = mdx_pmix_info(PMIX_APPNUM, mdx_pmix_u32(0));
    d->rank_arrays[index] = (pmix_data_array_t){PMIX_INFO, RANK_FACTS, facts};
    add_fact(d, PMIX_PROC_INFO_ARRAY,
             (pmix_value_t){.type = PMIX_DATA_ARRAY, .data.darray = &d->rank_arrays[index]});
}

static modex_status_t start_server(const struct mdx_pmix_job *job, const char *host,
                                   pmix_server_module_t *upcalls)
{
    /* The hash store leaves no files. Clients built without munge warn if it is offered. */
    setenv("PMIX_MCA_gds", "hash", true);
    setenv("PMIX_MCA_psec", "native", false);
    /* Finding the host's devices takes most of the start-up, and each rank of Open MPI repeats it
     * unless we share the result. For a few ranks it is cheaper to skip it here. */
    bool share = job->layout.local_size >= SHARE_TOPOLOGY_FROM;
    if (!share)
        setenv("HWLOC_COMPONENTS", "-pci,-linuxio,-opencl,-gl,-x86", true);
    pmix_info_t settings[] = {
        mdx_pmix_info(PMIX_SERVER_TMPDIR, mdx_pmix_string(job->folder)),
        mdx_pmix_info(PMIX_SYSTEM_TMPDIR, mdx_pmix_string(job->folder)),
        mdx_pmix_info(PMIX_HOSTNAME, mdx_pmix_string(host)),
        mdx_pmix_info(PMIX_SERVER_SHARE_TOPOLOGY, (pmix_value_t){PMIX_BOOL, .data.flag = share})};
    return checked(job, job->lib.server_init(upcalls, settings, MDX_COUNT(settings)),
                   "PMIx_server_init");
}

static modex_status_t describe_and_register(struct mdx_pmix_job *job, struct description *d,
                                            pmix_server_module_t *upcalls)
{
    const struct mdx_layout *layout = &job->layout;
    modex_status_t status = name_hosts(layout, d->hosts);
    if (status == MODEX_OK)
        status = start_server(job, d->hosts[layout->here].name, upcalls);
    if (status == MODEX_OK)
        status = make_maps(job, d);
    if (status != MODEX_OK)
        return status;
    describe_job(job, d);
    for (int index = 0; index < layout->local_size; index++)
        describe_rank(layout, d, index);
    if (d->facts.failed)
        return mdx_no_memory();
    return checked(job,
                   job->lib.server_register_nspace(job->name, layout->local_size,
                                                   (void *)d->facts.data,
                                                   d->facts.size / sizeof(pmix_info_t), NULL, NULL),
                   "PMIx_server_register_nspace");
}

modex_status_t mdx_pmix_job_serve(struct mdx_pmix_job *job, pmix_server_module_t *upcalls)
{
    const struct mdx_layout *layout = &job->layout;
    struct description d = {0};
    d.hosts = calloc((size_t)layout->host_count, sizeof *d.hosts);
    d.rank_facts = calloc((size_t)layout->local_size, sizeof *d.rank_facts);
    d.rank_arrays = calloc((size_t)layout->local_size, sizeof *d.rank_arrays);
    modex_status_t status = d.hosts && d.rank_facts && d.rank_arrays
                                ? describe_and_register(job, &d, upcalls)
                                : mdx_no_memory();
    for (int i = 0; d.hosts && i < layout->host_count; i++)
        mdx_buffer_free(&d.hosts[i].ranks);
    mdx_buffer_free(&d.host_names);
    mdx_buffer_free(&d.host_ranks);
    mdx_buffer_free(&d.facts);
    free(d.hosts);
    free(d.rank_facts);
    free(d.rank_arrays);
    free(d.node_map);
    free(d.process_map);
    return status;
}

modex_status_t mdx_pmix_job_admit(const struct mdx_pmix_job *job, int rank,
                                  struct mdx_buffer *variables)
{
    pmix_proc_t process = {.rank = (pmix_rank_t)rank};
    char **list = NULL;
    memcpy(process.nspace, job->name, sizeof process.nspace);
    modex_status_t status = checked(
        job, job->lib.server_register_client(&process, geteuid(), getegid(), NULL, NULL, NULL),
        "PMIx_server_register_client");
    if (status == MODEX_OK)
        status =
            checked(job, job->lib.server_setup_fork(&process, &list), "PMIx_server_setup_fork");
    for (char **at = list; at && *at; at++) {
        mdx_write_string(variables, mdx_text(*at));
        free(*at);
    }
    free(list);
    return status == MODEX_OK ? mdx_buffer_status(variables) : status;
}
