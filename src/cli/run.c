/* modex run: starts ranks on this host, and is their hub. */
#include "cli/commands.h"

#include "base/log.h"
#include "cli/run_options.h"
#include "cli/usage.h"
#include "door/linkage.h"
#include "runtime/server.h"

#include <event2/event.h>
#include <stdlib.h>

struct run {
    struct mdx_run_options options;
    struct mdx_parent parent;
    struct mdx_supervisor supervisor;
    struct mdx_hub *hub;
    struct mdx_server server;
    struct mdx_cpus cpus; /* of the last plan */
};

static bool binds(const struct run *run)
{
    return run->options.placement.binding.bind_to != MDX_HOST;
}

static struct mdx_child_plan plan_of(void *context, int rank)
{
    struct run *run = context;
    const struct mdx_program *program = &run->options.programs[mdx_hub_appnum(run->hub, rank)];
    run->cpus = mdx_binding_of(&run->options.placement.binding, rank);
    return (struct mdx_child_plan){.program = program->words,
                                   .users_variables = mdx_buffer_span(&program->variables),
                                   .folder = program->folder,
                                   .cpus = binds(run) ? &run->cpus : NULL,
                                   .tries_folder = true};
}

static void report_binding(void *context, int rank)
{
    const struct run *run = context;
    const struct mdx_doors *doors = &run->server.doors;
    mdx_say("rank %d is %s CPUs %s", rank, binds(run) ? "bound to" : "not bound, and may use",
            mdx_proc_info_read(doors->proc_info(doors->context, rank)).cpus);
}

static modex_status_t open_hub(struct run *run)
{
    const struct mdx_run_options *options = &run->options;
    run->supervisor = (struct mdx_supervisor){
        &run->server, .any_failure_is_fatal = true, .stop = mdx_server_stop,
        .finished = mdx_server_finished, .master_port = options->job.doors.master_port};
    struct mdx_settings settings = options->job.settings;
    settings.grace_ms = options->job.has_grace ? options->job.grace_ms : MDX_SERVER_GRACE_MS;
    settings.has_grace = options->job.has_grace;
    int *appnums = calloc((size_t)options->size, sizeof *appnums);
    if (!appnums)
        return mdx_no_memory();
    for (int appnum = 0, rank = 0; appnum < options->program_count; appnum++)
        for (int i = 0; i < options->programs[appnum].size; i++)
            appnums[rank++] = appnum;
    modex_status_t status =
        mdx_hub_create_alone(&settings, &run->supervisor, options->size, appnums, &run->hub);
    free(appnums);
    return status;
}

/* gzip and tar refuse to write to a terminal, and others add colours. */
static struct mdx_relay_style choose_style(const struct mdx_run_options *options)
{
    struct mdx_relay_style style = options->output;
    for (int i = 0; i < options->program_count && !options->pty_is_chosen && !style.no_pty; i++)
        style.no_pty = mdx_program_minds_terminals(options->programs[i].words[0]);
    return style;
}

static void end_at_time_limit(void *context)
{
    const struct run *run = context;
    mdx_set_error("the job has reached its time limit of %g s", run->options.time_limit_ms / 1e3);
    mdx_hub_end_job(run->hub, MODEX_TIMED_OUT, EXIT_FAILURE, mdx_error());
}

static modex_status_t serve(struct run *run)
{
    const struct mdx_run_options *options = &run->options;
    const struct mdx_job_options *job = &options->job;
    struct mdx_server *server = &run->server;
    *server = (struct mdx_server){
        .doors = {job->doors, .universe = options->slots},
        .children = {&run->parent, .grace = {mdx_hub_settings(run->hub)->grace_ms, true}},
        .plan = plan_of,
        .starting = options->reports_bindings ? report_binding : NULL,
        .context = run};
    for (int i = 0; i < options->program_count; i++)
        server->doors.ranks_have_own_variables |= options->programs[i].variables.size > 0;
    modex_status_t status = mdx_relay_start(&server->relay, choose_style(options));
    struct mdx_timer limit = {0};
    if (status == MODEX_OK)
        status = mdx_timer_open(&limit, mdx_hub_loop(run->hub), end_at_time_limit, run);
    if (status == MODEX_OK && options->time_limit_ms &&
        !mdx_timer_set(&limit, options->time_limit_ms))
        status = mdx_no_memory();
    if (status == MODEX_OK)
        status = mdx_server_open(server, run->hub);
    if (status == MODEX_OK)
        event_base_dispatch(mdx_hub_loop(run->hub));
    mdx_timer_close(&limit);
    mdx_server_close(server);
    return status;
}

static modex_status_t run_job(struct run *run)
{
    modex_status_t status = mdx_parent_begin(&run->parent, true);
    if (status == MODEX_OK)
        status = mdx_server_reserve(run->options.size, MDX_DESCRIPTORS_PER_CHILD);
    if (status == MODEX_OK)
        status = open_hub(run);
    if (status != MODEX_OK)
        return status;
    status = serve(run);
    /* The reader of our output may be slow, and Ctrl-C must still work. */
    sigset_t mask = run->parent.signal_mask;
    sigaddset(&mask, SIGPIPE);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    modex_status_t relayed = mdx_relay_finish(run->server.relay);
    return status == MODEX_OK ? relayed : status;
}

int mdx_run_main(int argc, char **argv)
{
    struct run run = {0};
    struct mdx_ending_of_rank ending = {0};
    modex_status_t status = mdx_run_options_read(argv + 1, &run.options);
    if (status != MODEX_OK && status != MODEX_NO_MEMORY) {
        ending.code = mdx_usage_error("run", mdx_error());
    } else if (run.options.job.wants_help) {
        mdx_run_options_help();
    } else if (run.options.wants_version) {
        mdx_version_main(argc, argv);
    } else if (status != MODEX_OK || run_job(&run) != MODEX_OK) {
        mdx_say("%s", mdx_error());
        ending.code = EXIT_FAILURE;
    }
    if (run.hub && mdx_hub_fault(run.hub)->fatal)
        ending.code = mdx_hub_fault(run.hub)->exit_code;
    else if (run.server.failed_status)
        ending.code = run.server.failed_status;
    ending.signal = run.server.children.request;
    mdx_hub_free(run.hub);
    mdx_run_options_free(&run.options);
    mdx_parent_end(&run.parent);
    return mdx_end_like(ending);
}
