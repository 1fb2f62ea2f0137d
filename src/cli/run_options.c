#include "cli/run_options.h"

#include "base/error.h"
#include "cli/launcher_settings.h"
#include "cli/usage.h"
#include "door/variables.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static const char help[] =
    "usage: modex run [-n N] [OPTION...] [--] PROGRAM [ARGUMENT...] [: -n N ...]\n"
    "\n"
    "Starts N ranks of PROGRAM on this host, or on the hosts of a Slurm allocation, and\n"
    "serves them libmodex, PMI-1, PMI-2 and PMIx, so that any MPI runs. Rank 0 reads\n"
    "standard input. As with mpiexec, one dash does for two, and \":\" adds a program.\n"
    "modex-run is the same, and so are modex's mpiexec and mpirun, but that their\n"
    "--timeout is --time-limit.\n"
    "\n"
    "  -n, -np N             the number of ranks (default: one for each slot)\n"
    "  --ppn N               that many ranks on each host in turn\n"
    "  -x NAME[=VALUE]       set a variable\n"
    "  --env NAME VALUE      set one for this program\n"
    "  --genv NAME VALUE     set one for all programs\n"
    "  --mca NAME VALUE      set a parameter of Open MPI\n"
    "  --wdir FOLDER         start in this folder\n"
    "  --bind-to LEVEL       none (default), hwthread, core, l2cache, l3cache, numa or\n"
    "                        socket; core:2 gives each rank two\n"
    "  --map-by LEVEL        deal the ranks out over these, or by slot, node or seq;\n"
    "                        takes :PE=N and ppr:N: too\n"
    "  --rank-by ORDER       slot numbers ranks host by host, node round the hosts,\n"
    "                        and fill by their CPUs\n"
    "  --cpu-set LIST        use only these cores of each host\n"
    "  --display-map         print each host's ranks\n"
    "  --report-bindings     print each rank's CPUs\n"
    "  --prepend-rank, -l    label each line as MPICH does: [0]\n"
    "  --tag-output          label each line as Open MPI does: [1,0]<stdout>:\n"
    "  --output-filename FOLDER\n"
    "                        also write FOLDER/1/rank.N/stdout and stderr\n"
    "  --app FILE            read the programs from a file, one on each line\n"
    "  --pty                 give ranks a terminal for redirected output, so that a\n"
    "                        crash loses no line (default for MPI programs)\n"
    "  --no-pty              give them a pipe\n"
    "  --time-limit SECONDS  end the job when it has run that long\n"
    "  --host LIST           use only these hosts; localhost stays on this one\n"
    "  --hostfile FILE       the same, from a file\n"
    "  --oversubscribe       allow more ranks than slots (default); --nooversubscribe\n"
    "  --allow-run-as-root   accepted, as it always holds\n";

/* What the options of `modex run` act on. */
struct reading {
    struct mdx_run_options *options;
    struct mdx_program *program; /* the current one */
    struct mdx_program all;      /* what holds for every program */
    bool is_mpiexec;             /* by the name that we were called by */
    bool has_app_file;           /* whose lines follow the other words */
};

/* The launchers disagree on what an option covers. All have one that leads the line cover all. */
static struct mdx_program *scope_of(struct reading *reading)
{
    bool leads = reading->options->program_count == 1 && reading->program->size == 0;
    return leads ? &reading->all : reading->program;
}

static modex_status_t assign(struct mdx_program *program, const char *prefix, const char *name,
                             const char *value)
{
    int length = (int)strcspn(name, "=");
    if (!mdx_is_variable_name(name))
        return mdx_fail(MODEX_INVALID, "\"%s\" names no variable", mdx_escape(mdx_text(name)).text);
    mdx_define(&program->variables, "%s%.*s=%s", prefix, length, name, value);
    return mdx_buffer_status(&program->variables);
}

static modex_status_t take_size(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    if (reading->is_mpiexec && strcmp(given->value, "0") == 0) /* as if it were left out */
        return MODEX_OK;
    return mdx_parse_count("-n", given->value, MDX_RANKS_MAX, &reading->program->size);
}

static modex_status_t take_per_host(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    return mdx_parse_count(given->flag, given->value, MDX_RANKS_MAX, &reading->options->per_host);
}

/* Ranks inherit all variables, so a bare name asks for nothing. */
static modex_status_t take_export(void *reading, const struct mdx_given *given)
{
    const char *equals = strchr(given->value, '=');
    return equals ? assign(scope_of(reading), "", given->value, equals + 1) : MODEX_OK;
}

static modex_status_t take_env(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    return assign(reading->program, "", given->name, given->value);
}

static modex_status_t take_genv(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    return assign(&reading->all, "", given->name, given->value);
}

static modex_status_t take_mca(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    bool first = reading->options->program_count == 1;
    const char *names = given->option->names;
    const char *prefix = strstr(names, "prte")   ? "PRTE_MCA_"
                         : strstr(names, "pmix") ? "PMIX_MCA_"
                                                 : "OMPI_MCA_";
    return assign(first || *names == 'g' ? &reading->all : reading->program, prefix, given->name,
                  given->value);
}

/* Hydra tells MPICH's TCP transport too. */
static modex_status_t take_interface(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    return assign(&reading->all, "", "MPIR_CVAR_NEMESIS_TCP_NETWORK_IFACE", given->value);
}

static void prepend_path(struct mdx_program *program, const char *name, const char *prefix,
                         const char *folder)
{
    const char *rest = mdx_variable(name);
    mdx_define(&program->variables, "%s=%s/%s%s%s", name, prefix, folder, rest ? ":" : "",
               rest ? rest : "");
}

/* Open MPI lets the ranks find its installation there. */
static modex_status_t take_prefix(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/lib64/libmpi.so", given->value);
    prepend_path(&reading->all, "PATH", given->value, "bin");
    prepend_path(&reading->all, "LD_LIBRARY_PATH", given->value,
                 access(path, F_OK) == 0 ? "lib64" : "lib");
    return mdx_buffer_status(&reading->all.variables);
}

static modex_status_t take_folder(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    struct mdx_program *program = *given->option->names == 'g' ? &reading->all : scope_of(reading);
    struct stat file;
    free(program->folder);
    program->folder = realpath(given->value, NULL);
    bool found = program->folder && stat(program->folder, &file) == 0;
    if (found && S_ISDIR(file.st_mode) && access(program->folder, X_OK) == 0)
        return MODEX_OK;
    int code = found && !S_ISDIR(file.st_mode) ? ENOTDIR : errno;
    return mdx_fail(MODEX_INVALID, "cannot start in \"%s\": %s",
                    mdx_escape(mdx_text(given->value)).text, strerror(code));
}

static struct mdx_run_options *options_of(void *reading)
{
    return ((struct reading *)reading)->options;
}

/* Open MPI can place each program in its own way, and we must not seem to. */
static modex_status_t check_is_first(void *reading, const struct mdx_given *given)
{
    return options_of(reading)->program_count == 1
               ? MODEX_OK
               : mdx_fail(MODEX_UNSUPPORTED, "%s holds for all programs, so give it with the first",
                          given->flag);
}

static modex_status_t take_placement(void *reading, const struct mdx_given *given)
{
    struct mdx_placement *placement = &options_of(reading)->placement;
    char which = given->option->names[0];
    modex_status_t status = check_is_first(reading, given);
    return status != MODEX_OK ? status
           : which == 'b'     ? mdx_placement_bind_to(placement, given->value)
           : which == 'm'     ? mdx_placement_map_by(placement, given->value)
                              : mdx_placement_rank_by(placement, given->value);
}

/* The older options, each of which is one value of --bind-to or --map-by. */
static modex_status_t take_shorthand(void *reading, const struct mdx_given *given)
{
    struct mdx_placement *placement = &options_of(reading)->placement;
    struct mdx_span name = mdx_text(given->flag + strspn(given->flag, "-"));
    struct mdx_phrase value;
    int count = 1;
    modex_status_t status = check_is_first(reading, given);
    if (status == MODEX_OK && mdx_skip(&name, "ppr")) {
        snprintf(value.text, sizeof value.text, "ppr:%s", given->value);
        return mdx_placement_map_by(placement, value.text);
    }
    if (status == MODEX_OK && given->value)
        status = mdx_parse_count(given->flag, given->value, MDX_RANKS_MAX, &count);
    if (status != MODEX_OK)
        return status;
    if (mdx_skip(&name, "bind-to-"))
        return mdx_placement_bind_to(placement, (const char *)name.data);
    if (mdx_skip(&name, "by"))
        return mdx_placement_map_by(placement, (const char *)name.data);
    if (mdx_skip(&name, "cpus-per-"))
        return mdx_parse_count(given->flag, given->value, MDX_CPUS_MAX, &placement->pe);
    snprintf(value.text, sizeof value.text, "ppr:%d:socket", count);
    return mdx_placement_map_by(placement, value.text);
}

/* Unlike "ppr:N:node", it goes with any --map-by. */
static modex_status_t take_per_node(void *reading, const struct mdx_given *given)
{
    modex_status_t status = check_is_first(reading, given);
    return status == MODEX_OK ? mdx_parse_count(given->flag, given->value ? given->value : "1",
                                                MDX_RANKS_MAX, &options_of(reading)->per_node)
                              : status;
}

static modex_status_t take_cpu_set(void *reading, const struct mdx_given *given)
{
    options_of(reading)->cpu_set = given->value;
    return check_is_first(reading, given);
}

static modex_status_t take_hosts(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    struct mdx_run_options *options = reading->options;
    return options->is_step_task
               ? MODEX_OK
               : mdx_host_list_read(given->value, &options->allocation, &reading->program->hosts);
}

static modex_status_t take_host_file(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    struct mdx_run_options *options = reading->options;
    options->has_machine_file |= given->option->names[0] == 'm';
    return options->is_step_task
               ? MODEX_OK
               : mdx_host_file_read(given->value, &options->allocation, &reading->program->hosts);
}

/* Whatever else Open MPI can display changes nothing of the job. */
static modex_status_t take_display(void *reading, const struct mdx_given *given)
{
    options_of(reading)->reports_bindings |= strcasestr(given->value, "bind") != NULL;
    options_of(reading)->shows_map |=
        strcasestr(given->value, "map") || strcasestr(given->value, "alloc");
    return MODEX_OK;
}

static modex_status_t take_output(void *reading, const struct mdx_given *given)
{
    for (struct mdx_span rest = mdx_text(given->value); rest.size > 0;) {
        struct mdx_phrase word = mdx_escape(mdx_read_token(&rest, ','));
        if (!mdx_is_among("tag merge merge-stderr-to-stdout", word.text))
            return mdx_fail(MODEX_UNSUPPORTED,
                            "%s takes only tag and merge; --output-filename FOLDER writes files",
                            given->flag);
        mdx_run_options_switch(
            options_of(reading),
            mdx_text(mdx_is_among("tag", word.text) ? "tag-output" : "merge-stderr-to-stdout"));
    }
    return MODEX_OK;
}

static modex_status_t take_output_folder(void *reading, const struct mdx_given *given)
{
    struct mdx_output_files *files = &options_of(reading)->output.files;
    const char *colon = strrchr(given->value, ':');
    files->copies = !colon || !mdx_is_among(":nocopy", colon);
    files->folder = mdx_text(given->value);
    files->folder.size -= files->copies ? 0 : strlen(colon);
    return files->folder.size > 0 ? MODEX_OK
                                  : mdx_fail(MODEX_INVALID, "%s needs a folder", given->flag);
}

/* Hydra gathers all output on one host. Several of ours must not write one file. */
static modex_status_t take_output_pattern(void *reading, const struct mdx_given *given)
{
    bool has_rank = false;
    bool is_known = true;
    for (const char *at = given->value; is_known && (at = strchr(at, '%')); at += 2) {
        has_rank |= at[1] == 'r';
        is_known = at[1] && strchr("rgh%", at[1]);
    }
    options_of(reading)->output.files.patterns[*given->option->names == 'e'] = given->value;
    return has_rank && is_known
               ? MODEX_OK
               : mdx_fail(MODEX_UNSUPPORTED,
                          "%s takes a name with %%r, and perhaps %%g and %%h; for one file, "
                          "redirect modex's own output",
                          given->flag);
}

/* mdx_app_file_expand has read it. */
static modex_status_t take_app_file(void *target, const struct mdx_given *given)
{
    struct reading *reading = target;
    if (reading->has_app_file || reading->options->program_count > 1)
        return mdx_fail(MODEX_INVALID, "give %s once, in place of all programs", given->flag);
    reading->has_app_file = true;
    return MODEX_OK;
}

static modex_status_t refuse(void *reading, const struct mdx_given *given)
{
    (void)reading;
    return mdx_fail(MODEX_UNSUPPORTED,
                    "cannot follow %s; leave it out, or give it to the MPI's own launcher, with "
                    "\"modex exec\" before the program",
                    given->flag);
}

static modex_status_t take_input(void *reading, const struct mdx_given *given)
{
    options_of(reading)->has_no_input = mdx_is_among("none", given->value);
    return mdx_is_among("0 none", given->value)
               ? MODEX_OK
               : mdx_fail(MODEX_UNSUPPORTED, "%s takes 0 or none, since only rank 0 gets input",
                          given->flag);
}

static modex_status_t take_time_limit(void *reading, const struct mdx_given *given)
{
    return mdx_parse_seconds(given->flag, given->value, &options_of(reading)->time_limit_ms);
}

static modex_status_t take_fault_tolerance(void *reading, const struct mdx_given *given)
{
    bool is_on = mdx_is_among("ulfm mpi yes true 1", given->value);
    if (!is_on && !mdx_is_among("no false 0", given->value))
        return mdx_fail(MODEX_INVALID, "%s takes ulfm or no, not \"%s\"", given->flag,
                        mdx_escape(mdx_text(given->value)).text);
    options_of(reading)->job.settings.survive = is_on;
    return MODEX_OK;
}

void mdx_run_options_switch(struct mdx_run_options *options, struct mdx_span name)
{
    if (mdx_is(name, "prepend-rank"))
        options->output.label = MDX_LABEL_RANK;
    if (mdx_is(name, "tag-output"))
        options->output.label = MDX_LABEL_TAG;
    if (mdx_is(name, "pty") || mdx_is(name, "no-pty")) {
        options->output.no_pty = mdx_is(name, "no-pty");
        options->pty_is_chosen = true;
    }
    options->output.merges |= mdx_is(name, "merge-stderr-to-stdout");
    options->reports_bindings |= mdx_is(name, "report-bindings");
    options->placement.by_hwthread |= mdx_is(name, "use-hwthread-cpus");
    options->placement.oversubscribe |= mdx_is(name, "oversubscribe");
    options->placement.no_oversubscribe |= mdx_is(name, "nooversubscribe");
    options->job.settings.survive |= mdx_is(name, "disable-auto-cleanup");
    options->placement.skips_this_host |= mdx_is(name, "nolocal");
    options->shows_map |= mdx_is(name, "display-map");
    if (mdx_is(name, "rr"))
        options->per_host = 1;
    options->wants_version |= mdx_is(name, "version");
}

/* The options without a value, by their first name. */
static modex_status_t take_switch(void *reading, const struct mdx_given *given)
{
    struct mdx_span names = mdx_text(given->option->names);
    mdx_run_options_switch(options_of(reading), mdx_read_token(&names, ' '));
    return MODEX_OK;
}

static const struct mdx_option table[] = {
    {"n np c", MDX_ONE_VALUE, take_size},
    {"ppn perhost grr per-host", MDX_ONE_VALUE, take_per_host},
    {"rr", MDX_NO_VALUE, take_switch},
    {"N npernode", MDX_ONE_VALUE, take_per_node},
    {"pernode", MDX_NO_VALUE, take_per_node},
    {"x", MDX_ONE_VALUE, take_export},
    {"env", MDX_ASSIGNMENT, take_env},
    {"genv", MDX_ASSIGNMENT, take_genv},
    {"mca omca", MDX_ASSIGNMENT, take_mca},
    {"gmca gomca", MDX_ASSIGNMENT, take_mca},
    {"prtemca", MDX_ASSIGNMENT, take_mca},
    {"pmixmca", MDX_ASSIGNMENT, take_mca},
    {"wdir wd", MDX_ONE_VALUE, take_folder},
    {"gwdir", MDX_ONE_VALUE, take_folder},
    {"prefix app-prefix", MDX_ONE_VALUE, take_prefix},
    {"iface", MDX_ONE_VALUE, take_interface},
    {"app configfile", MDX_ONE_VALUE, take_app_file},
    {"bind-to bindto binding", MDX_ONE_VALUE, take_placement},
    {"map-by mapby", MDX_ONE_VALUE, take_placement},
    {"rank-by rankby", MDX_ONE_VALUE, take_placement},
    {"bind-to-core bind-to-socket bind-to-none bynode byslot bycore bysocket", MDX_NO_VALUE,
     take_shorthand},
    {"ppr npersocket cpus-per-proc cpus-per-rank", MDX_ONE_VALUE, take_shorthand},
    {"cpu-set cpu-list", MDX_ONE_VALUE, take_cpu_set},
    {"host hosts H hostlist machine machines machinelist", MDX_ONE_VALUE, take_hosts},
    {"hostfile f default-hostfile", MDX_ONE_VALUE, take_host_file},
    {"machinefile", MDX_ONE_VALUE, take_host_file},
    {"nolocal skip-launch-node", MDX_NO_VALUE, take_switch},
    {"display-map display-devel-map display-allocation display-devel-allocation print-rank-map",
     MDX_NO_VALUE, take_switch},
    {"display", MDX_ONE_VALUE, take_display},
    {"output", MDX_ONE_VALUE, take_output},
    {"output-filename output-directory", MDX_ONE_VALUE, take_output_folder},
    {"outfile-pattern outfile", MDX_ONE_VALUE, take_output_pattern},
    {"errfile-pattern errfile", MDX_ONE_VALUE, take_output_pattern},
    {"merge-stderr-to-stdout", MDX_NO_VALUE, take_switch},
    {"stdin", MDX_ONE_VALUE, take_input},
    {"time-limit", MDX_ONE_VALUE, take_time_limit},
    {"with-ft", MDX_ONE_VALUE, take_fault_tolerance},
    {"disable-auto-cleanup", MDX_NO_VALUE, take_switch},
    {"prepend-rank l", MDX_NO_VALUE, take_switch},
    {"tag-output", MDX_NO_VALUE, take_switch},
    {"pty", MDX_NO_VALUE, take_switch},
    {"no-pty", MDX_NO_VALUE, take_switch},
    {"report-bindings", MDX_NO_VALUE, take_switch},
    {"use-hwthread-cpus", MDX_NO_VALUE, take_switch},
    {"version V info", MDX_NO_VALUE, take_switch},
    {"oversubscribe", MDX_NO_VALUE, take_switch},
    {"nooversubscribe", MDX_NO_VALUE, take_switch},
    /* What always holds. */
    {"allow-run-as-root envall genvall fwd-environment enable-auto-cleanup disable-recovery "
     "disable-x hetero-nodes hetero-apps ordered-output",
     MDX_NO_VALUE, NULL},
    {"envlist genvlist forward-signals", MDX_ONE_VALUE, NULL},
    /* How much the launcher says about itself. */
    {"v verbose q quiet d debug debug-devel debug-daemons debug-daemons-file profile "
     "leave-session-attached show-progress no-aggregate-help print-all-exitcodes "
     "report-state-on-timeout get-stack-traces",
     MDX_NO_VALUE, NULL},
    /* How it starts and reaches its daemons. */
    {"launcher launcher-exec bootstrap bootstrap-exec bootstrap-exec-args rmk demux localhost "
     "topolib branch-count launch-agent tmpdir personality spawn-timeout",
     MDX_ONE_VALUE, NULL},
    {"noprefix no-app-prefix do-not-resolve enable-hostname-propagation "
     "disable-hostname-propagation pmi-port uniform-nodes",
     MDX_NO_VALUE, NULL},
    /* What would change the job in a way that we do not serve. */
    {"rankfile rf rankmap order-nodes max-vm-size membind gpus-per-proc g gpu-subdevs-per-proc "
     "tune "
     "am amca path gpath preload-files xterm prepend-pattern output-from stream-buffering "
     "initial-errhandler memory-alloc-kinds runtime-options rtos nameserver ompi-server dvm pset "
     "report-uri report-pid gtool",
     MDX_ONE_VALUE, refuse},
    {"envnone genvnone timestamp-output xml preload-binary enable-x enable-recovery continuous "
     "do-not-launch check_mpi trace aps",
     MDX_NO_VALUE, refuse},
    {0},
};

/* These tell which launcher a line was written for, where the program does not show its MPI. */
static const char hydras_options[] =
    "f hosts env genv envall genvall envlist genvlist l prepend-rank launcher bootstrap rmk";

/* `*shared` says that the option is one of mdx_job_option_table. */
static modex_status_t read_option(char ***words, struct mdx_given *given, bool *shared)
{
    const char *word = **words;
    *shared = false;
    if (word[1] == 'n' && isdigit((unsigned char)word[2])) {
        *given = (struct mdx_given){&table[0], "-n", .value = word + 2};
        ++*words;
        return MODEX_OK;
    }
    modex_status_t status = mdx_option_read(table, words, given);
    *shared = status == MODEX_NOT_FOUND;
    return *shared ? mdx_option_read(mdx_job_option_table, words, given) : status;
}

/* An unknown option may stand before the count, and is then refused, not run as an argument. */
static bool has_rank_count(char **words)
{
    while (mdx_is_option(*words)) {
        struct mdx_given given;
        bool shared;
        modex_status_t status = read_option(&words, &given, &shared);
        if (status == MODEX_NOT_FOUND)
            words += words[1] && !mdx_is_option(words[1]) ? 2 : 1;
        else if (status == MODEX_OK && given.option->take == take_size)
            return isdigit((unsigned char)*given.value);
    }
    return false;
}

static bool is_colon(const char *word)
{
    return word && strcmp(word, ":") == 0;
}

/* Ends the program's words, and returns those of the next program, or NULL. For the MPIs' launchers
 * no colon is an argument. */
static char **cut_at_colon(char **words, bool at_any)
{
    for (; *words && (at_any || strcmp(*words, "--") != 0); words++)
        if (is_colon(*words) && (at_any || has_rank_count(words + 1))) {
            *words = NULL;
            return words + 1;
        }
    return NULL;
}

const char *mdx_run_options_app_file(char **argv, bool *has_program)
{
    const char *path = NULL;
    char **words = argv + 1;
    struct mdx_given given;
    bool shared;
    while (mdx_is_option(*words))
        if (read_option(&words, &given, &shared) != MODEX_OK)
            return NULL;
        else if (given.option->take == take_app_file)
            path = given.value;
    *has_program = *words;
    return path;
}

static modex_status_t take_option(struct reading *reading, const struct mdx_given *given,
                                  bool shared)
{
    struct mdx_run_options *options = reading->options;
    options->has_hydras_options |=
        mdx_is_among(hydras_options, given->flag + strspn(given->flag, "-"));
    if (reading->is_mpiexec && strcmp(given->option->names, "timeout") == 0)
        return take_time_limit(reading, given);
    return given->option->take
               ? given->option->take(shared ? (void *)&options->job : reading, given)
               : MODEX_OK;
}

static modex_status_t read_program(struct reading *reading, char ***words)
{
    struct mdx_run_options *options = reading->options;
    while (!mdx_run_only_asks(options) && mdx_is_option(**words)) {
        struct mdx_given given;
        bool shared;
        modex_status_t status = read_option(words, &given, &shared);
        if (status == MODEX_OK)
            status = take_option(reading, &given, shared);
        if (status != MODEX_OK)
            return status;
        /* Hydra lets the options for all programs stand by themselves. */
        *words += is_colon(**words) && options->program_count == 1 && reading->program->size == 0;
    }
    reading->program->words = *words + (**words && strcmp(**words, "--") == 0);
    *words = cut_at_colon(*words, reading->is_mpiexec || reading->has_app_file);
    return MODEX_OK;
}

/* Gives a program what holds for all, under what is its own. */
static modex_status_t complete(struct reading *reading, struct mdx_span exported,
                               struct mdx_program *program)
{
    if (!program->words[0])
        return mdx_fail(MODEX_INVALID, "give a program to run");
    struct mdx_buffer variables = {0};
    mdx_write(&variables, exported);
    mdx_write(&variables, mdx_buffer_span(&reading->all.variables));
    mdx_write(&variables, mdx_buffer_span(&program->variables));
    mdx_buffer_free(&program->variables);
    program->variables = variables;
    if (!program->folder && reading->all.folder) {
        program->folder = strdup(reading->all.folder);
        if (!program->folder)
            return mdx_no_memory();
    }
    return mdx_buffer_status(&variables);
}

static void find_mpi(const struct reading *reading)
{
    struct mdx_run_options *options = reading->options;
    for (int i = 0; i < options->program_count && !*options->linkage.libmpi; i++) {
        const struct mdx_program *program = &options->programs[i];
        struct mdx_buffer bytes = {0};
        if (!program->words[0])
            continue;
        mdx_proc_info_write(&bytes, &(struct mdx_cpus){0}, false,
                            program->folder ? program->folder : reading->all.folder,
                            program->words);
        struct mdx_proc_info info = mdx_proc_info_read(mdx_buffer_span(&bytes));
        mdx_linkage_find(&options->linkage, info.program, info.arguments, info.folder);
        mdx_buffer_free(&bytes);
    }
    if (options->program_count == 1)
        options->job.doors.linkage = &options->linkage;
}

static modex_status_t finish(struct reading *reading)
{
    struct mdx_run_options *options = reading->options;
    struct mdx_buffer exported = {0};
    find_mpi(reading);
    modex_status_t status =
        mdx_launcher_settings_apply(options, mdx_buffer_span(&reading->all.variables), &exported);
    for (int i = 0; status == MODEX_OK && i < options->program_count; i++)
        status = complete(reading, mdx_buffer_span(&exported), &options->programs[i]);
    mdx_buffer_free(&exported);
    return status;
}

static modex_status_t read_programs(struct reading *reading, char **words)
{
    struct mdx_run_options *options = reading->options;
    size_t most = 1;
    for (char **word = words; *word; word++)
        most += strcmp(*word, ":") == 0;
    options->programs = calloc(most, sizeof *options->programs);
    modex_status_t status = options->programs ? MODEX_OK : mdx_no_memory();
    while (status == MODEX_OK && words) {
        reading->program = &options->programs[options->program_count++];
        status = read_program(reading, &words);
    }
    return status != MODEX_OK || mdx_run_only_asks(options) ? status : finish(reading);
}

static void free_program(struct mdx_program *program)
{
    free(program->folder);
    mdx_buffer_free(&program->hosts);
    mdx_buffer_free(&program->variables);
}

modex_status_t mdx_run_options_read(char **argv, struct mdx_run_options *options)
{
    struct reading reading = {options,
                              .is_mpiexec = mdx_is_among("mpiexec mpirun", basename(*argv))};
    modex_status_t status = mdx_job_options_begin(&options->job);
    if (status == MODEX_OK && !options->is_step_task)
        status = mdx_allocation_read(&options->allocation);
    if (status == MODEX_OK)
        status = read_programs(&reading, argv + 1);
    free_program(&reading.all);
    return status;
}

void mdx_run_options_help(void)
{
    mdx_job_options_help(help);
}

void mdx_run_options_free(struct mdx_run_options *options)
{
    for (int i = 0; i < options->program_count; i++)
        free_program(&options->programs[i]);
    free(options->programs);
    mdx_allocation_free(&options->allocation);
    mdx_host_map_free(&options->map);
    mdx_binding_close(&options->placement.binding);
}
