#include "cli/conform/job.h"

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    CLEAN_UP_MS = 3000, /* for a launcher to end its ranks on other hosts */
    DRAIN_MS = 1000,
    LINE_ROOM = 4096,
    COMPLAINT_ROOM = 300,
    KILLED_BY = 128,
};

struct job {
    pid_t launcher;
    int output, errors, signals;
    int interruption; /* the signal that we owe ourselves */
    mdx_line_reader *read_line;
    void *context;
    uint8_t line[LINE_ROOM], complaint[COMPLAINT_ROOM];
    size_t line_size, complaint_size;
};

/* A line that overflows is no probe's, so its tail can go. */
static void take_output(struct job *job, uint8_t byte)
{
    if (byte == '\n') {
        job->read_line(mdx_span(job->line, job->line_size), job->context);
        job->line_size = 0;
    } else if (job->line_size < sizeof job->line) {
        job->line[job->line_size++] = byte;
    }
}

static void take_error(struct job *job, uint8_t byte)
{
    bool after_word = job->complaint_size > 0 && job->complaint[job->complaint_size - 1] != ' ';
    if (job->complaint_size < sizeof job->complaint && (after_word || !isspace(byte)))
        job->complaint[job->complaint_size++] = isspace(byte) ? ' ' : byte;
}

static void read_pipe(struct job *job, int *fd, void (*take)(struct job *, uint8_t))
{
    uint8_t bytes[LINE_ROOM];
    ssize_t got = TEMP_FAILURE_RETRY(read(*fd, bytes, sizeof bytes));
    if (got <= 0)
        mdx_close(fd);
    for (ssize_t i = 0; i < got; i++)
        take(job, bytes[i]);
}

static void read_signal(struct job *job)
{
    struct signalfd_siginfo caught;
    if (read(job->signals, &caught, sizeof caught) == sizeof caught && caught.ssi_signo != SIGCHLD)
        job->interruption = (int)caught.ssi_signo;
}

/* Whether anything happened within `ms`. */
static bool pump(struct job *job, int64_t ms)
{
    struct pollfd watched[] = {
        {job->output, POLLIN, 0}, {job->errors, POLLIN, 0}, {job->signals, POLLIN, 0}};
    if (poll(watched, MDX_COUNT(watched), ms > INT_MAX ? INT_MAX : (int)ms) <= 0)
        return false;
    if (watched[0].revents)
        read_pipe(job, &job->output, take_output);
    if (watched[1].revents)
        read_pipe(job, &job->errors, take_error);
    if (watched[2].revents)
        read_signal(job);
    return true;
}

/* Leaves it unreaped, so that no other process group can take its number. */
static bool has_ended(pid_t launcher)
{
    siginfo_t state = {.si_signo = 0};
    return waitid(P_PID, (id_t)launcher, &state, WEXITED | WNOHANG | WNOWAIT) != 0 ||
           state.si_signo != 0;
}

static bool await_end(struct job *job, int64_t deadline)
{
    int interruption = job->interruption;
    while (!has_ended(job->launcher)) {
        int64_t left = deadline - mdx_now_ms();
        if (left <= 0 || job->interruption != interruption)
            return false;
        pump(job, left);
    }
    return true;
}

/* A probe that the launcher moved out of its process group ends by its own watchdog. */
static void watch(struct job *job, uint32_t timeout_ms, struct mdx_job_end *end)
{
    end->timed_out = !await_end(job, mdx_now_ms() + timeout_ms);
    if (end->timed_out) {
        killpg(job->launcher, SIGTERM);
        await_end(job, mdx_now_ms() + CLEAN_UP_MS);
    }
    killpg(job->launcher, SIGKILL);
    int status = 0;
    TEMP_FAILURE_RETRY(waitpid(job->launcher, &status, 0));
    end->status = WIFSIGNALED(status) ? KILLED_BY + WTERMSIG(status) : WEXITSTATUS(status);

    int64_t deadline = mdx_now_ms() + DRAIN_MS;
    while (pump(job, 0) && mdx_now_ms() < deadline)
        continue;
    if (job->complaint_size > 0 && job->complaint[job->complaint_size - 1] == ' ')
        job->complaint_size--;
    end->complaint = mdx_escape(mdx_span(job->complaint, job->complaint_size));
}

/* Returns an error number. */
static int spawn(char *const *command, int output, int errors, const sigset_t *mask, pid_t *pid)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID | POSIX_SPAWN_SETSIGMASK);
    bool failed = posix_spawn_file_actions_adddup2(&files, output, STDOUT_FILENO) ||
                  posix_spawn_file_actions_adddup2(&files, errors, STDERR_FILENO) ||
                  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    int code =
        failed ? ENOMEM : posix_spawnp(pid, command[0], &files, &attributes, command, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    return code;
}

static modex_status_t start(struct job *job, char *const *command, const sigset_t *mask)
{
    int output[2] = {-1, -1};
    int errors[2] = {-1, -1};
    int code = pipe2(output, O_CLOEXEC) || pipe2(errors, O_CLOEXEC)
                   ? errno
                   : spawn(command, output[1], errors[1], mask, &job->launcher);
    job->output = output[0];
    job->errors = errors[0];
    mdx_close(&output[1]);
    mdx_close(&errors[1]);
    return code == 0 ? MODEX_OK
                     : mdx_fail(MODEX_SYSTEM, "cannot run \"%s\": %s",
                                mdx_escape(mdx_text(command[0])).text, strerror(code));
}

/* Those that we were told to ignore, as by nohup, stay ignored. */
static sigset_t watched_signals(void)
{
    static const int endings[] = {SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGCHLD);
    for (size_t i = 0; i < MDX_COUNT(endings); i++) {
        struct sigaction action;
        if (sigaction(endings[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&signals, endings[i]);
    }
    return signals;
}

modex_status_t mdx_job_run(char *const *command, uint32_t timeout_ms, mdx_line_reader *read_line,
                           void *context, struct mdx_job_end *end)
{
    struct job job = {.output = -1, .errors = -1, .read_line = read_line, .context = context};
    sigset_t signals = watched_signals();
    sigset_t mask;
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would discard the launcher's status */
    sigprocmask(SIG_BLOCK, &signals, &mask);
    job.signals = signalfd(-1, &signals, SFD_CLOEXEC);
    modex_status_t status =
        job.signals < 0 ? mdx_fail_system("watch for signals") : start(&job, command, &mask);
    if (status == MODEX_OK)
        watch(&job, timeout_ms, end);
    mdx_close(&job.output);
    mdx_close(&job.errors);
    mdx_close(&job.signals);
    sigprocmask(SIG_SETMASK, &mask, NULL);
    if (job.interruption)
        raise(job.interruption);
    return status;
}
