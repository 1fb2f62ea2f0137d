#include "door/doors.h"

#include "base/log.h"
#include "door/linkage.h"
#include "door/variables.h"

#include <stdio.h>

struct mdx_phrase mdx_host_mark(const struct mdx_hub *hub)
{
    struct mdx_phrase mark;
    snprintf(mark.text, sizeof mark.text, "MODEX_MARK=%s.%d", mdx_hub_layout(hub)->job_id,
             mdx_hub_layout(hub)->here);
    return mark;
}

static void start(void *context, int rank, struct mdx_span pmix_variables)
{
    struct mdx_doors *doors = context;
    struct mdx_hub *hub = doors->hub;
    struct mdx_buffer variables = {0};
    int index = mdx_layout_local_index(mdx_hub_layout(hub), rank);
    mdx_define_place(&variables, mdx_hub_layout(hub), rank);
    if (doors->choice.master_port)
        mdx_define_for_torch(&variables, mdx_hub_layout(hub), rank, mdx_hub_master_port(hub));
    mdx_define(&variables, "%s", mdx_host_mark(hub).text);
    mdx_define(&variables, "MODEX_TOKEN=%s", mdx_hub_identity(hub)->token);
    if (doors->choice.native)
        mdx_define(&variables, "MODEX_HUB=%s", mdx_hub_identity(hub)->address);
    if (doors->choice.pmi1 || doors->choice.pmi2) {
        mdx_define(&variables, "PMI_RANK=%d", rank);
        mdx_define(&variables, "PMI_SIZE=%d", mdx_hub_layout(hub)->size);
    }
    mdx_write(&variables, pmix_variables);
    /* MPICH 5 refuses to choose between PMI and PMIx. */
    if (pmix_variables.size > 0 && doors->choice.pmi1)
        mdx_define(&variables, "?MPIR_CVAR_PMI_VERSION=1");
    if (pmix_variables.size > 0)
        mdx_define_for_open_mpi(&variables, mdx_hub_layout(hub), &doors->description, rank,
                                doors->folder);
    /* Each rank of Open MPI would silently run alone. This makes it fail, and show the name. */
    else if (mdx_hub_layout(hub)->size > 1 && !doors->spares_pmix)
        mdx_define(&variables, "?OMPI_MCA_pml=modex_cannot_serve_PMIx_see_modex_doctor");
    if (variables.failed)
        mdx_hub_end_job(hub, MODEX_NO_MEMORY, 1, "out of memory");
    if (!mdx_hub_fault(hub)->fatal)
        doors->start(doors->context, rank, mdx_buffer_span(&variables));
    mdx_buffer_free(&variables);
    if (index == mdx_hub_layout(hub)->local_size - 1)
        mdx_hub_started(hub);
}

static void start_without_pmix(struct mdx_doors *doors)
{
    for (int i = 0; i < mdx_hub_layout(doors->hub)->local_size; i++)
        start(doors, mdx_layout_local_rank(mdx_hub_layout(doors->hub), i), mdx_span(NULL, 0));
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
    start_without_pmix(doors);
}

static int appnum_of(const void *context, int rank)
{
    const struct mdx_doors *doors = context;
    return mdx_hub_appnum(doors->hub, rank);
}

static struct mdx_span facts_of(const void *context, int rank)
{
    const struct mdx_doors *doors = context;
    return doors->facts ? doors->facts(doors->context, rank) : mdx_span(NULL, 0);
}

/* The helper takes a sixth of a small MPICH job's time. Any doubt starts it. */
static bool can_spare_pmix(const struct mdx_doors *doors)
{
    static const char *const may_choose_pmix[] = {"MODEX_BACKEND", "MPIR_CVAR_PMI_VERSION",
                                                  "I_MPI_PMI", "I_MPI_PMI_LIBRARY"};
    const struct mdx_layout *layout = mdx_hub_layout(doors->hub);
    struct mdx_buffer checked = {0};
    bool can = !doors->choice.demanded && !doors->ranks_have_own_variables;
    for (size_t i = 0; i < MDX_COUNT(may_choose_pmix); i++)
        can &= !mdx_variable(may_choose_pmix[i]);
    for (int i = 0; can && i < layout->local_size; i++) {
        struct mdx_facts facts = mdx_facts_read(facts_of(doors, mdx_layout_local_rank(layout, i)));
        struct mdx_buffer program = {0};
        mdx_write_string(&program, mdx_text(facts.folder));
        mdx_write(&program, facts.program);
        can = !program.failed && (mdx_equal(mdx_buffer_span(&program), mdx_buffer_span(&checked)) ||
                                  mdx_program_speaks_only_pmi(facts.program, facts.folder));
        mdx_buffer_free(&checked);
        checked = program;
    }
    mdx_buffer_free(&checked);
    return can;
}

static modex_status_t open_pmix(struct mdx_doors *doors, char *const *environment)
{
    if (!doors->folder)
        return mdx_fail(MODEX_SYSTEM, "neither /dev/shm nor TMPDIR takes a folder");
    /* libpmix listens on TCP and believes the user id that a client claims, so the name is a
     * secret. */
    char name[sizeof "modex-" + MDX_TOKEN_LENGTH];
    snprintf(name, sizeof name, "modex-%s", mdx_hub_identity(doors->hub)->pmix_secret);
    struct mdx_description_source source = {name, doors->universe, appnum_of, facts_of, doors};
    modex_status_t status =
        mdx_description_make(&doors->description, mdx_hub_layout(doors->hub), &source);
    struct mdx_buffer welcome = {0};
    mdx_write_string(&welcome, mdx_text(doors->folder));
    mdx_write(&welcome, mdx_buffer_span(&doors->description.bytes));
    if (status == MODEX_OK)
        status = mdx_buffer_status(&welcome);
    if (status == MODEX_OK)
        status =
            mdx_pmix_door_open(&doors->pmix, doors->hub, mdx_buffer_span(&welcome), environment);
    mdx_buffer_free(&welcome);
    return status;
}

void mdx_doors_open(struct mdx_doors *doors, struct mdx_hub *hub, const char *folder,
                    char *const *helper_environment)
{
    const struct mdx_door_choice *choice = &doors->choice;
    doors->hub = hub;
    doors->folder = folder;
    doors->pmi =
        (struct mdx_pmi_door){choice->pmi1, choice->pmi2, .value_max = choice->pmi_value_max};
    doors->pmix = (struct mdx_pmix_door){start, pmix_is_unavailable, .context = doors};
    doors->spares_pmix = choice->pmix && can_spare_pmix(doors);
    modex_status_t status = mdx_pmi_door_open(&doors->pmi, mdx_hub_layout(hub));
    if (!choice->master_port != !mdx_hub_master_port(hub))
        status = mdx_fail(MODEX_MISMATCH, "only some tasks of the job have --torch");
    if (status != MODEX_OK) {
        mdx_hub_end_job(hub, status, 1, mdx_error());
    } else if (!choice->pmix || doors->spares_pmix) {
        start_without_pmix(doors);
    } else {
        status = open_pmix(doors, helper_environment);
        if (status != MODEX_OK)
            pmix_is_unavailable(doors, mdx_error());
    }
}

void mdx_doors_close(struct mdx_doors *doors)
{
    mdx_pmix_door_close(&doors->pmix);
    mdx_pmi_door_close(&doors->pmi);
    mdx_description_free(&doors->description);
}
