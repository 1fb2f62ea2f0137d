/* modex exec: each of the launcher's tasks is a wrapper, the parent of one rank. Its main thread
 * supervises the rank, and a second one is its launcher proxy, which can block. */
#include "cli/exec.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "bootstrap/backends.h"
#include "cli/commands.h"
#include "client/join.h"
#include "launcher/detection.h"
#include "launcher/pmi.h"
#include "runtime/streams.h"
#include "runtime/uplink.h"
#include "runtime/wrappers.h"

#include <event2/event.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static const char help[] =
    "usage: LAUNCHER... modex exec [OPTION...] [--] PROGRAM [ARGUMENT...]\n"
    "\n"
    "Makes one job of the launcher's tasks, and serves PROGRAM libmodex, PMI-1, PMI-2\n"
    "and PMIx, so that any MPI runs under any launcher: srun modex exec ./a.out\n"
    "\n"
    "  --per-host N          each task is its host's only one, and starts N ranks\n"
    "  --bind-to LEVEL       binds those, as in modex run\n";

enum stop { RUN_ON, STOP_FOR_FAULT, STOP_ON_REQUEST };

struct wrapper {
    struct mdx_job_options options;
    struct mdx_parent parent;
    const struct mdx_adoption *adoption;
    struct mdx_client client;
    struct mdx_wrappers_config server_config;
    pid_t server; /* 0 unless we have forked it */
    char refusal[MDX_ERROR_MAX];

    struct event_base *loop;
    struct event *on_wakeup;
    struct mdx_children children;
    struct mdx_child rank;
    struct mdx_ending_of_rank ending;
    bool has_ended;
    atomic_bool signalled; /* the rank has been asked from outside to end */

    int wakeup; /* posted after each change of `stop` or `released` */
    _Atomic enum stop stop;
    struct mdx_phrase request; /* what has asked for STOP_ON_REQUEST */
    atomic_bool released;
    /* Valid once `released`: */
    bool has_survived_request; /* one that came before the fault */
    uint32_t end;              /* an enum mdx_task_end */
    int code;
};

/* A program that never uses the exchange must run all the same, so a launcher that offers none is
 * an error only once the rank connects. */
static modex_status_t reach_launcher(struct wrapper *wrapper,
                                     const struct mdx_bootstrap_ops *backend, struct mdx_wait *wait)
{
    struct mdx_bootstrap *bootstrap = &wrapper->client.bootstrap;
    modex_status_t status = backend ? mdx_task_reach_launcher(bootstrap, backend, wait)
                                    : mdx_fail(MODEX_NO_LAUNCHER, "%s", wrapper->refusal);
    /* torch.distributed never connects to us, and would run each task alone. */
    if (status != MODEX_NO_LAUNCHER || wrapper->options.doors.master_port)
        return status;
    snprintf(wrapper->refusal, sizeof wrapper->refusal, "%s", mdx_error());
    wrapper->server_config.refusal = wrapper->refusal;
    mdx_bootstrap_close(bootstrap, false);
    return mdx_task_reach_launcher(bootstrap, &mdx_backend_none, wait);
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

/* Only a Hydra that sets PMI_HOSTNAME is new enough to have them, and answers on this host. */
static modex_status_t ask_for_memory_kinds(struct wrapper *wrapper, struct mdx_fetch *kinds)
{
    struct mdx_uplink *uplink = &wrapper->client.bootstrap.uplink;
    struct mdx_wait wait = mdx_wait_for(wrapper->options.settings.timeout_ms);
    bool has_them = uplink->state && uplink->ops == &mdx_uplink_pmi1 &&
                    mdx_pmi_server() == MDX_HYDRA && mdx_variable("PMI_HOSTNAME");
    return has_them ? uplink->ops->get(uplink, kinds, 1, &wait) : MODEX_OK;
}

static modex_status_t start_server(void *context, const struct mdx_hub_config *hub, int listener)
{
    struct wrapper *wrapper = context;
    wrapper->server_config.universe = wrapper->client.bootstrap.uplink.universe;
    wrapper->server_config.doors.secret_is_public = wrapper->client.bootstrap.contact_is_public;
    struct mdx_fetch kinds = {.key = MDX_MEMORY_KINDS_KEY};
    modex_status_t status = ask_for_memory_kinds(wrapper, &kinds);
    wrapper->server_config.doors.memory_kinds = mdx_buffer_span(&kinds.value);
    if (status == MODEX_OK)
        status = mdx_wrappers_fork_server(&wrapper->server_config, hub, listener, &wrapper->server);
    else
        mdx_close(&listener);
    mdx_buffer_free(&kinds.value);
    return status;
}

static void stop_server(void *context)
{
    struct wrapper *wrapper = context;
    if (wrapper->server > 0 && kill(wrapper->server, SIGKILL) == 0)
        waitpid(wrapper->server, NULL, 0);
    wrapper->server = 0;
}

static modex_status_t join(struct wrapper *wrapper, const struct mdx_bootstrap_ops *backend)
{
    const struct mdx_job_options *options = &wrapper->options;
    struct mdx_client *client = &wrapper->client;
    struct mdx_wait wait = mdx_wait_for(options->settings.timeout_ms);
    struct mdx_grace grace = {options->has_grace ? options->grace_ms : MDX_EXEC_GRACE_MS,
                              .limits_requests = options->has_grace};
    client->settings = options->settings;
    client->settings.grace_ms = grace.ms;
    client->settings.has_grace = options->has_grace;
    wrapper->server_config =
        (struct mdx_wrappers_config){&wrapper->parent, options->doors, .grace = grace};
    struct mdx_supervisor elsewhere = {wrapper, .start_hub = start_server, .stop_hub = stop_server};
    struct mdx_buffer proc_info = {0};
    modex_status_t status = reach_launcher(wrapper, backend, &wait);
    if (status == MODEX_OK)
        status = find_proc_info(wrapper, &proc_info);
    if (status == MODEX_OK)
        status = mdx_join_others(client, &elsewhere, mdx_buffer_span(&proc_info), &wait);
    mdx_buffer_free(&proc_info);
    return status;
}

static void tell_hub(struct wrapper *wrapper, const struct mdx_frame *frame)
{
    struct mdx_wait wait = mdx_wait_for(0);
    if (mdx_channel_send(&wrapper->client.channel, frame, &wait) != MODEX_OK)
        mdx_trace("%s", mdx_error());
}

/* The hub prints `failure`, once for all the ranks that have it. */
static void report_end(void *context, struct mdx_child *rank, struct mdx_ending_of_rank ending,
                       const char *failure)
{
    (void)rank;
    struct wrapper *wrapper = context;
    wrapper->ending = ending;
    wrapper->has_ended = true;
    tell_hub(wrapper,
             &(struct mdx_frame){.type = MDX_EXITED,
                                 .exited = {(uint32_t)ending.code, (uint32_t)ending.signal},
                                 .body = mdx_text(failure)});
}

static void report_request(void *context)
{
    struct wrapper *wrapper = context;
    wrapper->signalled = true;
    /* Only the launcher's barrier holds this task, and its hub cannot let it go. */
    if (wrapper->has_ended && wrapper->ending.signal != wrapper->children.request &&
        mdx_client_needs_barriers(&wrapper->client) && !wrapper->server)
        exit(mdx_end_like((struct mdx_ending_of_rank){true, 0, wrapper->children.request}));
    tell_hub(wrapper, &(struct mdx_frame){.type = MDX_SIGNALLED});
}

static void name_request(void *context)
{
    const struct wrapper *wrapper = context;
    if (wrapper->stop == STOP_ON_REQUEST && wrapper->client.rank == 0 && !wrapper->has_ended)
        mdx_say("%s", wrapper->request.text);
}

/* A task that cannot reach its launcher is served as a job of one rank, only so that it can be
 * refused. It must not take that for its place. */
static void hide_place(struct mdx_span variables, struct mdx_buffer *rest)
{
    static const char *const places[] = {"MODEX_RANK=", "MODEX_SIZE=",     "MODEX_LOCAL_",
                                         "MODEX_HUB=",  "PMI_RANK=",       "PMI_SIZE=",
                                         "MPI_LOCAL",   "OMPI_COMM_WORLD_"};
    for (struct mdx_span variable; mdx_read_until(&variables, '\0', &variable);) {
        bool is_place = false;
        for (size_t i = 0; i < MDX_COUNT(places) && !is_place; i++)
            is_place = mdx_skip(&variable, places[i]);
        if (!is_place)
            mdx_write_string(rest, variable);
    }
}

static void start_rank(struct wrapper *wrapper, struct mdx_span variables)
{
    struct mdx_buffer without_place = {0};
    if (wrapper->server_config.refusal) {
        hide_place(variables, &without_place);
        variables = mdx_buffer_span(&without_place);
    }
    struct mdx_child_plan plan = {wrapper->options.program,
                                  variables,
                                  {-1, -1, -1},
                                  .pmi = mdx_channel_take_descriptor(&wrapper->client.channel)};
    if (mdx_buffer_status(&without_place) != MODEX_OK ||
        mdx_children_start(&wrapper->children, &plan, &wrapper->rank) != MODEX_OK)
        report_end(wrapper, NULL, (struct mdx_ending_of_rank){true, EXIT_FAILURE, 0}, mdx_error());
    else
        tell_hub(wrapper, &(struct mdx_frame){.type = MDX_STARTED,
                                              .started = {(uint32_t)wrapper->client.rank,
                                                          (uint32_t)wrapper->rank.id}});
    mdx_close(&plan.pmi);
    mdx_buffer_free(&without_place);
}

/* A launcher that ends a job kills its processes one by one, and the hub may be the first. If we
 * live on, the wrapper that first takes an address speaks for the host. */
static void lose_hub(struct wrapper *wrapper, const char *cause)
{
    const struct mdx_layout *layout = &wrapper->client.layout;
    char address[sizeof "modex-lost-.-2147483648" + MDX_JOB_ID_LENGTH];
    int held_until_exit;
    struct mdx_fault fault = mdx_fault(MODEX_PEER_LOST, true, "%s", cause);
    mdx_sleep_ms(MDX_LAUNCHER_MS);
    snprintf(address, sizeof address, "modex-lost-%.*s.%d", MDX_JOB_ID_LENGTH, layout->job_id,
             layout->here);
    bool speaks = mdx_listen(address, &held_until_exit) != MODEX_EXISTS;
    if (wrapper->signalled) /* the launcher is ending the job */
        return;
    if (speaks)
        mdx_say("%s", fault.text);
    wrapper->end = speaks ? MDX_TASK_ABORTS : MDX_TASK_AWAITS_KILL;
    wrapper->code = EXIT_FAILURE;
}

/* Serves the hub up to its next order, and follows that. */
static void take_order(struct wrapper *wrapper)
{
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame order;
    bool heard = mdx_proxy_serve(&wrapper->client, &order, &wait) == MODEX_OK;
    if (heard && order.type == MDX_START) {
        start_rank(wrapper, order.body);
        return;
    }
    if (heard && order.type == MDX_LEND_STREAMS) {
        mdx_streams_lend(mdx_channel_take_descriptor(&wrapper->client.channel));
        return;
    }
    if (heard && order.type == MDX_STOP) {
        if (order.stop.requested)
            wrapper->request = mdx_escape(order.body);
        wrapper->has_survived_request = wrapper->signalled;
        wrapper->stop = order.stop.requested ? STOP_ON_REQUEST : STOP_FOR_FAULT;
    } else if (heard) {
        wrapper->end = order.end.ending;
        wrapper->code = (int)order.end.code;
        wrapper->released = true;
    } else {
        if (!wrapper->signalled)
            lose_hub(wrapper, mdx_error());
        if (!wrapper->signalled)
            wrapper->stop = STOP_FOR_FAULT;
        wrapper->released = true;
    }
    mdx_wakeup_post(wrapper->wakeup);
}

static void *take_orders(void *context)
{
    struct wrapper *wrapper = context;
    while (!wrapper->released)
        take_order(wrapper);
    return NULL;
}

static void follow_order(int wakeup, short events, void *context)
{
    (void)events;
    struct wrapper *wrapper = context;
    mdx_wakeup_clear(wakeup);
    if (wrapper->stop != RUN_ON)
        mdx_children_stop(&wrapper->children, wrapper->stop == STOP_ON_REQUEST);
}

static modex_status_t open_loop(struct wrapper *wrapper)
{
    static const struct mdx_children_ops ops = {report_end, report_request,
                                                .terminating = name_request};
    wrapper->children = (struct mdx_children){&wrapper->parent, wrapper->server_config.grace, &ops,
                                              .context = wrapper, .adoption = wrapper->adoption};
    modex_status_t status = mdx_server_reserve(0, 0);
    if (status == MODEX_OK)
        status = mdx_wakeup_create(&wrapper->wakeup);
    if (status != MODEX_OK)
        return status;
    wrapper->loop = mdx_loop_create();
    wrapper->on_wakeup = wrapper->loop ? event_new(wrapper->loop, wrapper->wakeup,
                                                   EV_READ | EV_PERSIST, follow_order, wrapper)
                                       : NULL;
    return wrapper->on_wakeup && event_add(wrapper->on_wakeup, NULL) == 0
               ? mdx_children_open(&wrapper->children, wrapper->loop)
               : mdx_no_memory();
}

/* The rank is started from the main thread, since it dies with the thread that forked it. */
static modex_status_t supervise(struct wrapper *wrapper)
{
    pthread_t thread;
    modex_status_t status = open_loop(wrapper);
    if (status != MODEX_OK)
        return status;
    take_order(wrapper);
    if (!wrapper->rank.id && !wrapper->has_ended)
        report_end(wrapper, NULL, (struct mdx_ending_of_rank){true, 0, 0}, "");
    status = mdx_thread_start(&thread, take_orders, wrapper);
    if (status != MODEX_OK)
        return status;
    while (!wrapper->has_ended || !wrapper->released)
        event_base_loop(wrapper->loop, EVLOOP_ONCE);
    pthread_join(thread, NULL);
    return MODEX_OK;
}

/* Gives the launcher the time to end us by its own rules. */
static void await_launcher(struct wrapper *wrapper, uint32_t ms)
{
    struct mdx_wait wait = mdx_wait_for(ms);
    if (!wrapper->children.is_open)
        mdx_sleep_ms(ms);
    while (wrapper->children.is_open && !wrapper->signalled &&
           mdx_await(wrapper->children.signals, POLLIN, &wait, "the launcher") == MODEX_OK)
        event_base_loop(wrapper->loop, EVLOOP_NONBLOCK);
}

static void abort_job(struct wrapper *wrapper)
{
    if (*wrapper->request.text && wrapper->client.rank != 0)
        mdx_say("%s", wrapper->request.text);
    if (mdx_task_abort(&wrapper->client.bootstrap.uplink, wrapper->code))
        await_launcher(wrapper, MDX_AWAIT_KILL_MS);
}

/* Returns whether the launcher may take this for an orderly end. */
static bool pass_last_barrier(struct wrapper *wrapper)
{
    struct mdx_grace grace = wrapper->server_config.grace;
    return mdx_task_pass_last_barrier(&wrapper->client.bootstrap.uplink,
                                      wrapper->end & MDX_TASK_AFTER_FAULT &&
                                          mdx_client_needs_barriers(&wrapper->client),
                                      grace.limits_requests ? grace.ms : 0);
}

/* Unless the launcher ends the job itself, the job's status must stay the culprit's. Hydra ORs all
 * tasks' statuses. Slurm shows each and takes the highest, so there a victim's must be lower. */
static struct mdx_ending_of_rank victims_ending(const struct wrapper *wrapper)
{
    const struct mdx_ending_of_rank killed = {true, 0, SIGKILL};
    if (wrapper->signalled && !wrapper->has_survived_request)
        return wrapper->ending;
    if (!wrapper->parent.slurmstepd)
        return (struct mdx_ending_of_rank){true, wrapper->code, 0};
    if (mdx_ending_status(wrapper->ending) < wrapper->code)
        return wrapper->ending;
    return mdx_ending_status(killed) < wrapper->code
               ? killed
               : (struct mdx_ending_of_rank){true, EXIT_FAILURE, 0};
}

/* Decides how this task ends, and returns whether it says goodbye to the launcher. */
static bool conclude(struct wrapper *wrapper)
{
    enum mdx_task_end how = wrapper->end & MDX_TASK_HOW;
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_frame nothing;
    while (wrapper->end & MDX_TASK_AFTER_SERVER &&
           mdx_channel_receive(&wrapper->client.channel, &nothing, &wait) == MODEX_OK)
        continue;
    bool goodbye = how < MDX_TASK_ABORTS && !(wrapper->end & MDX_TASK_NO_GOODBYE) &&
                   pass_last_barrier(wrapper);
    if (how == MDX_TASK_ABORTS)
        abort_job(wrapper);
    else if (how == MDX_TASK_AWAITS_KILL || how == MDX_TASK_AS_VICTIM)
        await_launcher(wrapper, how == MDX_TASK_AS_VICTIM ? MDX_LAUNCHER_MS : MDX_AWAIT_KILL_MS);
    if (how == MDX_TASK_AS_VICTIM)
        wrapper->ending = victims_ending(wrapper);
    else if (how != MDX_TASK_AS_RANK)
        wrapper->ending = (struct mdx_ending_of_rank){true, wrapper->code, 0};
    return goodbye;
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

/* Whether another wrapper's hub knows why joining failed. A lost peer may be that hub. */
static bool hub_has_failure(const struct wrapper *wrapper, modex_status_t status)
{
    const struct mdx_client *client = &wrapper->client;
    return client->channel.fd >= 0 && !wrapper->server && !client->layout.size &&
           status != MODEX_PEER_LOST;
}

struct mdx_ending_of_rank mdx_exec_wrap(const struct mdx_job_options *options,
                                        const struct mdx_parent *parent,
                                        const struct mdx_adoption *adoption)
{
    static struct wrapper wrapper;
    const struct mdx_bootstrap_ops *backend = NULL;
    wrapper.options = *options;
    wrapper.parent = *parent;
    wrapper.adoption = adoption;
    wrapper.client = MDX_NO_CLIENT;
    modex_status_t status = mdx_backend_choose(NULL, &backend);
    if (status == MODEX_NO_LAUNCHER)
        snprintf(wrapper.refusal, sizeof wrapper.refusal, "%s", mdx_error());
    if (backend == &mdx_backend_native)
        status = step_aside(&wrapper.options);
    else if (status == MODEX_OK || status == MODEX_NO_LAUNCHER)
        status = join(&wrapper, backend);
    bool hub_speaks = status != MODEX_OK && hub_has_failure(&wrapper, status);
    if (status == MODEX_OK)
        status = supervise(&wrapper);
    if (status != MODEX_OK) {
        if (!hub_speaks)
            mdx_say("%s", mdx_error());
        wrapper.end = hub_speaks && wrapper.client.bootstrap.uplink.state ? MDX_TASK_AWAITS_KILL
                                                                          : MDX_TASK_ABORTS;
        wrapper.code = mdx_child_start_status(status);
    }
    mdx_task_leave(&wrapper.client, conclude(&wrapper));
    return wrapper.ending;
}

int mdx_exec_main(int argc, char **argv)
{
    static struct mdx_job_options options;
    static struct mdx_parent parent;
    int code = EXIT_FAILURE;
    (void)argc;
    if (!mdx_job_options_read(argv, help, &options, &code))
        return code;
    if (options.per_host)
        return mdx_end_like(mdx_exec_host(&options));
    if (mdx_parent_begin(&parent, false) == MODEX_OK)
        return mdx_end_like(mdx_exec_wrap(&options, &parent, NULL));
    mdx_say("%s", mdx_error());
    return EXIT_FAILURE;
}
