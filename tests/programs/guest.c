/* What the library must not do to its process and its job: guest SCENARIO [ARGUMENT...] */
#include "scenario.h"

#include <signal.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

static void say(const char *line)
{
    puts(line);
    fflush(stdout);
}

/* leave _exit|exec PARITY [release]: the ranks of that parity leave so, and the others work on. */
static void leave(modex_t *job, char **arguments)
{
    bool leaves = modex_rank(job) % 2 == number(arguments[1]);
    CHECK(modex_release_launcher() == MODEX_BAD_STATE);
    OK(modex_finalize(job));
    if (leaves && arguments[2]) {
        OK(modex_release_launcher());
        OK(modex_release_launcher());
        CHECK(modex_init(&job) == MODEX_BAD_STATE && strstr(modex_error(), "release_launcher"));
    }
    if (leaves && strcmp(arguments[0], "exec") == 0)
        execlp("true", "true", (char *)NULL);
    if (leaves)
        _exit(EXIT_SUCCESS);
    usleep(1200000);
    say("done");
    exit(EXIT_SUCCESS);
}

static void complain(void)
{
    say("an exit handler ran");
}

/* abort-late RANK again|finalized: while the others compute. */
static void abort_late(modex_t *job, char **arguments)
{
    int rank = modex_rank(job);
    bool again = strcmp(arguments[1], "again") == 0;
    OK(modex_finalize(job));
    if (again)
        OK(modex_init(&job));
    if (rank == number(arguments[0])) {
        atexit(complain);
        printf("unflushed\n");
        modex_abort(again ? job : NULL, 7, "late");
    }
    pause();
}

/* The first and the last rank run a command while the others are in a fence. */
static void survive_child(modex_t *job, char **arguments)
{
    pid_t child;
    if (modex_rank(job) == 0 || modex_rank(job) == modex_size(job) - 1)
        CHECK(posix_spawn(&child, arguments[0], NULL, NULL, arguments, environ) == 0 &&
              waitpid(child, NULL, 0) == child);
    OK(modex_fence(job));
    OK(modex_fence(job));
}

/* Rank 0 is late by less than the limit, in a wait that a test stops for longer. */
static void be_suspended(modex_t *job, char **arguments)
{
    OK(modex_fence(job));
    OK(modex_set_timeout(job, (double)number(arguments[0])));
    if (modex_rank(job) == 0) {
        usleep(100000);
        say("waiting");
        for (int nap = 0; nap < 8; nap++)
            usleep(100000);
    }
    OK(modex_fence(job));
}

static long count_mappings(void)
{
    long count = 0;
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps != NULL);
    for (int letter; (letter = getc(maps)) != EOF;)
        count += letter == '\n';
    fclose(maps);
    return count;
}

/* Every table must stay, and there are more of them than a process should map. */
static void hoard(modex_t *job, char **arguments)
{
    long rounds = number(arguments[0]);
    int next = (modex_rank(job) + 1) % modex_size(job);
    struct kept {
        modex_bytes_t card;
        modex_cards_t *cards;
    } *kept = calloc((size_t)rounds, sizeof *kept);
    CHECK(kept != NULL);
    for (long round = 0; round < rounds; round++) {
        OK(put_card(job, "k", round + modex_rank(job), 4096));
        OK(modex_fence(job));
        OK(modex_get(job, next, "k", &kept[round].card));
        OK(modex_allgather(job, &round, sizeof round, &kept[round].cards));
    }
    CHECK(count_mappings() < 6000);
    for (long round = 0; round < rounds; round++) {
        CHECK(is_card(kept[round].card, round + next, 4096));
        CHECK(*(const long *)modex_card(kept[round].cards, next).data == round);
        modex_cards_free(kept[round].cards);
    }
    free(kept);
}

static long resident_kib(pid_t process)
{
    char line[128];
    long kib = -1;
    snprintf(line, sizeof line, "/proc/%d/status", (int)process);
    FILE *status = fopen(line, "re");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            kib = number(line + strlen("RssAnon:"));
    fclose(status);
    return kib;
}

/* 400 notes of 256 KiB. The hub is in this process or in its parent. */
static void post_and_forget(modex_t *job, char **arguments)
{
    (void)job, (void)arguments;
    static const char note[256 << 10];
    long before = resident_kib(getpid()) + resident_kib(getppid());
    for (int i = 0; i < 400; i++) {
        modex_t *other;
        OK(modex_init(&other));
        OK(modex_note_post(other, "note", note, sizeof note));
        OK(modex_finalize(other));
    }
    CHECK(resident_kib(getpid()) + resident_kib(getppid()) < before + 10000);
}

static void print_file_limit(modex_t *job, char **arguments)
{
    (void)arguments;
    struct rlimit limit;
    OK(modex_fence(job));
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    printf("limit %ju\n", (uintmax_t)limit.rlim_cur);
}

int main(int argc, char **argv)
{
    (void)argc;
    static const struct scenario scenarios[] = {{"leave", leave},
                                                {"abort-late", abort_late},
                                                {"survive-child", survive_child},
                                                {"be-suspended", be_suspended},
                                                {"hoard", hoard},
                                                {"post-and-forget", post_and_forget},
                                                {"file-limit", print_file_limit},
                                                {0}};
    return run_scenario(scenarios, argv);
}
