#include "door/doors.h"

#include "base/log.h"
#include "base/notice.h"
#include "base/site_defaults.h"
#include "core/requests.h"
#include "core/transport.h"
#include "door/fabric.h"
#include "door/job_layout.h"
#include "door/mca_files.h"
#include "door/pmi_value_limit.h"
#include "door/variables.h"
#include "hub/progress.h"
#include "launcher/nesting.h"

#include <stdio.h>
#include <stdlib.h>

/* Linux refuses to start a program with one variable of 128 KiB. */
enum { PAIR_IN_VARIABLE_MAX = 64 * 1024 };

struct mdx_door_job {
    TAILQ_ENTRY(mdx_door_job) link;
    struct mdx_doors *doors;
    const struct mdx_job *job;
    struct mdx_starter starter;
    struct mdx_layout layout;
    struct mdx_job_layout memory;
    struct mdx_description description;
};

struct mdx_phrase mdx_host_mark(const struct mdx_hub *hub)
{
    struct mdx_phrase mark;
    snprintf(mark.text, sizeof mark.text, "MODEX_MARK=%s.%d", mdx_hub_layout(hub)->job_id,
             mdx_hub_layout(hub)->here);
    return mark;
}

static struct mdx_door_job *find(const struct mdx_doors *doors, const struct mdx_job *job)
{
    struct mdx_door_job *served;
    TAILQ_FOREACH (served, &doors->jobs, link)
        if (served->job == job)
            break;
    return served;
}

bool mdx_doors_folder_of(const struct mdx_doors *doors, const struct mdx_job *job,
                         char folder[PATH_MAX])
{
    return doors->folder && snprintf(folder, PATH_MAX, "%s/%s", doors->folder, job->id) < PATH_MAX;
}

/* The shims have no PMI store in which to find what the parent has put. */
static void define_for_spawned(struct mdx_buffer *variables, const struct mdx_spawned *spawned)
{
    struct mdx_span pairs = spawned->request.pairs;
    mdx_define(variables, "PMI_SPAWNED=1");
    for (struct mdx_span key, value;
         mdx_read_until(&pairs, '\0', &key) && mdx_read_until(&pairs, '\0', &value);)
        if (key.size + value.size <= PAIR_IN_VARIABLE_MAX)
            mdx_define(variables, MDX_PREPUT_PREFIX "%.*s=%.*s", MDX_SPAN_ARGS(key),
                       MDX_SPAN_ARGS(value));
}

static void define_for_pmix(struct mdx_buffer *variables, const struct mdx_door_job *served,
                            int rank)
{
    const struct mdx_doors *doors = served->doors;
    char own[PATH_MAX];
    bool has_own = served->job->spawned && mdx_doors_folder_of(doors, served->job, own);
    bool has_links = mdx_can_reach_each_host(mdx_hub_core(doors->hub));
    /* MPICH 5 refuses to choose between PMI and PMIx. */
    if (doors->choice.pmi1)
        mdx_define(variables, "?MPIR_CVAR_PMI_VERSION=1");
    /* On PMIx, MPICH 5 fences over the hosts' first ranks, which takes links. */
    if (!has_links)
        mdx_define(variables, "!MPIR_CVAR_PMI_DISABLE_GROUP=1");
    /* As mpirun --with-ft ulfm does. */
    if (mdx_hub_settings(doors->hub)->survive)
        mdx_define(variables, "?OMPI_MCA_mpi_ft_enable=1");
    mdx_define_for_open_mpi(variables, &served->layout, &served->description, rank,
                            has_own ? own : doors->folder, has_links,
                            mdx_buffer_span(&doors->mca_params));
}

/* So that no rank reads the file again, and one in a container has its values too. */
static void define_site_defaults(struct mdx_buffer *variables)
{
    if (!mdx_site_defaults_file() && !getenv("MODEX_DEFAULTS"))
        return;
    for (const char *const *name = mdx_setting_names; *name; name++)
        if (mdx_setting(*name))
            mdx_define(variables, "?%s=%s", *name, mdx_setting(*name));
    mdx_define(variables, "MODEX_DEFAULTS=");
}

static void name_ignored_defaults(void)
{
    char line[2 * MDX_ERROR_MAX];
    if (!mdx_site_defaults_ignored())
        return;
    snprintf(
        line, sizeof line,
        "the file of defaults \"%s\" has names that are no settings of it, and are ignored: %s",
        mdx_escape(mdx_text(mdx_site_defaults_file())).text, mdx_site_defaults_ignored());
    mdx_notice(line);
}

static void start(void *context, int process, struct mdx_span pmix_variables)
{
    struct mdx_doors *doors = context;
    struct mdx_hub *hub = doors->hub;
    const struct mdx_job *job = mdx_job_of(mdx_hub_core(hub), process);
    const struct mdx_door_job *served = find(doors, job);
    const struct mdx_layout *layout = &served->layout;
    struct mdx_buffer variables = {0};
    int rank = process - job->first;
    mdx_define_place(&variables, layout, rank);
    if (job->spawned)
        define_for_spawned(&variables, job->spawned);
    else if (doors->choice.master_port)
        mdx_define_for_torch(&variables, layout, rank, mdx_hub_master_port(hub));
    if (doors->choice.universe)
        mdx_define(&variables, "MODEX_UNIVERSE_SIZE=%d", doors->choice.universe);
    mdx_define(&variables, "%s", mdx_host_mark(hub).text);
    mdx_define(&variables, "MODEX_TOKEN=%s", mdx_hub_token(hub, job).text);
    /* modex run hides the step around it. */
    mdx_define(&variables, "MODEX_SLURM_STEP=%s",
               doors->choice.is_launcher ? "none" : mdx_slurm_step().text);
    if (doors->choice.native)
        mdx_define(&variables, "MODEX_HUB=%s", mdx_hub_identity(hub)->address);
    if (doors->choice.pmi1 || doors->choice.pmi2) {
        mdx_define(&variables, "PMI_RANK=%d", rank);
        mdx_define(&variables, "PMI_SIZE=%d", layout->size);
    }
    /* A rank reads the host's topology from us, and must still see its own cgroup. */
    mdx_define(&variables, "?HWLOC_THISSYSTEM_ALLOWED_RESOURCES=1");
    define_site_defaults(&variables);
    if (!job->spawned)
        mdx_write(&variables, mdx_buffer_span(&doors->fabric));
    /* As Hydra does, or a Fortran rank's last lines are lost when the job is ended. */
    if (doors->choice.is_launcher)
        mdx_define(&variables, "?GFORTRAN_UNBUFFERED_PRECONNECTED=y");
    mdx_write(&variables, pmix_variables);
    if (pmix_variables.size > 0)
        define_for_pmix(&variables, served, rank);
    /* Each rank of Open MPI would silently run alone. This makes it fail, and show the name. */
    else if (job->spawned || (layout->size > 1 && !doors->spares_pmix))
        mdx_define(&variables, "!OMPI_MCA_pml=modex_cannot_serve_PMIx_see_modex_doctor");
    if (variables.failed || doors->fabric.failed)
        mdx_hub_end_job(hub, MODEX_NO_MEMORY, 1, "out of memory");
    if (!mdx_hub_fault(hub)->fatal)
        served->starter.start(served->starter.context, process, mdx_buffer_span(&variables));
    mdx_buffer_free(&variables);
    if (!job->spawned && mdx_layout_local_index(layout, rank) == layout->local_size - 1)
        mdx_hub_started(hub);
}

static void start_without_pmix(const struct mdx_door_job *served)
{
    for (int index = 0; index < served->job->local_size; index++)
        start(served->doors, served->job->ranks[index].process, mdx_span(NULL, 0));
}

static void pmix_is_unavailable(void *context, const char *why)
{
    struct mdx_doors *doors = context;
    char cause[MDX_ERROR_MAX];
    snprintf(cause, sizeof cause, "the PMIx door cannot open on %s: %.1400s",
             mdx_hub_host(doors->hub), why);
    mdx_trace("%s", cause);
    if (doors->choice.demanded)
        mdx_hub_end_job(doors->hub, MODEX_UNSUPPORTED, 1, cause);
    const struct mdx_door_job *served;
    TAILQ_FOREACH (served, &doors->jobs, link)
        start_without_pmix(served);
}

static int appnum_of(const void *context, int rank)
{
    const struct mdx_door_job *served = context;
    return mdx_hub_appnum(served->doors->hub, served->job->first + rank);
}

static struct mdx_span proc_info_of(const void *context, int rank)
{
    const struct mdx_door_job *served = context;
    const struct mdx_starter *starter = &served->starter;
    return starter->proc_info ? starter->proc_info(starter->context, served->job->first + rank)
                              : mdx_span(NULL, 0);
}

static bool names_pmix(const char *variable)
{
    return mdx_variable(variable) && strcasestr(mdx_variable(variable), "pmix");
}

/* Whether the host's programs can reach us by PMI_FD alone. Any doubt says no. */
static bool needs_pmi(const struct mdx_doors *doors, const struct mdx_linkage *linkage)
{
    static const char *const choosers[] = {"MODEX_BACKEND", "MPIR_CVAR_PMI_VERSION", "I_MPI_PMI",
                                           "I_MPI_PMI_LIBRARY"};
    bool needs = linkage->only_pmi && !doors->ranks_have_own_variables;
    for (size_t i = 0; i < MDX_COUNT(choosers); i++)
        needs &= !mdx_variable(choosers[i]);
    /* Intel MPI follows these two. */
    return needs && !names_pmix("SLURM_MPI_TYPE") && !names_pmix("PALS_PMI");
}

/* libpmix listens on TCP and believes the user id that a client claims, so the name is a secret.
 * Open MPI 5 tells jobs apart by 16 bits of its hash, and by a number behind '@'. */
static modex_status_t describe(struct mdx_door_job *served)
{
    const struct mdx_doors *doors = served->doors;
    const struct mdx_spawned *spawned = served->job->spawned;
    char name[sizeof "modex-@4294967295" + MDX_TOKEN_LENGTH];
    const char *secret = doors->choice.pmix_secret;
    int length = snprintf(name, sizeof name, "modex-%s",
                          secret ? secret : mdx_hub_identity(doors->hub)->pmix_secret);
    if (spawned)
        snprintf(name + length, sizeof name - (size_t)length, "@%u", spawned->number);
    struct mdx_description_source source = {name, doors->universe, appnum_of, proc_info_of, served};
    return mdx_description_make(&served->description, &served->layout, &source);
}

static modex_status_t open_pmix(struct mdx_door_job *served, const struct mdx_linkage *linkage)
{
    struct mdx_doors *doors = served->doors;
    if (!doors->folder)
        return mdx_fail(MODEX_SYSTEM, "neither /dev/shm nor TMPDIR takes a folder");
    modex_status_t status = mdx_mca_read(&doors->mca_params, MDX_MCA_OPEN_MPI, linkage->libmpi);
    for (char *const *variable = doors->environment; *variable; variable++)
        mdx_mca_add_variable(&doors->mca_params, mdx_text(*variable), "OMPI_MCA_", "");
    if (status == MODEX_OK)
        status = describe(served);
    struct mdx_buffer welcome = {0};
    mdx_write_string(&welcome, mdx_text(doors->folder));
    mdx_write_string(&welcome, mdx_text(linkage->libpmix));
    mdx_write(&welcome, mdx_buffer_span(&served->description.bytes));
    if (status == MODEX_OK)
        status = mdx_buffer_status(&welcome);
    if (status == MODEX_OK)
        status = mdx_pmix_door_open(&doors->pmix, doors->hub, mdx_buffer_span(&welcome),
                                    doors->environment);
    mdx_buffer_free(&welcome);
    return status;
}

/* NULL after a failure, which is the job's. */
static struct mdx_door_job *add(struct mdx_doors *doors, const struct mdx_job *job,
                                struct mdx_starter starter)
{
    struct mdx_door_job *served = malloc(sizeof *served);
    modex_status_t status = served ? MODEX_OK : mdx_no_memory();
    if (served) {
        *served = (struct mdx_door_job){
            .doors = doors, .job = job, .starter = starter, .layout = *mdx_hub_layout(doors->hub)};
        TAILQ_INSERT_TAIL(&doors->jobs, served, link);
    }
    if (status == MODEX_OK && job->spawned)
        status = mdx_job_layout_make(&served->memory, mdx_hub_layout(doors->hub), job->id,
                                     mdx_span(job->hosts, (size_t)job->size * sizeof *job->hosts),
                                     &served->layout);
    if (status == MODEX_OK && job->local_size > 0)
        status = mdx_pmi_door_add(&doors->pmi, doors->hub, job);
    if (status != MODEX_OK)
        mdx_hub_end_job(doors->hub, status, 1, mdx_error());
    return status == MODEX_OK ? served : NULL;
}

static void serve_spawned(struct mdx_door_job *served)
{
    struct mdx_doors *doors = served->doors;
    if (!doors->pmix.connection) {
        start_without_pmix(served);
        return;
    }
    modex_status_t status = describe(served);
    if (status == MODEX_OK)
        status = mdx_pmix_door_add(&doors->pmix, served->job,
                                   mdx_buffer_span(&served->description.bytes));
    if (status != MODEX_OK)
        mdx_hub_end_job(doors->hub, status, 1, mdx_error());
}

static void spare_probes(struct mdx_doors *doors, const struct mdx_linkage *linkage)
{
    struct mdx_buffer environment = {0};
    if (doors->ranks_have_own_variables && doors->own_variables.size == 0)
        return;
    for (char *const *variable = doors->environment; *variable; variable++)
        mdx_write_string(&environment, mdx_text(*variable));
    mdx_write(&environment, doors->own_variables);
    if (!environment.failed)
        mdx_define_for_absent_fabric(&doors->fabric, linkage, mdx_buffer_span(&environment),
                                     doors->folder);
    mdx_buffer_free(&environment);
}

static void open_for(void *context, const struct mdx_linkage *linkage)
{
    struct mdx_doors *doors = context;
    const struct mdx_door_choice *choice = &doors->choice;
    struct mdx_door_job *served = TAILQ_FIRST(&doors->jobs);
    doors->search = NULL;
    if (served->layout.here == 0)
        name_ignored_defaults();
    doors->pmi.serves_mpich = linkage->only_pmi;
    mdx_value_limit_choose(&doors->pmi.value_max, mdx_hub_core(doors->hub), linkage->is_mpich_5);
    if (served->layout.host_count == 1 && doors->folder)
        spare_probes(doors, linkage);
    /* The helper takes a sixth of a small MPICH job's time. */
    doors->spares_pmix = choice->pmix && !choice->demanded && needs_pmi(doors, linkage);
    if (!choice->pmi1 && !choice->pmi2 && needs_pmi(doors, linkage) && served->layout.size > 1) {
        mdx_hub_end_job(doors->hub, MODEX_UNSUPPORTED, 1,
                        "the program's MPI speaks PMI, and would run each rank alone; add pmi1 to "
                        "--doors");
        return;
    }
    if (!choice->pmix || doors->spares_pmix) {
        start_without_pmix(served);
    } else if (open_pmix(served, linkage) != MODEX_OK) {
        pmix_is_unavailable(doors, mdx_error());
        return;
    }
    while ((served = TAILQ_NEXT(served, link))) /* spawned from another host meanwhile */
        serve_spawned(served);
}

static void find_linkage(const struct mdx_door_job *served)
{
    struct mdx_doors *doors = served->doors;
    struct mdx_buffer infos = {0};
    for (int i = 0; i < served->layout.local_size; i++)
        mdx_write_sized(&infos, proc_info_of(served, mdx_layout_local_rank(&served->layout, i)));
    modex_status_t status = mdx_buffer_status(&infos);
    if (status == MODEX_OK)
        status = mdx_linkage_search(mdx_hub_loop(doors->hub), mdx_buffer_span(&infos), open_for,
                                    doors, &doors->search);
    mdx_buffer_free(&infos);
    if (status != MODEX_OK)
        mdx_hub_end_job(doors->hub, status, 1, mdx_error());
}

void mdx_doors_open(struct mdx_doors *doors, struct mdx_hub *hub, const char *folder,
                    char *const *environment)
{
    const struct mdx_door_choice *choice = &doors->choice;
    doors->hub = hub;
    doors->folder = folder;
    doors->environment = environment;
    if (choice->universe)
        doors->universe = choice->universe;
    else if (doors->universe <= 0)
        doors->universe = mdx_hub_layout(hub)->size;
    doors->pmi = (struct mdx_pmi_door){choice->pmi1,
                                       choice->pmi2,
                                       choice->pmi_value_max,
                                       .universe = choice->universe,
                                       .memory_kinds = choice->memory_kinds,
                                       .folder = folder};
    doors->pmix = (struct mdx_pmix_door){start, pmix_is_unavailable, .context = doors};
    TAILQ_INIT(&doors->jobs);
    if (!choice->master_port != !mdx_hub_master_port(hub)) {
        mdx_hub_end_job(hub, MODEX_MISMATCH, 1, "only some tasks of the job have --torch");
        return;
    }
    struct mdx_door_job *served =
        add(doors, mdx_job_of(mdx_hub_core(hub), 0),
            (struct mdx_starter){doors->start, doors->proc_info, doors->context});
    if (served && choice->linkage)
        open_for(doors, choice->linkage);
    else if (served)
        find_linkage(served);
}

modex_status_t mdx_doors_permit_spawn(const struct mdx_doors *doors, const struct mdx_job *job)
{
    if (doors->choice.no_spawn)
        return mdx_fail(MODEX_DENIED, "the job was started with --no-spawn");
    if (doors->choice.secret_is_public &&
        !mdx_request_claim_spawn(mdx_hub_core(doors->hub), job->spawned))
        return mdx_fail(MODEX_DENIED,
                        "no process starts for another host, since others could read the job's "
                        "secret in torchrun's store; set MODEX_SECRET");
    return MODEX_OK;
}

void mdx_doors_add(struct mdx_doors *doors, const struct mdx_job *job, struct mdx_starter starter)
{
    struct mdx_door_job *served = add(doors, job, starter);
    if (served && !doors->search)
        serve_spawned(served);
}

static void release(struct mdx_doors *doors, struct mdx_door_job *served)
{
    mdx_pmix_door_remove(&doors->pmix, served->job);
    mdx_pmi_door_remove(&doors->pmi, served->job);
    mdx_description_free(&served->description);
    mdx_job_layout_free(&served->memory);
    TAILQ_REMOVE(&doors->jobs, served, link);
    free(served);
}

void mdx_doors_remove(struct mdx_doors *doors, const struct mdx_job *job)
{
    struct mdx_door_job *served = find(doors, job);
    if (served)
        release(doors, served);
}

void mdx_doors_close(struct mdx_doors *doors)
{
    mdx_linkage_abandon(doors->search);
    doors->search = NULL;
    mdx_pmix_door_close(&doors->pmix);
    mdx_pmi_door_close(&doors->pmi);
    mdx_buffer_free(&doors->mca_params);
    mdx_buffer_free(&doors->fabric);
    for (struct mdx_door_job *at = TAILQ_FIRST(&doors->jobs), *later; at; at = later) {
        later = TAILQ_NEXT(at, link);
        release(doors, at);
    }
}
