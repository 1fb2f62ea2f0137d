#include "pmix_shim/topology.h"

#include "base/settings.h"
#include "pmix_shim/hwloc.h"

#include <stdlib.h>

/* Notes, which are empty if the first rank has nothing to tell. */
#define XML "topology"
#define LOCALITIES "localities"

static struct {
    pthread_mutex_t lock;
    bool is_open;   /* libpmix, by us */
    void *topology; /* if we have had to load one */
} library = {PTHREAD_MUTEX_INITIALIZER, false, NULL};

static bool lacks_locality(const struct mdx_local_rank *ranks, char *const *localities, int index)
{
    return ranks[index].proc_info.bound && !localities[index];
}

static modex_status_t post(const char *key, struct mdx_buffer *note)
{
    modex_status_t status = mdx_buffer_status(note);
    if (status == MODEX_OK)
        status = mdx_from_libmodex(modex_note_post(mdx_pmix.job, key, note->data, note->size));
    mdx_buffer_free(note);
    return status;
}

static modex_status_t discover(const struct mdx_local_rank *ranks, char *const *localities,
                               bool wants_xml, bool wants_localities)
{
    struct mdx_buffer xml = {0};
    struct mdx_buffer list = {0};
    void *topology = wants_xml || wants_localities ? mdx_hwloc_load(NULL, wants_xml) : NULL;
    if (topology && wants_xml)
        mdx_hwloc_write_xml(&xml, topology);
    for (int i = 0; topology && wants_localities && i < modex_local_size(mdx_pmix.job); i++) {
        if (lacks_locality(ranks, localities, i))
            mdx_hwloc_write_locality(&list, topology, ranks[i].proc_info.cpus);
        mdx_write_zeros(&list, 1);
    }
    mdx_hwloc_free(topology);
    modex_status_t status = post(LOCALITIES, &list);
    modex_status_t second = post(XML, &xml);
    return status == MODEX_OK ? second : status;
}

modex_status_t mdx_pmix_share_topology(const struct mdx_local_rank *ranks, bool wants_xml,
                                       char **localities)
{
    int count = modex_local_size(mdx_pmix.job);
    bool wants_localities = false;
    modex_status_t status = MODEX_OK;
    modex_bytes_t note = {0};
    for (int i = 0; i < count; i++)
        wants_localities |= lacks_locality(ranks, localities, i);
    if (modex_local_rank(mdx_pmix.job) == 0) /* alone, Open MPI is quicker by itself */
        status = discover(ranks, localities, wants_xml && (count > 1 || wants_localities),
                          wants_localities);
    if (status == MODEX_OK && wants_localities)
        status = mdx_from_libmodex(modex_note_read(mdx_pmix.job, LOCALITIES, true, &note));
    struct mdx_span list = mdx_span(note.data, note.size);
    struct mdx_span one;
    for (int i = 0; status == MODEX_OK && i < count && mdx_read_until(&list, '\0', &one); i++)
        if (one.size > 0 && !localities[i] && !(localities[i] = strdup((const char *)one.data)))
            status = mdx_no_memory();
    return status;
}

pmix_status_t mdx_pmix_find_topology(pmix_value_t *value)
{
    modex_bytes_t note;
    mdx_pmix_await_turn();
    pmix_status_t status =
        mdx_pmix_status(modex_note_read(mdx_pmix.job, XML, true, &note), "PMIx_Get");
    if (status != PMIX_SUCCESS || note.size == 0)
        return status == PMIX_SUCCESS ? PMIX_ERR_NOT_FOUND : status;
    value->type = PMIX_STRING;
    value->data.string = strndup(note.data, note.size);
    return value->data.string ? PMIX_SUCCESS : PMIX_ERR_NOMEM;
}

/* The rest is for Open MPI's choice of the nearest of several network cards. */

struct hwloc_thing { /* pmix_topology_t and pmix_cpuset_t, which old headers lack */
    char *source;
    void *thing;
};

/* Open MPI's own, where it has one by now. Call with the library's lock held. */
static void *topology_in_use(void)
{
    void *const *of_mpi = mdx_pmix_find_in_mpi("opal_hwloc_topology");
    pmix_value_t xml = {0};
    if (of_mpi && *of_mpi)
        return *of_mpi;
    if (library.topology)
        return library.topology;
    pthread_mutex_lock(&mdx_pmix.lock);
    bool has_xml = mdx_pmix_find_topology(&xml) == PMIX_SUCCESS;
    pthread_mutex_unlock(&mdx_pmix.lock);
    library.topology = mdx_hwloc_load(has_xml ? xml.data.string : NULL, true);
    free(xml.data.string);
    return library.topology;
}

static pmix_status_t give(struct hwloc_thing *out, void *thing)
{
    out->thing = thing;
    if (thing && !out->source)
        out->source = strdup("hwloc");
    return !thing ? PMIX_ERR_NOT_FOUND : out->source ? PMIX_SUCCESS : PMIX_ERR_NOMEM;
}

pmix_status_t mdx_serve_Load_topology(void *topology)
{
    if (!mdx_pmix.job || !topology)
        return mdx_pmix.job ? PMIX_ERR_BAD_PARAM : PMIX_ERR_INIT;
    pthread_mutex_lock(&library.lock);
    pmix_status_t status = give(topology, topology_in_use());
    pthread_mutex_unlock(&library.lock);
    return status;
}

pmix_status_t mdx_serve_Get_cpuset(void *cpuset, uint8_t whose)
{
    enum { OF_THREAD = 1 };
    if (!mdx_pmix.job || !cpuset)
        return mdx_pmix.job ? PMIX_ERR_BAD_PARAM : PMIX_ERR_INIT;
    pthread_mutex_lock(&library.lock);
    void *topology = topology_in_use();
    pmix_status_t status =
        give(cpuset, topology ? mdx_hwloc_binding(topology, whose == OF_THREAD) : NULL);
    pthread_mutex_unlock(&library.lock);
    return status;
}

/* Only now, and with our topology, which spares libpmix before 6 a discovery. A server that is
 * named in the environment is this rank's only under our own supervisor; without one, libpmix
 * works alone. */
static void open_libpmix(void)
{
    char source[] = "hwloc";
    if (mdx_pmix.lib.Initialized() || (mdx_variable("PMIX_NAMESPACE") && !mdx_pmix.is_supervised))
        return;
    struct hwloc_thing topology = {source, topology_in_use()};
    pmix_info_t setting =
        mdx_pmix_info(PMIX_TOPOLOGY2, (pmix_value_t){PMIX_TOPO, .data.ptr = &topology});
    pmix_status_t status =
        topology.thing ? mdx_pmix.lib.Init(&(pmix_proc_t){0}, &setting, 1) : PMIX_ERR_INIT;
    library.is_open = status == PMIX_SUCCESS || status == PMIX_ERR_UNREACH;
}

pmix_status_t mdx_serve_Compute_distances(void *topology, void *cpuset, MDX_SETTINGS,
                                          void *distances, size_t *count)
{
    if (!mdx_pmix.job || !mdx_pmix.lib.Compute_distances)
        return PMIX_ERR_INIT;
    if (!topology || !cpuset)
        return mdx_pmix_refuse("PMIx_Compute_distances without a topology and a set of CPUs");
    pthread_mutex_lock(&library.lock);
    open_libpmix();
    pthread_mutex_unlock(&library.lock);
    return mdx_pmix.lib.Compute_distances(topology, cpuset, settings, setting_count, distances,
                                          count);
}

void mdx_pmix_close_topology(void)
{
    if (library.is_open)
        mdx_pmix.lib.Finalize(NULL, 0);
    mdx_hwloc_free(library.topology);
    library.is_open = false;
    library.topology = NULL;
}
