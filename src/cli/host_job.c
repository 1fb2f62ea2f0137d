#include "cli/host_job.h"

#include "base/log.h"
#include "cli/status.h"
#include "format/node_map.h"
#include "launcher/recovery.h"
#include "runtime/server.h"

#include <event2/event.h>
#include <stdlib.h>

struct host_job {
    struct mdx_server server; /* first, for the server's calls */
    const struct mdx_run_options *options;
    struct mdx_host_task *task;
    struct mdx_step_task *step;
    struct mdx_parent parent;
    struct mdx_supervisor supervisor;
    struct mdx_buffer procs;
    struct mdx_hub *hub;
    struct mdx_timer limit;
    struct event *on_limit; /* of a step, whose head keeps the time */
    modex_status_t status;  /* of opening the server */
    struct mdx_cpus cpus;   /* of the last plan */
};

static bool binds(const struct host_job *job)
{
    return job->options->placement.binding.bind_to != MDX_HOST;
}

/* The number of an outer launcher's program is none of ours. */
static const struct mdx_program *program_of(const struct host_job *job, int rank)
{
    const struct mdx_run_options *options = job->options;
    return &options->programs[options->program_count > 1 ? mdx_hub_appnum(job->hub, rank) : 0];
}

/* Also for another host's rank, from which a spawned job inherits. */
static struct mdx_child_plan plan_of(void *context, int rank)
{
    struct host_job *job = context;
    const struct mdx_program *program = program_of(job, rank);
    int index = mdx_layout_local_index(mdx_hub_layout(job->hub), rank);
    if (index >= 0)
        job->cpus = mdx_binding_of(&job->options->placement.binding, index);
    return (struct mdx_child_plan){.program = program->words,
                                   .users_variables = mdx_buffer_span(&program->variables),
                                   .folder = program->folder,
                                   .cpus = binds(job) && index >= 0 ? &job->cpus : NULL,
                                   .tries_folder = true};
}

static void report_binding(void *context, int rank)
{
    const struct host_job *job = context;
    const struct mdx_doors *doors = &job->server.doors;
    mdx_say("rank %d%s%s is %s CPUs %s", rank, job->task ? " on " : "",
            job->task ? mdx_hub_host(job->hub) : "",
            binds(job) ? "bound to" : "not bound, and may use",
            mdx_proc_info_read(doors->proc_info(doors->context, rank)).cpus);
}

/* gzip and tar refuse to write to a terminal, and others add colours. */
static struct mdx_relay_style choose_style(const struct mdx_run_options *options)
{
    struct mdx_relay_style style = options->output;
    style.files.size = options->size;
    for (int i = 0; i < options->program_count && !options->pty_is_chosen && !style.no_pty; i++)
        style.no_pty = mdx_program_minds_terminals(options->programs[i].words[0]);
    return style;
}

static void end_at_time_limit(void *context)
{
    const struct host_job *job = context;
    mdx_set_error("the job has reached its time limit of %g s", job->options->time_limit_ms / 1e3);
    mdx_hub_end_job(job->hub, MODEX_TIMED_OUT, EXIT_FAILURE, mdx_error());
}

static void reach_time_limit(void *job)
{
    mdx_status_print_then(((struct host_job *)job)->hub, end_at_time_limit, job);
}

static void hear_of_time_limit(int wakeup, short events, void *context)
{
    (void)wakeup, (void)events;
    mdx_timer_expire(&((struct host_job *)context)->limit);
}

static modex_status_t watch_time(struct host_job *job)
{
    struct event_base *loop = mdx_hub_loop(job->hub);
    uint32_t ms = job->options->time_limit_ms;
    modex_status_t status = mdx_timer_open(&job->limit, loop, reach_time_limit, job);
    if (status != MODEX_OK || ms == 0)
        return status;
    if (!job->step)
        return mdx_timer_set(&job->limit, ms) ? MODEX_OK : mdx_no_memory();
    job->on_limit = event_new(loop, job->step->time_limit, EV_READ, hear_of_time_limit, job);
    return job->on_limit && event_add(job->on_limit, NULL) == 0 ? MODEX_OK : mdx_no_memory();
}

static void open_server(void *context, struct mdx_hub *hub)
{
    struct host_job *job = context;
    job->status = watch_time(job);
    if (job->status == MODEX_OK)
        job->status = mdx_server_open(&job->server, hub);
    if (job->status != MODEX_OK)
        event_base_loopbreak(mdx_hub_loop(hub));
    else if (job->step)
        job->step->is_serving = true;
}

static void list_procs(struct host_job *job)
{
    const struct mdx_run_options *options = job->options;
    int first_appnum = job->task ? job->task->client.bootstrap.appnum : 0;
    for (int program = 0, rank = 0; program < options->program_count; program++)
        for (int i = 0; i < options->programs[program].size; i++, rank++) {
            struct mdx_proc proc = {rank, options->program_count > 1 ? program : first_appnum};
            if (options->map.host_of[rank] == options->here)
                mdx_write(&job->procs, mdx_span(&proc, sizeof proc));
        }
}

static modex_status_t create_alone(struct host_job *job, const struct mdx_settings *settings)
{
    const struct mdx_proc *procs = (const void *)job->procs.data;
    int size = job->options->size;
    int *appnums = calloc((size_t)size, sizeof *appnums);
    if (!appnums)
        return mdx_no_memory();
    for (int rank = 0; rank < size; rank++)
        appnums[rank] = procs[rank].appnum;
    modex_status_t status =
        mdx_hub_create_alone(settings, &job->supervisor, size, appnums, &job->hub);
    free(appnums);
    if (status == MODEX_OK)
        open_server(job, job->hub);
    return status == MODEX_OK ? job->status : status;
}

static modex_status_t create_hub(struct host_job *job)
{
    const struct mdx_run_options *options = job->options;
    struct mdx_settings settings = options->job.settings;
    settings.grace_ms = job->server.children.grace.ms;
    settings.has_grace = options->job.has_grace;
    job->supervisor = (struct mdx_supervisor){job,
                                              .any_failure_is_fatal = true,
                                              .opened = open_server,
                                              .stop = mdx_server_stop,
                                              .stopped = job->task ? mdx_server_stopped : NULL,
                                              .finished = mdx_server_finished,
                                              .master_port = options->job.doors.master_port};
    if (!job->task)
        return create_alone(job, &settings);
    job->supervisor.procs = mdx_buffer_span(&job->procs);
    job->supervisor.survives_if_linked = !job->step && mdx_launcher_spares_survivors();
    job->task->client.settings = settings;
    modex_status_t status =
        mdx_host_task_join(job->task, &job->supervisor, options->map.host_of, options->size);
    job->hub = job->task->hub;
    return status;
}

/* After a signal, an outer launcher does the killing. */
static void prepare_server(struct host_job *job)
{
    const struct mdx_run_options *options = job->options;
    struct mdx_grace grace = {mdx_run_grace_ms(options),
                              options->job.has_grace || !options->job.per_host};
    job->server = (struct mdx_server){.doors = {options->job.doors, .universe = options->slots},
                                      .children = {&job->parent, .grace = grace},
                                      .plan = plan_of,
                                      .starting = options->reports_bindings ? report_binding : NULL,
                                      .context = job};
    job->server.doors.choice.is_launcher = true;
    for (int i = 0; i < options->program_count; i++)
        job->server.doors.ranks_have_own_variables |= options->programs[i].variables.size > 0;
    if (options->program_count == 1)
        job->server.doors.own_variables = mdx_buffer_span(&options->programs->variables);
}

static modex_status_t serve(struct host_job *job)
{
    size_t descriptors = MDX_DESCRIPTORS_PER_CHILD;
    for (int index = 0; index < 2; index++)
        descriptors += mdx_has_output_file(&job->options->output.files, index);
    list_procs(job);
    modex_status_t status = mdx_buffer_status(&job->procs);
    if (status == MODEX_OK)
        status = mdx_server_reserve((int)(job->procs.size / sizeof(struct mdx_proc)), descriptors);
    if (status == MODEX_OK)
        status = mdx_relay_start(&job->server.relay, choose_style(job->options));
    if (status == MODEX_OK)
        status = create_hub(job);
    if (status != MODEX_OK)
        return status;
    event_base_dispatch(mdx_hub_loop(job->hub));
    return job->server.hub || job->status != MODEX_OK ? job->status
                                                      : mdx_host_task_status(job->task);
}

static struct mdx_host_end find_end(const struct host_job *job, modex_status_t status)
{
    const struct mdx_server *server = &job->server;
    const struct mdx_fault *fault = server->hub ? mdx_hub_fault(server->hub) : NULL;
    struct mdx_host_end end = {{true, server->failed_status, server->children.request},
                               .aborts = status != MODEX_OK};
    if (fault && fault->fatal) {
        end.ending.code = fault->exit_code;
        end.has_fault = fault->kind != MDX_FAULT_RANK_SIGNALLED;
        end.aborts |= !mdx_hub_fault_is_known(server->hub) && !server->children.request;
    }
    return end;
}

modex_status_t mdx_host_job_run(const struct mdx_run_options *options, struct mdx_host_task *task,
                                struct mdx_step_task *step, struct mdx_host_end *end)
{
    struct host_job job = {.options = options, .task = task, .step = step};
    prepare_server(&job);
    modex_status_t status = mdx_parent_begin(&job.parent, true);
    if (status == MODEX_OK)
        status = serve(&job);
    if (job.on_limit)
        event_free(job.on_limit);
    mdx_timer_close(&job.limit);
    mdx_server_close(&job.server);
    *end = find_end(&job, status);
    if (task)
        mdx_host_task_stop(task);
    else
        mdx_hub_free(job.hub);
    if (!step) /* whose signals come from the head, and would now be taken for a crash */
        mdx_parent_restore_signals(&job.parent);
    modex_status_t relayed = mdx_relay_finish(job.server.relay);
    status = status == MODEX_OK ? relayed : status;
    if (status != MODEX_OK && end->ending.code == 0)
        end->ending.code = EXIT_FAILURE;
    mdx_parent_end(&job.parent);
    mdx_buffer_free(&job.procs);
    return status;
}
