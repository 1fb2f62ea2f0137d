/* Init and finalize, and whether the shim serves this process at all. */
#include "pmix_shim/client.h"

#include "base/library.h"
#include "base/log.h"
#include "base/settings.h"
#include "base/text.h"
#include "base/thread.h"
#include "pmix_shim/cards.h"
#include "pmix_shim/cleanup.h"
#include "pmix_shim/ending.h"
#include "pmix_shim/facts.h"
#include "pmix_shim/jobs.h"
#include "pmix_shim/names.h"
#include "pmix_shim/rounds.h"
#include "pmix_shim/topology.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

struct mdx_pmix_client mdx_pmix = {.lock = PTHREAD_MUTEX_INITIALIZER,
                                   .changed = PTHREAD_COND_INITIALIZER};

#define SURVIVES "the job is to survive lost ranks"

static pthread_mutex_t init_lock = PTHREAD_MUTEX_INITIALIZER;
static unsigned users;

void mdx_pmix_await_turn(void)
{
    while (mdx_pmix.round_is_open)
        pthread_cond_wait(&mdx_pmix.changed, &mdx_pmix.lock);
}

modex_status_t mdx_pmix_open_side_handle(modex_t **side)
{
    static atomic_uint made;
    char name[sizeof "side 4294967295"];
    snprintf(name, sizeof name, "side %u", made++);
    return modex_subset(mdx_pmix.job, (int[]){modex_rank(mdx_pmix.job)}, 1, name, side);
}

struct task {
    void (*work)(void *context);
    void *context;
};

static void count_background(int change)
{
    pthread_mutex_lock(&mdx_pmix.lock);
    mdx_pmix.background += (unsigned)change;
    pthread_cond_broadcast(&mdx_pmix.changed);
    pthread_mutex_unlock(&mdx_pmix.lock);
}

static void *run_task(void *argument)
{
    struct task *task = argument;
    task->work(task->context);
    free(task);
    count_background(-1);
    return NULL;
}

pmix_status_t mdx_pmix_in_background(void (*work)(void *context), void *context)
{
    pthread_t thread;
    struct task *task = malloc(sizeof *task);
    if (!task)
        return PMIX_ERR_NOMEM;
    *task = (struct task){work, context};
    count_background(1);
    if (mdx_thread_start(&thread, run_task, task) == MODEX_OK) {
        pthread_detach(thread);
        return PMIX_SUCCESS;
    }
    mdx_say("rank %u: %s", mdx_pmix.me.rank, mdx_error());
    count_background(-1);
    free(task);
    return PMIX_ERR_OUT_OF_RESOURCE;
}

pmix_status_t mdx_pmix_status(modex_status_t status, const char *call)
{
    switch (status) {
    case MODEX_OK:
        return PMIX_SUCCESS;
    case MODEX_NOT_FOUND:
        return PMIX_ERR_NOT_FOUND;
    case MODEX_EXISTS:
        return PMIX_ERR_DUPLICATE_KEY;
    case MODEX_TIMED_OUT:
        return PMIX_ERR_TIMEOUT;
    default:
        mdx_say("rank %u: %s: %s", mdx_pmix.me.rank, call, modex_error());
        return status == MODEX_UNSUPPORTED                          ? PMIX_ERR_NOT_SUPPORTED
               : status == MODEX_NO_MEMORY                          ? PMIX_ERR_NOMEM
               : status == MODEX_INVALID || status == MODEX_TOO_BIG ? PMIX_ERR_BAD_PARAM
                                                                    : PMIX_ERROR;
    }
}

pmix_status_t mdx_pmix_refuse(const char *what)
{
    mdx_say("rank %u: the PMIx shim does not serve %s; start the program with \"modex exec\" in "
            "its place",
            mdx_pmix.me.rank, what);
    return PMIX_ERR_NOT_SUPPORTED;
}

/* Open MPI 5 needs 4.2. A later version than 6 may lay out its types in another way. */
static modex_status_t check_libpmix(void)
{
    modex_status_t status = mdx_libpmix_load(&mdx_pmix.lib);
    if (status != MODEX_OK)
        return status;
    const char *version = mdx_pmix.lib.Get_version();
    version += strcspn(version, "0123456789");
    if (strverscmp(version, "4.2") >= 0 && strverscmp(version, "7") < 0)
        return MODEX_OK;
    return mdx_fail(MODEX_UNSUPPORTED, "it knows libpmix 4.2 to 6, and %s has version %.*s",
                    mdx_pmix.lib.path, (int)strcspn(version, " "), version);
}

const void *mdx_pmix_find_in_mpi(const char *variable)
{
    const void *address = dlsym(RTLD_DEFAULT, variable);
    void *library = address ? NULL : dlopen("libmpi.so.40", RTLD_LAZY | RTLD_NOLOAD);
    if (library) { /* loaded with RTLD_LOCAL, as by Python */
        address = dlsym(library, variable);
        dlclose(library);
    }
    return address;
}

/* Every rank of a job comes to the same verdict, before any has joined. */
static modex_status_t check_program(enum mdx_mpi_family family, const struct mdx_settings *settings)
{
    if (family != MDX_OPEN_MPI_5)
        return mdx_fail(MODEX_UNSUPPORTED, "it serves Open MPI 5, and this is an older one");
    if (settings->survive)
        return mdx_fail(MODEX_UNSUPPORTED, SURVIVES);
    const bool *tolerates_faults = mdx_pmix_find_in_mpi("ompi_ftmpi_enabled");
    if (tolerates_faults && *tolerates_faults)
        return mdx_fail(MODEX_UNSUPPORTED, "Open MPI's fault tolerance is on");
    if (mdx_variable("OMPI_PARENT_PORT") && !mdx_pmix_find_parent(&(pmix_proc_t){0}))
        return mdx_fail(MODEX_UNSUPPORTED, "the job that has spawned it does not use the shim");
    return check_libpmix();
}

/* Without a server, libpmix would let each rank run alone. */
static pmix_status_t decline(void)
{
    if (!mdx_variable("PMIX_NAMESPACE")) {
        mdx_say("the PMIx shim cannot serve this program: %s; start it with \"modex exec\" in "
                "place of the shim",
                mdx_error());
        return PMIX_ERR_NOT_SUPPORTED;
    }
    if (mdx_variable_number("PMIX_RANK") == 0)
        mdx_say("the PMIx shim leaves this program to the launcher's PMIx server: %s", mdx_error());
    return MDX_STAND_ASIDE;
}

static modex_status_t join(void)
{
    modex_options_t *options = NULL;
    modex_status_t status = modex_options_create(&options);
    if (status == MODEX_OK)
        status = modex_options_set_sole_client(options, true);
    if (status == MODEX_OK)
        status = modex_init_with(&mdx_pmix.job, options);
    status = mdx_from_libmodex(status);
    modex_options_free(options);
    return status;
}

/* Open MPI names its shared memory after 16 bits of a hash of the namespace, and 16 of the number
 * behind an "@". What is passed on to a launcher's server must name the job as that does. */
static void take_name(void)
{
    const char *id = modex_job_id(mdx_pmix.job);
    const char *backend = modex_backend(mdx_pmix.job);
    const char *launchers = strcmp(backend, "pmix") == 0 ? mdx_variable("PMIX_NAMESPACE") : NULL;
    mdx_pmix.is_supervised = strcmp(backend, "native") == 0;
    mdx_pmix.has_server = launchers && mdx_pmix.lib.Initialized();
    mdx_pmix.me = (pmix_proc_t){.rank = (pmix_rank_t)modex_rank(mdx_pmix.job)};
    if (launchers)
        snprintf(mdx_pmix.me.nspace, sizeof mdx_pmix.me.nspace, "%s", launchers);
    else
        mdx_pmix_name_job(id, mdx_pmix.me.nspace);
}

static pmix_status_t start(enum mdx_mpi_family family)
{
    /* One host's file of defaults may be bad. To stand aside there would split the job. */
    struct mdx_settings settings;
    if (mdx_settings_read(&settings) != MODEX_OK) {
        mdx_say("%s", mdx_error());
        return PMIX_ERR_INIT;
    }
    mdx_pmix.timeout_ms = settings.timeout_ms;
    if (check_program(family, &settings) != MODEX_OK)
        return decline();
    /* A rank reads the host's topology from us, and must still see its own cgroup. Open MPI sets
     * variables in its init too, but libmodex's threads must not be there yet. */
    setenv("HWLOC_THISSYSTEM_ALLOWED_RESOURCES", "1", false);
    if (join() != MODEX_OK) {
        mdx_say("%s", mdx_error());
        return PMIX_ERR_INIT;
    }
    /* Open MPI knows what a process without a launcher may do, such as to start one of its own. */
    bool is_alone = strcmp(modex_backend(mdx_pmix.job), "none") == 0;
    if (is_alone || modex_survives(mdx_pmix.job)) {
        modex_finalize(mdx_pmix.job);
        mdx_pmix.job = NULL;
        mdx_set_error(SURVIVES);
        return is_alone ? MDX_STAND_ASIDE : decline();
    }
    take_name();
    modex_status_t status = mdx_pmix_learn_facts();
    if (status == MODEX_OK)
        status = mdx_pmix_start_watching();
    if (status != MODEX_OK)
        mdx_pmix_end_job(mdx_error());
    mdx_trace("the PMIx shim serves rank %u of %s", mdx_pmix.me.rank, mdx_pmix.me.nspace);
    return PMIX_SUCCESS;
}

static pmix_status_t init(enum mdx_mpi_family family, pmix_proc_t *me)
{
    pthread_mutex_lock(&init_lock);
    pmix_status_t status = users > 0 ? PMIX_SUCCESS : start(family);
    users += status == PMIX_SUCCESS;
    if (status == PMIX_SUCCESS && me)
        *me = mdx_pmix.me;
    pthread_mutex_unlock(&init_lock);
    return status;
}

static void stop(void)
{
    pthread_mutex_lock(&mdx_pmix.lock);
    while (mdx_pmix.background > 0)
        pthread_cond_wait(&mdx_pmix.changed, &mdx_pmix.lock);
    pthread_mutex_unlock(&mdx_pmix.lock);
    mdx_pmix_stop_watching();
    mdx_pmix_forget_jobs();
    mdx_pmix_close_topology();
    modex_status_t status = modex_finalize(mdx_pmix.job);
    mdx_pmix.job = NULL;
    if (status != MODEX_OK)
        mdx_pmix_end_job(modex_error());
    mdx_pmix_remove_folder();
    mdx_pmix_forget_facts();
    mdx_pmix_forget_cards();
    mdx_pmix_forget_groups();
    mdx_pmix_forget_names();
}

pmix_status_t mdx_serve_Finalize(MDX_SETTINGS)
{
    (void)settings, (void)setting_count;
    pthread_mutex_lock(&init_lock);
    pmix_status_t status = users > 0 ? PMIX_SUCCESS : PMIX_ERR_INIT;
    if (users > 0 && --users == 0)
        stop();
    pthread_mutex_unlock(&init_lock);
    return status;
}

static bool is_initialized(void)
{
    return mdx_pmix.job;
}

#define MDX_LIST(name, parameters, arguments) .name = mdx_serve_##name,
MODEX_API extern const struct mdx_pmix_calls modex_pmix_calls;
const struct mdx_pmix_calls modex_pmix_calls = {init,
                                                is_initialized,
                                                mdx_serve_Get_attribute_string,
                                                mdx_serve_Fence_nb,
                                                mdx_serve_Fence_nb_of_mpi,
                                                mdx_pmix_refuse,
                                                MDX_SERVED_CALLS(MDX_LIST)};
