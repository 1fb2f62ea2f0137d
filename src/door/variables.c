#include "door/variables.h"

#include "door/mca_files.h"

/* Linux refuses to start a program with one variable of 128 KiB. */
enum { LISTED_APPLICATIONS_MAX = 8192 };

void mdx_define(struct mdx_buffer *variables, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    mdx_vprintf(variables, format, arguments);
    va_end(arguments);
    mdx_write_zeros(variables, 1);
}

/* OMPI_UNIVERSE_SIZE is left out: where it is set, mpirun 4 refuses to start. */
void mdx_define_place(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank)
{
    int index = mdx_layout_local_index(layout, rank);
    const struct {
        const char *name;
        int value;
    } place[] = {
        {"MODEX_RANK", rank},
        {"MODEX_SIZE", layout->size},
        {"MODEX_LOCAL_RANK", index},
        {"MODEX_LOCAL_SIZE", layout->local_size},
        {"MPI_LOCALRANKID", index},
        {"MPI_LOCALNRANKS", layout->local_size},
        {"OMPI_COMM_WORLD_RANK", rank},
        {"OMPI_COMM_WORLD_SIZE", layout->size},
        {"OMPI_COMM_WORLD_LOCAL_RANK", index},
        {"OMPI_COMM_WORLD_LOCAL_SIZE", layout->local_size},
        {"OMPI_COMM_WORLD_NODE_RANK", index},
        {"OMPI_WORLD_SIZE", layout->size},
        {"OMPI_WORLD_LOCAL_SIZE", layout->local_size},
    };
    for (size_t i = 0; i < MDX_COUNT(place); i++)
        mdx_define(variables, "%s=%d", place[i].name, place[i].value);
}

void mdx_define_for_torch(struct mdx_buffer *variables, const struct mdx_layout *layout, int rank,
                          uint16_t master_port)
{
    const struct {
        const char *name;
        int value;
    } numbers[] = {
        {"RANK", rank},
        {"WORLD_SIZE", layout->size},
        {"LOCAL_RANK", mdx_layout_local_index(layout, rank)},
        {"LOCAL_WORLD_SIZE", layout->local_size},
        {"GROUP_RANK", layout->here},
        {"GROUP_WORLD_SIZE", layout->host_count},
        {"ROLE_RANK", rank},
        {"ROLE_WORLD_SIZE", layout->size},
        {"MASTER_PORT", master_port},
    };
    for (size_t i = 0; i < MDX_COUNT(numbers); i++)
        mdx_define(variables, "!%s=%d", numbers[i].name, numbers[i].value);
    mdx_define(variables, "!MASTER_ADDR=%s",
               layout->host_count > 1 ? mdx_layout_host_name(layout, 0) : "127.0.0.1");
    /* Rank 0 would otherwise expect torchrun's agent to listen there. */
    mdx_define(variables, "!TORCHELASTIC_USE_AGENT_STORE=False");
    /* By this, torch.distributed.is_torchelastic_launched() says that the ranks exist already. */
    mdx_define(variables, "?TORCHELASTIC_RUN_ID=%s", layout->job_id);
    mdx_define(variables, "?TORCHELASTIC_MAX_RESTARTS=0");
    mdx_define(variables, "?TORCHELASTIC_RESTART_COUNT=0");
    mdx_define(variables, "?ROLE_NAME=default");
    mdx_define(variables, "?TORCH_NCCL_ASYNC_ERROR_HANDLING=1");
    /* Each rank would otherwise start a thread for every core. */
    if (layout->local_size > 1)
        mdx_define(variables, "?OMP_NUM_THREADS=1");
}

/* A variable would beat the parameter files, so it is left out where those have a say. */
static void define_default(struct mdx_buffer *variables, struct mdx_span params, const char *name,
                           const char *value)
{
    if (!mdx_mca_sets(params, name))
        mdx_define(variables, "?OMPI_MCA_%s=%s", name, value);
}

/* Version 4 fills MPI_INFO_ENV from these. */
static void define_command(struct mdx_buffer *variables, const struct mdx_description *description,
                           const struct mdx_proc_info *proc_info)
{
    struct mdx_span name = proc_info->program;
    for (struct mdx_span folder; mdx_read_until(&name, '/', &folder);)
        continue;
    if (name.size > 0)
        mdx_define(variables, "OMPI_COMMAND=%.*s", MDX_SPAN_ARGS(name));
    if (*proc_info->arguments)
        mdx_define(variables, "OMPI_ARGV=%s", proc_info->arguments);
    if (*proc_info->folder)
        mdx_define(variables, "OMPI_MCA_initial_wdir=%s", proc_info->folder);
    mdx_define(variables, "OMPI_NUM_APP_CTX=%u", description->application_count);
    if (description->application_count > LISTED_APPLICATIONS_MAX)
        return;
    mdx_printf(variables, "OMPI_APP_CTX_NUM_PROCS=");
    mdx_description_list(variables, description, false);
    mdx_write_zeros(variables, 1);
    mdx_printf(variables, "OMPI_FIRST_RANKS=");
    mdx_description_list(variables, description, true);
    mdx_write_zeros(variables, 1);
}

void mdx_define_for_open_mpi(struct mdx_buffer *variables, const struct mdx_layout *layout,
                             const struct mdx_description *description, int rank,
                             const char *folder, bool on_demand, struct mdx_span params)
{
    static const char *const segments[] = {"btl_vader_backing_directory",
                                           "btl_sm_backing_directory", "osc_sm_backing_directory",
                                           "osc_rdma_backing_directory"};
    const struct mdx_proc_info *proc_info =
        &description->ranks[mdx_layout_local_index(layout, rank)].proc_info;
    /* Without this, each rank of version 4 silently runs alone. */
    mdx_define(variables, "!OMPI_MCA_schizo=ompi");
    if (!on_demand) {
        mdx_define(variables, "!OMPI_MCA_pmix_base_async_modex=0");
        mdx_define(variables, "!OMPI_MCA_pmix_base_collect_data=1");
    }
    /* What a killed rank leaves goes with our folder. In version 5, the first two are one. */
    bool has_own = mdx_mca_sets(params, segments[0]) || mdx_mca_sets(params, segments[1]);
    for (size_t i = has_own ? 2 : 0; i < MDX_COUNT(segments); i++)
        define_default(variables, params, segments[i], folder);
    if (description->oversubscribed)
        define_default(variables, params, "mpi_oversubscribe", "1");
    /* With neither, version 4 binds itself if a binding policy is set, though that is for mpirun.
     */
    mdx_define(variables, "!OMPI_MCA_orte_%s=1",
               proc_info->bound ? "bound_at_launch" : "externally_bound");
    /* Omni-Path keeps jobs apart by this key. */
    mdx_define(variables, "?OMPI_MCA_orte_precondition_transports=%s-%s", layout->job_id,
               layout->job_id);
    mdx_define(variables, "!OMPI_MCA_num_procs=%d", layout->size);
    mdx_define(variables, "!OMPI_MCA_orte_num_nodes=%d", layout->host_count);
    define_command(variables, description, proc_info);
}
