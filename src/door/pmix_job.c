#include "door/pmix_job.h"

#include "base/error.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

/* A key costs libpmix's server 2 KiB for each rank that has it. In a larger job, the ranks of other
 * hosts get only those that the MPIs read. */
enum { DESCRIBE_IN_FULL_BELOW = 4096 };

struct registration {
    const struct mdx_pmix_server *server;
    const struct mdx_layout *layout;
    struct mdx_pmix_facts facts;
    const char *folder;     /* the job's */
    struct mdx_buffer list; /* of pmix_info_t */
};

/* Makes it if the job has ranks on this host. NULL without memory. */
static const char *folder_in(struct registration *r, const char *parent, const char *name)
{
    char *path = NULL;
    if (!parent || asprintf(&path, "%s/%s", parent, name) < 0)
        path = NULL;
    if (path && r->layout->local_size > 0)
        mkdir(path, S_IRWXU);
    return mdx_pmix_facts_own(&r->facts, path);
}

/* Each key stands in the job's list too, where older clients look for it. */
static void describe_host(struct registration *r)
{
    struct mdx_buffer list = {0};
    mdx_pmix_name_host(&r->facts, r->layout->here, &list);
    size_t name_size = list.size;
    mdx_pmix_describe_this_host(&r->facts, &list);
    if (!list.failed)
        mdx_write(&r->list, mdx_span(list.data + name_size, list.size - name_size));
    mdx_pmix_add_sublist(&r->facts, PMIX_NODE_INFO_ARRAY, &list, &r->list);
}

static void place_local_rank(struct registration *r, int rank, struct mdx_pmix_place *place)
{
    int index = mdx_layout_local_index(r->layout, rank);
    const struct mdx_proc_info *proc_info = &r->facts.job->description.ranks[index].proc_info;
    char name[sizeof "-2147483648"];
    snprintf(name, sizeof name, "%d", rank);
    place->folder = folder_in(r, r->folder, name);
    if (place->folder && access(place->folder, F_OK) != 0)
        place->folder = NULL;
    char *locality = proc_info->bound ? mdx_pmix_locality(r->server, proc_info->cpus) : NULL;
    place->locality = locality ? mdx_pmix_facts_own(&r->facts, locality) : NULL;
}

/* Those of other hosts too: once one rank is described, libpmix derives nothing but host names from
 * the maps. */
static void describe_ranks(struct registration *r, uint16_t *node_ranks)
{
    uint16_t *local_ranks =
        mdx_pmix_facts_own(&r->facts, calloc((size_t)r->layout->host_count, sizeof *local_ranks));
    for (int rank = 0; local_ranks && rank < r->layout->size; rank++) {
        int host = mdx_layout_host_of(r->layout, rank);
        struct mdx_buffer list = {0};
        struct mdx_pmix_place place = {
            local_ranks[host]++, node_ranks[mdx_pmix_job_host(r->facts.job, host)]++,
            .is_brief = host != r->layout->here && r->layout->size >= DESCRIBE_IN_FULL_BELOW};
        if (host == r->layout->here)
            place_local_rank(r, rank, &place);
        mdx_pmix_describe_rank(&r->facts, rank, place, &list);
        mdx_pmix_add_sublist(&r->facts, PMIX_PROC_INFO_ARRAY, &list, &r->list);
    }
}

static modex_status_t describe_and_register(struct registration *r, uint16_t *node_ranks)
{
    const struct mdx_pmix_job *job = r->facts.job;
    struct mdx_pmix_host *hosts = mdx_pmix_facts_own(&r->facts, mdx_pmix_name_hosts(r->layout));
    if (!hosts)
        return mdx_no_memory();
    for (int host = 0; job->names && host < r->layout->host_count; host++)
        hosts[host] = job->names[mdx_pmix_job_host(job, host)];
    r->facts.hosts = hosts;
    /* Open MPI 4 removes the folder that it is given, so it gets one inside the job's, which has
     * the shared memory of ranks that may still run. */
    r->folder = folder_in(r, folder_in(r, r->server->folder, r->layout->job_id), "tmp");
    mdx_pmix_describe_job(&r->facts, r->folder, &r->list);
    mdx_pmix_describe_maps(&r->facts, mdx_pmix_list_prefix(r->server), &r->list);
    if (r->layout->local_size > 0)
        describe_host(r);
    for (uint32_t index = 0; index < job->description.application_count; index++) {
        struct mdx_buffer list = {0};
        mdx_pmix_describe_application(&r->facts, index, &list);
        mdx_pmix_add_sublist(&r->facts, PMIX_APP_INFO_ARRAY, &list, &r->list);
    }
    describe_ranks(r, node_ranks);
    if (r->facts.failed || r->list.failed)
        return mdx_no_memory();
    pmix_proc_t name = mdx_pmix_job_process(job, 0);
    pmix_status_t status = r->server->lib.server_register_nspace(
        name.nspace, r->layout->local_size, (void *)r->list.data,
        r->list.size / sizeof(pmix_info_t), NULL, NULL);
    return mdx_pmix_check(r->server, status, "PMIx_server_register_nspace");
}

modex_status_t mdx_pmix_job_register(const struct mdx_pmix_server *server,
                                     const struct mdx_pmix_job *job, uint16_t *node_ranks)
{
    struct registration r = {server, &job->layout, .facts.job = job};
    modex_status_t status = describe_and_register(&r, node_ranks);
    mdx_pmix_facts_free(&r.facts);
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
