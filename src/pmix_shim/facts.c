#include "pmix_shim/facts.h"

#include "base/settings.h"
#include "client/private.h"
#include "door/pmix_job_facts.h"
#include "pmix_shim/cleanup.h"
#include "pmix_shim/jobs.h"
#include "pmix_shim/topology.h"
#include "pmix_shim/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

/* Keys of the first fence. Those of PMIx's clients begin with a capital. */
#define APPLICATION "application"
#define PROC_INFO "process"
#define LOCALITY "locality"
#define FOLDER "folder"

static struct {
    struct mdx_pmix_job job;
    struct mdx_pmix_facts facts;
    struct mdx_buffer of_job, of_host, maps; /* of pmix_info_t */
    char **localities;                       /* by local index */
} known;

/* A launcher's own PMIx server is asked first for these: they name its files, or tell of devices
 * or of its options. */
static const char *const launchers_keys[] = {
    PMIX_TMPDIR,           PMIX_NSDIR,        PMIX_PROCDIR,          PMIX_CREDENTIAL,
    PMIX_DEVICE_DISTANCES, PMIX_PACKAGE_RANK, PMIX_HWLOC_SHMEM_FILE, PMIX_HWLOC_SHMEM_ADDR,
    PMIX_HWLOC_SHMEM_SIZE, PMIX_HWLOC_XML_V2, PMIX_LOCAL_TOPO,       PMIX_PSET_NAME,
    PMIX_DEBUG_STOP_IN_APP};

static pmix_status_t ask_launcher(pmix_rank_t rank, const char *key, pmix_value_t *value)
{
    pmix_info_t optional = mdx_pmix_info(PMIX_OPTIONAL, mdx_pmix_true());
    pmix_proc_t owner = mdx_pmix.me;
    pmix_value_t *found = NULL;
    owner.rank = rank;
    if (!mdx_pmix.has_server ||
        mdx_pmix.lib.Get(&owner, key, &optional, 1, &found) != PMIX_SUCCESS || !found)
        return PMIX_ERR_NOT_FOUND;
    *value = *found;
    free(found);
    return value->type == PMIX_STRING && !value->data.string ? PMIX_ERR_NOT_FOUND : PMIX_SUCCESS;
}

static bool launcher_has(const char *key)
{
    pmix_value_t value;
    if (ask_launcher(PMIX_RANK_WILDCARD, key, &value) != PMIX_SUCCESS)
        return false;
    mdx_pmix.lib.Value_destruct(&value);
    return true;
}

/* A get from libpmix takes long, so each rank asks for its own and tells its host. */
static modex_status_t put_launchers_locality(bool *has_one)
{
    pmix_value_t value;
    modex_status_t status = MODEX_OK;
    *has_one = false;
    if (ask_launcher(mdx_pmix.me.rank, PMIX_LOCALITY_STRING, &value) != PMIX_SUCCESS)
        return status;
    *has_one = value.type == PMIX_STRING && *value.data.string;
    if (*has_one)
        status =
            modex_put_local(mdx_pmix.job, LOCALITY, value.data.string, strlen(value.data.string));
    mdx_pmix.lib.Value_destruct(&value);
    return mdx_from_libmodex(status);
}

static void read_command_line(struct mdx_buffer *text, struct mdx_buffer *words)
{
    char piece[BUFSIZ];
    FILE *file = fopen("/proc/self/cmdline", "re");
    for (size_t size; file && (size = fread(piece, 1, sizeof piece, file)) > 0;)
        mdx_write(text, mdx_span(piece, size));
    if (file)
        fclose(file);
    if (text->size == 0)
        mdx_write_string(text, mdx_text(program_invocation_name));
    struct mdx_span rest = mdx_buffer_span(text);
    for (struct mdx_span word; mdx_read_until(&rest, '\0', &word);)
        mdx_write(words, mdx_span((const void *)&word.data, sizeof word.data));
    if (words->size == 0) /* the program has written over its arguments */
        mdx_write(words, mdx_span((const void *)&program_invocation_name, sizeof(char *)));
    mdx_write_zeros(words, sizeof(char *));
}

/* A socket may be all of the machine, so only the launcher knows that such a rank is bound. */
static modex_status_t put_proc_info(bool has_locality)
{
    struct mdx_buffer text = {0};
    struct mdx_buffer words = {0};
    struct mdx_buffer info = {0};
    struct mdx_cpus cpus;
    bool bound = has_locality || (mdx_pmix.is_supervised &&
                                  mdx_variable_number("OMPI_MCA_orte_bound_at_launch") == 1);
    read_command_line(&text, &words);
    modex_status_t status = text.failed || words.failed ? mdx_no_memory() : mdx_cpus_allowed(&cpus);
    if (status == MODEX_OK) {
        mdx_proc_info_write(&info, &cpus, bound, NULL, (char *const *)(void *)words.data);
        status = mdx_buffer_status(&info);
    }
    if (status == MODEX_OK)
        status = mdx_from_libmodex(modex_put_local(mdx_pmix.job, PROC_INFO, info.data, info.size));
    mdx_buffer_free(&text);
    mdx_buffer_free(&words);
    mdx_buffer_free(&info);
    return status;
}

static struct mdx_span card_of(int rank, const char *key)
{
    modex_bytes_t card = {0};
    return modex_get(mdx_pmix.job, rank, key, &card) == MODEX_OK ? mdx_span(card.data, card.size)
                                                                 : mdx_span(NULL, 0);
}

static modex_status_t exchange(void)
{
    bool has_locality;
    modex_t *job = mdx_pmix.job;
    uint8_t application[sizeof(uint32_t)];
    bool leads = modex_local_rank(job) == 0;
    mdx_store32(application, (uint32_t)modex_appnum(job));
    modex_status_t status = put_launchers_locality(&has_locality);
    if (status == MODEX_OK)
        status = put_proc_info(has_locality);
    if (status != MODEX_OK)
        return status;
    if (leads && !mdx_pmix.has_server)
        mdx_pmix_make_folder();
    if (mdx_pmix_folder())
        status = modex_put_local(job, FOLDER, mdx_pmix_folder(), strlen(mdx_pmix_folder()));
    if (status == MODEX_OK)
        status = modex_put(job, APPLICATION, application, sizeof application);
    if (status == MODEX_OK)
        status = modex_fence(job);
    if (status == MODEX_OK && !leads)
        mdx_pmix_adopt_folder(card_of(modex_local_ranks(job)[0], FOLDER));
    return mdx_from_libmodex(status);
}

static int appnum_of(const void *unused, int rank)
{
    (void)unused;
    struct mdx_span card = card_of(rank, APPLICATION);
    uint32_t number;
    return mdx_read32(&card, &number) ? (int)number : 0;
}

static struct mdx_span proc_info_of(const void *unused, int rank)
{
    (void)unused;
    return card_of(rank, PROC_INFO);
}

static int universe_size(void)
{
    pmix_value_t value;
    if (mdx_pmix.is_supervised)
        return mdx_variable_number("MODEX_UNIVERSE_SIZE");
    return ask_launcher(PMIX_RANK_WILDCARD, PMIX_UNIV_SIZE, &value) == PMIX_SUCCESS
               ? (int)mdx_pmix_number(&value, 0)
               : 0;
}

/* Omni-Path keeps jobs apart by this key, which the door gives as a variable. */
static void add_credential(void)
{
    const char *id = known.job.layout.job_id;
    char *key = NULL;
    if (mdx_variable("OMPI_MCA_orte_precondition_transports") ||
        asprintf(&key, "%s-%s", id, id) < 0)
        return;
    pmix_info_t fact =
        mdx_pmix_info(PMIX_CREDENTIAL, mdx_pmix_string(mdx_pmix_facts_own(&known.facts, key)));
    mdx_write(&known.of_job, mdx_span(&fact, sizeof fact));
}

static modex_status_t describe(void)
{
    struct mdx_pmix_job *job = &known.job;
    struct mdx_pmix_facts *facts = &known.facts;
    struct mdx_description_source source = {mdx_pmix.me.nspace, universe_size(), appnum_of,
                                            proc_info_of, NULL};
    modex_bytes_t layout = modex_private_layout(mdx_pmix.job);
    modex_status_t status = mdx_layout_open(mdx_span(layout.data, layout.size), &job->layout);
    if (status == MODEX_OK)
        status = mdx_description_make(&job->description, &job->layout, &source);
    if (status != MODEX_OK)
        return status;
    mdx_pmix_find_parent(&job->parent);
    facts->job = job;
    facts->hosts = mdx_pmix_facts_own(facts, mdx_pmix_name_hosts(&job->layout));
    known.localities = (char **)calloc((size_t)job->layout.local_size, sizeof(char *));
    if (!facts->hosts || !known.localities)
        return mdx_no_memory();
    mdx_pmix_describe_job(facts, mdx_pmix_folder(), &known.of_job);
    mdx_pmix_name_host(facts, job->layout.here, &known.of_host);
    mdx_pmix_describe_this_host(facts, &known.of_host);
    add_credential();
    return facts->failed || known.of_job.failed || known.of_host.failed ? mdx_no_memory()
                                                                        : MODEX_OK;
}

static modex_status_t learn_localities(void)
{
    const struct mdx_layout *layout = &known.job.layout;
    for (int i = 0; mdx_pmix.has_server && i < layout->local_size; i++) {
        struct mdx_span card = card_of(mdx_layout_local_rank(layout, i), LOCALITY);
        if (card.size > 0 && !(known.localities[i] = strndup((const char *)card.data, card.size)))
            return mdx_no_memory();
    }
    bool wants_xml = modex_local_rank(mdx_pmix.job) == 0 && !launcher_has(PMIX_HWLOC_SHMEM_FILE) &&
                     !launcher_has(PMIX_HWLOC_XML_V2) && !launcher_has(PMIX_LOCAL_TOPO);
    return mdx_pmix_share_topology(known.job.description.ranks, wants_xml, known.localities);
}

modex_status_t mdx_pmix_learn_facts(void)
{
    mdx_pmix.is_debugged = launcher_has(PMIX_DEBUG_STOP_IN_APP);
    modex_status_t status = exchange();
    if (status == MODEX_OK)
        status = describe();
    if (status == MODEX_OK)
        status = learn_localities();
    return status == MODEX_OK
               ? mdx_pmix_introduce_rank(known.localities[modex_local_rank(mdx_pmix.job)])
               : status;
}

static pmix_status_t find_in(const struct mdx_buffer *list, const char *key, pmix_value_t *value)
{
    const pmix_value_t *found =
        mdx_pmix_setting((const void *)list->data, list->size / sizeof(pmix_info_t), key);
    return list->failed ? PMIX_ERR_NOMEM
           : found      ? mdx_value_copy(found, value)
                        : PMIX_ERR_NOT_FOUND;
}

/* Frees the list. */
static pmix_status_t take_from(struct mdx_buffer *list, const char *key, pmix_value_t *value)
{
    pmix_status_t status = find_in(list, key, value);
    mdx_buffer_free(list);
    return status;
}

static pmix_status_t of_rank(int rank, const char *key, pmix_value_t *value)
{
    char folder[PATH_MAX];
    struct mdx_buffer list = {0};
    struct mdx_pmix_facts facts = {known.facts.job, known.facts.hosts, .failed = false};
    struct mdx_pmix_place place = {0};
    int index = mdx_layout_local_index(&known.job.layout, rank);
    /* On another host, that takes a search. */
    if (strcmp(key, PMIX_LOCAL_RANK) == 0 || strcmp(key, PMIX_NODE_RANK) == 0)
        place.local_rank = place.node_rank = (uint16_t)modex_local_rank_of(mdx_pmix.job, rank);
    if (index >= 0)
        place.locality = known.localities[index];
    if (index >= 0 && strcmp(key, PMIX_PROCDIR) == 0 && mdx_pmix_folder() &&
        snprintf(folder, sizeof folder, "%s/%d", mdx_pmix_folder(), rank) < PATH_MAX &&
        (mkdir(folder, S_IRWXU) == 0 || errno == EEXIST))
        place.folder = folder;
    mdx_pmix_describe_rank(&facts, rank, place, &list);
    pmix_status_t status = take_from(&list, key, value);
    mdx_pmix_facts_free(&facts);
    return status;
}

/* Behind the door, libpmix derives these from the maps. */
static pmix_status_t of_other_hosts_ranks(int host, const char *key, pmix_value_t *value)
{
    const struct mdx_layout *layout = &known.job.layout;
    struct mdx_buffer peers = {0};
    uint32_t count = 0;
    int leader = mdx_layout_leader(layout, host);
    *value = (pmix_value_t){PMIX_PROC_RANK, .data.rank = (pmix_rank_t)leader};
    if (strcmp(key, PMIX_LOCAL_SIZE) != 0 && strcmp(key, PMIX_LOCAL_PEERS) != 0)
        return strcmp(key, PMIX_LOCALLDR) == 0 ? PMIX_SUCCESS : PMIX_ERR_NOT_FOUND;
    for (int rank = leader; rank < layout->size; rank++)
        if (mdx_layout_host_of(layout, rank) == host)
            mdx_printf(&peers, "%s%d", count++ ? "," : "", rank);
    pmix_value_t fact = strcmp(key, PMIX_LOCAL_SIZE) == 0
                            ? mdx_pmix_u32(count)
                            : mdx_pmix_string((const char *)peers.data);
    pmix_status_t status = peers.failed ? PMIX_ERR_NOMEM : mdx_value_copy(&fact, value);
    mdx_buffer_free(&peers);
    return status;
}

static pmix_status_t of_host(int host, const char *key, pmix_value_t *value)
{
    struct mdx_buffer list = {0};
    if (host == known.job.layout.here)
        return find_in(&known.of_host, key, value);
    if (host < 0 || host >= known.job.layout.host_count)
        return PMIX_ERR_NOT_FOUND;
    mdx_pmix_name_host(&known.facts, host, &list);
    pmix_status_t status = take_from(&list, key, value);
    return status == PMIX_ERR_NOT_FOUND ? of_other_hosts_ranks(host, key, value) : status;
}

/* The maps grow with the job, and Open MPI reads none. */
static pmix_status_t of_job(const char *key, pmix_value_t *value)
{
    if (strcmp(key, PMIX_HWLOC_XML_V2) == 0)
        return mdx_pmix_find_topology(value);
    if (strcmp(key, PMIX_NODE_LIST) == 0)
        key = PMIX_NODE_MAP;
    if (strcmp(key, PMIX_NODE_MAP) != 0 && strcmp(key, PMIX_PROC_MAP) != 0 &&
        strcmp(key, PMIX_ANL_MAP) != 0)
        return find_in(&known.of_job, key, value);
    if (known.maps.size == 0)
        mdx_pmix_describe_maps(&known.facts, "", &known.maps);
    return known.facts.failed ? PMIX_ERR_NOMEM : find_in(&known.maps, key, value);
}

/* Or else of the job. */
static pmix_status_t of_application(uint32_t index, const char *key, pmix_value_t *value)
{
    struct mdx_buffer list = {0};
    if (index >= known.job.description.application_count)
        return PMIX_ERR_NOT_FOUND;
    mdx_pmix_describe_application(&known.facts, index, &list);
    pmix_status_t status = take_from(&list, key, value);
    return status == PMIX_ERR_NOT_FOUND ? of_job(key, value) : status;
}

/* The one that the settings name, or else that of the rank. */
static int host_meant(int rank, MDX_SETTINGS)
{
    const pmix_value_t *name = mdx_pmix_setting(settings, setting_count, PMIX_HOSTNAME);
    if (!name || name->type != PMIX_STRING || !name->data.string)
        return (int)mdx_pmix_number(mdx_pmix_setting(settings, setting_count, PMIX_NODEID),
                                    (uint32_t)modex_host_of(mdx_pmix.job, rank));
    int host = known.job.layout.host_count - 1;
    while (host >= 0 && strcmp(known.facts.hosts[host].name, name->data.string) != 0)
        host--;
    return host;
}

static uint32_t application_meant(int rank, MDX_SETTINGS)
{
    const struct mdx_description *description = &known.job.description;
    const pmix_value_t *number = mdx_pmix_setting(settings, setting_count, PMIX_APPNUM);
    if (!number)
        return description->members[rank].application;
    uint32_t index = 0;
    while (index < description->application_count &&
           description->applications[index].number != mdx_pmix_number(number, 0))
        index++;
    return index;
}

static bool is_launchers(const char *key)
{
    for (size_t i = 0; mdx_pmix.has_server && i < MDX_COUNT(launchers_keys); i++)
        if (strcmp(key, launchers_keys[i]) == 0)
            return true;
    return false;
}

/* From the narrowest subject to the widest. */
pmix_status_t mdx_pmix_find_fact(pmix_rank_t rank, const char *key, MDX_SETTINGS,
                                 pmix_value_t *value)
{
    bool is_rank = rank < (pmix_rank_t)known.job.layout.size;
    int subject = (int)(is_rank ? rank : mdx_pmix.me.rank);
    if (!is_rank && rank <= PMIX_RANK_VALID)
        return PMIX_ERR_NOT_FOUND;
    if (mdx_pmix_flag(settings, setting_count, PMIX_NODE_INFO))
        return of_host(host_meant(subject, settings, setting_count), key, value);
    if (mdx_pmix_flag(settings, setting_count, PMIX_APP_INFO))
        return of_application(application_meant(subject, settings, setting_count), key, value);
    pmix_status_t status = is_launchers(key) ? ask_launcher(rank, key, value) : PMIX_ERR_NOT_FOUND;
    if (status == PMIX_ERR_NOT_FOUND && is_rank)
        status = of_rank(subject, key, value);
    if (status == PMIX_ERR_NOT_FOUND)
        status = of_host(modex_host_of(mdx_pmix.job, subject), key, value);
    return status == PMIX_ERR_NOT_FOUND
               ? of_application(application_meant(subject, NULL, 0), key, value)
               : status;
}

void mdx_pmix_forget_facts(void)
{
    for (int i = 0; known.localities && i < known.job.layout.local_size; i++)
        free(known.localities[i]);
    free((void *)known.localities);
    mdx_description_free(&known.job.description);
    mdx_pmix_facts_free(&known.facts);
    mdx_buffer_free(&known.of_job);
    mdx_buffer_free(&known.of_host);
    mdx_buffer_free(&known.maps);
    memset(&known, 0, sizeof known);
}
