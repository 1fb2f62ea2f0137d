/* modex slurm-task: the wrapper that Slurm's plug-in starts beside each task; see plugin.h. It is
 * that of `modex exec`, but the rank is slurmstepd's child.
 *
 * A program that links an MPI waits until the hosts have met, and gets all that `modex exec` gives.
 * Any other starts at once behind early doors, and the wrapper joins only if it knocks. */
#include "cli/commands.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/socket.h"
#include "base/thread.h"
#include "cli/exec.h"
#include "cli/slurm/early_doors.h"
#include "cli/slurm/plugin.h"
#include "cli/slurm/program_kind.h"
#include "launcher/detection.h"
#include "runtime/environment.h"

#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

struct task {
    int is_asked_for, pid, pmi_number, start, end;
    char **program;
    char secret[MDX_SLURM_SECRET_LENGTH + 1];
    struct mdx_parent parent;
    bool has_started_early;
    struct mdx_early_doors doors;

    _Atomic enum { JOINING, ADOPTED, ENDED } stage;
    int wait_status; /* once it has ended */
};

/* slurmstepd waits for this, and may itself hold a copy of our end. */
_Noreturn static void leave(const struct task *task)
{
    shutdown(task->end, SHUT_RDWR);
    _exit(EXIT_SUCCESS);
}

static modex_status_t tell_task(const struct task *task, char byte, int passed)
{
    return mdx_try_send(task->start, &(struct mdx_span){(const uint8_t *)&byte, 1}, 1, passed) == 1
               ? MODEX_OK
               : mdx_fail_system("talk to the task");
}

/* ---- The task's environment ---- */

static struct mdx_span name_of(const char *variable)
{
    return mdx_span(variable, strcspn(variable, "="));
}

static const char *find(char *const *variables, struct mdx_span name)
{
    while (*variables && !mdx_equal(name_of(*variables), name))
        variables++;
    return *variables;
}

/* A task that may be no rank at all loses only what would lead it to Slurm's own PMI or PMIx. */
static bool is_to_be_unset(const struct task *task, const char *variable)
{
    return !find(environ, name_of(variable)) &&
           (!task->has_started_early || strncmp(variable, "PMI", strlen("PMI")) == 0 ||
            strncmp(variable, "I_MPI_", strlen("I_MPI_")) == 0);
}

static modex_status_t send_changes(const struct task *task, const struct mdx_child_plan *plan)
{
    char *const *before = environ;
    char number[sizeof "-2147483648"];
    snprintf(number, sizeof number, "%d", task->pmi_number);
    /* setenv would otherwise free the list that `before` is, if it has made that one. */
    struct mdx_buffer copy = {0};
    do
        mdx_write(&copy, mdx_span(before, sizeof *before));
    while (*before++);
    before = (const void *)copy.data;
    environ = task->parent.environment;
    if (copy.failed || !mdx_environment_add(plan->variables) ||
        (plan->pmi >= 0 && setenv("PMI_FD", number, true) != 0) ||
        !mdx_environment_pass_into_container(plan->program, plan->variables))
        return mdx_no_memory();
    struct mdx_buffer changes = {0};
    for (char *const *old = before; *old; old++)
        if (is_to_be_unset(task, *old))
            mdx_write_string(&changes, name_of(*old));
    for (char *const *now = environ; *now; now++) {
        const char *old = find(before, name_of(*now));
        if (!old || strcmp(old, *now) != 0)
            mdx_write_string(&changes, mdx_text(*now));
    }
    struct mdx_wait wait = mdx_wait_for(0);
    modex_status_t status = changes.failed ? mdx_no_memory() : tell_task(task, 0, plan->pmi);
    return status == MODEX_OK ? mdx_send(task->start, mdx_buffer_span(&changes), mdx_span("", 1),
                                         &wait, "the task")
                              : status;
}

/* A child works the changes out, since we need our own variables to join. */
static modex_status_t release_task(struct task *task, const struct mdx_child_plan *plan)
{
    pid_t child = fork();
    if (child == 0) {
        if (send_changes(task, plan) != MODEX_OK)
            mdx_say("%s", mdx_error());
        _exit(EXIT_SUCCESS);
    }
    if (child < 0)
        return mdx_fail_system("start a process (see ulimit -u)");
    waitpid(child, NULL, 0);
    mdx_close(&task->start);
    return MODEX_OK;
}

/* ---- The task as a rank ---- */

static modex_status_t adopt(void *context, const struct mdx_child_plan *plan, pid_t *rank)
{
    struct task *task = context;
    task->stage = ADOPTED;
    *rank = task->pid;
    return task->has_started_early ? mdx_early_doors_relay(&task->doors, plan->pmi, plan->variables)
                                   : release_task(task, plan);
}

static bool has_ended(void *context, int *wait_status)
{
    const struct task *task = context;
    if (task->stage != ENDED)
        return false;
    *wait_status = task->wait_status;
    return true;
}

/* If the task ends before the hosts have met, our own end tells the hub. After a good end, the
 * socket closes only if the host's last task has failed, which Slurm must then see at once. */
static void *await_end(void *context)
{
    struct task *task = context;
    if (recv(task->end, &task->wait_status, sizeof task->wait_status, MSG_WAITALL) !=
        sizeof task->wait_status)
        task->wait_status = SIGKILL;
    if (atomic_exchange(&task->stage, ENDED) == JOINING)
        leave(task);
    kill(getpid(), SIGCHLD);
    if (task->wait_status == 0 && recv(task->end, &(char){0}, 1, 0) == 0)
        kill(getpid(), SIGTERM);
    return NULL;
}

static modex_status_t join(struct task *task)
{
    static struct mdx_job_options options;
    static struct mdx_linkage linkage;
    pthread_t thread;
    modex_status_t status = mdx_job_options_begin(&options);
    options.program = task->program;
    options.doors.pmix_secret = task->secret;
    if (task->has_started_early) {
        mdx_early_doors_find_libpmix(&task->doors, linkage.libpmix);
        options.doors.linkage = &linkage;
        options.doors.ranks_have_started = true;
    }
    if (status == MODEX_OK)
        status = mdx_thread_start(&thread, await_end, task);
    if (status != MODEX_OK)
        return status;
    pthread_detach(thread);
    mdx_exec_wrap(&options, &task->parent, &(struct mdx_adoption){task, adopt, has_ended});
    return MODEX_OK;
}

/* Slurm signals every process of a step, and we must outlive the task. */
static void block_signals(void)
{
    sigset_t all;
    sigfillset(&all);
    sigprocmask(SIG_BLOCK, &all, NULL);
}

/* slurmstepd sleeps for 100 ms when a child ends while a task still runs, and would see the end of
 * a short task that much later. */
static modex_status_t stand_by(const struct task *task)
{
    block_signals();
    modex_status_t status = tell_task(task, MDX_SLURM_LEAVE_ALONE, -1);
    if (status != MODEX_OK)
        return status;
    for (int stream = STDIN_FILENO; stream <= STDERR_FILENO; stream++)
        close(stream);
    recv(task->end, &(int){0}, sizeof(int), MSG_WAITALL);
    return MODEX_OK;
}

static modex_status_t start_early(struct task *task)
{
    struct mdx_buffer variables = {0};
    struct mdx_child_plan plan = {.program = task->program, .pmi = -1};
    block_signals();
    task->has_started_early = true;
    modex_status_t status =
        mdx_early_doors_open(&task->doors, task->pid, task->secret, &plan.pmi, &variables);
    plan.variables = mdx_buffer_span(&variables);
    if (status == MODEX_OK)
        status = tell_task(task, MDX_SLURM_SERVE, -1);
    if (status == MODEX_OK)
        status = release_task(task, &plan);
    mdx_close(&plan.pmi);
    mdx_buffer_free(&variables);
    return status;
}

static modex_status_t begin(struct task *task)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    mdx_close(&nothing);
    fcntl(task->start, F_SETFD, FD_CLOEXEC);
    fcntl(task->end, F_SETFD, FD_CLOEXEC);
    snprintf(task->secret, sizeof task->secret, "%s", mdx_variable(MDX_SLURM_SECRET));
    unsetenv(MDX_SLURM_SECRET);
    modex_status_t status = mdx_parent_begin(&task->parent, false);
    task->parent.shares_group = true;
    task->parent.slurmstepd = getppid();
    return status;
}

/* With MODEX_BACKEND, the user has chosen how the tasks meet. A step's only task has nobody to
 * meet, and may well run several MPI programs side by side, each by itself. */
static bool is_left_alone(const struct task *task, enum mdx_program_kind kind)
{
    return kind == MDX_SERVES_ITSELF || mdx_variable("MODEX_BACKEND") ||
           (kind == MDX_MAY_START_MPI && !task->is_asked_for && mdx_find_task().size == 1);
}

static modex_status_t serve(struct task *task)
{
    enum mdx_program_kind kind = mdx_program_kind(task->program);
    if (is_left_alone(task, kind))
        return stand_by(task);
    modex_status_t status = begin(task);
    if (status == MODEX_OK)
        status = kind == MDX_LINKS_MPI ? tell_task(task, MDX_SLURM_SERVE, -1) : start_early(task);
    if (status != MODEX_OK ||
        (task->has_started_early && !mdx_early_doors_await_knock(&task->doors, task->end)))
        return status;
    status = join(task);
    if (status != MODEX_OK)
        mdx_say("%s", mdx_error());
    /* Open MPI would run on alone. */
    if (task->has_started_early && task->stage != ENDED)
        kill(task->pid, SIGKILL);
    return MODEX_OK;
}

int mdx_slurm_task_main(int argc, char **argv)
{
    static struct task task;
    int *const numbers[] = {&task.is_asked_for, &task.pid, &task.pmi_number, &task.start,
                            &task.end};
    bool is_valid = (size_t)argc > 1 + MDX_COUNT(numbers) && mdx_variable(MDX_SLURM_SECRET);
    for (size_t i = 0; is_valid && i < MDX_COUNT(numbers); i++)
        is_valid = mdx_parse_int(mdx_text(argv[1 + i]), 0, INT_MAX, numbers[i]);
    if (!is_valid) {
        mdx_say("this command is for Slurm's plug-in; see \"modex --help\"");
        return MDX_EXIT_USAGE;
    }
    task.program = argv + 1 + MDX_COUNT(numbers);
    if (serve(&task) != MODEX_OK)
        mdx_say("%s", mdx_error());
    leave(&task);
}
