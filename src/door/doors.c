#include "door/doors.h"

#include "base/log.h"
#include "door/job_layout.h"
#include "door/linkage.h"
#include "door/variables.h"
#include "hub/progress.h"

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
    /* MPICH 5 refuses to choose between PMI and PMIx. */
    if (doors->choice.pmi1)
        mdx_define(variables, "?MPIR_CVAR_PMI_VERSION=1");
    mdx_define_for_open_mpi(variables, &served->layout, &served->description, rank,
                            has_own ? own : doors->folder,
                            mdx_hub_core(doors->hub)->transport.ops->kind != MDX_THROUGH_LAUNCHER);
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
    if (doors->choice.native)
        mdx_define(&variables, "MODEX_HUB=%s", mdx_hub_identity(hub)->address);
    if (doors->choice.pmi1 || doors->choice.pmi2) {
        mdx_define(&variables, "PMI_RANK=%d", rank);
        mdx_define(&variables, "PMI_SIZE=%d", layout->size);
    }
    mdx_write(&variables, pmix_variables);
    if (pmix_variables.size > 0)
        define_for_pmix(&variables, served, rank);
    /* Each rank of Open MPI would silently run alone. This makes it fail, and show the name. */
    else if (job->spawned || (layout->size > 1 && !doors->spares_pmix))
        mdx_define(&variables, "?OMPI_MCA_pml=modex_cannot_serve_PMIx_see_modex_doctor");
    if (variables.failed)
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

/* Of the host's programs together. */
static void find_linkage(const struct mdx_door_job *served, struct mdx_linkage *linkage)
{
    struct mdx_buffer checked = {0};
    for (int i = 0; i < served->layout.local_size && (i == 0 || linkage->only_pmi); i++) {
        struct mdx_proc_info proc_info =
            mdx_proc_info_read(proc_info_of(served, mdx_layout_local_rank(&served->layout, i)));
        struct mdx_buffer program = {0};
        mdx_write_string(&program, mdx_text(proc_info.folder));
        mdx_write(&program, proc_info.program);
        if (program.failed || !mdx_equal(mdx_buffer_span(&program), mdx_buffer_span(&checked)))
            mdx_linkage_find(linkage, proc_info.program, proc_info.arguments, proc_info.folder);
        mdx_buffer_free(&checked);
        checked = program;
    }
    mdx_buffer_free(&checked);
}

/* The helper takes a sixth of a small MPICH job's time. Any doubt starts it. */
static bool can_spare_pmix(const struct mdx_doors *doors, const struct mdx_linkage *linkage)
{
    static const char *const may_choose_pmix[] = {"MODEX_BACKEND", "MPIR_CVAR_PMI_VERSION",
                                                  "I_MPI_PMI", "I_MPI_PMI_LIBRARY"};
    bool can = linkage->only_pmi && !doors->choice.demanded && !doors->ranks_have_own_variables;
    for (size_t i = 0; i < MDX_COUNT(may_choose_pmix); i++)
        can &= !mdx_variable(may_choose_pmix[i]);
    const char *slurms = mdx_variable("SLURM_MPI_TYPE"); /* Intel MPI follows it */
    return can && !(slurms && strstr(slurms, "pmix"));
}

/* libpmix listens on TCP and believes the user id that a client claims, so the name is a secret.
 * Open MPI 5 tells jobs apart by 16 bits of its hash, and by a number behind '@'. */
static modex_status_t describe(struct mdx_door_job *served)
{
    const struct mdx_doors *doors = served->doors;
    const struct mdx_spawned *spawned = served->job->spawned;
    char name[sizeof "modex-@4294967295" + MDX_TOKEN_LENGTH];
    int length = snprintf(name, sizeof name, "modex-%s", mdx_hub_identity(doors->hub)->pmix_secret);
    if (spawned)
        snprintf(name + length, sizeof name - (size_t)length, "@%u", spawned->number);
    struct mdx_description_source source = {name, doors->universe, appnum_of, proc_info_of, served};
    return mdx_description_make(&served->description, &served->layout, &source);
}

static modex_status_t open_pmix(struct mdx_door_job *served, const char *library,
                                char *const *environment)
{
    struct mdx_doors *doors = served->doors;
    if (!doors->folder)
        return mdx_fail(MODEX_SYSTEM, "neither /dev/shm nor TMPDIR takes a folder");
    modex_status_t status = describe(served);
    struct mdx_buffer welcome = {0};
    mdx_write_string(&welcome, mdx_text(doors->folder));
    mdx_write_string(&welcome, mdx_text(library));
    mdx_write(&welcome, mdx_buffer_span(&served->description.bytes));
    if (status == MODEX_OK)
        status = mdx_buffer_status(&welcome);
    if (status == MODEX_OK)
        status =
            mdx_pmix_door_open(&doors->pmix, doors->hub, mdx_buffer_span(&welcome), environment);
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

void mdx_doors_open(struct mdx_doors *doors, struct mdx_hub *hub, const char *folder,
                    char *const *helper_environment)
{
    const struct mdx_door_choice *choice = &doors->choice;
    doors->hub = hub;
    doors->folder = folder;
    if (choice->universe)
        doors->universe = choice->universe;
    else if (doors->universe <= 0)
        doors->universe = mdx_hub_layout(hub)->size;
    doors->pmi = (struct mdx_pmi_door){choice->pmi1, choice->pmi2, choice->pmi_value_max,
                                       .universe = choice->universe};
    doors->pmix = (struct mdx_pmix_door){start, pmix_is_unavailable, .context = doors};
    TAILQ_INIT(&doors->jobs);
    if (!choice->master_port != !mdx_hub_master_port(hub)) {
        mdx_hub_end_job(hub, MODEX_MISMATCH, 1, "only some tasks of the job have --torch");
        return;
    }
    struct mdx_door_job *served =
        add(doors, mdx_job_of(mdx_hub_core(hub), 0),
            (struct mdx_starter){doors->start, doors->proc_info, doors->context});
    if (!served)
        return;
    struct mdx_linkage linkage = {0};
    find_linkage(served, &linkage);
    doors->pmi.serves_mpich = linkage.only_pmi;
    doors->spares_pmix = choice->pmix && can_spare_pmix(doors, &linkage);
    if (!choice->pmix || doors->spares_pmix)
        start_without_pmix(served);
    else if (open_pmix(served, linkage.libpmix, helper_environment) != MODEX_OK)
        pmix_is_unavailable(doors, mdx_error());
}

void mdx_doors_add(struct mdx_doors *doors, const struct mdx_job *job, struct mdx_starter starter)
{
    struct mdx_door_job *served = add(doors, job, starter);
    if (!served)
        return;
    if (!doors->pmix.connection) {
        start_without_pmix(served);
        return;
    }
    modex_status_t status = describe(served);
    if (status == MODEX_OK)
        status = mdx_pmix_door_add(&doors->pmix, job, mdx_buffer_span(&served->description.bytes));
    if (status != MODEX_OK)
        mdx_hub_end_job(doors->hub, status, 1, mdx_error());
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
    mdx_pmix_door_close(&doors->pmix);
    doors->pmi.closed = true;
    for (struct mdx_door_job *at = TAILQ_FIRST(&doors->jobs), *later; at; at = later) {
        later = TAILQ_NEXT(at, link);
        release(doors, at);
    }
}
