/* modex run: starts ranks on this host, and is their hub. */
#include "cli/commands.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "cli/run_options.h"
#include "cli/usage.h"
#include "door/linkage.h"
#include "runtime/child.h"
#include "runtime/host.h"
#include "runtime/relay.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Two sockets and two pipes. */
enum { DESCRIPTORS_PER_RANK = 4, INTERRUPT_GRACE_MS = 3000 };

struct rank {
    const struct mdx_program *program;
    pid_t process; /* 0 while it does not run */
    struct mdx_relayed *output;
};

struct run {
    struct mdx_run_options options;
    struct mdx_parent parent;
    struct mdx_supervisor supervisor;
    struct mdx_hub *hub;
    struct mdx_host host;
    struct mdx_relay *relay;
    struct event *on_signal, *killer;
    struct rank *ranks;
    struct mdx_buffer proc_info; /* of the rank last asked about */
    int running;
    int no_input;
    sigset_t received;
    int interrupt; /* the signal that ends the job, or 0 */
};

static void signal_ranks(struct run *run, int signal)
{
    if (signal == SIGKILL)
        mdx_spawner_signal(&run->host.spawner, signal, true);
    for (int rank = 0; rank < run->options.size; rank++)
        mdx_child_signal(&run->parent, run->ranks[rank].process, signal);
}

static void kill_ranks(int fd, short events, void *run)
{
    (void)fd, (void)events;
    signal_ranks(run, SIGKILL);
}

/* --grace replaces `ms`. */
static void kill_ranks_after(const struct run *run, uint32_t ms)
{
    if (run->options.job.has_grace)
        ms = run->options.job.grace_ms;
    evtimer_add(run->killer, (&(struct timeval){ms / 1000, ms % 1000 * 1000L}));
}

static bool binds(const struct run *run)
{
    return run->options.placement.binding.bind_to != MDX_HOST;
}

static struct mdx_span proc_info_of(void *context, int rank)
{
    struct run *run = context;
    const struct mdx_program *program = run->ranks[rank].program;
    struct mdx_cpus cpus = mdx_binding_of(&run->options.placement.binding, rank);
    mdx_buffer_clear(&run->proc_info);
    mdx_proc_info_write(&run->proc_info, &cpus, binds(run), program->folder, program->words);
    return mdx_buffer_span(&run->proc_info);
}

static struct mdx_heritage heritage_of(void *context, int rank)
{
    const struct mdx_program *program = ((const struct run *)context)->ranks[rank].program;
    return (struct mdx_heritage){program->folder, mdx_buffer_span(&program->variables)};
}

static void report_binding(struct run *run, int rank)
{
    struct mdx_proc_info proc_info = mdx_proc_info_read(proc_info_of(run, rank));
    mdx_say("rank %d is %s CPUs %s", rank, binds(run) ? "bound to" : "not bound, and may use",
            proc_info.cpus);
}

static modex_status_t start_child(struct run *run, int rank, struct mdx_span variables)
{
    struct rank *child = &run->ranks[rank];
    const struct mdx_door_choice *doors = &run->options.job.doors;
    struct mdx_cpus cpus = mdx_binding_of(&run->options.placement.binding, rank);
    struct mdx_child_plan plan = {
        .program = child->program->words,
        .variables = variables,
        .streams = {rank > 0 ? run->no_input : -1, -1, -1},
        .pmi = -1,
        /* If the first can run the program, we need not wait to see the others do so. */
        .await_exec = rank == 0 || child[-1].program != child->program,
        .users_variables = mdx_buffer_span(&child->program->variables),
        .folder = child->program->folder,
        .cpus = binds(run) ? &cpus : NULL,
        .tries_folder = true};
    if (run->options.reports_bindings)
        report_binding(run, rank);
    modex_status_t status = mdx_relay_connect(run->relay, 1, rank, plan.streams, &child->output);
    if (status == MODEX_OK && (doors->pmi1 || doors->pmi2))
        status = mdx_pmi_door_connect(&run->host.doors.pmi, run->hub, rank, &plan.pmi);
    if (status == MODEX_OK)
        status = mdx_child_start(&run->parent, &plan, &child->process);
    if (status == MODEX_OK)
        mdx_relay_set_process(child->output, child->process);
    mdx_close(&plan.streams[STDOUT_FILENO]);
    mdx_close(&plan.streams[STDERR_FILENO]);
    mdx_close(&plan.pmi);
    return status;
}

static void start(void *context, int rank, struct mdx_span variables)
{
    struct run *run = context;
    if (run->interrupt)
        return;
    modex_status_t status = start_child(run, rank, variables);
    run->running += status == MODEX_OK;
    if (status != MODEX_OK)
        mdx_hub_end_job(run->hub, status, mdx_child_start_status(status), mdx_error());
}

static void stop(void *context, struct mdx_hub *hub)
{
    struct run *run = context;
    if (run->interrupt)
        return;
    for (int rank = 0; rank < run->options.size; rank++)
        if (!run->ranks[rank].process)
            mdx_hub_depart(hub, rank, (struct mdx_ending_of_rank){0});
    mdx_spawner_stop(&run->host.spawner);
    signal_ranks(run, SIGTERM);
    kill_ranks_after(run, MDX_KILL_DELAY_MS);
}

static void finished(void *context, struct mdx_hub *hub)
{
    (void)context;
    event_base_loopbreak(mdx_hub_loop(hub));
}

static int rank_of(const struct run *run, pid_t child)
{
    for (int rank = 0; rank < run->options.size; rank++)
        if (run->ranks[rank].process == child)
            return rank;
    return -1;
}

/* A request to end has come from outside. */
static void interrupt(struct run *run, int signal)
{
    if (!run->interrupt)
        kill_ranks_after(run, INTERRUPT_GRACE_MS);
    for (int rank = 0; rank < run->options.size; rank++)
        mdx_hub_signalled(run->hub, rank);
    run->interrupt = signal;
}

/* After an interrupt no rank is to blame, so the hub hears of none. */
static void reap(struct run *run)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        int rank = rank_of(run, child);
        if (child == run->host.doors.pmix.helper)
            run->host.doors.pmix.helper = 0;
        if (rank < 0) {
            mdx_spawner_take_end(&run->host.spawner, child, status);
            continue;
        }
        run->ranks[rank].process = 0;
        mdx_relay_set_process(run->ranks[rank].output, 0);
        run->running--;
        if (!run->interrupt && !mdx_hub_fault(run->hub)->fatal && WIFSIGNALED(status) &&
            sigismember(&run->received, WTERMSIG(status)))
            interrupt(run, WTERMSIG(status));
        if (!run->interrupt)
            mdx_hub_depart(run->hub, rank, mdx_child_ending(status));
    }
}

static void take_signals(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct run *run = context;
    bool forward;
    for (int signal; (signal = mdx_parent_next_signal(&run->parent, &forward));) {
        if (forward)
            signal_ranks(run, signal);
        if (signal != SIGCHLD)
            mdx_spawner_signal(&run->host.spawner, signal, forward);
        sigaddset(&run->received, signal);
        /* timeout(1) sends its signal twice, so only a second Ctrl-C means haste. */
        if (run->interrupt && signal == SIGINT && !forward)
            signal_ranks(run, SIGKILL);
        if (mdx_asks_to_end(signal))
            interrupt(run, signal);
    }
    reap(run);
    if (run->interrupt && run->running + run->host.spawner.running == 0)
        event_base_loopbreak(mdx_hub_loop(run->hub));
}

static modex_status_t open_hub(struct run *run)
{
    run->supervisor = (struct mdx_supervisor){run, true, .stop = stop, .finished = finished,
                                              .master_port = run->options.job.doors.master_port};
    const struct mdx_run_options *options = &run->options;
    int *appnums = calloc((size_t)options->size, sizeof *appnums);
    run->ranks = calloc((size_t)options->size, sizeof *run->ranks);
    modex_status_t status = appnums && run->ranks ? MODEX_OK : mdx_no_memory();
    for (int appnum = 0, rank = 0; status == MODEX_OK && appnum < options->program_count; appnum++)
        for (int i = 0; i < options->programs[appnum].size; i++, rank++) {
            run->ranks[rank].program = &options->programs[appnum];
            appnums[rank] = appnum;
        }
    if (status == MODEX_OK)
        status = mdx_hub_create_alone(&options->job.settings, &run->supervisor, options->size,
                                      appnums, &run->hub);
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

static modex_status_t watch_children(struct run *run)
{
    modex_status_t status = mdx_parent_catch_signals(&run->parent);
    if (status != MODEX_OK)
        return status;
    struct event_base *loop = mdx_hub_loop(run->hub);
    run->on_signal = event_new(loop, run->parent.signals, EV_READ | EV_PERSIST, take_signals, run);
    run->killer = evtimer_new(loop, kill_ranks, run);
    if (!run->on_signal || !run->killer || event_add(run->on_signal, NULL) != 0)
        return mdx_no_memory();
    run->no_input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return run->no_input < 0 ? mdx_fail_system("open /dev/null")
                             : mdx_relay_start(&run->relay, choose_style(&run->options));
}

static modex_status_t run_job(struct run *run)
{
    modex_status_t status = mdx_parent_begin(&run->parent, true);
    if (status == MODEX_OK)
        status = mdx_host_reserve(run->options.size, DESCRIPTORS_PER_RANK);
    if (status == MODEX_OK)
        status = open_hub(run);
    if (status == MODEX_OK)
        status = watch_children(run);
    if (status != MODEX_OK)
        return status;
    run->host.doors = (struct mdx_doors){run->options.job.doors, start, run, proc_info_of,
                                         .universe = run->options.slots};
    for (int i = 0; i < run->options.program_count; i++)
        run->host.doors.ranks_have_own_variables |= run->options.programs[i].variables.size > 0;
    run->host.spawner = (struct mdx_spawner){&run->parent,
                                             run->relay,
                                             heritage_of,
                                             run,
                                             run->options.job.has_grace,
                                             .grace_ms = run->options.job.grace_ms};
    mdx_host_open(&run->host, run->hub, run->parent.environment);
    event_base_dispatch(mdx_hub_loop(run->hub));
    mdx_host_close(&run->host, !run->interrupt && !mdx_hub_fault(run->hub)->fatal);
    /* The reader of our output may be slow, and Ctrl-C must still work. */
    sigset_t mask = run->parent.signal_mask;
    sigaddset(&mask, SIGPIPE);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
    return mdx_relay_finish(run->relay);
}

static void release(struct run *run)
{
    if (run->on_signal)
        event_free(run->on_signal);
    if (run->killer)
        event_free(run->killer);
    mdx_hub_free(run->hub);
    mdx_close(&run->no_input);
    free(run->ranks);
    mdx_buffer_free(&run->proc_info);
    mdx_run_options_free(&run->options);
    mdx_parent_end(&run->parent);
}

int mdx_run_main(int argc, char **argv)
{
    struct run run = {.no_input = -1, .parent.signals = -1};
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
    ending.signal = run.interrupt;
    release(&run);
    return mdx_end_like(ending);
}
