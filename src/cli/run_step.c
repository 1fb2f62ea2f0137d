#include "cli/run_step.h"

#include "base/log.h"
#include "bootstrap/launcher.h"
#include "cli/commands.h"
#include "cli/host_job.h"
#include "cli/run_placing.h"
#include "format/mapping.h"
#include "runtime/environment.h"
#include "runtime/step_head.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Slurm's variables ---- */

/* srun reads most of them as options: the batch job's tasks, labels, binding and so on. */
static const char *const slurms[] = {"SLURM_*", "SRUN_*", NULL};
/* By these it finds its job, and they shape no step. */
static const char *const needed_by_srun[] = {"SLURM_JOB_ID=*",       "SLURM_JOBID=*",
                                             "SLURM_CONF*",          "SLURM_*CLUSTER*",
                                             "SLURM_JWT=*",          "SLURM_SACK_*",
                                             "SLURM_NODE_ALIASES=*", "SLURM_SPANK*",
                                             "SLURM_HET_SIZE=*",     "SLURM_JOB_ID_*_GROUP_*",
                                             "SLURM_STEPMGR=*",      "SLURM_NETWORK=*",
                                             "SLURM_DEBUG*",         NULL};
/* What srun says of our step's shape. The ranks get the batch job's, as on one host. */
static const char *const of_our_step[] = {"SLURM_NTASKS*",
                                          "SLURM_NPROCS=*",
                                          "SLURM_NNODES=*",
                                          "SLURM_NODELIST=*",
                                          "SLURM_TASKS_PER_NODE=*",
                                          "SLURM_JOB_NUM_NODES=*",
                                          "SLURM_DISTRIBUTION=*",
                                          "SLURM_ARBITRARY_*",
                                          "SLURM_CPU_BIND*",
                                          "SLURM_MPI_TYPE=*",
                                          "SLURM_OVERLAP=*",
                                          "SLURM_EXPORT_ENV=*",
                                          "SLURM_KILL_BAD_EXIT=*",
                                          "SLURM_NO_KILL=*",
                                          "SRUN_DEBUG=*",
                                          "SLURM_GPUS_PER_SOCKET=*",
                                          "SLURM_EXTERNAL_LAUNCHER=*",
                                          NULL};

/* Moves the variables that match, but for the `kept` ones, from the environment to `taken`. */
static void take_variables(const char *const *patterns, const char *const *kept,
                           struct mdx_buffer *taken)
{
    char **to = environ;
    for (char **from = environ; *from; from++)
        if (mdx_variable_matches(patterns, *from) && !mdx_variable_matches(kept, *from))
            mdx_write_string(taken, mdx_text(*from));
        else
            *to++ = *from;
    *to = NULL;
}

/* What Slurm has set for this host stays. */
static modex_status_t restore_variables(struct mdx_span variables)
{
    struct mdx_buffer scratch = {0};
    take_variables(of_our_step, (const char *const[]){NULL}, &scratch);
    for (struct mdx_span value; !scratch.failed && mdx_read_until(&variables, '\0', &value);) {
        scratch.size = 0;
        mdx_write_string(&scratch, mdx_read_token(&value, '='));
        scratch.failed =
            scratch.failed ||
            setenv((char *)scratch.data, value.size ? (const char *)value.data : "", false) != 0;
    }
    modex_status_t status = mdx_buffer_status(&scratch);
    mdx_buffer_free(&scratch);
    return status;
}

static bool counts_gpus_by_task_or_job(void)
{
    const char *per_task = mdx_variable("SLURM_TRES_PER_TASK");
    return mdx_variable("SLURM_GPUS_PER_TASK") || mdx_variable("SLURM_GPUS") ||
           (per_task && strstr(per_task, "gpu"));
}

/* A step that names no GPUs inherits the job's count, which would give a host those of one task.
 * Slurm cannot count a step's by socket, and then gives it all that the job has there. From 23.11
 * an external launcher's step gets all devices of any kind, but loses its --no-kill. */
static modex_status_t ask_for_all_gpus(bool survives)
{
    return setenv("SLURM_GPUS_PER_SOCKET", "1", true) == 0 &&
                   (survives || setenv("SLURM_EXTERNAL_LAUNCHER", "1", true) == 0)
               ? MODEX_OK
               : mdx_no_memory();
}

/* ---- The head ---- */

/* Tasks are numbered by their first ranks, so task 0 has rank 0. Returns how many there are. */
static int describe_job(const struct mdx_run_options *options, struct mdx_buffer *job,
                        struct mdx_buffer *hosts)
{
    int tasks = 0;
    int *task_of_host = calloc((size_t)options->allocation.count, sizeof *task_of_host);
    int *task_of = calloc((size_t)options->size, sizeof *task_of);
    job->failed |= !task_of_host || !task_of;
    for (int rank = 0; task_of_host && task_of && rank < options->size; rank++) {
        int host = options->map.host_of[rank];
        if (!task_of_host[host]) {
            mdx_printf(hosts, "%s%s", tasks ? "," : "--nodelist=",
                       mdx_allocation_host(&options->allocation, host)->name.text);
            task_of_host[host] = ++tasks;
        }
        task_of[rank] = task_of_host[host] - 1;
    }
    mdx_write32(job, (uint32_t)tasks);
    mdx_write32(job, (uint32_t)options->slots);
    for (int i = 0; i < options->program_count; i++)
        mdx_write32(job, (uint32_t)options->programs[i].size);
    if (task_of)
        mdx_mapping_write(job, task_of, (size_t)options->size);
    mdx_write_zeros(job, 1);
    take_variables(slurms, needed_by_srun, job);
    free(task_of);
    free(task_of_host);
    return tasks;
}

static void add_words(struct mdx_buffer *line, const char *const *words)
{
    for (; *words; words++)
        mdx_write(line, mdx_span((const void *)words, sizeof *words));
}

/* PMI-2 is built with every Slurm, needs no shared folder, and can carry the job where hosts cannot
 * link. --overlap lets several jobs run at once, and beside a shell from "srun --pty". */
static void write_srun_line(struct mdx_buffer *line, const char *tasks, const char *hosts,
                            bool survives)
{
    add_words(line, (const char *const[]){"srun", tasks, hosts, "--distribution=arbitrary",
                                          "--mpi=pmi2", "--overlap", "--cpu-bind=none",
                                          "--export=ALL", "--input=all", "--wait=0", NULL});
    add_words(line, survives ? (const char *const[]){"--kill-on-bad-exit=0", "--no-kill", NULL}
                             : (const char *const[]){"--kill-on-bad-exit=1", NULL});
}

/* srun would take a ':' among the arguments for its own, so they go with the job. */
static void add_arguments(struct mdx_buffer *job, char *const *argv)
{
    uint32_t count = 0;
    while (argv[count])
        count++;
    mdx_write32(job, count);
    for (; *argv; argv++)
        mdx_write_string(job, mdx_text(*argv));
}

modex_status_t mdx_run_step(const struct mdx_run_options *options, char *const *argv,
                            struct mdx_ending_of_rank *ending)
{
    struct mdx_buffer job = {0};
    struct mdx_buffer hosts = {0};
    struct mdx_buffer line = {0};
    char count[sizeof "--ntasks=-2147483648"];
    char *self = realpath("/proc/self/exe", NULL);
    modex_status_t status = self ? MODEX_OK : mdx_fail_system("find the modex program");
    bool needs_gpus = counts_gpus_by_task_or_job();
    add_arguments(&job, argv);
    struct mdx_step_plan plan = {.tasks = describe_job(options, &job, &hosts),
                                 .time_limit_ms = options->time_limit_ms,
                                 .grace_ms = mdx_run_grace_ms(options),
                                 .survives = options->job.settings.survive};
    snprintf(count, sizeof count, "--ntasks=%d", plan.tasks);
    write_srun_line(&line, count, (const char *)hosts.data, plan.survives);
    add_words(&line, (const char *const[]){self, "run", MDX_STEP_TASK_OPTION, NULL});
    mdx_write_zeros(&line, sizeof(char *));
    plan.srun = (void *)line.data;
    plan.job = mdx_buffer_span(&job);
    if (status == MODEX_OK && needs_gpus)
        status = ask_for_all_gpus(plan.survives);
    if (status == MODEX_OK)
        status = job.failed || hosts.failed || line.failed ? mdx_no_memory()
                                                           : mdx_step_run(&plan, ending);
    free(self);
    mdx_buffer_free(&line);
    mdx_buffer_free(&hosts);
    mdx_buffer_free(&job);
    return status;
}

/* ---- A task ---- */

static modex_status_t malformed(void)
{
    return mdx_fail(MODEX_CORRUPT,
                    "the job's description is malformed; use one modex on all hosts");
}

/* The words borrow from the job. Free `*argv` after a failure too. */
static modex_status_t read_arguments(struct mdx_span *job, char ***argv)
{
    uint32_t count;
    if (!mdx_read32(job, &count) || count == 0 || count > job->size)
        return malformed();
    *argv = calloc((size_t)count + 1, sizeof **argv);
    if (!*argv)
        return mdx_no_memory();
    for (uint32_t i = 0; i < count; i++) {
        struct mdx_span word;
        if (!mdx_read_until(job, '\0', &word))
            return malformed();
        memcpy((void *)&(*argv)[i], (const void *)&word.data, sizeof word.data);
    }
    return MODEX_OK;
}

static bool read_count(struct mdx_span *job, int most, int *count)
{
    uint32_t number = 0;
    bool is_valid = mdx_read32(job, &number) && number >= 1 && number <= (uint32_t)most;
    *count = is_valid ? (int)number : 0;
    return is_valid;
}

static modex_status_t read_map(struct mdx_span *job, struct mdx_run_options *options, int *tasks)
{
    struct mdx_span mapping;
    bool is_valid =
        read_count(job, MDX_RANKS_MAX, tasks) && read_count(job, MDX_RANKS_MAX, &options->slots);
    for (int i = 0; is_valid && i < options->program_count; i++) {
        is_valid = read_count(job, MDX_RANKS_MAX - options->size, &options->programs[i].size);
        options->size += options->programs[i].size;
    }
    if (!is_valid || !mdx_read_until(job, '\0', &mapping) || options->here < 0 ||
        options->here >= *tasks)
        return malformed();
    options->map.host_of = calloc((size_t)options->size, sizeof *options->map.host_of);
    if (!options->map.host_of)
        return mdx_no_memory();
    return mdx_mapping_read(mapping, options->map.host_of, (size_t)options->size) ? MODEX_OK
                                                                                  : malformed();
}

static modex_status_t serve(const struct mdx_run_options *options, struct mdx_step_task *step,
                            int tasks, struct mdx_host_end *end)
{
    static struct mdx_host_task task;
    if (tasks == 1)
        return mdx_host_job_run(options, NULL, step, end);
    modex_status_t status =
        mdx_host_task_open(&task, &mdx_bootstrap_pmi2, options->job.settings.timeout_ms);
    if (status == MODEX_OK)
        status = mdx_host_job_run(options, &task, step, end);
    /* The head ends the others, and srun sees no task fail. */
    if (!end->aborts)
        mdx_host_task_leave(&task, (struct mdx_host_end){.ending = end->ending});
    return status;
}

int mdx_run_step_task(void)
{
    static struct mdx_step_task step;
    struct mdx_run_options options = {.is_step_task = true};
    struct mdx_host_end end = {{true, EXIT_FAILURE, 0}, true, true};
    char **argv = NULL;
    int tasks = 0;
    if (mdx_step_task_open(&step) != MODEX_OK) {
        mdx_say("%s", mdx_error());
        return EXIT_FAILURE;
    }
    struct mdx_span job = mdx_buffer_span(&step.job);
    options.here = step.number;
    modex_status_t status = read_arguments(&job, &argv);
    if (status == MODEX_OK)
        status = mdx_run_options_read(argv, &options);
    bool fills_hosts = status == MODEX_OK && options.program_count == 1 && !options.programs->size;
    if (status == MODEX_OK)
        status = read_map(&job, &options, &tasks);
    if (status == MODEX_OK && fills_hosts)
        status = mdx_run_check_pattern(&options);
    if (status == MODEX_OK)
        status = restore_variables(job);
    if (status == MODEX_OK)
        status = mdx_run_choose_cpus(&options);
    if (status == MODEX_OK) {
        status = serve(&options, &step, tasks, &end);
    } else {
        mdx_error_prepend("on %s: ", mdx_this_host().text);
        end.ending.code = status == MODEX_NO_MEMORY ? EXIT_FAILURE : MDX_EXIT_USAGE;
    }
    mdx_step_task_close(&step, end, status == MODEX_OK ? "" : mdx_error());
    mdx_run_options_free(&options);
    free((void *)argv);
    return EXIT_SUCCESS;
}
