/* modex exec: each of the launcher's tasks is a wrapper, the parent of one rank. Its main thread
 * watches the rank, and a second one is its launcher proxy, which can block. */
#include "cli/commands.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/thread.h"
#include "bootstrap/backends.h"
#include "cli/job_options.h"
#include "cli/supervisor.h"
#include "client/join.h"
#include "client/proxy.h"
#include "launcher/detection.h"
#include "launcher/gather.h"
#include "runtime/child.h"

#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* A launcher that ends a job kills its processes one by one, and none of those is to blame. */
enum { TEARDOWN_MS = 300 };
/* A launcher signals its processes one by one, too: a rank before its wrapper, or host by host. */
enum { OWN_SIGNAL_MS = 100, OTHER_HOSTS_SIGNAL_MS = 1000 };
enum { CLOSING_BARRIER_MS = 3000, FLUSH_MS = 100, AWAIT_KILL_MS = 3000 };

static const char help[] =
    "usage: LAUNCHER... modex exec [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Makes one job of the launcher's tasks, and serves PROGRAM libmodex, PMI-1, PMI-2\n"
    "and PMIx, so that any MPI runs under any launcher: srun modex exec ./a.out\n"
    "\n";

enum stop { RUN_ON, STOP_FOR_FAULT, STOP_ON_REQUEST };

struct wrapper {
    struct mdx_job_options options;
    struct mdx_parent parent;
    struct mdx_exec_supervisor supervisor;
    struct mdx_client client;
    char refusal[MDX_ERROR_MAX];
    bool may_run_alone; /* if the tasks do not meet, with the refusal for a rank that connects */
    pid_t child;        /* 0 while it does not run */
    struct mdx_ending_of_rank ending;
    sigset_t received;
    atomic_bool signalled; /* the rank has been asked from outside to end */

    int wakeup; /* rung after each change of `stop` or `over` */
    _Atomic enum stop stop;
    struct mdx_phrase request; /* what has asked for STOP_ON_REQUEST */
    atomic_bool over;
    enum mdx_ending how; /* valid once `over` */
    int fault_code;
};

/* A program that never uses the exchange must run all the same, so a launcher that offers none is
 * an error only once the rank connects. */
static modex_status_t reach_launcher(struct wrapper *wrapper,
                                     const struct mdx_bootstrap_ops *backend, struct mdx_wait *wait)
{
    const struct mdx_uplink_request request = {.sole_client = true};
    struct mdx_bootstrap *bootstrap = &wrapper->client.bootstrap;
    modex_status_t status = backend ? mdx_bootstrap_open(bootstrap, backend, &request, wait)
                                    : mdx_fail(MODEX_NO_LAUNCHER, "%s", wrapper->refusal);
    int outer_socket = mdx_variable_number("PMI_FD");
    if (status == MODEX_OK && bootstrap->uplink.text_only && outer_socket >= 0)
        fcntl(outer_socket, F_SETFD, FD_CLOEXEC);
    /* torch.distributed never connects to us, and would run each task alone. */
    if (status != MODEX_NO_LAUNCHER || wrapper->options.doors.master_port)
        return status;
    snprintf(wrapper->refusal, sizeof wrapper->refusal, "%s", mdx_error());
    wrapper->supervisor.calls.refusal = wrapper->refusal;
    mdx_bootstrap_close(bootstrap, false);
    return mdx_bootstrap_open(bootstrap, &mdx_backend_none, &request, wait);
}

static modex_status_t find_proc_info(const struct wrapper *wrapper, struct mdx_buffer *proc_info)
{
    struct mdx_cpus cpus;
    modex_status_t status = mdx_cpus_allowed(&cpus);
    if (status == MODEX_OK)
        mdx_proc_info_write(proc_info, &cpus, wrapper->client.bootstrap.uplink.bound, NULL,
                            wrapper->options.program);
    return status == MODEX_OK ? mdx_buffer_status(proc_info) : status;
}

static modex_status_t join(struct wrapper *wrapper, const struct mdx_bootstrap_ops *backend)
{
    struct mdx_client *client = &wrapper->client;
    struct mdx_wait wait = mdx_wait_for(wrapper->options.settings.timeout_ms);
    client->settings = wrapper->options.settings;
    mdx_exec_supervisor_init(&wrapper->supervisor, wrapper->options.doors,
                             wrapper->parent.environment);
    wrapper->supervisor.host.spawner =
        (struct mdx_spawner){&wrapper->parent, .has_grace = wrapper->options.has_grace,
                             .grace_ms = wrapper->options.grace_ms};
    modex_status_t status = reach_launcher(wrapper, backend, &wait);
    wrapper->supervisor.own_rank = client->bootstrap.rank;
    wrapper->supervisor.host.doors.universe = client->bootstrap.uplink.universe;
    wrapper->may_run_alone = client->bootstrap.is_guess && client->settings.timeout_ms == 0 &&
                             !wrapper->options.doors.master_port;
    if (wrapper->may_run_alone) /* before anyone's notice says that we are still waiting */
        wait = mdx_wait_for(client->settings.stall_ms / 2);
    struct mdx_buffer proc_info = {0};
    if (status == MODEX_OK)
        status = find_proc_info(wrapper, &proc_info);
    if (status == MODEX_OK)
        status =
            mdx_join_others(client, &wrapper->supervisor.calls, mdx_buffer_span(&proc_info), &wait);
    mdx_buffer_free(&proc_info);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&wrapper->wakeup);
    return status == MODEX_OK ? mdx_parent_catch_signals(&wrapper->parent) : status;
}

/* A program that never uses the exchange must run on hosts that share no home, too. */
static modex_status_t join_or_run_alone(struct wrapper *wrapper,
                                        const struct mdx_bootstrap_ops *backend)
{
    modex_status_t status = join(wrapper, backend);
    if (status != MODEX_TIMED_OUT || !wrapper->may_run_alone)
        return status;
    snprintf(
        wrapper->refusal, sizeof wrapper->refusal,
        "%.1000s; if the hosts share no home, set MODEX_RENDEZVOUS to a folder that they do share",
        mdx_error());
    mdx_client_leave(&wrapper->client, false);
    wrapper->client = MDX_NO_CLIENT;
    return join(wrapper, NULL);
}

/* The hub prints `why_not_started`, once for all the ranks that have it. */
static void report_end(struct wrapper *wrapper, struct mdx_ending_of_rank ending,
                       const char *why_not_started)
{
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame frame = {.type = MDX_EXITED,
                              .exited = {(uint32_t)ending.code, (uint32_t)ending.signal},
                              .body = mdx_text(why_not_started)};
    wrapper->ending = ending;
    if (mdx_channel_send(&wrapper->client.channel, &frame, &wait) != MODEX_OK &&
        !wrapper->signalled)
        mdx_say("%s", mdx_error());
}

static void start_rank(struct wrapper *wrapper, const struct mdx_frame *start)
{
    int pmi = mdx_channel_take_descriptor(&wrapper->client.channel);
    struct mdx_child_plan plan = {
        wrapper->options.program, start->body, {-1, -1, -1}, pmi, .await_exec = true};
    modex_status_t status = mdx_child_start(&wrapper->parent, &plan, &wrapper->child);
    if (status != MODEX_OK)
        report_end(wrapper, (struct mdx_ending_of_rank){true, mdx_child_start_status(status), 0},
                   mdx_error());
    mdx_close(&pmi);
}

/* With the hub gone, the first wrapper that is left speaks for the host. */
static void lose_hub(struct wrapper *wrapper, const char *cause)
{
    const struct mdx_client *client = &wrapper->client;
    int first = mdx_layout_local_rank(&client->layout, 0);
    if (first == client->channel.hub_rank)
        first = mdx_layout_local_rank(&client->layout, 1);
    bool speaks = client->rank == first || client->hub.hub;
    mdx_sleep_ms(TEARDOWN_MS);
    if (speaks)
        mdx_say("%s", cause);
    wrapper->how = speaks ? MDX_END_BY_ABORT : MDX_END_AWAIT_KILL;
    wrapper->fault_code = EXIT_FAILURE;
}

/* Serves the hub up to its next order, and follows that. */
static void take_order(struct wrapper *wrapper)
{
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame order;
    bool heard = mdx_proxy_serve(&wrapper->client, &order, &wait) == MODEX_OK;
    if (heard && order.type == MDX_START) {
        start_rank(wrapper, &order);
        return;
    }
    bool requested = heard ? order.type == MDX_STOP && order.stop.requested : wrapper->signalled;
    if (heard && requested)
        wrapper->request = mdx_escape(order.body);
    else if (!heard && !requested)
        lose_hub(wrapper, mdx_error());
    if (heard && order.type == MDX_END) {
        wrapper->how = (enum mdx_ending)order.end.ending;
        wrapper->fault_code = (int)order.end.code;
    }
    if (wrapper->stop == RUN_ON)
        wrapper->stop = requested ? STOP_ON_REQUEST : STOP_FOR_FAULT;
    /* After a request the launcher decides, so it must see each rank end. The hub stays for those
     * that are still saving. */
    wrapper->over = !heard || order.type == MDX_END || (requested && !wrapper->client.hub.hub);
    mdx_wakeup_post(wrapper->wakeup);
}

static void *take_orders(void *context)
{
    struct wrapper *wrapper = context;
    while (!wrapper->over)
        take_order(wrapper);
    return NULL;
}

static void report_signal(struct wrapper *wrapper)
{
    struct mdx_wait wait = mdx_wait_for(0);
    if (!atomic_exchange(&wrapper->signalled, true) &&
        mdx_channel_send(&wrapper->client.channel, &(struct mdx_frame){.type = MDX_SIGNALLED},
                         &wait) != MODEX_OK)
        mdx_trace("%s", mdx_error());
}

static void take_signals(struct wrapper *wrapper)
{
    bool forward;
    for (int signal; (signal = mdx_parent_next_signal(&wrapper->parent, &forward));) {
        sigaddset(&wrapper->received, signal);
        mdx_spawner_signal(&wrapper->supervisor.host.spawner, signal, forward);
        if (mdx_asks_to_end(signal))
            report_signal(wrapper);
        if (forward)
            mdx_child_signal(&wrapper->parent, wrapper->child, signal);
    }
}

static void reap(struct wrapper *wrapper)
{
    int status;
    if (waitpid(wrapper->child, &status, WNOHANG) != wrapper->child)
        return;
    wrapper->child = 0;
    struct mdx_ending_of_rank ending = mdx_child_ending(status);
    struct mdx_wait wait = mdx_wait_for(OWN_SIGNAL_MS);
    while (
        ending.signal && ending.signal != SIGKILL && !wrapper->signalled &&
        wrapper->stop == RUN_ON && !sigismember(&wrapper->received, ending.signal) &&
        (mdx_asks_to_end(ending.signal) || ending.signal == SIGUSR1 || ending.signal == SIGUSR2) &&
        mdx_await(wrapper->parent.signals, POLLIN, &wait, "a signal") == MODEX_OK)
        take_signals(wrapper);
    if (ending.signal && sigismember(&wrapper->received, ending.signal))
        report_signal(wrapper);
    report_end(wrapper, ending, "");
}

/* When the rank gets each of our own signals. */
struct schedule {
    int64_t term_at, kill_at;
    bool has_stop, has_signal; /* which of the two it takes into account */
};

static void plan_end(const struct wrapper *wrapper, struct schedule *schedule)
{
    const struct mdx_job_options *options = &wrapper->options;
    int64_t now = mdx_now_ms();
    enum stop stop = wrapper->stop;
    if (wrapper->signalled && !schedule->has_signal) {
        schedule->has_signal = true;
        if (stop != STOP_FOR_FAULT) {
            schedule->term_at = MDX_NEVER;
            schedule->kill_at = options->has_grace ? now + options->grace_ms : MDX_NEVER;
        }
    }
    if (stop == RUN_ON || schedule->has_stop)
        return;
    schedule->has_stop = true;
    if (stop == STOP_ON_REQUEST && schedule->has_signal)
        return;
    schedule->term_at = now + (stop == STOP_ON_REQUEST ? OTHER_HOSTS_SIGNAL_MS : 0);
    schedule->kill_at =
        schedule->term_at + (options->has_grace ? options->grace_ms : MDX_KILL_DELAY_MS);
}

static void follow(const struct wrapper *wrapper, struct schedule *schedule)
{
    int64_t now = mdx_now_ms();
    if (now >= schedule->term_at) {
        if (wrapper->stop == STOP_ON_REQUEST && wrapper->client.rank == 0)
            mdx_say("%s", wrapper->request.text);
        mdx_child_signal(&wrapper->parent, wrapper->child, SIGTERM);
        schedule->term_at = MDX_NEVER;
    } else if (now >= schedule->kill_at) {
        mdx_child_signal(&wrapper->parent, wrapper->child, SIGKILL);
        schedule->kill_at = MDX_NEVER;
    }
}

static void watch_rank(struct wrapper *wrapper)
{
    struct schedule schedule = {MDX_NEVER, MDX_NEVER, false, false};
    while (wrapper->child) {
        struct mdx_wait wait = {.deadline = schedule.term_at != MDX_NEVER ? schedule.term_at
                                                                          : schedule.kill_at,
                                .interrupter = schedule.has_stop ? -1 : wrapper->wakeup};
        if (mdx_await(wrapper->parent.signals, POLLIN, &wait, "the rank") == MODEX_TIMED_OUT)
            follow(wrapper, &schedule);
        take_signals(wrapper);
        plan_end(wrapper, &schedule);
        reap(wrapper);
    }
}

/* With no rank to pass it to, a signal ends the wrapper as it would any program. But other ranks
 * may be saving their work, and would die of a lost hub, or of a task that leaves without a
 * goodbye. */
static void release_signals(struct wrapper *wrapper)
{
    if (!wrapper->client.hub.hub && !wrapper->signalled)
        pthread_sigmask(SIG_SETMASK, &wrapper->parent.signal_mask, NULL);
}

/* The hub's wrapper is the parent of the host's spawned ranks, which may outlive its own. */
static void watch_spawned_ranks(struct wrapper *wrapper)
{
    while (wrapper->client.hub.hub && !wrapper->over) {
        struct mdx_wait wait = {.deadline = MDX_NEVER, .interrupter = wrapper->wakeup};
        if (mdx_await(wrapper->parent.signals, POLLIN, &wait, "the job") != MODEX_OK)
            mdx_wakeup_clear(wrapper->wakeup);
        bool forward;
        for (int signal; (signal = mdx_parent_next_signal(&wrapper->parent, &forward));)
            mdx_spawner_signal(&wrapper->supervisor.host.spawner, signal, forward);
    }
}

/* The rank is started from the main thread, since it dies with the thread that forked it. */
static modex_status_t keep(struct wrapper *wrapper)
{
    pthread_t thread;
    take_order(wrapper);
    if (!wrapper->child && !wrapper->ending.known)
        report_end(wrapper, (struct mdx_ending_of_rank){true, 0, 0}, "");
    modex_status_t status = mdx_thread_start(&thread, take_orders, wrapper);
    if (status != MODEX_OK)
        return status;
    watch_rank(wrapper);
    release_signals(wrapper);
    watch_spawned_ranks(wrapper);
    pthread_join(thread, NULL);
    return MODEX_OK;
}

/* Returns whether the launcher may take this for an orderly end. */
static bool conclude(struct wrapper *wrapper)
{
    struct mdx_uplink *uplink = &wrapper->client.bootstrap.uplink;
    struct mdx_wait wait = mdx_wait_for(CLOSING_BARRIER_MS);
    if (wrapper->how != MDX_END_AS_RANK)
        wrapper->ending = (struct mdx_ending_of_rank){true, wrapper->fault_code, 0};
    /* Every host must have printed and cleaned up before a launcher sees a task fail. */
    if (wrapper->how == MDX_END_WITH_CODE && mdx_client_needs_barriers(&wrapper->client))
        return mdx_barrier(uplink, &wait) == MODEX_OK;
    if (wrapper->how == MDX_END_AS_RANK && mdx_barrier_finish(uplink, &wait) != MODEX_OK)
        mdx_trace("leaving without the last barrier: %s", mdx_error());
    if (wrapper->how == MDX_END_AS_RANK || wrapper->how == MDX_END_WITH_CODE)
        return true;
    if (wrapper->how == MDX_END_BY_ABORT && *wrapper->request.text && wrapper->client.rank != 0)
        mdx_say("%s", wrapper->request.text);
    mdx_sleep_ms(FLUSH_MS); /* Hydra drops output that it has not passed on yet */
    bool doomed =
        wrapper->how == MDX_END_AWAIT_KILL || mdx_uplink_abort(uplink, wrapper->fault_code);
    if (doomed && !wrapper->signalled)
        mdx_sleep_ms(AWAIT_KILL_MS);
    return false;
}

/* Inside modex run or modex exec, every door is open already. */
static modex_status_t step_aside(const struct mdx_job_options *options)
{
    bool has_torch = mdx_variable("MASTER_PORT") &&
                     mdx_variable_number("RANK") == mdx_variable_number("MODEX_RANK") &&
                     mdx_variable_number("WORLD_SIZE") == mdx_variable_number("MODEX_SIZE");
    if (options->doors.master_port && !has_torch)
        return mdx_fail(MODEX_INVALID, "give --torch to the outer modex run or modex exec");
    return mdx_become(options->program);
}

/* Whether another wrapper runs a hub that knows why joining failed. A lost peer may be that hub. */
static bool hub_has_failure(const struct mdx_client *client, modex_status_t status)
{
    return client->channel.fd >= 0 && !client->hub.hub && !client->layout.size &&
           status != MODEX_PEER_LOST;
}

int mdx_exec_main(int argc, char **argv)
{
    static struct wrapper wrapper;
    const struct mdx_bootstrap_ops *backend = NULL;
    int code = EXIT_FAILURE;
    (void)argc;
    if (!mdx_job_options_read(argv, help, &wrapper.options, &code))
        return code;
    wrapper.client = MDX_NO_CLIENT;
    modex_status_t status = mdx_parent_begin(&wrapper.parent, false);
    if (status == MODEX_OK)
        status = mdx_backend_choose(NULL, &backend);
    if (status == MODEX_NO_LAUNCHER)
        snprintf(wrapper.refusal, sizeof wrapper.refusal, "%s", mdx_error());
    if (backend == &mdx_backend_native)
        status = step_aside(&wrapper.options);
    else if (status == MODEX_OK || status == MODEX_NO_LAUNCHER)
        status = join_or_run_alone(&wrapper, backend);
    bool hub_speaks = status != MODEX_OK && hub_has_failure(&wrapper.client, status);
    if (status == MODEX_OK)
        status = keep(&wrapper);
    if (status != MODEX_OK) {
        if (!hub_speaks)
            mdx_say("%s", mdx_error());
        wrapper.how = hub_speaks && wrapper.client.bootstrap.uplink.state ? MDX_END_AWAIT_KILL
                                                                          : MDX_END_BY_ABORT;
        wrapper.fault_code = mdx_child_start_status(status);
    }
    mdx_client_leave(&wrapper.client, conclude(&wrapper));
    return mdx_end_like(wrapper.ending);
}
