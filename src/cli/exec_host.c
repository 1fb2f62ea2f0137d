/* modex exec --per-host: each of the launcher's tasks starts all ranks of its host. */
#include "cli/exec.h"

#include "base/log.h"
#include "bootstrap/backends.h"
#include "cli/host_job.h"
#include "cli/run_placing.h"

#include <stdlib.h>
#include <unistd.h>

static modex_status_t map_ranks(struct mdx_run_options *options, const struct mdx_bootstrap *tasks)
{
    int per_host = options->job.per_host;
    if (tasks->size > MDX_RANKS_MAX / per_host)
        return mdx_fail(MODEX_TOO_BIG, "a job has at most %d ranks", MDX_RANKS_MAX);
    options->size = options->programs->size = tasks->size * per_host;
    options->here = tasks->rank;
    options->map.host_of = calloc((size_t)options->size, sizeof *options->map.host_of);
    if (!options->map.host_of)
        return mdx_no_memory();
    for (int rank = 0; rank < options->size; rank++)
        options->map.host_of[rank] = rank / per_host;
    return MODEX_OK;
}

/* Open MPI's mpirun binds each task to one core or package, unless it is told not to. */
static void mention_binding(const struct mdx_run_options *options)
{
    int cpus = mdx_objects_count(MDX_HWTHREAD);
    if (options->here == 0 && cpus < options->job.per_host && cpus < sysconf(_SC_NPROCESSORS_ONLN))
        mdx_say("%d ranks share the %d CPUs of their task on %s; have the launcher give it more, "
                "as by \"srun --cpus-per-task\" or \"mpirun --bind-to none\"",
                options->job.per_host, cpus, mdx_this_host().text);
}

static modex_status_t serve(struct mdx_run_options *options, struct mdx_host_task *task,
                            struct mdx_host_end *end)
{
    const struct mdx_bootstrap *tasks = &task->client.bootstrap;
    modex_status_t status = map_ranks(options, tasks);
    if (status == MODEX_OK && options->job.bind_to)
        status = mdx_placement_bind_to(&options->placement, options->job.bind_to);
    if (status == MODEX_OK)
        status = mdx_run_choose_cpus(options);
    if (status != MODEX_OK)
        return status;
    mention_binding(options);
    options->job.doors.secret_is_public = tasks->contact_is_public;
    /* These were meant for us. */
    unsetenv("MODEX_BACKEND");
    unsetenv("MODEX_SECRET");
    return mdx_host_job_run(options, tasks->size > 1 ? task : NULL, NULL, end);
}

struct mdx_ending_of_rank mdx_exec_host(const struct mdx_job_options *job)
{
    static struct mdx_host_task task;
    struct mdx_program program = {.words = job->program};
    struct mdx_run_options options = {.job = *job, .programs = &program, .program_count = 1};
    struct mdx_host_end end = {{true, EXIT_FAILURE, 0}, true, true};
    const struct mdx_bootstrap_ops *backend = NULL;
    task.client = MDX_NO_CLIENT;
    modex_status_t status = mdx_backend_choose(NULL, &backend);
    if (backend == &mdx_backend_native)
        status = mdx_fail(MODEX_INVALID, "a rank of modex run or modex exec takes no --per-host; "
                                         "give the outer one all the ranks");
    if (status == MODEX_OK)
        status = mdx_host_task_open(&task, backend, job->settings.timeout_ms);
    if (status == MODEX_OK)
        status = serve(&options, &task, &end);
    if (status != MODEX_OK)
        mdx_say("%s", mdx_error());
    end.aborts &= task.client.bootstrap.size > 1;
    mdx_host_task_leave(&task, end);
    mdx_host_map_free(&options.map);
    mdx_binding_close(&options.placement.binding);
    return end.ending;
}
