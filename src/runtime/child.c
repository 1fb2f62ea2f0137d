#include "runtime/child.h"

#include "base/descriptor.h"
#include "runtime/environment.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

modex_status_t mdx_parent_begin(struct mdx_parent *parent, bool new_job)
{
    /* A closed standard stream would hand its number to one of our sockets. */
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) // NOLINT(android-cloexec-open)
            return mdx_fail_system("open /dev/null");
    int terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool is_slurm_task = mdx_variable_number("SLURM_TASK_PID") == getpid();
    *parent = (struct mdx_parent){.environment = mdx_environment_inherit(new_job),
                                  .shares_group = terminal >= 0 || is_slurm_task,
                                  .slurmstepd = is_slurm_task ? getppid() : 0};
    mdx_close(&terminal);
    getrlimit(RLIMIT_NOFILE, &parent->descriptor_limit);
    sigprocmask(SIG_SETMASK, NULL, &parent->signal_mask);
    signal(SIGCHLD, SIG_DFL);
    return parent->environment ? MODEX_OK : mdx_no_memory();
}

bool mdx_asks_to_end(int signal)
{
    return signal == SIGHUP || signal == SIGINT || signal == SIGQUIT || signal == SIGTERM;
}

void mdx_parent_restore_signals(const struct mdx_parent *parent)
{
    sigset_t mask = parent->signal_mask;
    sigaddset(&mask, SIGPIPE);
    pthread_sigmask(SIG_SETMASK, &mask, NULL);
}

void mdx_parent_end(struct mdx_parent *parent)
{
    free(parent->environment);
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
           mdx_environment_pass_into_container(plan->program, plan->variables) &&
           (parent->shares_group || setpgid(0, 0) == 0) &&
           setrlimit(RLIMIT_NOFILE, &parent->descriptor_limit) == 0 &&
           sigprocmask(SIG_SETMASK, &parent->signal_mask, NULL) == 0;
}

modex_status_t mdx_cannot_run(int code, const char *program)
{
    return mdx_fail(code == ENOENT ? MODEX_NOT_FOUND : MODEX_DENIED, "cannot run \"%s\": %s",
                    mdx_escape(mdx_text(program)).text, strerror(code));
}

modex_status_t mdx_become(char *const *program)
{
    execvp(program[0], program);
    return mdx_cannot_run(errno, program[0]);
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
    struct mdx_exec_failure failure = {getpid(), errno};
    ssize_t written = write(report, &failure, sizeof failure);
    (void)written; /* the status says nearly as much */
    _exit(failure.code == ENOENT ? MDX_NO_PROGRAM : MDX_CANNOT_RUN);
}

modex_status_t mdx_child_fork(const struct mdx_parent *parent, const struct mdx_child_plan *plan,
                              int report, pid_t *child)
{
    pid_t parent_id = getpid();
    pid_t id = fork();
    if (id == 0)
        become_rank(parent, plan, parent_id, report);
    if (id < 0)
        return mdx_fail_system("start a rank (see ulimit -u)");
    if (!parent->shares_group)
        setpgid(id, id); /* here too, so that the group exists before we signal it */
    *child = id;
    return MODEX_OK;
}

int mdx_child_start_status(modex_status_t status)
{
    return status == MODEX_NOT_FOUND ? MDX_NO_PROGRAM
           : status == MODEX_DENIED  ? MDX_CANNOT_RUN
                                     : EXIT_FAILURE;
}
