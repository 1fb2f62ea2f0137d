#include "runtime/children.h"

#include "base/descriptor.h"
#include "base/limits.h"

#include <event2/event.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

static void signal_all(const struct mdx_children *children, int signal)
{
    const struct mdx_child *child;
    LIST_FOREACH (child, &children->running, link)
        if (children->parent->shares_group || killpg(child->id, signal) != 0 || signal == SIGKILL)
            kill(child->id, signal);
}

static void send_after(struct mdx_children *children, int signal, uint32_t ms)
{
    children->next_signal = signal;
    if (!mdx_timer_set(&children->timer, ms))
        mdx_timer_expire(&children->timer);
}

static void terminate(struct mdx_children *children)
{
    if (children->ops->terminating)
        children->ops->terminating(children->context);
    signal_all(children, SIGTERM);
    send_after(children, SIGKILL, children->grace.ms);
}

static void escalate(void *context)
{
    struct mdx_children *children = context;
    if (children->next_signal == SIGTERM)
        terminate(children);
    else
        signal_all(children, SIGKILL);
}

void mdx_children_stop(struct mdx_children *children, bool on_request)
{
    if (!children->on_signal || children->next_signal == SIGKILL)
        return;
    if (!on_request)
        terminate(children);
    else if (!children->request)
        /* A launcher signals host by host, and a second SIGTERM may cut a handler short. */
        send_after(children, SIGTERM, MDX_LAUNCHER_MS);
}

static void take_request(struct mdx_children *children, int signal)
{
    bool is_first = !children->request;
    children->request = signal;
    if (!is_first)
        return;
    if (children->next_signal != SIGKILL) {
        children->next_signal = 0;
        mdx_timer_cancel(&children->timer);
        if (children->grace.limits_requests)
            send_after(children, SIGKILL, children->grace.ms);
    }
    children->ops->asked_to_end(children->context);
}

static void take_signal(struct mdx_children *children, const struct signalfd_siginfo *sent)
{
    const struct mdx_parent *parent = children->parent;
    int signal = (int)sent->ssi_signo;
    bool from_terminal = parent->shares_group && sent->ssi_code == SI_KERNEL;
    bool from_slurm = parent->slurmstepd && sent->ssi_pid == (uint32_t)parent->slurmstepd;
    /* Slurm signals a step's head and its tasks alike, and the head's copy then comes from us. */
    if (sent->ssi_pid == (uint32_t)getpid() && children->request == signal)
        return;
    sigaddset(&children->received, signal);
    if (children->ops->carry_signal)
        children->ops->carry_signal(children->context, signal, sent->ssi_code == SI_KERNEL);
    else if (!from_terminal && !from_slurm) /* those signal the children too */
        signal_all(children, signal);
    /* timeout(1) sends its signal twice, so only a second Ctrl-C means haste. */
    if (children->request && signal == SIGINT && from_terminal && children->grace.limits_requests)
        signal_all(children, SIGKILL);
    if (mdx_asks_to_end(signal) || signal == children->died_of)
        take_request(children, signal);
}

static void read_signals(struct mdx_children *children)
{
    for (struct signalfd_siginfo sent; read(children->signals, &sent, sizeof sent) == sizeof sent;)
        if (sent.ssi_signo != SIGCHLD)
            take_signal(children, &sent);
}

static struct mdx_child *find(const struct mdx_children *children, pid_t id)
{
    struct mdx_child *child;
    LIST_FOREACH (child, &children->running, link)
        if (child->id == id)
            break;
    return child;
}

static void read_exec_failures(const struct mdx_children *children)
{
    struct mdx_exec_failure failure;
    while (read(children->exec_failures[0], &failure, sizeof failure) == sizeof failure) {
        struct mdx_child *child = find(children, failure.child);
        if (child)
            child->exec_error = failure.code;
    }
}

/* False while it runs. */
static bool reap(struct mdx_children *children, struct mdx_child *child)
{
    int status;
    const struct mdx_adoption *adoption = children->adoption;
    if (adoption ? !adoption->has_ended(adoption->context, &status)
                 : waitpid(child->id, &status, WNOHANG) != child->id)
        return false;
    struct mdx_ending_of_rank ending = {true, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                                        WIFSIGNALED(status) ? WTERMSIG(status) : 0};
    char failure[MDX_ERROR_MAX] = "";
    if (ending.code != 0)
        read_exec_failures(children);
    if (child->exec_error) {
        mdx_cannot_run(child->exec_error, child->program);
        snprintf(failure, sizeof failure, "%s", mdx_error());
    }
    LIST_REMOVE(child, link);
    child->id = 0;
    /* Any signal to us that a rank dies of is a request to end, whichever comes first. */
    if (ending.signal && children->next_signal != SIGKILL) {
        children->died_of = ending.signal;
        if (sigismember(&children->received, ending.signal))
            take_request(children, ending.signal);
    }
    children->ops->ended(children->context, child, ending, failure);
    return true;
}

/* Other children of the process, such as the PMIx server, are left to whoever started them. One
 * that has ended hides ours from waitid, and then each of ours is asked. */
static void reap_all(struct mdx_children *children)
{
    while (!children->adoption) {
        siginfo_t next = {0};
        if (waitid(P_ALL, 0, &next, WEXITED | WNOHANG | WNOWAIT) != 0 || next.si_pid == 0)
            return;
        struct mdx_child *child = find(children, next.si_pid);
        if (!child || !reap(children, child))
            break;
    }
    for (struct mdx_child *at = LIST_FIRST(&children->running), *later; at; at = later) {
        later = LIST_NEXT(at, link);
        reap(children, at);
    }
}

static void take_signals(int fd, short events, void *children)
{
    (void)fd, (void)events;
    read_signals(children);
    reap_all(children);
}

static void catch_unless_ignored(sigset_t *caught, int signal)
{
    struct sigaction action;
    if (sigaction(signal, NULL, &action) == 0 && action.sa_handler != SIG_IGN)
        sigaddset(caught, signal);
}

/* All that would end us, but for those that tell of our own faults. abort() unblocks its signal. */
static int catch_signals(void)
{
    static const int named[] = {SIGHUP,  SIGINT,    SIGQUIT,   SIGABRT, SIGTERM, SIGUSR1,
                                SIGUSR2, SIGALRM,   SIGVTALRM, SIGPROF, SIGXCPU, SIGIO,
                                SIGPWR,  SIGSTKFLT, SIGURG,    SIGCHLD};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < MDX_COUNT(named); i++)
        catch_unless_ignored(&caught, named[i]);
    for (int signal = SIGRTMIN; signal <= SIGRTMAX; signal++)
        catch_unless_ignored(&caught, signal);
    int signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    sigaddset(&caught, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    return signals;
}

modex_status_t mdx_children_open(struct mdx_children *children, struct event_base *loop)
{
    LIST_INIT(&children->running);
    sigemptyset(&children->received);
    children->signals = children->exec_failures[0] = children->exec_failures[1] = -1;
    children->is_open = true;
    if (pipe2(children->exec_failures, O_CLOEXEC | O_NONBLOCK) != 0)
        return mdx_fail_system("open a pipe");
    children->signals = catch_signals();
    if (children->signals < 0)
        return mdx_fail_system("catch signals");
    modex_status_t status = mdx_timer_open(&children->timer, loop, escalate, children);
    if (status != MODEX_OK)
        return status;
    children->on_signal =
        event_new(loop, children->signals, EV_READ | EV_PERSIST, take_signals, children);
    return children->on_signal && event_add(children->on_signal, NULL) == 0 ? MODEX_OK
                                                                            : mdx_no_memory();
}

void mdx_children_close(struct mdx_children *children)
{
    if (!children->is_open)
        return;
    if (children->on_signal)
        event_free(children->on_signal);
    children->on_signal = NULL;
    mdx_timer_close(&children->timer);
    mdx_close(&children->signals);
    mdx_close(&children->exec_failures[0]);
    mdx_close(&children->exec_failures[1]);
    children->is_open = false;
}

modex_status_t mdx_children_start(struct mdx_children *children, const struct mdx_child_plan *plan,
                                  struct mdx_child *child)
{
    const struct mdx_adoption *adoption = children->adoption;
    modex_status_t status =
        adoption ? adoption->start(adoption->context, plan, &child->id)
                 : mdx_child_fork(children->parent, plan, children->exec_failures[1], &child->id);
    if (status != MODEX_OK)
        return status;
    child->program = plan->program[0];
    LIST_INSERT_HEAD(&children->running, child, link);
    return MODEX_OK;
}
