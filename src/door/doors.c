#include "door/doors.h"

#include "base/log.h"

#include <stdio.h>
#include <unistd.h>

MDX_PRINTF(2, 3) static void define(struct mdx_buffer *variables, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    mdx_vprintf(variables, format, arguments);
    va_end(arguments);
    mdx_write_zeros(variables, 1);
}

struct mdx_phrase mdx_host_mark(const struct mdx_hub *hub)
{
    struct mdx_phrase mark;
    snprintf(mark.text, sizeof mark.text, "MODEX_MARK=%s.%d", hub->layout.job_id, hub->layout.here);
    return mark;
}

static bool is_oversubscribed(const struct mdx_hub *hub)
{
    return hub->layout.local_size > sysconf(_SC_NPROCESSORS_ONLN);
}

static void define_for_pmix(const struct mdx_doors *doors, struct mdx_buffer *variables)
{
    /* Without this, each rank of Open MPI 4 silently runs alone. */
    define(variables, "OMPI_MCA_schizo=ompi");
    /* Cards travel in fences only. */
    define(variables, "OMPI_MCA_pmix_base_async_modex=0");
    define(variables, "OMPI_MCA_pmix_base_collect_data=1");
    /* What a killed rank leaves goes with our folder. */
    define(variables, "?OMPI_MCA_btl_vader_backing_directory=%s", doors->folder);
    define(variables, "?OMPI_MCA_btl_sm_backing_directory=%s", doors->folder);
    define(variables, "?OMPI_MCA_osc_sm_backing_directory=%s", doors->folder);
    define(variables, "?OMPI_MCA_osc_rdma_backing_directory=%s", doors->folder);
    if (is_oversubscribed(doors->hub))
        define(variables, "?OMPI_MCA_mpi_oversubscribe=1");
    /* MPICH 5 refuses to choose between PMI and PMIx. */
    if (doors->choice.pmi1)
        define(variables, "?MPIR_CVAR_PMI_VERSION=1");
}

static void start(void *context, int rank, struct mdx_span pmix_variables)
{
    struct mdx_doors *doors = context;
    struct mdx_hub *hub = doors->hub;
    struct mdx_buffer variables = {0};
    int index = mdx_layout_local_index(&hub->layout, rank);
    define(&variables, "MODEX_RANK=%d", rank);
    define(&variables, "MODEX_SIZE=%d", hub->layout.size);
    define(&variables, "MODEX_LOCAL_RANK=%d", index);
    define(&variables, "MODEX_LOCAL_SIZE=%d", hub->layout.local_size);
    define(&variables, "%s", mdx_host_mark(hub).text);
    define(&variables, "MODEX_TOKEN=%s", hub->config.identity.token);
    if (doors->choice.native)
        define(&variables, "MODEX_HUB=%s", hub->config.identity.address);
    if (doors->choice.pmi1 || doors->choice.pmi2) {
        define(&variables, "PMI_RANK=%d", rank);
        define(&variables, "PMI_SIZE=%d", hub->layout.size);
    }
    mdx_write(&variables, pmix_variables);
    if (pmix_variables.size > 0)
        define_for_pmix(doors, &variables);
    /* Each rank of Open MPI would silently run alone. This makes it fail, and show the name. */
    else if (hub->layout.size > 1)
        define(&variables, "?OMPI_MCA_pml=modex_cannot_serve_PMIx_see_modex_doctor");
    if (variables.failed)
        mdx_hub_end_job(hub, mdx_no_memory());
    if (!hub->failure.fault.fatal)
        doors->start(doors->context, rank, mdx_buffer_span(&variables));
    mdx_buffer_free(&variables);
    hub->started = index == hub->layout.local_size - 1;
    mdx_hub_review_soon(hub);
}

static void start_without_pmix(struct mdx_doors *doors)
{
    for (int i = 0; i < doors->hub->layout.local_size; i++)
        start(doors, doors->hub->members[i].rank, mdx_span(NULL, 0));
}

static void pmix_is_unavailable(void *context)
{
    struct mdx_doors *doors = context;
    mdx_set_error("the PMIx door cannot open on %s: %s", mdx_hub_host(doors->hub), mdx_error());
    mdx_trace("%s", mdx_error());
    if (doors->choice.demanded)
        mdx_hub_end_job(doors->hub, MODEX_UNSUPPORTED);
    start_without_pmix(doors);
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
    modex_status_t status = mdx_pmi_door_open(&doors->pmi, &hub->layout);
    if (status != MODEX_OK) {
        mdx_hub_end_job(hub, status);
    } else if (!choice->pmix) {
        start_without_pmix(doors);
    } else {
        status = folder ? mdx_pmix_door_open(&doors->pmix, hub, folder, helper_environment)
                        : mdx_fail(MODEX_SYSTEM, "neither /dev/shm nor TMPDIR takes a folder");
        if (status != MODEX_OK)
            pmix_is_unavailable(doors);
    }
}

void mdx_doors_close(struct mdx_doors *doors)
{
    mdx_pmix_door_close(&doors->pmix);
    mdx_pmi_door_close(&doors->pmi);
}
