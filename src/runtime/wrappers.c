#include "runtime/wrappers.h"

#include "base/descriptor.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/thread.h"
#include "core/core.h"
#include "core/transport.h"
#include "hub/progress.h"
#include "launcher/recovery.h"
#include "runtime/streams.h"
#include "runtime/survival.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

/* Beside the wrapper's socket: the rank's own, and its PMI socket. */
enum { DESCRIPTORS_PER_RANK = 2 };

struct wrappers {
    struct mdx_server server; /* first, for the server's calls */
    const struct mdx_wrappers_config *config;
    struct mdx_supervisor calls;
    struct mdx_hub *hub;
    const struct mdx_core *core; /* NULL before its first progress */
    bool *released;              /* by local index */
    struct mdx_streams streams;
    struct mdx_timer clean_up;
    bool is_overdue;
};

static void start(void *context, int rank, struct mdx_span variables)
{
    struct wrappers *wrappers = context;
    struct mdx_frame frame = {.type = MDX_START, .start.rank = (uint32_t)rank, .body = variables};
    int pmi;
    modex_status_t status = mdx_server_connect_pmi(&wrappers->server, rank, &pmi);
    if (status == MODEX_OK)
        mdx_hub_tell_wrapper(wrappers->hub, rank, &frame, pmi);
    else
        mdx_hub_end_job(wrappers->hub, status, 1, mdx_error());
    mdx_close(&pmi);
}

static struct mdx_span proc_info_of(void *wrappers, int rank)
{
    return mdx_hub_proc_info(((struct wrappers *)wrappers)->hub, rank);
}

static void opened(void *context, struct mdx_hub *hub)
{
    struct wrappers *wrappers = context;
    int count = mdx_hub_layout(hub)->local_size;
    prctl(PR_SET_PDEATHSIG, 0);
    if (mdx_hub_fault(hub)->fatal)
        return;
    wrappers->released = calloc((size_t)count, sizeof *wrappers->released);
    modex_status_t status =
        wrappers->released ? mdx_server_reserve(count, DESCRIPTORS_PER_RANK) : mdx_no_memory();
    if (status == MODEX_OK)
        status = mdx_server_open(&wrappers->server, hub);
    if (status != MODEX_OK)
        mdx_hub_end_job(hub, status, 1, mdx_error());
}

static const struct mdx_job *first_job(const struct wrappers *wrappers)
{
    return TAILQ_FIRST(&wrappers->core->jobs);
}

static bool is_released(const struct wrappers *wrappers, int index)
{
    return wrappers->released && wrappers->released[index];
}

static bool is_present(const struct wrappers *wrappers, int index)
{
    int rank = mdx_layout_local_rank(mdx_hub_layout(wrappers->hub), index);
    return !is_released(wrappers, index) && mdx_hub_tell_wrapper(wrappers->hub, rank, NULL, -1);
}

static void tell(const struct wrappers *wrappers, int index, const struct mdx_frame *frame)
{
    if (!is_released(wrappers, index))
        mdx_hub_tell_wrapper(
            wrappers->hub, mdx_layout_local_rank(mdx_hub_layout(wrappers->hub), index), frame, -1);
}

static void release(struct wrappers *wrappers, int index, uint32_t ending, int code)
{
    tell(wrappers, index, &(struct mdx_frame){.type = MDX_END, .end = {ending, (uint32_t)code}});
    if (wrappers->released)
        wrappers->released[index] = true;
}

static bool is_request(const struct mdx_fault *fault)
{
    return fault->kind == MDX_FAULT_RANK_SIGNALLED;
}

static bool ended_well(const struct mdx_rank *rank)
{
    return rank->ending.known && mdx_ending_status(rank->ending) == 0 &&
           !mdx_rank_has_mpi_open(rank);
}

/* A launcher that saw a task fail might end the others, and Hydra signals them after any task's
 * end. So in a job that survives losses, the tasks end together, each with a goodbye. */
static bool holds_tasks(const struct wrappers *wrappers)
{
    return mdx_hub_settings(wrappers->hub)->survive && !mdx_hub_fault(wrappers->hub)->fatal;
}

static uint32_t choose_ending(const struct wrappers *wrappers, const struct mdx_rank *rank)
{
    const struct mdx_fault *fault = mdx_hub_fault(wrappers->hub);
    if (holds_tasks(wrappers))
        return mdx_loss_is_overlooked(wrappers->core, rank) ? MDX_TASK_WITH_CODE : MDX_TASK_AS_RANK;
    if (!fault->fatal)
        return MDX_TASK_AS_RANK | (mdx_rank_has_mpi_open(rank) ? MDX_TASK_NO_GOODBYE : 0);
    if (is_request(fault))
        return MDX_TASK_AS_RANK;
    if (fault->kind != MDX_FAULT_RANK_ENDED || fault->job != 0 ||
        mdx_ending_status(fault->ending) == 0)
        return MDX_TASK_WITH_CODE;
    if (fault->rank != rank->process)
        return MDX_TASK_AS_VICTIM;
    return MDX_TASK_AS_RANK | (wrappers->is_overdue ? MDX_TASK_NO_GOODBYE : 0);
}

/* Whether the launcher may see the ranks that have ended. Its barriers need every wrapper, until
 * the transport releases the host. */
static bool may_release(const struct wrappers *wrappers)
{
    const struct mdx_core *core = wrappers->core;
    const struct mdx_fault *fault = mdx_hub_fault(wrappers->hub);
    if (!wrappers->released)
        return false;
    if (!fault->fatal)
        return mdx_can_reach_each_host(core) || core->released;
    return core->life >= MDX_STOPPING && (is_request(fault) || wrappers->is_overdue);
}

/* Slurm kills what is left of a step on a host once its last task there has ended, so one wrapper
 * stays for as long as we do: one whose end the launcher would not act on, if there is any. */
static int choose_last(const struct wrappers *wrappers)
{
    const struct mdx_job *job = first_job(wrappers);
    int last = -1;
    for (int index = 0; job->ended == job->local_size && index < job->local_size; index++)
        if (is_present(wrappers, index) && (last < 0 || ended_well(&job->ranks[index])))
            last = index;
    return last;
}

/* Other hosts may still need this one, for names, cards or spawn, or as a relay. That must not hide
 * from the launcher a task that has failed, or has been told to end. */
static bool may_stay(const struct wrappers *wrappers, int last)
{
    const struct mdx_job *job = first_job(wrappers);
    return last >= 0 && ended_well(&job->ranks[last]) && !job->ranks[last].signalled;
}

static void release_ended(struct wrappers *wrappers)
{
    const struct mdx_core *core = wrappers->core;
    const struct mdx_job *job = first_job(wrappers);
    const struct mdx_fault *fault = mdx_hub_fault(wrappers->hub);
    int last = choose_last(wrappers);
    for (int index = 0; index < job->local_size; index++)
        if (job->ranks[index].state == MDX_RANK_ENDED && index != last)
            release(wrappers, index, choose_ending(wrappers, &job->ranks[index]), fault->exit_code);
    if (core->ended < core->rank_count || core->released)
        return;
    if (wrappers->is_overdue)
        mdx_core_release(mdx_hub_core(wrappers->hub));
    else if (!fault->fatal && !core->is_leaving && !may_stay(wrappers, last))
        mdx_core_leave(mdx_hub_core(wrappers->hub));
}

/* While ranks may be released, no wrapper is in a barrier that the request would interrupt. */
static void keep_streams_of_present_task(struct wrappers *wrappers)
{
    const struct mdx_layout *layout = mdx_hub_layout(wrappers->hub);
    if (is_present(wrappers, mdx_layout_local_index(layout, wrappers->streams.lender)))
        return;
    int index = layout->local_size - 1;
    while (index >= 0 && !is_present(wrappers, index))
        index--;
    if (index >= 0)
        mdx_streams_borrow(&wrappers->streams, mdx_layout_local_rank(layout, index));
}

static void progressed(void *context, struct mdx_hub *hub, const struct mdx_core *core)
{
    (void)hub;
    struct wrappers *wrappers = context;
    wrappers->core = core;
    /* Our last wrapper has been killed. A launcher that ends the job has missed us, and we would
     * blame the ranks that it has killed. */
    if (core->life != MDX_FINISHED &&
        first_job(wrappers)->ended == first_job(wrappers)->local_size && choose_last(wrappers) < 0)
        _exit(EXIT_FAILURE);
    if (core->ended > 0 && core->life != MDX_FINISHED && may_release(wrappers)) {
        if (!holds_tasks(wrappers))
            release_ended(wrappers);
        keep_streams_of_present_task(wrappers);
    }
}

static void stop_waiting_for_clean_up(void *context)
{
    struct wrappers *wrappers = context;
    wrappers->is_overdue = true;
    progressed(wrappers, wrappers->hub, wrappers->core);
}

static void stop(void *context, struct mdx_hub *hub)
{
    struct wrappers *wrappers = context;
    const struct mdx_fault *fault = mdx_hub_fault(hub);
    struct mdx_frame order = {.type = MDX_STOP,
                              .stop.requested = is_request(fault),
                              .body = mdx_text(is_request(fault) ? fault->text : "")};
    mdx_server_stop(&wrappers->server, hub);
    for (int index = 0; index < mdx_hub_layout(hub)->local_size; index++)
        tell(wrappers, index, &order);
    if (!wrappers->config->grace.limits_requests)
        mdx_timer_set(&wrappers->clean_up, MDX_CLEAN_UP_MS);
}

/* Where a wrapper has been killed, the launcher's barrier can carry nothing more. */
static bool others_know(const struct wrappers *wrappers)
{
    struct mdx_hub *hub = wrappers->hub;
    /* A request that only some ranks have had must still reach the other hosts. */
    if (is_request(mdx_hub_fault(hub)) && mdx_hub_all_are_signalled(hub))
        return true;
    bool known = mdx_hub_fault_is_known(hub);
    for (int index = 0; index < first_job(wrappers)->local_size; index++)
        known &= is_released(wrappers, index) || is_present(wrappers, index) ||
                 mdx_can_reach_each_host(wrappers->core);
    return known;
}

static void release_all(struct wrappers *wrappers)
{
    const struct mdx_job *job = first_job(wrappers);
    const struct mdx_fault *fault = mdx_hub_fault(wrappers->hub);
    bool must_abort = fault->fatal && !others_know(wrappers);
    uint32_t flags =
        fault->fatal && !is_request(fault) && !wrappers->is_overdue ? MDX_TASK_AFTER_FAULT : 0;
    /* No launcher sees the status of a spawned rank. */
    int code = fault->fatal ? fault->exit_code : wrappers->server.failed_status;
    for (int index = 0, told = 0; index < job->local_size; index++) {
        if (!is_present(wrappers, index))
            continue;
        uint32_t ending = choose_ending(wrappers, &job->ranks[index]) | flags;
        if (must_abort)
            ending = told++ ? MDX_TASK_AWAITS_KILL : MDX_TASK_ABORTS;
        else if (!fault->fatal && code && ended_well(&job->ranks[index]))
            ending = MDX_TASK_WITH_CODE;
        release(wrappers, index, ending | MDX_TASK_AFTER_SERVER, code);
    }
}

/* The launcher's connection must close when the wrapper's does. For output, see streams.h. */
static int keep_only(int listener)
{
    enum { KEPT = STDERR_FILENO + 1 };
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    if (listener != KEPT)
        dup3(listener, KEPT, O_CLOEXEC);
    mdx_close_from(KEPT + 1);
    listen(KEPT, SOMAXCONN); /* again, so that clients see this process as their peer */
    return KEPT;
}

static modex_status_t serve(const struct mdx_wrappers_config *config,
                            struct mdx_hub_config hub_config, int listener, bool is_spared)
{
    static struct wrappers wrappers;
    wrappers = (struct wrappers){
        .server = {.doors = {config->doors, .start = start, .context = &wrappers,
                             .proc_info = proc_info_of, .universe = config->universe},
                   .children = {config->parent, .grace = config->grace}},
        .config = config,
        .calls = {&wrappers, .refusal = config->refusal, .opened = opened, .progressed = progressed,
                  .stop = stop, .stopped = mdx_server_stopped, .finished = mdx_server_finished,
                  .master_port = config->doors.master_port, .survives_if_linked = is_spared}};
    if (!config->grace.limits_requests)
        wrappers.server.children.grace.ms = MDX_SERVER_GRACE_MS;
    hub_config.supervisor = &wrappers.calls;
    mdx_thread_unbind(); /* the rank whose core we would share may be spinning */
    modex_status_t status = mdx_hub_create(&hub_config, listener, &wrappers.hub);
    if (status == MODEX_OK)
        status = mdx_timer_open(&wrappers.clean_up, mdx_hub_loop(wrappers.hub),
                                stop_waiting_for_clean_up, &wrappers);
    if (status != MODEX_OK)
        return status;
    wrappers.streams = (struct mdx_streams){wrappers.hub, &wrappers.server.doors.pmix,
                                            .lender = hub_config.own_rank};
    event_base_dispatch(mdx_hub_loop(wrappers.hub));
    mdx_streams_close(&wrappers.streams);
    mdx_server_close(&wrappers.server);
    release_all(&wrappers);
    mdx_timer_close(&wrappers.clean_up);
    mdx_hub_free(wrappers.hub);
    return MODEX_OK;
}

/* It stays in the wrapper's process group, so it stops and ends when a launcher makes the job. */
modex_status_t mdx_wrappers_fork_server(const struct mdx_wrappers_config *config,
                                        const struct mdx_hub_config *hub, int listener,
                                        pid_t *server)
{
    pid_t wrapper = getpid();
    *server = fork();
    if (*server == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != wrapper)
            _exit(EXIT_FAILURE);
        prctl(PR_SET_NAME, "modex-server");
        bool is_spared = mdx_launcher_spares_survivors(); /* while we have its socket */
        modex_status_t status = serve(config, *hub, keep_only(listener), is_spared);
        if (status != MODEX_OK)
            mdx_say("%s", mdx_error());
        _exit(status == MODEX_OK ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    modex_status_t status =
        *server < 0 ? mdx_fail_system("start this host's server (see ulimit -u)") : MODEX_OK;
    mdx_close(&listener);
    return status;
}
