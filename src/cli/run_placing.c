#include "cli/run_placing.h"

#include "base/error.h"
#include "base/log.h"

#include <inttypes.h>
#include <stdlib.h>

/* A program with no hosts of its own has those of the first. */
static const struct mdx_program *holder_of_hosts(const struct mdx_run_options *options, int number)
{
    return &options->programs[options->programs[number].hosts.size > 0 ? number : 0];
}

/* An option that only one launcher has says which is meant. Otherwise the program's MPI does. */
static enum mdx_map_rule choose_rule(const struct mdx_run_options *options)
{
    const struct mdx_placement *placement = &options->placement;
    const struct mdx_linkage *linkage = &options->linkage;
    if (placement->over_hosts == MDX_BY_LINE)
        return MDX_ONE_FOR_EACH_LINE;
    if (placement->over_hosts != MDX_BY_SLOT || placement->binding.per_object ||
        options->per_node || placement->numbering != MDX_AS_MAPPED)
        return MDX_FILL_HOSTS;
    bool is_hydras = *linkage->libmpi ? !linkage->is_open_mpi : options->has_hydras_options;
    if (!is_hydras && !options->per_host)
        return MDX_FILL_HOSTS;
    return options->programs[0].hosts.size > 0 && !options->has_machine_file &&
                   options->allocation.system && linkage->is_intel_mpi
               ? MDX_FOLLOW_HOSTS
               : MDX_FOLLOW_LIST;
}

static struct mdx_map_rules choose_rules(const struct mdx_run_options *options)
{
    const struct mdx_placement *placement = &options->placement;
    int per_object = (int)mdx_min((size_t)mdx_placement_implied_ranks(placement), MDX_RANKS_MAX);
    if (per_object == 0)
        per_object = options->per_node;
    struct mdx_map_rules rules = {
        choose_rule(options), per_object ? per_object : options->per_host,
        mdx_objects_count(placement->by_hwthread ? MDX_HWTHREAD : MDX_CORE),
        placement->skips_this_host, .numbering = placement->numbering};
    if (placement->over_hosts != MDX_BY_SLOT && !per_object)
        rules.turn =
            placement->over_hosts == MDX_BY_SPAN ? mdx_objects_count(placement->binding.map_by) : 1;
    /* Reading the library is spared where there is only this host. */
    rules.keeps_allocations_order = rules.rule == MDX_FILL_HOSTS && options->allocation.count > 1 &&
                                    options->linkage.is_open_mpi &&
                                    mdx_library_has_string(options->linkage.libmpi, "libopen-rte");
    rules.ignores_slots =
        placement->over_hosts == MDX_BY_HOST && !per_object && placement->oversubscribe;
    return rules;
}

/* With nothing that gives slots, Open MPI starts a rank for each core, and Hydra only one. */
static modex_status_t choose_size(const struct mdx_run_options *options, struct mdx_span list,
                                  struct mdx_map_rules rules, int *size)
{
    bool has_slots = options->allocation.system || list.size > 0 || rules.per_host > 0;
    if (!has_slots && !options->linkage.is_open_mpi)
        return mdx_fail(MODEX_INVALID, "give the number of ranks with -n");
    if (options->placement.pe > 0)
        rules.cores /= options->placement.pe;
    return mdx_count_slots(&options->allocation, list, rules, size);
}

static modex_status_t add_program(struct mdx_run_options *options, int number,
                                  struct mdx_map_rules rules, int *on_first_list)
{
    struct mdx_program *program = &options->programs[number];
    const struct mdx_program *holder = holder_of_hosts(options, number);
    struct mdx_span list = mdx_buffer_span(&holder->hosts);
    modex_status_t status =
        program->size > 0 ? MODEX_OK : choose_size(options, list, rules, &program->size);
    if (status != MODEX_OK)
        return status;
    if (program->size > MDX_RANKS_MAX - options->size)
        return mdx_fail(MODEX_INVALID, "a job has at most %d ranks", MDX_RANKS_MAX);
    options->size += program->size;
    int earlier = holder == options->programs ? *on_first_list : 0;
    *on_first_list += holder == options->programs ? program->size : 0;
    return mdx_host_map_add(&options->map, &options->allocation, list, rules, program->size,
                            earlier);
}

/* As Open MPI counts them, of all programs' hosts. */
static modex_status_t count_slots(struct mdx_run_options *options, int cores)
{
    const struct mdx_placement *placement = &options->placement;
    struct mdx_buffer all = {0};
    for (int i = 0; i < options->program_count; i++)
        mdx_write(&all, mdx_buffer_span(&options->programs[i].hosts));
    modex_status_t status = mdx_buffer_status(&all);
    if (status == MODEX_OK)
        status = mdx_count_slots(&options->allocation, mdx_buffer_span(&all),
                                 (struct mdx_map_rules){.cores = cores}, &options->slots);
    mdx_buffer_free(&all);
    if (status == MODEX_OK && placement->no_oversubscribe && !placement->oversubscribe &&
        options->size > options->slots)
        return mdx_fail(MODEX_INVALID,
                        "%d ranks are more than the %d slots, and an option or MCA parameter "
                        "forbids that; give --oversubscribe",
                        options->size, options->slots);
    return status;
}

static modex_status_t check_hosts(const struct mdx_run_options *options)
{
    const struct mdx_allocation *allocation = &options->allocation;
    for (int host = 0; mdx_run_leaves_host(options) && host < allocation->count; host++) {
        const struct mdx_host *found = mdx_allocation_host(allocation, host);
        if (options->map.used[host] == 0 || (allocation->is_slurm && found->slots > 0) ||
            (!allocation->is_slurm && host == allocation->here))
            continue;
        modex_status_t status = mdx_allocation_refuse(allocation, mdx_text(found->name.text));
        if (!allocation->is_slurm) {
            mdx_error_prepend("the job needs other hosts of its %s allocation, but ",
                              allocation->system);
            mdx_error_append("; or --host localhost keeps it here");
        }
        return status;
    }
    return MODEX_OK;
}

static modex_status_t show_map(const struct mdx_run_options *options)
{
    const struct mdx_host_map *map = &options->map;
    struct mdx_buffer *ranks = calloc((size_t)options->allocation.count, sizeof *ranks);
    if (!ranks)
        return mdx_no_memory();
    for (int rank = 0; rank < map->size; rank++)
        mdx_write(&ranks[map->host_of[rank]], mdx_span(&rank, sizeof rank));
    for (int host = 0; host < options->allocation.count; host++) {
        if (ranks[host].size > 0)
            mdx_say("%s runs %s", mdx_allocation_host(&options->allocation, host)->name.text,
                    mdx_name_ranks((void *)ranks[host].data, ranks[host].size / sizeof(int)).text);
        mdx_buffer_free(&ranks[host]);
    }
    free(ranks);
    return MODEX_OK;
}

modex_status_t mdx_run_choose_hosts(struct mdx_run_options *options)
{
    struct mdx_map_rules rules = choose_rules(options);
    modex_status_t status = MODEX_OK;
    options->here = options->allocation.here;
    for (int i = 0, on_first_list = 0; status == MODEX_OK && i < options->program_count; i++)
        status = add_program(options, i, rules, &on_first_list);
    if (status == MODEX_OK)
        status = count_slots(options, rules.cores);
    if (status == MODEX_OK)
        status = check_hosts(options);
    return status == MODEX_OK && options->shows_map ? show_map(options) : status;
}

bool mdx_run_leaves_host(const struct mdx_run_options *options)
{
    return options->map.used[options->here] < options->size;
}

/* Open MPI counts cores, or hardware threads, from 0 among those that it may use. */
static modex_status_t keep_to_cpu_set(const struct mdx_run_options *options)
{
    struct mdx_cpus listed = {0};
    struct mdx_cpus kept = {0};
    struct mdx_objects cores;
    int found = 0;
    modex_status_t status =
        mdx_objects_find(&cores, options->placement.by_hwthread ? MDX_HWTHREAD : MDX_CORE);
    bool is_list = mdx_cpus_add_list(&listed, mdx_text(options->cpu_set));
    for (int i = 0; status == MODEX_OK && i < cores.count; i++)
        if (mdx_cpus_have(&listed, i)) {
            CPU_OR_S(sizeof kept.bits, kept.bits, kept.bits, cores.cpus[i].bits);
            found++;
        }
    free(cores.cpus);
    if (status == MODEX_OK && (!is_list || found == 0 || found < mdx_cpus_count(&listed)))
        return mdx_fail(MODEX_INVALID,
                        "--cpu-set takes a list such as 0,2-3 of the %d cores that modex may use "
                        "on %s, not \"%s\"",
                        cores.count, mdx_this_host().text,
                        mdx_escape(mdx_text(options->cpu_set)).text);
    if (status == MODEX_OK && sched_setaffinity(0, sizeof kept.bits, kept.bits) != 0)
        return mdx_fail_system("follow --cpu-set");
    return status;
}

static int count_ranks_here(const struct mdx_run_options *options)
{
    int ranks = 0;
    for (int rank = 0; rank < options->size; rank++)
        ranks += options->map.host_of[rank] == options->here;
    return ranks;
}

modex_status_t mdx_run_check_pattern(const struct mdx_run_options *options)
{
    int64_t implied = mdx_placement_implied_ranks(&options->placement);
    int ranks = count_ranks_here(options);
    return implied == 0 || implied == ranks
               ? MODEX_OK
               : mdx_fail(MODEX_UNSUPPORTED,
                          "the ppr of --map-by gives %" PRId64 " ranks here, but %d where mpirun "
                          "runs, whose CPUs differ; give ppr:COUNT:node",
                          implied, ranks);
}

modex_status_t mdx_run_choose_cpus(struct mdx_run_options *options)
{
    modex_status_t status = options->cpu_set ? keep_to_cpu_set(options) : MODEX_OK;
    if (status != MODEX_OK)
        return status;
    status = mdx_placement_finish(&options->placement, count_ranks_here(options));
    if (status != MODEX_OK && *options->placed_by.text)
        mdx_error_append("; that follows %s, which --bind-to overrides", options->placed_by.text);
    return status;
}
