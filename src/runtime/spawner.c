#include "runtime/spawner.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "runtime/janitor.h"
#include "runtime/program.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    DESCRIPTORS_PER_RANK = 4, /* two sockets and two pipes */
    SPARE_DESCRIPTORS = 8,
    OWN_SIGNAL_MS = 1000, /* for a launcher that signals host by host */
    SIGNAL_BITS = 64,
};

struct child {
    const struct mdx_found_program *program;
    pid_t id; /* 0 while it does not run */
    struct mdx_relayed *output;
};

struct mdx_spawned_job {
    LIST_ENTRY(mdx_spawned_job) link;
    struct mdx_spawner *spawner;
    const struct mdx_job *job;
    struct mdx_found_program *programs;
    size_t program_count;
    struct child children[]; /* by local index */
};

static uint64_t bit(int signal)
{
    return signal > 0 && signal < SIGNAL_BITS ? UINT64_C(1) << signal : 0;
}

static bool is_asked_to_end(const struct mdx_spawner *spawner)
{
    uint64_t received = spawner->received;
    for (int signal = 1; signal < SIGNAL_BITS; signal++)
        if (received & bit(signal) && mdx_asks_to_end(signal))
            return true;
    return false;
}

typedef void child_visitor(struct mdx_spawned_job *, int index, int value);

static void visit(const struct mdx_spawner *spawner, child_visitor *visitor, int value)
{
    struct mdx_spawned_job *spawned;
    LIST_FOREACH (spawned, &spawner->jobs, link)
        for (int index = 0; index < spawned->job->local_size; index++)
            visitor(spawned, index, value);
}

static void send_signal(struct mdx_spawned_job *spawned, int index, int signal)
{
    mdx_child_signal(spawned->spawner->parent, spawned->children[index].id, signal);
}

static void mark_signalled(struct mdx_spawned_job *spawned, int index, int unused)
{
    (void)unused;
    mdx_hub_signalled(spawned->spawner->hub, spawned->job->ranks[index].process);
}

static void end(struct mdx_spawned_job *spawned, int index, int wait_status)
{
    struct mdx_spawner *spawner = spawned->spawner;
    struct child *child = &spawned->children[index];
    struct mdx_ending_of_rank ending = mdx_child_ending(wait_status);
    child->id = 0;
    spawner->running--;
    if (child->output)
        mdx_relay_set_process(child->output, 0);
    if (is_asked_to_end(spawner) || spawner->received & bit(ending.signal))
        mark_signalled(spawned, index, 0);
    mdx_hub_depart(spawner->hub, spawned->job->ranks[index].process, ending);
}

static void reap(struct mdx_spawned_job *spawned, int index, int unused)
{
    (void)unused;
    int status;
    pid_t id = spawned->children[index].id;
    if (id > 0 && waitpid(id, &status, WNOHANG) == id)
        end(spawned, index, status);
}

void mdx_spawner_take_end(struct mdx_spawner *spawner, pid_t child, int wait_status)
{
    struct mdx_spawned_job *spawned;
    LIST_FOREACH (spawned, &spawner->jobs, link)
        for (int index = 0; index < spawned->job->local_size; index++)
            if (spawned->children[index].id == child)
                end(spawned, index, wait_status);
}

static void set_timer(const struct mdx_spawner *spawner, uint32_t ms)
{
    evtimer_add(spawner->timer, (&(struct timeval){ms / 1000, ms % 1000 * 1000L}));
}

static void escalate(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_spawner *spawner = context;
    visit(spawner, send_signal, spawner->terminated ? SIGKILL : SIGTERM);
    if (!spawner->terminated)
        set_timer(spawner, spawner->has_grace ? spawner->grace_ms : MDX_KILL_DELAY_MS);
    spawner->terminated = true;
}

/* After a request from outside, its sender decides how long the ranks have. */
static void take_signals(int wakeup, short events, void *context)
{
    (void)events;
    struct mdx_spawner *spawner = context;
    mdx_wakeup_clear(wakeup);
    uint64_t due = atomic_exchange(&spawner->to_send, 0);
    for (int signal = 1; signal < SIGNAL_BITS; signal++)
        if (due & bit(signal))
            visit(spawner, send_signal, signal);
    if (is_asked_to_end(spawner) && !spawner->terminated) {
        spawner->terminated = true;
        visit(spawner, mark_signalled, 0);
        evtimer_del(spawner->timer);
        if (spawner->has_grace)
            set_timer(spawner, spawner->grace_ms);
    }
    visit(spawner, reap, 0);
}

void mdx_spawner_signal(struct mdx_spawner *spawner, int signal, bool forward)
{
    spawner->received |= signal == SIGKILL ? 0 : bit(signal);
    if (!spawner->wakeup)
        return;
    spawner->to_send |= forward ? bit(signal) : 0;
    mdx_wakeup_post(spawner->wakeup);
}

static void give_up(struct mdx_spawned_job *spawned, int index, int unused)
{
    (void)unused;
    if (!spawned->children[index].id)
        mdx_hub_depart(spawned->spawner->hub, spawned->job->ranks[index].process,
                       (struct mdx_ending_of_rank){0});
}

void mdx_spawner_stop(struct mdx_spawner *spawner)
{
    if (!spawner->timer)
        return;
    visit(spawner, give_up, 0);
    bool requested = mdx_hub_fault(spawner->hub)->requested;
    if (requested && spawner->terminated)
        return;
    spawner->terminated = false;
    if (requested)
        set_timer(spawner, OWN_SIGNAL_MS);
    else
        escalate(-1, 0, spawner);
}

static struct child *child_of(struct mdx_spawned_job *spawned, int process)
{
    const struct mdx_job *job = spawned->job;
    return &spawned->children[mdx_layout_local_index(&job->world->layout, process - job->first)];
}

static struct mdx_span proc_info_of(void *spawned, int process)
{
    return mdx_buffer_span(&child_of(spawned, process)->program->proc_info);
}

static modex_status_t start_child(struct mdx_spawned_job *spawned, int process,
                                  struct mdx_span variables)
{
    struct mdx_spawner *spawner = spawned->spawner;
    struct mdx_doors *doors = spawner->doors;
    struct child *child = child_of(spawned, process);
    struct mdx_child_plan plan = {.program = child->program->words,
                                  .variables = variables,
                                  .streams = {open("/dev/null", O_RDONLY | O_CLOEXEC), -1, -1},
                                  .pmi = -1,
                                  .await_exec = true,
                                  .users_variables = mdx_buffer_span(&child->program->variables),
                                  .folder = child->program->folder};
    modex_status_t status = plan.streams[0] < 0 ? mdx_fail_system("open /dev/null") : MODEX_OK;
    if (status == MODEX_OK && spawner->relay)
        status = mdx_relay_connect(spawner->relay, (int)spawned->job->spawned->number + 1,
                                   process - spawned->job->first, plan.streams, &child->output);
    if (status == MODEX_OK && (doors->choice.pmi1 || doors->choice.pmi2))
        status = mdx_pmi_door_connect(&doors->pmi, spawner->hub, process, &plan.pmi);
    if (status == MODEX_OK)
        status = mdx_child_start(spawner->parent, &plan, &child->id);
    if (status == MODEX_OK && child->output)
        mdx_relay_set_process(child->output, child->id);
    for (size_t stream = 0; stream < MDX_COUNT(plan.streams); stream++)
        mdx_close(&plan.streams[stream]);
    mdx_close(&plan.pmi);
    return status;
}

static void start_rank(void *context, int process, struct mdx_span variables)
{
    struct mdx_spawned_job *spawned = context;
    struct mdx_spawner *spawner = spawned->spawner;
    modex_status_t status = start_child(spawned, process, variables);
    spawner->running += status == MODEX_OK;
    if (status == MODEX_OK)
        return;
    mdx_error_prepend("spawned job %u has failed on %s: ", spawned->job->spawned->number,
                      mdx_hub_host(spawner->hub));
    mdx_hub_end_job(spawner->hub, status, mdx_child_start_status(status), mdx_error());
}

static modex_status_t start_watching(struct mdx_spawner *spawner)
{
    struct event_base *loop = mdx_hub_loop(spawner->hub);
    int wakeup = spawner->wakeup;
    modex_status_t status = wakeup ? MODEX_OK : mdx_wakeup_create(&wakeup);
    if (status != MODEX_OK)
        return status;
    spawner->wakeup = wakeup;
    if (!spawner->on_wakeup)
        spawner->on_wakeup = event_new(loop, wakeup, EV_READ | EV_PERSIST, take_signals, spawner);
    if (!spawner->timer)
        spawner->timer = evtimer_new(loop, escalate, spawner);
    return spawner->on_wakeup && spawner->timer && event_add(spawner->on_wakeup, NULL) == 0
               ? MODEX_OK
               : mdx_no_memory();
}

/* Only those that have ranks here. */
static modex_status_t find_programs(struct mdx_spawned_job *spawned)
{
    const struct mdx_spawner *spawner = spawned->spawner;
    const struct mdx_job *job = spawned->job;
    struct mdx_heritage heritage = {0};
    if (spawner->heritage)
        heritage = spawner->heritage(spawner->context, job->spawned->ancestor);
    struct mdx_span rest = job->spawned->request.programs;
    struct mdx_spawn_program program;
    modex_status_t status = MODEX_OK;
    for (int index = 0, end = job->first; status == MODEX_OK && index < job->local_size &&
                                          mdx_spawn_next_program(&rest, &program);) {
        end += (int)program.size;
        if (job->ranks[index].process >= end)
            continue;
        struct mdx_found_program *found = &spawned->programs[spawned->program_count++];
        status = mdx_program_find(found, &program, heritage.folder, heritage.variables);
        while (index < job->local_size && job->ranks[index].process < end)
            spawned->children[index++].program = found;
    }
    return status;
}

static modex_status_t check(void *context, const struct mdx_job *job)
{
    struct mdx_spawner *spawner = context;
    size_t count = (size_t)job->local_size;
    if (is_asked_to_end(spawner))
        return mdx_fail(MODEX_INTERRUPTED, "the job has been asked to end");
    modex_status_t status =
        mdx_reserve_descriptors(count * DESCRIPTORS_PER_RANK + SPARE_DESCRIPTORS);
    if (status == MODEX_OK)
        status = start_watching(spawner);
    if (status != MODEX_OK)
        return status;
    struct mdx_spawned_job *spawned = calloc(1, sizeof *spawned + count * sizeof(struct child));
    if (!spawned)
        return mdx_no_memory();
    spawned->spawner = spawner;
    spawned->job = job;
    LIST_INSERT_HEAD(&spawner->jobs, spawned, link);
    spawned->programs = calloc(count, sizeof *spawned->programs);
    return spawned->programs ? find_programs(spawned) : mdx_no_memory();
}

static struct mdx_spawned_job *find(const struct mdx_spawner *spawner, const struct mdx_job *job)
{
    struct mdx_spawned_job *spawned;
    LIST_FOREACH (spawned, &spawner->jobs, link)
        if (spawned->job == job)
            break;
    return spawned;
}

static void start(void *context, const struct mdx_job *job)
{
    struct mdx_spawner *spawner = context;
    mdx_doors_add(spawner->doors, job,
                  (struct mdx_starter){start_rank, proc_info_of, find(spawner, job)});
}

static void release(struct mdx_spawned_job *spawned)
{
    for (size_t i = 0; i < spawned->program_count; i++)
        mdx_found_program_free(&spawned->programs[i]);
    LIST_REMOVE(spawned, link);
    free(spawned->programs);
    free(spawned);
}

static void forget(void *context, const struct mdx_job *job)
{
    struct mdx_spawner *spawner = context;
    struct mdx_spawned_job *spawned = find(spawner, job);
    char folder[PATH_MAX];
    if (mdx_doors_folder_of(spawner->doors, job, folder))
        mdx_remove_folder(folder);
    mdx_doors_remove(spawner->doors, job);
    for (int index = 0; spawned && index < job->local_size; index++)
        if (spawned->children[index].output)
            mdx_relay_let_go(spawned->children[index].output);
    if (spawned)
        release(spawned);
}

void mdx_spawner_open(struct mdx_spawner *spawner, struct mdx_hub *hub, struct mdx_doors *doors)
{
    spawner->ops = (struct mdx_spawner_ops){spawner, check, start, forget};
    spawner->hub = hub;
    spawner->doors = doors;
    mdx_hub_set_spawner(hub, &spawner->ops);
}

void mdx_spawner_close(struct mdx_spawner *spawner)
{
    if (spawner->hub)
        mdx_hub_set_spawner(spawner->hub, NULL);
    for (struct mdx_spawned_job *at = LIST_FIRST(&spawner->jobs), *later; at; at = later) {
        later = LIST_NEXT(at, link);
        release(at);
    }
    if (spawner->on_wakeup)
        event_free(spawner->on_wakeup);
    if (spawner->timer)
        event_free(spawner->timer);
    spawner->on_wakeup = spawner->timer = NULL;
}
