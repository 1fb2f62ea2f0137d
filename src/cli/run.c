/* modex run: starts ranks on this host, and is their hub. */
#include "cli/commands.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "cli/job_options.h"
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

static const char help[] =
    "usage: modex run -n N [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Starts N ranks of PROGRAM on this host, and serves them libmodex, PMI-1, PMI-2\n"
    "and PMIx, so that any MPI runs. Rank 0 reads standard input.\n"
    "\n"
    "  -n, -np N             the number of ranks; it may exceed the cores\n";

struct run {
    struct mdx_job_options options;
    struct mdx_parent parent;
    struct mdx_supervisor supervisor;
    struct mdx_hub *hub;
    struct mdx_host host;
    struct mdx_relay *relay;
    struct event *on_signal, *killer;
    pid_t *children; /* by rank; 0 while it does not run */
    int running;
    int no_input;
    int interrupt; /* the signal that ends the job, or 0 */
};

static void signal_ranks(const struct run *run, int signal)
{
    for (int rank = 0; rank < run->options.size; rank++)
        mdx_child_signal(&run->parent, run->children[rank], signal);
}

static void kill_ranks(int fd, short events, void *run)
{
    (void)fd, (void)events;
    signal_ranks(run, SIGKILL);
}

static void kill_ranks_after(const struct run *run, int ms)
{
    evtimer_add(run->killer, (&(struct timeval){ms / 1000, ms % 1000 * 1000L}));
}

static modex_status_t start_child(struct run *run, int rank, struct mdx_span variables)
{
    /* If the first can run the program, we need not wait to see the others do so. */
    struct mdx_child_plan plan = {run->options.program, variables, {-1, -1, -1}, -1, rank == 0};
    modex_status_t status = mdx_relay_connect(run->relay, rank, plan.streams);
    if (status == MODEX_OK && (run->options.doors.pmi1 || run->options.doors.pmi2))
        status = mdx_pmi_door_connect(&run->host.doors.pmi, run->hub, rank, &plan.pmi);
    if (rank > 0)
        plan.streams[STDIN_FILENO] = run->no_input;
    if (status == MODEX_OK)
        status = mdx_child_start(&run->parent, &plan, &run->children[rank]);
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
    for (int rank = 0; rank < run->options.size; rank++)
        if (!run->children[rank])
            mdx_hub_depart(hub, rank, (struct mdx_ending_of_rank){0});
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
        if (run->children[rank] == child)
            return rank;
    return -1;
}

/* After an interrupt no rank is to blame, so the hub hears of none. */
static void reap(struct run *run)
{
    int status;
    for (pid_t child; (child = waitpid(-1, &status, WNOHANG)) > 0;) {
        int rank = rank_of(run, child);
        if (child == run->host.doors.pmix.helper)
            run->host.doors.pmix.helper = 0;
        if (rank < 0)
            continue;
        run->children[rank] = 0;
        run->running--;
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
        if (signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM) {
            /* timeout(1) sends its signal twice, so only a second Ctrl-C means haste. */
            if (!run->interrupt || (signal == SIGINT && !forward))
                kill_ranks_after(run, run->interrupt ? 0 : INTERRUPT_GRACE_MS);
            run->interrupt = signal;
        }
    }
    reap(run);
    if (run->interrupt && run->running == 0)
        event_base_loopbreak(mdx_hub_loop(run->hub));
}

static modex_status_t open_hub(struct run *run)
{
    run->supervisor = (struct mdx_supervisor){run, true, .stop = stop, .finished = finished};
    return mdx_hub_create_alone(&run->options.settings, &run->supervisor, run->options.size, NULL,
                                &run->hub);
}

static modex_status_t watch_children(struct run *run)
{
    modex_status_t status = mdx_parent_catch_signals(&run->parent);
    if (status != MODEX_OK)
        return status;
    struct event_base *loop = mdx_hub_loop(run->hub);
    run->children = calloc((size_t)run->options.size, sizeof *run->children);
    run->on_signal = event_new(loop, run->parent.signals, EV_READ | EV_PERSIST, take_signals, run);
    run->killer = evtimer_new(loop, kill_ranks, run);
    if (!run->children || !run->on_signal || !run->killer || event_add(run->on_signal, NULL) != 0)
        return mdx_no_memory();
    run->no_input = open("/dev/null", O_RDONLY | O_CLOEXEC);
    return run->no_input < 0 ? mdx_fail_system("open /dev/null")
                             : mdx_relay_start(&run->relay, run->options.size);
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
    run->host.doors = (struct mdx_doors){run->options.doors, start, .context = run};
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
    free(run->children);
    mdx_parent_end(&run->parent);
}

int mdx_run_main(int argc, char **argv)
{
    struct run run = {.no_input = -1, .parent.signals = -1};
    struct mdx_ending_of_rank ending = {0};
    if (!mdx_job_options_read(argc, argv, true, help, &run.options, &ending.code))
        return ending.code;
    if (run_job(&run) != MODEX_OK) {
        mdx_say("%s", mdx_error());
        ending.code = EXIT_FAILURE;
    }
    if (run.hub && mdx_hub_fault(run.hub)->fatal)
        ending.code = mdx_hub_fault(run.hub)->exit_code;
    ending.signal = run.interrupt;
    release(&run);
    return mdx_end_like(ending);
}
