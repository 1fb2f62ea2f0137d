#include "runtime/child.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "runtime/environment.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

modex_status_t mdx_parent_begin(struct mdx_parent *parent, bool new_job)
{
    /* A closed standard stream would hand its number to one of our sockets. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) // NOLINT(android-cloexec-open)
            return mdx_fail_system("open /dev/null");
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    *parent =
        (struct mdx_parent){.environment = mdx_environment_inherit(new_job),
                            .is_slurm_task = mdx_variable_number("SLURM_TASK_PID") == getpid(),
                            .signals = -1};
    parent->shares_group = terminal >= 0 || parent->is_slurm_task;
    mdx_close(&terminal);
    getrlimit(RLIMIT_NOFILE, &parent->descriptor_limit);
    sigprocmask(SIG_SETMASK, NULL, &parent->signal_mask);
    signal(SIGCHLD, SIG_DFL);
    return parent->environment ? MODEX_OK : mdx_no_memory();
}

modex_status_t mdx_parent_catch_signals(struct mdx_parent *parent)
{
    static const int passed_on[] = {SIGHUP,  SIGINT,  SIGQUIT, SIGTERM, SIGUSR1,
                                    SIGUSR2, SIGALRM, SIGXCPU, SIGURG,  SIGCHLD};
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < MDX_COUNT(passed_on); i++) {
        struct sigaction action;
        if (sigaction(passed_on[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&caught, passed_on[i]);
    }
    parent->signals = signalfd(-1, &caught, SFD_CLOEXEC | SFD_NONBLOCK);
    sigaddset(&caught, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &caught, NULL);
    return parent->signals < 0 ? mdx_fail_system("catch signals") : MODEX_OK;
}

int mdx_parent_next_signal(const struct mdx_parent *parent, bool *forward)
{
    struct signalfd_siginfo signal;
    if (read(parent->signals, &signal, sizeof signal) != sizeof signal)
        return 0;
    bool to_all = (parent->shares_group && signal.ssi_code == SI_KERNEL) ||
                  (parent->is_slurm_task && signal.ssi_pid == (uint32_t)getppid());
    *forward = signal.ssi_signo != SIGCHLD && !to_all;
    return (int)signal.ssi_signo;
}

bool mdx_asks_to_end(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

void mdx_parent_end(struct mdx_parent *parent)
{
    free(parent->environment);
    mdx_close(&parent->signals);
}

int mdx_end_like(struct mdx_ending_of_rank ending)
{
    if (!ending.signal)
        return ending.code;
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, ending.signal);
    prctl(PR_SET_DUMPABLE, 0); /* the rank's core is the one that matters */
    signal(ending.signal, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
    raise(ending.signal);
    return mdx_ending_status(ending);
}

/* The lowest number that the program would not inherit: shells and containers pass only low ones.
 */
static bool pass_pmi_socket(int socket, int keep)
{
    int fd = STDERR_FILENO + 1;
    while (fd == keep || fcntl(fd, F_GETFD) == 0)
        fd++;
    char number[16];
    snprintf(number, sizeof number, "%d", fd);
    return (fd == socket ? fcntl(fd, F_SETFD, 0) : dup2(socket, fd)) >= 0 &&
           setenv("PMI_FD", number, true) == 0;
}

static bool prepare(const struct mdx_parent *parent, const struct mdx_child_plan *plan, int keep)
{
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        if (plan->streams[stream] >= 0 && dup2(plan->streams[stream], stream) < 0)
            return false;
    environ = parent->environment;
    return mdx_environment_add(plan->users_variables) && mdx_environment_add(plan->variables) &&
           (!plan->folder ||
            (chdir(plan->folder) == 0 && setenv("PWD", plan->folder, true) == 0)) &&
           (!plan->cpus || sched_setaffinity(0, sizeof plan->cpus->bits, plan->cpus->bits) == 0) &&
           (plan->pmi < 0 || pass_pmi_socket(plan->pmi, keep)) &&
           (parent->shares_group || setpgid(0, 0) == 0) &&
           setrlimit(RLIMIT_NOFILE, &parent->descriptor_limit) == 0 &&
           sigprocmask(SIG_SETMASK, &parent->signal_mask, NULL) == 0;
}

static modex_status_t cannot_run(int code, const char *program)
{
    return mdx_fail(code == ENOENT ? MODEX_NOT_FOUND : MODEX_DENIED, "cannot run \"%s\": %s",
                    mdx_escape(mdx_text(program)).text, strerror(code));
}

modex_status_t mdx_become(char *const *program)
{
    execvp(program[0], program);
    return cannot_run(errno, program[0]);
}

static void execute(const struct mdx_child_plan *plan)
{
    char path[NAME_MAX + sizeof "./"];
    execvp(plan->program[0], plan->program);
    if (errno == ENOENT && plan->tries_folder && *plan->program[0] &&
        !strchr(plan->program[0], '/') &&
        snprintf(path, sizeof path, "./%s", plan->program[0]) < (int)sizeof path)
        execvp(path, plan->program);
}

_Noreturn static void become_rank(const struct mdx_parent *parent,
                                  const struct mdx_child_plan *plan, pid_t parent_id, int report)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent_id &&
        prepare(parent, plan, report))
        execute(plan);
    int code = errno;
    modex_status_t status = cannot_run(code, plan->program[0]);
    if (write(report, &code, sizeof code) < 0)
        mdx_say("%s", mdx_error());
    _exit(mdx_child_start_status(status));
}

modex_status_t mdx_child_start(const struct mdx_parent *parent, const struct mdx_child_plan *plan,
                               pid_t *child)
{
    int report[2] = {-1, -1};
    if (plan->await_exec && pipe2(report, O_CLOEXEC) != 0)
        return mdx_fail_system("start a rank");
    pid_t parent_id = getpid();
    pid_t id = fork();
    if (id == 0)
        become_rank(parent, plan, parent_id, report[1]);
    modex_status_t status = id < 0 ? mdx_fail_system("start a rank (see ulimit -u)") : MODEX_OK;
    if (id > 0 && !parent->shares_group)
        setpgid(id, id); /* here too, so that the group exists before we signal it */
    mdx_close(&report[1]);
    int code;
    if (id > 0 && TEMP_FAILURE_RETRY(read(report[0], &code, sizeof code)) == sizeof code) {
        waitpid(id, NULL, 0);
        status = cannot_run(code, plan->program[0]);
    }
    mdx_close(&report[0]);
    if (status == MODEX_OK)
        *child = id;
    return status;
}

int mdx_child_start_status(modex_status_t status)
{
    return status == MODEX_NOT_FOUND ? MDX_NO_PROGRAM
           : status == MODEX_DENIED  ? MDX_CANNOT_RUN
                                     : EXIT_FAILURE;
}

void mdx_child_signal(const struct mdx_parent *parent, pid_t child, int signal)
{
    if (child > 0 && (parent->shares_group || killpg(child, signal) != 0 || signal == SIGKILL))
        kill(child, signal);
}

struct mdx_ending_of_rank mdx_child_ending(int wait_status)
{
    return (struct mdx_ending_of_rank){true, WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0,
                                       WIFSIGNALED(wait_status) ? WTERMSIG(wait_status) : 0};
}
