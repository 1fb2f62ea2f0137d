/* A launcher's task that knows nothing of modex: task PROTOCOL FOLDER CULPRIT CULPRIT_STEPS STEPS
 *
 * The task whose rank is CULPRIT takes the first list of steps, and the others the second.
 * PROTOCOL is pmi or pmix, and the tasks leave marks for each other in FOLDER. */
#include <fcntl.h>
#include <pmix.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Longer than any launcher takes to act on a task's end. */
enum { LINGER_S = 8, TASKS = 3, NOBODY = 65534 };

static int rank;
static bool speaks_pmix;

static void say(const char *what)
{
    dprintf(STDOUT_FILENO, "task %d %s\n", rank, what);
}

static void require(bool holds, const char *failure)
{
    if (holds)
        return;
    say(failure);
    _exit(EXIT_FAILURE);
}

static int number(const char *text)
{
    return text ? (int)strtol(text, NULL, 10) : -1;
}

static bool ask_pmi(const char *request)
{
    int fd = number(getenv("PMI_FD"));
    char byte = 0;
    dprintf(fd, "cmd=%s\n", request);
    while (byte != '\n' && read(fd, &byte, 1) == 1)
        continue;
    return byte == '\n';
}

static void mark(int name)
{
    char path[16];
    snprintf(path, sizeof path, "%d", name);
    close(open(path, O_CREAT | O_WRONLY | O_CLOEXEC, 0666));
}

static void await_marks(void)
{
    char path[16];
    for (int name = 0; name < TASKS; name++)
        for (snprintf(path, sizeof path, "%d", name); access(path, F_OK) != 0;)
            usleep(50000);
}

static void report_hang(int signal)
{
    static const char line[] = "a task hangs\n";
    (void)signal;
    _exit(write(STDOUT_FILENO, line, strlen(line)) < 0);
}

/* Hydra looks for tasks that have died only when one of them writes or closes a pipe. */
static void linger(void)
{
    for (int second = 0; second < LINGER_S; second++) {
        sleep(1);
        dprintf(STDERR_FILENO, "\n");
    }
}

/* An MPI would not return from a failed call. */
static void check_call(bool succeeded)
{
    if (succeeded)
        return;
    for (;;)
        pause();
}

static void take_step(const char *step)
{
    pmix_proc_t self;
    if (strcmp(step, "init") == 0) {
        check_call(speaks_pmix ? PMIx_Init(&self, NULL, 0) == PMIX_SUCCESS
                               : ask_pmi("init pmi_version=1 pmi_subversion=1"));
    } else if (strcmp(step, "fence") == 0) {
        check_call(speaks_pmix ? PMIx_Fence(NULL, 0, NULL, 0) == PMIX_SUCCESS
                               : ask_pmi("barrier_in"));
    } else if (strcmp(step, "finalize") == 0) {
        check_call(speaks_pmix ? PMIx_Finalize(NULL, 0) == PMIX_SUCCESS : ask_pmi("finalize"));
    } else if (strcmp(step, "meet") == 0) {
        mark(rank);
        await_marks();
    } else if (strcmp(step, "limit") == 0) {
        signal(SIGALRM, report_hang);
        alarm(LINGER_S);
    } else if (strcmp(step, "linger") == 0) {
        linger();
    } else if (strcmp(step, "nobody") == 0) {
        require(setuid(NOBODY) == 0, "keeps its user");
    } else if (strcmp(step, "job") == 0) {
        require(system(getenv("INNER_JOB")) == 0, "has no job"); // NOLINT(cert-env33-c)
    } else if (strncmp(step, "exit", strlen("exit")) == 0) {
        _exit(number(step + strlen("exit")));
    } else {
        require(strncmp(step, "signal", strlen("signal")) == 0, "has an unknown step");
        raise(number(step + strlen("signal")));
    }
}

int main(int argc, char **argv)
{
    static const char *const ranks[] = {"PMI_RANK", "PMIX_RANK", "SLURM_PROCID", "RANK"};
    rank = -1;
    for (size_t i = 0; i < sizeof ranks / sizeof *ranks && rank < 0; i++)
        rank = number(getenv(ranks[i]));
    require(argc == 6 && chdir(argv[2]) == 0, "has wrong arguments");
    speaks_pmix = strcmp(argv[1], "pmix") == 0;
    char *steps = argv[rank == number(argv[3]) ? 4 : 5];
    for (const char *step; (step = strsep(&steps, ","));)
        take_step(step);
    say("is done");
    return EXIT_SUCCESS;
}
