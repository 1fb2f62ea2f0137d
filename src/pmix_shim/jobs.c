#include "pmix_shim/jobs.h"

#include "base/dict.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "door/pmix_job_spawn.h"
#include "pmix_shim/cards.h"
#include "pmix_shim/value.h"
#include "shim/spawn.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define PARENT_VARIABLE "MODEX_PMIX_PARENT"
#define HOST_KEY "pmix.modex.host"

static struct {
    struct mdx_dict sizes; /* of the other jobs that are known, by namespace */
    bool has_published;
} jobs;

void mdx_pmix_name_job(const char *id, char name[PMIX_MAX_NSLEN + 1])
{
    snprintf(name, PMIX_MAX_NSLEN + 1, "modex-%s@%llu", id, strtoull(id, NULL, 16) % INT16_MAX);
}

/* A rank's own children inherit the variable, but belong to no spawned job. */
bool mdx_pmix_find_parent(pmix_proc_t *parent)
{
    const char *variable = mdx_variable(PARENT_VARIABLE);
    struct mdx_span text = mdx_text(variable ? variable : "");
    uint64_t rank;
    if (mdx_variable_number("PMI_SPAWNED") != 1 || !mdx_read_decimal(&text, INT32_MAX, &rank) ||
        !mdx_skip(&text, ":"))
        return false;
    parent->rank = (pmix_rank_t)rank;
    snprintf(parent->nspace, sizeof parent->nspace, "%.*s", MDX_SPAN_ARGS(text));
    return true;
}

/* Containers of one machine share its name, and are hosts of their own. */
static struct mdx_phrase this_host(void)
{
    struct mdx_phrase host;
    struct stat network = {0};
    stat("/proc/self/ns/net", &network);
    snprintf(host.text, sizeof host.text, "%ju %s", (uintmax_t)network.st_ino,
             modex_host_name(mdx_pmix.job, modex_host_of(mdx_pmix.job, (int)mdx_pmix.me.rank)));
    return host;
}

static pmix_status_t put_text(pmix_scope_t scope, const char *key, const char *text)
{
    pmix_value_t value = mdx_pmix_string(text);
    return text ? mdx_serve_Put(scope, key, &value) : PMIX_SUCCESS;
}

modex_status_t mdx_pmix_introduce_rank(const char *locality)
{
    bool failed = mdx_pmix.is_supervised &&
                  (put_text(PMIX_GLOBAL, HOST_KEY, this_host().text) != PMIX_SUCCESS ||
                   put_text(PMIX_LOCAL, PMIX_LOCALITY_STRING, locality) != PMIX_SUCCESS);
    return failed ? mdx_no_memory() : MODEX_OK;
}

static struct mdx_phrase directory_of(const pmix_proc_t *process)
{
    struct mdx_phrase name;
    snprintf(name.text, sizeof name.text, "modex-pmix directory %.255s", process->nspace);
    return name;
}

static pmix_status_t publish_directory(void)
{
    struct mdx_buffer directory = {0};
    struct mdx_buffer entries = {0};
    modex_status_t status = MODEX_OK;
    for (int rank = 0; status == MODEX_OK && rank < modex_size(mdx_pmix.job); rank++) {
        entries.size = 0;
        status = mdx_pmix_fetch_commits(rank, &entries);
        mdx_write_sized(&directory, mdx_buffer_span(&entries));
    }
    bool failed = directory.failed || entries.failed;
    if (status == MODEX_OK && !failed)
        status = modex_name_publish_bytes(mdx_pmix.job, directory_of(&mdx_pmix.me).text,
                                          directory.data, directory.size);
    mdx_buffer_free(&directory);
    mdx_buffer_free(&entries);
    if (failed)
        return PMIX_ERR_NOMEM;
    jobs.has_published = status == MODEX_OK || status == MODEX_EXISTS;
    return jobs.has_published ? PMIX_SUCCESS : mdx_pmix_status(status, "PMIx_Connect");
}

pmix_status_t mdx_pmix_publish_directory(void)
{
    pthread_mutex_lock(&mdx_pmix.lock);
    pmix_status_t status = jobs.has_published ? PMIX_SUCCESS : publish_directory();
    pthread_mutex_unlock(&mdx_pmix.lock);
    return status;
}

/* A rank's first entry is its host. */
static pmix_status_t read_host(struct mdx_span entries, pmix_value_t *host)
{
    struct mdx_span key;
    struct mdx_span card;
    if (!mdx_read_until(&entries, '\0', &key) || !mdx_read_sized(&entries, &card))
        return PMIX_ERR_NOT_FOUND;
    mdx_advance(&card, sizeof(uint32_t));
    pmix_status_t status = mdx_value_read(card, host);
    if (status != PMIX_SUCCESS || (host->type == PMIX_STRING && host->data.string))
        return status;
    mdx_items_release(PMIX_VALUE, host, 1);
    return PMIX_ERR_UNPACK_FAILURE;
}

static pmix_status_t keep_rank(const pmix_proc_t *process, struct mdx_span entries,
                               const char *here, struct mdx_buffer *local_peers)
{
    pmix_value_t host;
    pmix_status_t status = read_host(entries, &host);
    if (status != PMIX_SUCCESS)
        return status == PMIX_ERR_NOT_FOUND ? PMIX_SUCCESS : status;
    bool is_local = strcmp(host.data.string, here) == 0;
    const char *space = strchr(host.data.string, ' ');
    pmix_value_t name = mdx_pmix_string(space ? space + 1 : "");
    if (is_local)
        mdx_printf(local_peers, "%s%u", local_peers->size ? "," : "", process->rank);
    status = mdx_pmix_keep(process, PMIX_HOSTNAME, &name);
    free(host.data.string);
    return status == PMIX_SUCCESS ? mdx_pmix_keep_commits(process, is_local, entries) : status;
}

static pmix_status_t keep_directory(pmix_proc_t process, struct mdx_span directory)
{
    struct mdx_buffer peers = {0};
    struct mdx_phrase here = this_host();
    pmix_status_t status = PMIX_SUCCESS;
    process.rank = 0;
    for (struct mdx_span entries; status == PMIX_SUCCESS && mdx_read_sized(&directory, &entries);
         process.rank++)
        status = keep_rank(&process, entries, here.text, &peers);
    pmix_value_t size = mdx_pmix_u32(process.rank);
    pmix_value_t list = mdx_pmix_string((const char *)peers.data);
    struct mdx_entry entry = {mdx_span(process.nspace, strnlen(process.nspace, PMIX_MAX_NSLEN)),
                              mdx_span(&size.data.uint32, sizeof(uint32_t)), false};
    process.rank = PMIX_RANK_WILDCARD;
    if (status == PMIX_SUCCESS)
        status = peers.failed ? PMIX_ERR_NOMEM : mdx_pmix_keep(&process, PMIX_JOB_SIZE, &size);
    if (status == PMIX_SUCCESS && peers.size > 0)
        status = mdx_pmix_keep(&process, PMIX_LOCAL_PEERS, &list);
    if (status == PMIX_SUCCESS && mdx_dict_set(&jobs.sizes, entry) != MODEX_OK)
        status = PMIX_ERR_NOMEM;
    mdx_buffer_free(&peers);
    return status;
}

static bool is_known(const pmix_proc_t *process, uint32_t *size)
{
    if (mdx_pmix_is_ours(process)) {
        *size = (uint32_t)modex_size(mdx_pmix.job);
        return true;
    }
    pthread_mutex_lock(&mdx_pmix.lock);
    const struct mdx_entry *entry = mdx_dict_find(
        &jobs.sizes, mdx_span(process->nspace, strnlen(process->nspace, PMIX_MAX_NSLEN)));
    if (entry)
        memcpy(size, entry->value.data, sizeof *size);
    pthread_mutex_unlock(&mdx_pmix.lock);
    return entry;
}

pmix_status_t mdx_pmix_learn_job(const pmix_proc_t *process, bool wait, uint32_t *size)
{
    uint32_t unwanted;
    size = size ? size : &unwanted;
    if (is_known(process, size))
        return PMIX_SUCCESS;
    if (!mdx_pmix.is_supervised || strncmp(process->nspace, "modex-", strlen("modex-")) != 0)
        return wait ? mdx_pmix_refuse("a connection to a job that was started apart")
                    : PMIX_ERR_NOT_FOUND;
    modex_t *side = NULL;
    modex_bytes_t directory = {0};
    modex_status_t found = mdx_pmix_open_side_handle(&side);
    if (found == MODEX_OK)
        found = modex_name_lookup_bytes(side, directory_of(process).text, wait, &directory);
    pmix_status_t status = mdx_pmix_status(found, "PMIx_Connect");
    pthread_mutex_lock(&mdx_pmix.lock);
    if (status == PMIX_SUCCESS)
        status = keep_directory(*process, mdx_span(directory.data, directory.size));
    pthread_mutex_unlock(&mdx_pmix.lock);
    modex_finalize(side);
    return status == PMIX_SUCCESS && !is_known(process, size) ? PMIX_ERROR : status;
}

void mdx_pmix_forget_jobs(void)
{
    if (jobs.has_published)
        modex_name_unpublish(mdx_pmix.job, directory_of(&mdx_pmix.me).text);
    jobs.has_published = false;
    mdx_dict_clear(&jobs.sizes);
}

/* The door's variables of Open MPI name a folder of the parent's host, as this one does. */
static const char *folder_of_host_server(void)
{
    const char *folder = mdx_variable("PMIX_SERVER_TMPDIR");
    return folder ? folder : "/dev/shm/modex-job.";
}

static modex_status_t spawn(struct mdx_pmix_spawn call, char id[MDX_JOB_ID_LENGTH + 1])
{
    struct mdx_buffer variables = {0};
    struct mdx_buffer request = {0};
    if (!mdx_pmix.is_supervised)
        return mdx_fail(MODEX_UNSUPPORTED, "on the PMIx shim nobody can start processes; run the "
                                           "program under \"modex run\" or \"modex exec\"");
    mdx_printf(&variables, PARENT_VARIABLE "=%u:%s", mdx_pmix.me.rank, mdx_pmix.me.nspace);
    mdx_write_zeros(&variables, 1);
    if (mdx_variable("LD_PRELOAD")) {
        mdx_printf(&variables, "LD_PRELOAD=");
        mdx_write_string(&variables, mdx_text(mdx_variable("LD_PRELOAD")));
    }
    call.variables = mdx_buffer_span(&variables);
    modex_status_t status = mdx_pmix_spawn_write(&request, &call);
    if (status == MODEX_OK)
        status = mdx_buffer_status(variables.failed ? &variables : &request);
    if (status == MODEX_OK)
        status = mdx_shim_request_spawn(mdx_pmix.job, mdx_buffer_span(&request), id);
    mdx_buffer_free(&variables);
    mdx_buffer_free(&request);
    return status;
}

pmix_status_t mdx_serve_Spawn(MDX_SETTINGS, const pmix_app_t *apps, size_t count, char *name)
{
    char id[MDX_JOB_ID_LENGTH + 1];
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (!apps || count == 0)
        return PMIX_ERR_BAD_PARAM;
    struct mdx_pmix_spawn call = {settings, setting_count, apps, count,
                                  .folder = folder_of_host_server()};
    modex_status_t status = spawn(call, id);
    if (status != MODEX_OK) {
        mdx_say("rank %u cannot spawn: %s", mdx_pmix.me.rank, mdx_error());
        return status == MODEX_UNSUPPORTED ? PMIX_ERR_NOT_SUPPORTED : PMIX_ERROR;
    }
    if (name)
        mdx_pmix_name_job(id, name);
    return PMIX_SUCCESS;
}

/* libpmix has its dictionary only after its init. Open MPI looks for these among a spawn's infos,
 * under their names and then under their keys. */
const char *mdx_serve_Get_attribute_string(const char *name)
{
#define PAIR(key) \
    {             \
#key, key \
    }
    static const char *const keys[][2] = {PAIR(PMIX_HOST),     PAIR(PMIX_WDIR),
                                          PAIR(PMIX_PREFIX),   PAIR(PMIX_HOSTFILE),
                                          PAIR(PMIX_ADD_HOST), PAIR(PMIX_ADD_HOSTFILE)};
    for (size_t i = 0; i < MDX_COUNT(keys); i++)
        if (strcmp(name, keys[i][0]) == 0)
            return keys[i][1];
    return name;
}
