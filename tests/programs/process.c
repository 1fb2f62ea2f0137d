/* The library as a guest in somebody's process: process SCENARIO [ARGUMENT...] */
#include "scenario.h"

#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <math.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

struct usage {
    size_t heap;
    long mappings, descriptors;
};

static long count_entries(const char *folder)
{
    long count = 0;
    DIR *entries = opendir(folder);
    CHECK(entries != NULL);
    while (readdir(entries))
        count++;
    closedir(entries);
    return count - 2;
}

/* A hub in this process may still hold the last round's table for a moment. */
static struct usage usage(void)
{
    usleep(50000);
#pragma GCC diagnostic ignored "-Wdeprecated-declarations" /* glibc 2.28 has no mallinfo2 */
    struct usage now = {(size_t)mallinfo().uordblks, 0, count_entries("/proc/self/fd")};
    char line[512];
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps != NULL);
    while (fgets(line, sizeof line, maps))
        now.mappings += strstr(line, "memfd:") != NULL;
    fclose(maps);
    return now;
}

static void check_no_growth(struct usage before)
{
    struct usage after = usage();
    CHECK(after.mappings == before.mappings && after.descriptors == before.descriptors);
    CHECK(after.heap <= before.heap + 32768);
}

static void run_rounds(modex_t *job, long rounds)
{
    for (long round = 0; round < rounds; round += 2) {
        modex_cards_t *cards;
        OK(modex_allgather(job, &round, sizeof round, &cards));
        CHECK(*(const long *)modex_card(cards, modex_size(job) - 1).data == round);
        modex_cards_free(cards);
        OK(modex_fence(job));
    }
}

/* Prints the parent's resident KiB and descriptors before and after, for where that is the hub. */
static void print_parent(void)
{
    char path[64];
    char line[128];
    snprintf(path, sizeof path, "/proc/%d/status", getppid());
    FILE *status = fopen(path, "re");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            printf("%ld ", number(line + strlen("RssAnon:")));
    fclose(status);
    snprintf(path, sizeof path, "/proc/%d/fd", getppid());
    printf("%ld\n", count_entries(path));
}

static void leave_nothing(modex_t *job, char **arguments)
{
    run_rounds(job, 100);
    struct usage before = usage();
    if (modex_rank(job) == 0)
        print_parent();
    run_rounds(job, number(arguments[0]));
    check_no_growth(before);
    if (modex_rank(job) == 0)
        print_parent();
}

static void many_fences(modex_t *job, char **arguments)
{
    long fences = number(arguments[0]);
    int next = (modex_rank(job) + 1) % modex_size(job);
    char key[32];
    for (long i = 0; i < 2 * fences; i++) {
        snprintf(key, sizeof key, "k%ld", i % fences);
        if (i < fences) {
            OK(put_card(job, key, i + modex_rank(job), 20));
            OK(modex_fence(job));
        }
        CHECK(has_card(job, next, key, i % fences + next, 20));
    }
}

/* The caller's memory must not depend on what the others send. */
static void private_memory(modex_t *job, char **arguments)
{
    (void)arguments;
    uint8_t *mine = make_card(modex_rank(job), 1000);
    modex_cards_t *cards;
    struct usage before = usage();
    OK(modex_allgather(job, mine, 1000, &cards));
    CHECK(usage().heap <= before.heap + 4096);
    const uint8_t *least = modex_card(cards, 0).data;
    const uint8_t *most = least;
    for (int rank = 0; rank < modex_size(job); rank++) {
        const uint8_t *card = modex_card(cards, rank).data;
        least = card < least ? card : least;
        most = card > most ? card : most;
    }
    CHECK(most - least < modex_size(job) * (1000L + 32));
    modex_cards_free(cards);
    free(mine);
}

/* A file opened between cycles takes any number that finalize has freed. */
static void cycles(long count)
{
    struct usage before = {0};
    for (long cycle = 0; cycle < count; cycle++) {
        modex_t *job;
        FILE *scratch = tmpfile();
        struct stat file;
        OK(modex_init(&job));
        int next = (modex_rank(job) + 1) % modex_size(job);
        CHECK(modex_get(job, next, "k", &(modex_bytes_t){0}) == MODEX_NOT_FOUND);
        OK(put_card(job, "k", cycle + modex_rank(job), 1500));
        OK(modex_fence(job));
        CHECK(has_card(job, next, "k", cycle + next, 1500));
        OK(modex_finalize(job));
        CHECK(scratch && fstat(fileno(scratch), &file) == 0 && file.st_size == 0);
        fclose(scratch);
        if (cycle == 1)
            before = usage();
    }
    for (int tries = 0; usage().descriptors > before.descriptors; tries++)
        CHECK(tries < 200);
}

static bool in_child;

/* A child lacks the hub's thread, so LeakSanitizer would take that one's memory for lost. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)
int __lsan_is_turned_off(void);
int __lsan_is_turned_off(void)
{
    return in_child;
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static void forks(modex_t *job, char **arguments)
{
    (void)arguments;
    int status;
    OK(put_card(job, "k", modex_rank(job), 10));
    OK(modex_fence(job));
    pid_t child = fork();
    if (child == 0) {
        modex_t *other;
        in_child = true;
        CHECK(modex_fence(job) == MODEX_BAD_STATE && strstr(modex_error(), "forked"));
        CHECK(modex_init(&other) == MODEX_BAD_STATE && modex_finalize(job) == MODEX_BAD_STATE);
        exit(EXIT_SUCCESS); /* with exit hooks, which must leave the launcher alone */
    }
    CHECK(waitpid(child, &status, 0) == child && status == 0);
    run_rounds(job, 2);
}

static bool inheritable[1024];

static void tick(int signal)
{
    (void)signal;
}

/* Signals interrupt every call, and SIGPIPE would end the rank. */
static void manners(modex_t *job, char **arguments)
{
    (void)arguments;
    for (int signal = 1; signal <= SIGSYS; signal++) {
        struct sigaction action;
        bool fault = signal == SIGSEGV || signal == SIGBUS || signal == SIGFPE; /* sanitizers' */
        CHECK(sigaction(signal, NULL, &action) == 0);
        CHECK(fault || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN);
    }
    CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = tick}, NULL) == 0);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL) == 0);
    OK(put_card(job, "k", modex_rank(job), 1 << 20));
    OK(modex_fence_begin(job));
    OK(modex_wait(job, NULL));
    run_rounds(job, 100);
    CHECK(has_card(job, 0, "k", 0, 1 << 20));
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){0}, NULL) == 0);
    for (int fd = 0; fd < (int)sizeof inheritable; fd++)
        CHECK(inheritable[fd] == (fcntl(fd, F_GETFD) == 0));
}

static void *read_cards(void *job)
{
    for (int i = 0; i < 2000; i++) {
        CHECK(has_card(job, i % modex_size(job), "k", i % modex_size(job), 30));
        CHECK(modex_get(job, 0, "absent", &(modex_bytes_t){0}) == MODEX_NOT_FOUND);
    }
    return NULL;
}

static void readers(modex_t *job, char **arguments)
{
    (void)arguments;
    pthread_t threads[4];
    OK(put_card(job, "k", modex_rank(job), 30));
    OK(modex_fence(job));
    OK(modex_fence_begin(job));
    for (size_t i = 0; i < 4; i++)
        CHECK(pthread_create(&threads[i], NULL, read_cards, job) == 0);
    for (size_t i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    CHECK(strcmp(modex_error(), "") == 0); /* the failures were other threads' */
    OK(modex_wait(job, NULL));
}

/* Run with MODEX_ROUND_MAX=1M. No refusal may harm the handle. */
static void refusals(modex_t *job, char **arguments)
{
    (void)arguments;
    static char bytes[2 << 20];
    char long_key[MODEX_KEY_MAX + 2] = "";
    modex_cards_t *cards = NULL;
    modex_bytes_t card;
    memset(long_key, 'k', MODEX_KEY_MAX + 1);
    CHECK(modex_put(job, long_key, "", 1) == MODEX_TOO_BIG && strstr(modex_error(), "511"));
    CHECK(modex_put(job, "", "", 1) == MODEX_INVALID);
    CHECK(modex_put(job, NULL, "", 1) == MODEX_INVALID);
    CHECK(modex_put(job, "k", NULL, 1) == MODEX_INVALID);
    CHECK(modex_put(NULL, "k", "", 1) == MODEX_INVALID);
    CHECK(modex_put(job, "k", "", MODEX_CARD_MAX + 1) == MODEX_TOO_BIG);
    CHECK(modex_put(job, "k", bytes, sizeof bytes) == MODEX_TOO_BIG);
    CHECK(strstr(modex_error(), "MODEX_ROUND_MAX") != NULL);
    CHECK(modex_allgather(job, "", SIZE_MAX, &cards) == MODEX_TOO_BIG);
    CHECK(modex_allgather(job, bytes, sizeof bytes, &cards) == MODEX_TOO_BIG);
    CHECK(modex_allgather(job, "", 1, NULL) == MODEX_INVALID);
    CHECK(modex_broadcast(job, modex_size(job), "", 1, &cards) == MODEX_INVALID);
    CHECK(modex_alltoall(job, NULL, &cards) == MODEX_INVALID && !cards);
    CHECK(modex_get(job, -1, "k", &card) == MODEX_INVALID);
    CHECK(modex_get(job, modex_size(job), "k", &card) == MODEX_INVALID);
    CHECK(modex_get(job, 0, "\033[2J", &card) == MODEX_NOT_FOUND);
    CHECK(strstr(modex_error(), "\\x1b[2J") != NULL);
    CHECK(modex_set_timeout(job, -1) == MODEX_INVALID);
    CHECK(modex_set_timeout(job, NAN) == MODEX_INVALID);
    CHECK(modex_init(NULL) == MODEX_INVALID && modex_finalize(NULL) == MODEX_OK);
    CHECK(modex_rank(NULL) == -1 && !modex_backend(NULL) && !modex_card(NULL, 0).data);
    CHECK(strcmp(modex_status_name((modex_status_t)999), "") != 0);
    OK(modex_put(job, "k", NULL, 0));
    OK(modex_fence(job));
    CHECK(has_card(job, 0, "k", 0, 0));
}

static void threadless(modex_t *job, char **arguments)
{
    (void)arguments;
    OK(modex_fence_begin(job));
    CHECK(count_entries("/proc/self/task") == 1);
    OK(modex_wait(job, NULL));
}

static void end_main_thread(modex_t *job, char **arguments)
{
    (void)arguments;
    OK(modex_finalize(job));
    puts("finalized");
    pthread_exit(NULL);
}

/* The last rank runs a command while the others are in a fence. */
static void start_child(modex_t *job, char **arguments)
{
    pid_t child;
    if (modex_rank(job) == modex_size(job) - 1)
        CHECK(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0 &&
              waitpid(child, NULL, 0) == child);
    OK(modex_fence(job));
}

/* Rank 0 goes on to finalize. */
static void await_absent_note(modex_t *job, char **arguments)
{
    (void)arguments;
    if (modex_rank(job) > 0 || modex_size(job) == 1)
        CHECK(modex_note_read(job, "absent", true, &(modex_bytes_t){0}) == MODEX_NOT_FOUND);
}

/* The others poll, since a rank that waits is known to post nothing. */
static void outwait_note(modex_t *job, int waiter, const char *key, const char *gave_up)
{
    modex_bytes_t note;
    if (modex_local_rank(job) == waiter) {
        OK(modex_set_timeout(job, 0.02));
        CHECK(modex_note_read(job, key, true, &note) == MODEX_TIMED_OUT);
        CHECK(strstr(modex_error(), key));
        OK(modex_set_timeout(job, 0));
        OK(modex_note_post(job, gave_up, NULL, 0));
    } else {
        while (modex_note_read(job, gave_up, false, &note) == MODEX_NOT_FOUND)
            usleep(1000);
        OK(modex_note_post(job, key, "x", 1));
    }
    OK(modex_note_read(job, key, true, &note));
    CHECK(note.size == 1 && *(const char *)note.data == 'x');
    OK(modex_fence(job));
}

static void late_notes(modex_t *job, char **arguments)
{
    (void)arguments;
    outwait_note(job, 0, "for-leader", "leader-gave-up");
    outwait_note(job, 1, "for-other", "other-gave-up");
}

/* Two ranks wait for each other, and the later one has a limit. */
static void crossed_notes(modex_t *job, char **arguments)
{
    (void)arguments;
    modex_bytes_t note;
    if (modex_rank(job) == 1) {
        usleep(20000);
        OK(modex_set_timeout(job, 1000));
        CHECK(modex_note_read(job, "absent", true, &note) == MODEX_NOT_FOUND);
        OK(modex_note_post(job, "present", NULL, 0));
    }
    OK(modex_note_read(job, "present", true, &note));
}

static void nothing(modex_t *job, char **arguments)
{
    (void)job, (void)arguments;
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {{"leave-nothing", leave_nothing},
                                                {"many-fences", many_fences},
                                                {"private-memory", private_memory},
                                                {"cycles", nothing},
                                                {"forks", forks},
                                                {"manners", manners},
                                                {"readers", readers},
                                                {"refusals", refusals},
                                                {"threadless", threadless},
                                                {"end-main-thread", end_main_thread},
                                                {"start-child", start_child},
                                                {"await-absent-note", await_absent_note},
                                                {"late-notes", late_notes},
                                                {"crossed-notes", crossed_notes},
                                                {0}};
    for (int fd = 0; fd < (int)sizeof inheritable; fd++)
        inheritable[fd] = fcntl(fd, F_GETFD) == 0;
    if (argc == 3 && strcmp(argv[1], "cycles") == 0)
        cycles(number(argv[2]));
    return run_scenario(scenarios, argv);
}
