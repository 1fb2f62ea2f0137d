#include "cli/launcher_settings.h"

#include "base/log.h"
#include "door/mca_files.h"
#include "door/variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

enum launcher { MPIRUN = 1, HYDRA = 2, INTEL = 4, ANY = MPIRUN | HYDRA | INTEL };

/* The values that ask for something. */
enum condition { IF_SET, IF_TRUE, IF_FALSE, UNLESS_NONE };

/* What a setting decides, unless an option or an earlier setting has. */
enum topic { OTHER, BINDING, MAPPING, RANKING, HOSTS, TIME_LIMIT, GRACE };

static const char *const option_for[] = {
    [BINDING] = "--bind-to", [MAPPING] = "--map-by",        [RANKING] = "--rank-by",
    [HOSTS] = "--host",      [TIME_LIMIT] = "--time-limit", [GRACE] = "--grace"};

struct context {
    struct mdx_run_options *options;
    struct mdx_buffer *exported;
    /* All that is set, in the form of mca_files.h. The last of a name holds. An MCA parameter has
     * its bare name, and `file` says where it comes from. */
    struct mdx_buffer found;
    enum launcher launchers; /* ANY for a program that does not show its MPI */
};

struct setting {
    enum launcher launchers;
    const char *names; /* with spaces between */
    enum condition condition;
    enum topic topic;
    modex_status_t (*take)(struct context *, const char *value); /* NULL refuses it */
    const char *value;                                           /* if not its own */
};

static const char on_command_line[] = "the command line";
static const char in_environment[] = "the environment";

/* Its value is NULL if none of the names is set. */
static struct mdx_mca_param look_up(const struct context *context, const char *names)
{
    struct mdx_mca_param last = {0};
    struct mdx_span rest = mdx_buffer_span(&context->found);
    for (struct mdx_mca_param param; mdx_mca_next(&rest, &param);)
        if (mdx_has_word(names, mdx_text(param.name)))
            last = param;
    last.value = last.value && *last.value ? last.value : NULL;
    return last;
}

static modex_status_t take_bind_to(struct context *context, const char *value)
{
    return mdx_placement_bind_to(&context->options->placement, value);
}

static modex_status_t take_map_by(struct context *context, const char *value)
{
    return mdx_placement_map_by(&context->options->placement, value);
}

/* Alone, it binds nothing. */
static modex_status_t take_hydras_mapping(struct context *context, const char *value)
{
    return context->options->placement.has_bind_to ? take_map_by(context, value) : MODEX_OK;
}

static modex_status_t take_rank_by(struct context *context, const char *value)
{
    return mdx_placement_rank_by(&context->options->placement, value);
}

static modex_status_t take_processors(struct context *context, const char *value)
{
    return mdx_placement_processors(&context->options->placement, value);
}

static modex_status_t take_domain(struct context *context, const char *value)
{
    return mdx_placement_domain(&context->options->placement, value,
                                look_up(context, "OMP_NUM_THREADS").value);
}

static modex_status_t take_order(struct context *context, const char *value)
{
    (void)context;
    return strcasecmp(value, "bunch") == 0 ? MODEX_OK
                                           : mdx_fail(MODEX_UNSUPPORTED, "only bunch is served");
}

/* The library's half, buffers on GPUs, needs no launcher, so this is not refused. */
static modex_status_t take_offload(struct context *context, const char *value)
{
    (void)value;
    if (!look_up(context, "I_MPI_OFFLOAD_PIN").value && !context->options->is_step_task)
        mdx_say("I_MPI_OFFLOAD is set, but modex run pins no rank to a GPU; choose each rank's by "
                "MPI_LOCALRANKID, and set I_MPI_OFFLOAD_PIN=0");
    return MODEX_OK;
}

static modex_status_t take_pe(struct context *context, const char *value)
{
    int *pe = &context->options->placement.pe;
    return *pe > 0 || mdx_parse_int(mdx_text(value), 0, MDX_CPUS_MAX, pe)
               ? MODEX_OK
               : mdx_fail(MODEX_INVALID, "it is no number of cores");
}

static modex_status_t take_switch(struct context *context, const char *name)
{
    mdx_run_options_switch(context->options, mdx_text(name));
    return MODEX_OK;
}

/* A site's default file is often empty. */
static modex_status_t take_host_file(struct context *context, const char *value)
{
    struct mdx_run_options *options = context->options;
    modex_status_t status =
        mdx_host_file_read(value, &options->allocation, &options->programs->hosts);
    return status == MODEX_NOT_FOUND ? MODEX_OK : status;
}

/* Open MPI reads it only where it finds no allocation. */
static modex_status_t take_default_host_file(struct context *context, const char *value)
{
    return context->options->allocation.system ? MODEX_OK : take_host_file(context, value);
}

static modex_status_t take_per_host(struct context *context, const char *value)
{
    int *per_host = &context->options->per_host;
    return *per_host > 0 || mdx_is_among("all allcores", value) ||
                   mdx_parse_int(mdx_text(value), 1, MDX_RANKS_MAX, per_host)
               ? MODEX_OK
               : mdx_fail(MODEX_INVALID, "it is no number of ranks");
}

static modex_status_t take_hosts(struct context *context, const char *value)
{
    struct mdx_run_options *options = context->options;
    modex_status_t status =
        mdx_host_list_read(value, &options->allocation, &options->programs->hosts);
    if (status != MODEX_OK)
        mdx_buffer_free(&options->programs->hosts);
    return status;
}

static modex_status_t take_time_limit(struct context *context, const char *value)
{
    return strcmp(value, "-1") == 0
               ? MODEX_OK
               : mdx_parse_seconds("it", value, &context->options->time_limit_ms);
}

static modex_status_t take_grace(struct context *context, const char *value)
{
    modex_status_t status = mdx_parse_seconds("it", value, &context->options->job.grace_ms);
    context->options->job.has_grace = status == MODEX_OK;
    return status;
}

static modex_status_t take_inheritance(struct context *context, const char *value)
{
    (void)context;
    return strcmp(value, "all") == 0 ? MODEX_OK
                                     : mdx_fail(MODEX_UNSUPPORTED, "ranks inherit all variables");
}

/* Ranks inherit all variables, so a bare name asks for nothing. */
static void export(struct context *context, struct mdx_span assignment)
{
    if (mdx_contains(assignment, '=') && mdx_is_variable_name((const char *)assignment.data))
        mdx_write_string(context->exported, assignment);
}

static modex_status_t take_exports(struct context *context, const char *value)
{
    const char *delimiter = look_up(context, "mca_base_env_list_delimiter").value;
    for (struct mdx_span rest = mdx_text(value); rest.size > 0;)
        export(context, mdx_read_token(&rest, delimiter ? *delimiter : ';'));
    return MODEX_OK;
}

/* From the sources of Open MPI 4.1, PRRTE 3.0 and Hydra 5.0, and Intel MPI 2021.17's mpiexec. Left
 * out is what concerns only the launcher's own daemons and traces. */
static const struct setting settings[] = {
    {MPIRUN, "hwloc_base_cpu_list hwloc_base_cpu_set hwloc_base_slot_list hwloc_default_cpu_list",
     UNLESS_NONE, BINDING, .take = NULL},
    {MPIRUN, "rmaps_rank_file_path orte_rankfile", IF_SET, BINDING, .take = NULL},
    {MPIRUN, "hwloc_base_binding_policy hwloc_default_binding_policy bindto bind_to", IF_SET,
     BINDING, .take = take_bind_to},
    {MPIRUN, "hwloc_base_bind_to_core", IF_TRUE, BINDING, take_bind_to, "core"},
    {MPIRUN, "hwloc_base_bind_to_socket", IF_TRUE, BINDING, take_bind_to, "socket"},
    {MPIRUN,
     "rmaps_base_mapping_policy rmaps_base_schedule_policy rmaps_default_mapping_policy mapby "
     "map_by",
     IF_SET, MAPPING, .take = take_map_by},
    {MPIRUN, "rmaps_base_bycore", IF_TRUE, MAPPING, take_map_by, "core"},
    {MPIRUN, "rmaps_base_pattern rmaps_ppr_pattern", IF_SET, MAPPING, .take = NULL},
    {MPIRUN, "rmaps_base_n_persocket rmaps_ppr_n_persocket", IF_TRUE, MAPPING, .take = NULL},
    {MPIRUN, "rmaps_base_no_schedule_local", IF_TRUE, OTHER, take_switch, "nolocal"},
    {MPIRUN, "rmaps_base_ranking_policy rmaps_default_ranking_policy rankby rank_by", IF_SET,
     RANKING, .take = take_rank_by},
    {MPIRUN, "rmaps_base_cpus_per_proc rmaps_base_cpus_per_rank", IF_SET, OTHER, .take = take_pe},
    {MPIRUN, "hwloc_base_use_hwthreads_as_cpus", IF_TRUE, OTHER, take_switch, "use-hwthread-cpus"},
    {MPIRUN, "hwloc_base_report_bindings", IF_TRUE, OTHER, take_switch, "report-bindings"},
    {MPIRUN, "rmaps_base_no_oversubscribe", IF_TRUE, OTHER, take_switch, "nooversubscribe"},
    {MPIRUN, "orte_tag_output", IF_TRUE, OTHER, take_switch, "tag-output"},
    {MPIRUN, "hwloc_base_mem_alloc_policy hwloc_default_mem_alloc_policy", UNLESS_NONE, OTHER,
     .take = NULL},
    {MPIRUN, "orte_default_dash_host prte_default_dash_host", IF_SET, HOSTS, .take = take_hosts},
    {MPIRUN, "orte_default_hostfile prte_default_hostfile", UNLESS_NONE, HOSTS,
     .take = take_default_host_file},
    {MPIRUN, "mca_base_env_list", IF_SET, OTHER, .take = take_exports},
    {MPIRUN, "odls_base_sigkill_timeout", IF_SET, GRACE, .take = take_grace},
    {MPIRUN, "orte_fork_agent odls_base_exec_agent", IF_SET, OTHER, .take = NULL},
    {MPIRUN, "prte_set_max_sys_limits", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "orte_timestamp_output", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "orte_xml_output", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "orte_xml_file", IF_SET, OTHER, .take = NULL},
    {MPIRUN, "orte_xterm", IF_SET, OTHER, .take = NULL},
    {MPIRUN, "iof_base_redirect_app_stderr_to_stdout", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "orte_abort_on_non_zero_status state_base_error_non_zero_exit", IF_FALSE, OTHER,
     .take = NULL},
    {MPIRUN, "orte_enable_recovery state_base_recoverable", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "state_base_continuous", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "state_base_autorestart", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "orte_do_not_launch", IF_TRUE, OTHER, .take = NULL},
    {MPIRUN, "rtos runtime_options", IF_SET, OTHER, .take = NULL},

    {HYDRA, "HYDRA_BINDING", IF_SET, BINDING, .take = take_bind_to},
    {HYDRA, "HYDRA_MAPPING", UNLESS_NONE, MAPPING, .take = take_hydras_mapping},
    {HYDRA, "HYDRA_MEMBIND", UNLESS_NONE, OTHER, .take = NULL},
    {HYDRA, "HYDRA_HOST_FILE", IF_SET, HOSTS, .take = take_host_file},
    {HYDRA, "HYDRA_ENV", IF_SET, OTHER, .take = take_inheritance},
    {HYDRA, "HYDRA_CONFIG_FILE", IF_SET, OTHER, .take = NULL},

    {INTEL, "I_MPI_PIN", IF_FALSE, BINDING, take_bind_to, "none"},
    {INTEL, "I_MPI_PIN_PROCESSOR_EXCLUDE_LIST", IF_SET, BINDING, .take = NULL},
    {INTEL, "I_MPI_PIN_PROCESSOR_LIST I_MPI_PIN_PROCS", IF_SET, BINDING, .take = take_processors},
    {INTEL, "I_MPI_PIN_CELL", IF_SET, BINDING, .take = NULL},
    {INTEL, "I_MPI_PIN_ORDER", IF_SET, BINDING, .take = take_order},
    {INTEL, "I_MPI_PIN_DOMAIN I_MPI_PIN_DOM", IF_SET, BINDING, .take = take_domain},
    {INTEL, "I_MPI_PIN", IF_TRUE, BINDING, take_domain, "auto"},
    {INTEL, "I_MPI_OFFLOAD_PIN", IF_TRUE, OTHER, .take = NULL},
    {INTEL,
     "I_MPI_OFFLOAD_CELL I_MPI_OFFLOAD_CELL_LIST I_MPI_OFFLOAD_DEVICES I_MPI_OFFLOAD_DEVICE_LIST "
     "I_MPI_OFFLOAD_DOMAIN I_MPI_OFFLOAD_DOMAIN_SIZE",
     IF_SET, OTHER, .take = NULL},
    {INTEL, "I_MPI_OFFLOAD", IF_TRUE, OTHER, .take = take_offload},
    {INTEL, "I_MPI_BIND_NUMA", IF_SET, OTHER, .take = NULL},
    {INTEL, "I_MPI_HBW_POLICY", IF_SET, OTHER, .take = NULL},
    {INTEL, "I_MPI_HYDRA_HOST_FILE", IF_SET, HOSTS, .take = take_host_file},
    {INTEL, "I_MPI_PERHOST", IF_SET, OTHER, .take = take_per_host},
    {INTEL, "I_MPI_GTOOL", IF_SET, OTHER, .take = NULL},
    {INTEL, "I_MPI_FAULT_CONTINUE", IF_TRUE, OTHER, .take = NULL},
    {INTEL, "I_MPI_JOB_TIMEOUT I_MPI_MPIEXEC_TIMEOUT", IF_SET, TIME_LIMIT, .take = take_time_limit},

    {ANY, "MPIEXEC_TIMEOUT", IF_SET, TIME_LIMIT, .take = take_time_limit},
};

static bool asks(enum condition condition, const char *value)
{
    if (!value || condition == IF_SET)
        return value;
    if (condition == UNLESS_NONE)
        return strcasecmp(value, "none") != 0;
    return mdx_is_among("0 f false n no off disable disabled", value) == (condition == IF_FALSE);
}

static bool is_decided(const struct mdx_run_options *options, enum topic topic)
{
    return (topic == BINDING && options->placement.has_bind_to) ||
           (topic == MAPPING && options->placement.has_map_by) ||
           (topic == RANKING && options->placement.has_rank_by) ||
           (topic == HOSTS && (options->programs->hosts.size > 0 || options->is_step_task)) ||
           (topic == TIME_LIMIT && options->time_limit_ms > 0) ||
           (topic == GRACE && options->job.has_grace);
}

static bool is_for_program(struct context *context, const struct setting *setting)
{
    if (context->launchers == (HYDRA | INTEL) && setting->launchers != ANY)
        context->launchers = context->options->linkage.is_intel_mpi ? INTEL : HYDRA;
    return setting->launchers & context->launchers;
}

/* A site sets variables for each of its MPIs, so one that may be meant for another program stops no
 * job. */
static modex_status_t refuse(const struct context *context, const struct setting *setting,
                             struct mdx_mca_param param)
{
    bool is_meant = context->launchers != ANY || strcmp(param.file, on_command_line) == 0;
    mdx_error_prepend("%s %s=%s, from %s: ", is_meant ? "cannot follow" : "ignoring", param.name,
                      mdx_escape(mdx_text(param.value)).text, param.file);
    mdx_error_append("; remove it");
    if (setting->topic != OTHER)
        mdx_error_append(", or give %s", option_for[setting->topic]);
    if (!is_meant && !context->options->is_step_task)
        mdx_say("%s", mdx_error());
    return is_meant ? MODEX_UNSUPPORTED : MODEX_OK;
}

static modex_status_t follow(struct context *context, const struct setting *setting)
{
    struct mdx_run_options *options = context->options;
    struct mdx_mca_param param = look_up(context, setting->names);
    if (!asks(setting->condition, param.value) || is_decided(options, setting->topic) ||
        !is_for_program(context, setting))
        return MODEX_OK;
    struct mdx_placement before = options->placement;
    modex_status_t status =
        setting->take ? setting->take(context, setting->value ? setting->value : param.value)
                      : mdx_fail(MODEX_UNSUPPORTED, "only the MPI's own launcher does that");
    if (status == MODEX_OK) {
        mdx_trace("following %s=%s, from %s", param.name, param.value, param.file);
        if (setting->topic == BINDING || setting->topic == MAPPING || setting->take == take_pe)
            snprintf(options->placed_by.text, sizeof options->placed_by.text, "%s, from %.400s",
                     param.name, param.file);
        return MODEX_OK;
    }
    if (setting->topic == BINDING) /* which had no list before */
        mdx_buffer_free(&options->placement.binding.places);
    options->placement = before;
    return status == MODEX_NO_MEMORY ? status : refuse(context, setting, param);
}

static void add_variables(struct mdx_buffer *found, struct mdx_span variables, bool has_prrte,
                          const char *origin)
{
    static const char *const prefixes[] = {"", "OMPI_MCA_", "PRTE_MCA_"};
    for (size_t i = 0; i < MDX_COUNT(prefixes) - !has_prrte; i++)
        for (struct mdx_span rest = variables, next; mdx_read_until(&rest, '\0', &next);)
            /* Without a prefix, a name in lower case is no MCA parameter. */
            if (*prefixes[i] || isupper(next.data[0]))
                mdx_mca_add_variable(found, next, prefixes[i], origin);
}

/* Hydra reads it as if it were named in that variable. */
static void add_hydras_file(struct mdx_buffer *found)
{
    char path[PATH_MAX];
    const char *home = mdx_variable("HOME");
    if (home && snprintf(path, sizeof path, "%s/.mpiexec.hydra.conf", home) < PATH_MAX &&
        access(path, R_OK) == 0)
        mdx_printf(found, "HYDRA_CONFIG_FILE%c%s%cHydra's default%c", 0, path, 0, 0);
}

static void add_default_host_file(struct mdx_buffer *found, const char *libmpi, bool has_prrte)
{
    char path[PATH_MAX];
    if (mdx_mca_find_host_file(has_prrte ? MDX_MCA_PRRTE : MDX_MCA_OPEN_MPI, libmpi, path))
        mdx_printf(found, "%s_default_hostfile%c%s%cOpen MPI's default%c",
                   has_prrte ? "prte" : "orte", 0, path, 0, 0);
}

static modex_status_t gather(struct context *context, struct mdx_span given)
{
    const struct mdx_run_options *options = context->options;
    const char *libmpi = options->linkage.libmpi;
    struct mdx_buffer *found = &context->found;
    bool has_files = context->launchers & MPIRUN;
    bool has_prrte = has_files && !mdx_library_has_string(libmpi, "libopen-rte");
    if (has_files)
        add_default_host_file(found, libmpi, has_prrte);
    modex_status_t status = has_files ? mdx_mca_read(found, MDX_MCA_OPEN_MPI, libmpi) : MODEX_OK;
    if (status == MODEX_OK && has_prrte)
        status = mdx_mca_read(found, MDX_MCA_PRRTE, libmpi);
    add_hydras_file(found);
    struct mdx_buffer inherited = {0};
    for (char **variable = environ; *variable; variable++)
        mdx_write_string(&inherited, mdx_text(*variable));
    add_variables(found, mdx_buffer_span(&inherited), has_prrte, in_environment);
    add_variables(found, given, has_prrte, on_command_line);
    if (options->program_count == 1)
        add_variables(found, mdx_buffer_span(&options->programs[0].variables), has_prrte,
                      on_command_line);
    if (status == MODEX_OK && has_files)
        status = mdx_mca_read(found, MDX_MCA_OVERRIDE, libmpi);
    if (status == MODEX_OK)
        status = mdx_buffer_status(inherited.failed ? &inherited : found);
    mdx_buffer_free(&inherited);
    return status;
}

/* Hydra and mpirun can treat each program in its own way, and we must not seem to. */
static modex_status_t check_own_variables(const struct mdx_program *program)
{
    struct context own = {0};
    add_variables(&own.found, mdx_buffer_span(&program->variables), true, on_command_line);
    modex_status_t status = mdx_buffer_status(&own.found);
    for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(settings); i++) {
        struct mdx_mca_param param = look_up(&own, settings[i].names);
        if (param.value)
            status = mdx_fail(MODEX_UNSUPPORTED, "%s holds for all programs, so give it for all",
                              param.name);
    }
    mdx_buffer_free(&own.found);
    return status;
}

/* Intel MPI is told from MPICH only once a setting turns on it. */
static enum launcher launchers_of(const struct mdx_linkage *linkage)
{
    return linkage->is_open_mpi ? MPIRUN : *linkage->libmpi ? HYDRA | INTEL : ANY;
}

modex_status_t mdx_launcher_settings_apply(struct mdx_run_options *options, struct mdx_span given,
                                           struct mdx_buffer *exported)
{
    struct context context = {options, exported, .launchers = launchers_of(&options->linkage)};
    modex_status_t status = gather(&context, given);
    for (int i = 0; status == MODEX_OK && options->program_count > 1 && i < options->program_count;
         i++)
        status = check_own_variables(&options->programs[i]);
    struct mdx_span rest = mdx_buffer_span(&context.found);
    for (struct mdx_mca_param param; mdx_mca_next(&rest, &param);)
        if (strcmp(param.name, MDX_MCA_EXPORT) == 0)
            export(&context, mdx_text(param.value));
    for (size_t i = 0; status == MODEX_OK && i < MDX_COUNT(settings); i++)
        status = follow(&context, &settings[i]);
    mdx_buffer_free(&context.found);
    return status == MODEX_OK ? mdx_buffer_status(exported) : status;
}
