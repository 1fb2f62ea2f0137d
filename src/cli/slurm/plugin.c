/* Slurm's SPANK plug-in. It lives inside srun and slurmstepd, so it uses libc alone, and leaves all
 * the work to one wrapper for each task, which runs as the user; see plugin.h.
 *
 *   srun        init, init_post_opt  decides whether the step is served
 *   srun        local_user_init      takes that back, if the step's tasks could never end
 *   slurmstepd  init_post_opt        as root: opens a socket for each task
 *   each task   task_init            as the user: starts the wrapper, and takes its variables
 *   slurmstepd  task_exit            as root: passes the task's status on
 */
#include "cli/slurm/plugin.h"

#include <slurm/spank.h>

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

SPANK_PLUGIN(modex, 1)

/* Older headers declare none of these. */
// NOLINTBEGIN(readability-redundant-declaration)
spank_f slurm_spank_init, slurm_spank_init_post_opt, slurm_spank_local_user_init,
    slurm_spank_task_init, slurm_spank_task_exit;
// NOLINTEND(readability-redundant-declaration)

/* In front of each name in MDX_SLURM_CHANGED, for its former value. */
#define FORMER "MODEX_FORMER_"
/* The SLURM_PTY_PORT that srun has inherited, to tell it from one that srun --pty sets. */
#define OUTER_PTY "SLURM_MODEX_OUTER_PTY"

/* From here on are the batch script, salloc's shell and the step for ssh. */
#define FIRST_SPECIAL_STEP 0xfffffff0U

enum { NAME_ROOM = 256, CHECK_WRAPPER_MS = 1000 };

static enum choice { BY_DEFAULT, ASKED_FOR, DECLINED } choice;
static bool is_inside_step;

/* In slurmstepd, for a step that is served. */
static struct {
    uint32_t tasks, ended;
    struct ends {
        int ours, wrappers;
    } * sockets;
    int error; /* why there are none */
} step;

/* ---- In srun, sbatch and salloc ---- */

static int take_option(int value, const char *argument, int remote)
{
    (void)argument, (void)remote;
    choice = (enum choice)value;
    return 0;
}

/* A step or job that a task starts must not find that task's PMI and PMIx. */
static bool undo_changes(void)
{
    const char *changed = getenv(MDX_SLURM_CHANGED);
    char *names = changed ? strdup(changed) : NULL;
    if (!names)
        return false;
    for (char *rest = names, *name; (name = strtok_r(rest, " ", &rest));) {
        char former[NAME_ROOM];
        snprintf(former, sizeof former, FORMER "%s", name);
        const char *value = getenv(former);
        if (value)
            setenv(name, value, true);
        else
            unsetenv(name);
        unsetenv(former);
    }
    unsetenv(MDX_SLURM_CHANGED);
    free(names);
    return true;
}

int slurm_spank_init(spank_t spank, int count, char *arguments[])
{
    static char on[] = "modex";
    static char off[] = "no-modex";
    static char on_usage[] = "let modex serve PMI and PMIx to the tasks, for any MPI";
    static char off_usage[] = "start the tasks without modex";
    static struct spank_option options[] = {{on, NULL, on_usage, 0, ASKED_FOR, take_option},
                                            {off, NULL, off_usage, 0, DECLINED, take_option}};
    (void)count, (void)arguments;
    if (spank_context() == S_CTX_LOCAL || spank_context() == S_CTX_ALLOCATOR) {
        is_inside_step = undo_changes() || getenv("MODEX_SLURM_STEP");
        unsetenv(MDX_SLURM_SECRET);
    } else if (spank_context() != S_CTX_REMOTE) {
        return 0;
    }
    return spank_option_register(spank, &options[0]) == ESPANK_SUCCESS &&
                   spank_option_register(spank, &options[1]) == ESPANK_SUCCESS
               ? 0
               : -1;
}

/* A slip in plugstack.conf must not stop a cluster, so it is only reported. */
static bool is_default(int count, char *arguments[])
{
    bool is_on = false;
    for (int i = 0; i < count; i++)
        if (strcmp(arguments[i], "default=on") == 0 || strcmp(arguments[i], "default=off") == 0)
            is_on = strcmp(arguments[i], "default=on") == 0;
        else
            slurm_error("modex: in plugstack.conf, spank_modex.so takes default=on or default=off, "
                        "not \"%s\"",
                        arguments[i]);
    return is_on;
}

/* srun passes SLURM_* on, whatever --export says. */
static int mark_step(bool by_default)
{
    unsigned char random[MDX_SLURM_SECRET_LENGTH / 2];
    char secret[MDX_SLURM_SECRET_LENGTH + 1];
    const char *pty = getenv("SLURM_PTY_PORT");
    if (choice == DECLINED || (choice == BY_DEFAULT && (!by_default || is_inside_step)))
        return unsetenv(MDX_SLURM_SECRET);
    if (getenv(MDX_SLURM_SECRET)) /* another part of a heterogeneous step has set it */
        return 0;
    bool is_random = getrandom(random, sizeof random, 0) == sizeof random;
    for (size_t i = 0; is_random && i < sizeof random; i++)
        snprintf(secret + 2 * i, sizeof secret - 2 * i, "%02x", random[i]);
    if (is_random && setenv(OUTER_PTY, pty ? pty : "", true) == 0 &&
        setenv(MDX_SLURM_SECRET, secret, true) == 0)
        return 0;
    slurm_error("modex: cannot prepare the step: %s", strerror(errno));
    return -1;
}

/* SPANK does not show srun's options, and this one has no variable. It may be abbreviated. */
static bool waits_for_children(int program_words)
{
    FILE *line = fopen("/proc/self/cmdline", "re");
    char *word = NULL;
    size_t room = 0;
    int following = -1; /* words after the first that looks like the option */
    while (line && getdelim(&word, &room, '\0', line) > 0)
        if (following >= 0 || (strlen(word) > strlen("--wait") &&
                               strncmp(word, "--wait-for-children", strlen(word)) == 0))
            following++;
    if (line)
        fclose(line);
    free(word);
    return following >= program_words;
}

/* With --wait-for-children, of Slurm 25.05, a task ends once its cgroup is empty. Its wrapper is in
 * that cgroup, and waits for the task's end. srun has copied its variables by now, and only adds to
 * that copy, so an empty secret stands for none. */
int slurm_spank_local_user_init(spank_t spank, int count, char *arguments[])
{
    (void)count, (void)arguments;
    int program_words = 0;
    char **program;
    spank_get_item(spank, S_JOB_ARGV, &program_words, &program);
    const char *secret = getenv(MDX_SLURM_SECRET);
    if (!secret || !*secret || !waits_for_children(program_words))
        return 0;
    slurm_error("modex: the plug-in cannot serve a step with --wait-for-children%s; put \"modex "
                "exec\" in front of an MPI program, and give --no-modex",
                choice == ASKED_FOR ? "" : ", which runs without it");
    return setenv(MDX_SLURM_SECRET, "", true);
}

/* ---- In slurmstepd, as root ---- */

static const char *variable_of(spank_t spank, const char *name)
{
    char **variables = NULL;
    size_t length = strlen(name);
    spank_get_item(spank, S_JOB_ENV, &variables);
    for (; variables && *variables; variables++)
        if (strncmp(*variables, name, length) == 0 && (*variables)[length] == '=')
            return *variables + length + 1;
    return NULL;
}

/* No descriptor gets into the container of srun --container. */
static bool is_served(spank_t spank)
{
    const char *pty = variable_of(spank, "SLURM_PTY_PORT");
    const char *outer_pty = variable_of(spank, OUTER_PTY);
    const char *secret = variable_of(spank, MDX_SLURM_SECRET);
    uint32_t id;
    return secret && *secret && outer_pty && (!pty || strcmp(pty, outer_pty) == 0) &&
           !variable_of(spank, "SLURM_CONTAINER") &&
           spank_get_item(spank, S_JOB_STEPID, &id) == ESPANK_SUCCESS && id < FIRST_SPECIAL_STEP;
}

/* A failure is left for the tasks to report, since only they reach the user. */
static void open_sockets(spank_t spank)
{
    spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.tasks);
    step.sockets = calloc(step.tasks, sizeof *step.sockets);
    step.error = step.sockets ? 0 : ENOMEM;
    for (uint32_t task = 0; !step.error && task < step.tasks; task++) {
        int ends[2];
        if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
            step.sockets[task] = (struct ends){ends[0], ends[1]};
            continue;
        }
        step.error = errno;
        for (uint32_t opened = 0; opened < task; opened++) {
            close(step.sockets[opened].ours);
            close(step.sockets[opened].wrappers);
        }
    }
}

int slurm_spank_init_post_opt(spank_t spank, int count, char *arguments[])
{
    if (spank_context() == S_CTX_LOCAL)
        return mark_step(is_default(count, arguments));
    if (spank_context() == S_CTX_REMOTE && is_served(spank))
        open_sockets(spank);
    return 0;
}

/* The user names the process, and may pass the socket to any other. So we wait only for one that
 * Slurm kills with the step: a live one of our session, and not of our own process group. */
static bool is_of_step(pid_t process)
{
    char text[1024];
    snprintf(text, sizeof text, "/proc/%d/stat", (int)process);
    int fd = open(text, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size < 0 ? 0 : size] = '\0';
    const char *name_end = strrchr(text, ')');
    return name_end && strncmp(name_end, ") Z", strlen(") Z")) != 0 &&
           getsid(process) == getsid(0) && getpgid(process) != getpgrp();
}

/* The task has sent its wrapper's pid, and nothing follows but the end. */
static void await_wrapper(int socket)
{
    pid_t wrapper;
    if (recv(socket, &wrapper, sizeof wrapper, MSG_DONTWAIT) != sizeof wrapper)
        return;
    while (poll(&(struct pollfd){socket, POLLRDHUP, 0}, 1, CHECK_WRAPPER_MS) <= 0 &&
           is_of_step(wrapper))
        continue;
}

/* Slurm kills what is left on a host with its last task, but other hosts may need this one's hub.
 * So that end is held back, as under "modex exec". If the task has failed, the hub is told to go.
 */
int slurm_spank_task_exit(spank_t spank, int count, char *arguments[])
{
    (void)count, (void)arguments;
    int task;
    int status;
    if (!step.sockets || step.error || spank_get_item(spank, S_TASK_ID, &task) != ESPANK_SUCCESS ||
        spank_get_item(spank, S_TASK_EXIT_STATUS, &status) != ESPANK_SUCCESS)
        return 0;
    close(step.sockets[task].wrappers);
    send(step.sockets[task].ours, &status, sizeof status, MSG_DONTWAIT | MSG_NOSIGNAL);
    if (++step.ended < step.tasks)
        return 0;
    for (uint32_t i = 0; status != 0 && i < step.tasks; i++)
        shutdown(step.sockets[i].ours, SHUT_WR);
    for (uint32_t i = 0; i < step.tasks; i++)
        await_wrapper(step.sockets[i].ours);
    return 0;
}

/* ---- In each task, as the user, just before its program ---- */

struct launch {
    char path[PATH_MAX];
    char **words, **variables;
    int start, end;
    int error;
};

/* It shares the task's memory until the exec. */
static int become_wrapper(void *context)
{
    struct launch *launch = context;
    if (fcntl(launch->start, F_SETFD, 0) == 0 && fcntl(launch->end, F_SETFD, 0) == 0)
        execve(launch->path, launch->words, launch->variables);
    launch->error = errno;
    return EXIT_FAILURE;
}

/* As this file lies: in an installation, or else in a build tree. */
static void find_modex(char path[PATH_MAX])
{
    Dl_info self;
    char *folder = dladdr(&step, &self) ? realpath(self.dli_fname, NULL) : NULL;
    if (folder)
        *strrchr(folder, '/') = '\0';
    snprintf(path, PATH_MAX, "%s/../../bin/modex", folder ? folder : "");
    if (access(path, F_OK) != 0)
        snprintf(path, PATH_MAX, "%s/%s/modex", folder ? folder : "", MDX_BIN_FROM_LIB);
    free(folder);
}

/* The wrapper is slurmstepd's child, so the program has none that it has not started, and every
 * kind of process tracking finds it. Returns an errno. */
static int start_wrapper(spank_t spank, struct launch *launch, int tasks_start)
{
    static char name[] = "modex";
    static char command[] = MDX_SLURM_TASK_COMMAND;
    static _Alignas(16) char stack[64 * 1024];
    char numbers[5][sizeof "-2147483648"];
    char *own_words[] = {name, command, numbers[0], numbers[1], numbers[2], numbers[3], numbers[4]};
    const int values[] = {choice == ASKED_FOR, getpid(), tasks_start, launch->start, launch->end};
    int count = 0;
    char **program = NULL;
    spank_get_item(spank, S_JOB_ARGV, &count, &program);
    spank_get_item(spank, S_JOB_ENV, &launch->variables);
    for (size_t i = 0; i < sizeof values / sizeof *values; i++)
        snprintf(numbers[i], sizeof numbers[i], "%d", values[i]);
    char **words = calloc(1, sizeof own_words + ((size_t)count + 1) * sizeof *program);
    if (!words)
        return ENOMEM;
    memcpy(words, own_words, sizeof own_words);
    for (int i = 0; i < count; i++)
        words[sizeof own_words / sizeof *own_words + (size_t)i] = program[i];
    launch->words = words;
    pid_t wrapper = clone(become_wrapper, stack + sizeof stack,
                          CLONE_VM | CLONE_VFORK | CLONE_PARENT | SIGCHLD, launch);
    int error = wrapper < 0 ? errno : launch->error;
    if (!error)
        send(launch->end, &wrapper, sizeof wrapper, MSG_NOSIGNAL);
    launch->words = NULL;
    free(words);
    return error;
}

/* 0 if the wrapper has ended. */
static int read_verdict(int socket)
{
    char verdict = 0;
    return TEMP_FAILURE_RETRY(read(socket, &verdict, 1)) == 1 ? verdict : 0;
}

/* The first byte brings the descriptor, or -1. False if the wrapper has ended. */
static bool await_changes(int socket, int *passed)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(int))];
    } control = {.space = {0}};
    char first;
    struct msghdr message = {.msg_iov = &(struct iovec){&first, 1},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    if (TEMP_FAILURE_RETRY(recvmsg(socket, &message, MSG_CMSG_CLOEXEC)) != 1)
        return false;
    *passed = -1;
    if (CMSG_FIRSTHDR(&message) && control.header.cmsg_type == SCM_RIGHTS)
        memcpy(passed, CMSG_DATA(&control.header), sizeof *passed);
    return true;
}

/* `change` is NAME=VALUE or NAME. */
static bool apply(spank_t spank, char *change, FILE *names)
{
    char former[NAME_ROOM];
    char *value = strchr(change, '=');
    if (value)
        *value++ = '\0';
    snprintf(former, sizeof former, FORMER "%s", change);
    fprintf(names, "%s ", change);
    const char *before = variable_of(spank, change);
    return (!before || spank_setenv(spank, former, before, true) == ESPANK_SUCCESS) &&
           (value ? spank_setenv(spank, change, value, true) : spank_unsetenv(spank, change)) ==
               ESPANK_SUCCESS;
}

/* False unless they are complete. */
static bool take_changes(spank_t spank, int socket)
{
    char *list = NULL;
    char *change = NULL;
    size_t list_size;
    size_t room = 0;
    FILE *in = fdopen(fcntl(socket, F_DUPFD_CLOEXEC, 0), "r");
    FILE *names = open_memstream(&list, &list_size);
    ssize_t size = 0;
    while (in && names && (size = getdelim(&change, &room, '\0', in)) > 1 &&
           apply(spank, change, names))
        continue;
    bool is_complete = names && fclose(names) == 0 && size == 1 && !*change &&
                       spank_setenv(spank, MDX_SLURM_CHANGED, list, true) == ESPANK_SUCCESS;
    if (in)
        fclose(in);
    free(change);
    free(list);
    return is_complete;
}

/* The socket of --mpi=pmi2 is the wrapper's now, and is the only one that is left open on exec. */
static void close_slurms_pmi(spank_t spank)
{
    const char *number = variable_of(spank, "PMI_FD");
    int fd = number ? (int)strtol(number, NULL, 10) : -1;
    if (fd > STDERR_FILENO && fcntl(fd, F_GETFD) == 0)
        close(fd);
}

static void say(const char *what, const char *why, const char *consequence)
{
    dprintf(STDERR_FILENO, "modex: %s: %s%s\n", what, why, consequence);
}

/* A fault of modex must not stop a cluster's other work, so by default the task runs on. Slurm
 * would ignore the error of an optional plug-in. */
static void go_without(spank_t spank, const char *path, const char *why)
{
    char what[PATH_MAX + NAME_ROOM];
    const char *host = variable_of(spank, "SLURMD_NODENAME");
    int task = 0;
    spank_get_item(spank, S_TASK_ID, &task);
    snprintf(what, sizeof what, "cannot start %s on %s", path, host ? host : "this host");
    if (choice == ASKED_FOR || task == 0)
        say(what, why, choice == ASKED_FOR ? "" : "; the step runs as with --no-modex");
    if (choice == ASKED_FOR)
        _exit(EXIT_FAILURE);
}

static void serve_task(spank_t spank)
{
    struct launch launch = {0};
    int start[2] = {-1, -1};
    int task = 0;
    int passed = -1;
    find_modex(launch.path);
    spank_get_item(spank, S_TASK_ID, &task);
    int error = step.error;
    if (!error && socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, start) != 0)
        error = errno;
    if (!error) {
        launch.start = start[1];
        launch.end = step.sockets[task].wrappers;
        error = start_wrapper(spank, &launch, start[0]);
        close(start[1]);
    }
    int verdict = error ? 0 : read_verdict(start[0]);
    if (!verdict)
        go_without(spank, launch.path, error ? strerror(error) : "it has ended at once");
    spank_setenv(spank, MDX_SLURM_CHANGED, "", true); /* which also marks a step inside this one */
    if (verdict != MDX_SLURM_SERVE)
        return;
    close_slurms_pmi(spank);
    if (!await_changes(start[0], &passed)) /* a wrapper has said why */
        _exit(EXIT_FAILURE);
    if (!take_changes(spank, start[0]) || (passed >= 0 && dup2(passed, start[0]) < 0)) {
        say("cannot give the task its variables", "its wrapper has ended, or memory is short", "");
        _exit(EXIT_FAILURE);
    }
}

int slurm_spank_task_init(spank_t spank, int count, char *arguments[])
{
    (void)count, (void)arguments;
    const char *secret = variable_of(spank, MDX_SLURM_SECRET);
    if (step.sockets || step.error)
        serve_task(spank);
    else if (secret && !*secret && choice == ASKED_FOR) /* srun has said why */
        _exit(EXIT_FAILURE);
    spank_unsetenv(spank, MDX_SLURM_SECRET);
    spank_unsetenv(spank, OUTER_PTY);
    return 0;
}
