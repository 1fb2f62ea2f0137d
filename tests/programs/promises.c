/* Promises of modex.h that no ordinary use would miss: promises SCENARIO */
#include "scenario.h"

#include <dirent.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

static uint64_t blocked_signals(const char *thread)
{
    char line[320];
    uint64_t blocked = UINT64_MAX; /* it may have ended */
    snprintf(line, sizeof line, "/proc/self/task/%s/status", thread);
    FILE *status = fopen(line, "re");
    while (status && fgets(line, sizeof line, status))
        if (strncmp(line, "SigBlk:", strlen("SigBlk:")) == 0)
            blocked = strtoull(line + strlen("SigBlk:"), NULL, 16);
    if (status)
        fclose(status);
    return blocked;
}

static void threads_block_signals(modex_t *job, char **arguments)
{
    (void)arguments;
    const uint64_t unblockable = 1U << (SIGKILL - 1) | 1U << (SIGSTOP - 1);
    OK(modex_fence_begin(job));
    DIR *threads = opendir("/proc/self/task");
    CHECK(threads != NULL);
    for (const struct dirent *entry; (entry = readdir(threads));) {
        if (*entry->d_name == '.' || number(entry->d_name) == getpid())
            continue;
        uint64_t blocked = blocked_signals(entry->d_name);
        CHECK(((blocked | unblockable) & 0x7fffffff) == 0x7fffffff);
    }
    closedir(threads);
    OK(modex_wait(job, NULL));
}

/* Any system call of this thread but its exit kills the process. */
static void *get_under_filter(void *job)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_exit, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_TRAP)};
    modex_bytes_t first;
    modex_bytes_t again;
    CHECK(prctl(PR_SET_NO_NEW_PRIVS, 1L, 0L, 0L, 0L) == 0);
    CHECK(prctl(PR_SET_SECCOMP, (long)SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
    for (int rank = 0; rank < modex_size(job); rank++) {
        OK(modex_get(job, rank, "k", &first));
        OK(modex_get(job, rank, "k", &again));
        CHECK(first.data == again.data && modex_host_name(job, modex_host_of(job, rank)));
    }
    syscall(SYS_exit, 0);
    return NULL;
}

static void get_makes_no_system_call(modex_t *job, char **arguments)
{
    (void)arguments;
    pthread_t thread;
    OK(put_card(job, "k", modex_rank(job), 100));
    OK(modex_fence(job));
    CHECK(pthread_create(&thread, NULL, get_under_filter, job) == 0);
    pthread_join(thread, NULL);
}

static void *free_cards(void *cards)
{
    modex_cards_free(cards);
    return NULL;
}

static void halves(modex_t *job, char **arguments)
{
    (void)job, (void)arguments;
    modex_t *own;
    modex_cards_t *cards;
    modex_bytes_t note;
    pthread_t thread;
    OK(modex_init(&own));
    CHECK(modex_poll_fd(own) == -1 && modex_poll_fd(NULL) == -1);
    OK(modex_allgather_begin(own, "dropped", 8));
    int fd = modex_poll_fd(own);
    CHECK(modex_note_post(own, "k", "", 0) == MODEX_BAD_STATE);
    CHECK(modex_name_unpublish(own, "k") == MODEX_BAD_STATE);
    OK(modex_wait(own, NULL));
    CHECK(modex_note_read(own, "k", false, &note) == MODEX_NOT_FOUND);
    OK(modex_allgather_begin(own, NULL, 0));
    OK(modex_wait(own, &cards));
    CHECK(is_card(modex_card(cards, 0), 0, 0));
    CHECK(pthread_create(&thread, NULL, free_cards, cards) == 0 && pthread_join(thread, NULL) == 0);
    OK(modex_broadcast(own, 0, NULL, modex_rank(own) ? SIZE_MAX : 0, &cards));
    modex_cards_free(cards);
    OK(modex_fence_begin(own));
    CHECK(fd >= 0 && modex_poll_fd(own) == fd);
    OK(modex_finalize(own));
}

/* Keys of each length move the card behind them. */
static void bytes_are_aligned(modex_t *job, char **arguments)
{
    (void)arguments;
    for (size_t size = 0; size < 9; size++) {
        uint8_t *mine = make_card(1, size);
        char key[16];
        modex_bytes_t card;
        snprintf(key, sizeof key, "%0*d", (int)size + 1, modex_rank(job));
        OK(modex_note_post(job, key, "first", 5));
        OK(modex_note_post(job, key, size ? mine : NULL, size));
        OK(modex_note_read(job, key, false, &card));
        CHECK(is_card(card, 1, size));
        OK(modex_publish(job, key, size ? mine : NULL, size));
        OK(modex_fetch(job, modex_rank(job), key, false, &card));
        CHECK(is_card(card, 1, size));
        free(mine);
    }
}

/* Rank 0 comes late, and only rank 1 has a short limit. Prints "failed well". */
static void fail(modex_t *job, char **arguments)
{
    (void)arguments;
    modex_t *other;
    modex_cards_t *gathered;
    modex_cards_t *untouched = NULL;
    modex_bytes_t card;
    char error[2048];
    bool done = false;
    int me = modex_rank(job);
    OK(modex_init(&other));
    OK(put_card(job, "k", me, 5000));
    OK(modex_allgather(job, &me, sizeof me, &gathered));
    OK(modex_fence(job));
    OK(modex_get(job, 1, "k", &card));
    OK(modex_set_timeout(job, me == 1 ? 0.3 : 1000));
    if (me == 0)
        usleep(1500000);
    modex_status_t status = modex_allgather_begin(job, "", 1);
    while (status == MODEX_OK && !done && usleep(1000) == 0)
        status = modex_test(job, &done, &untouched);
    snprintf(error, sizeof error, "%s", modex_error());
    CHECK(status == MODEX_TIMED_OUT && !done && !untouched);
    CHECK(modex_put(other, "k", "", 0) == status && strcmp(error, modex_error()) == 0);
    CHECK(modex_get(job, 0, "k", &card) == status && is_card(card, 1, 5000));
    CHECK(modex_finalize(other) == status && modex_finalize(job) == status);
    CHECK(*(const int *)modex_card(gathered, 1).data == 1);
    modex_cards_free(gathered);
    puts("failed well");
    exit(EXIT_SUCCESS);
}

static int allgather_alone(void *unused, const void *mine, void *all, const size_t *sizes)
{
    (void)unused;
    if (sizes[0] > 0)
        memcpy(all, mine, sizes[0]);
    return 0;
}

/* Prints the backends of a second handle that asks for "none", and of one with an allgather. */
static void options(modex_t *job, char **arguments)
{
    (void)job, (void)arguments;
    modex_options_t *options;
    modex_t *second;
    OK(modex_options_create(&options));
    CHECK(modex_options_set_backend(options, "pmi3") == MODEX_INVALID);
    CHECK(modex_options_set_allgather(options, 1, 1, allgather_alone, NULL) == MODEX_INVALID);
    OK(modex_options_set_backend(options, "none"));
    OK(modex_init_with(&second, options));
    printf("%s ", modex_backend(second));
    OK(modex_finalize(second));
    OK(modex_options_set_allgather(options, 0, 1, allgather_alone, NULL));
    OK(modex_init_with(&second, options));
    modex_options_free(options);
    modex_options_free(NULL);
    OK(modex_fence_begin(second));
    CHECK(poll(&(struct pollfd){modex_poll_fd(second), POLLIN, 0}, 1, 0) == 1);
    printf("%s %d\n", modex_backend(second), modex_size(second));
    OK(modex_finalize(second));
}

static void describe(modex_t *job, char **arguments)
{
    (void)arguments;
    CHECK(modex_size(NULL) == -1 && modex_local_rank(NULL) == -1 && modex_local_size(NULL) == -1);
    CHECK(modex_host_count(NULL) == -1 && modex_appnum(NULL) == -1 && !modex_local_ranks(NULL));
    CHECK(!modex_job_id(NULL) && !modex_transport(NULL) && !modex_host_name(job, -1));
    CHECK(modex_local_rank_of(job, modex_size(job)) == -1 && modex_job_rank(job, -1) == -1);
    CHECK(modex_local_rank_of(job, modex_rank(job)) == modex_local_rank(job));
    modex_leave(NULL, NULL);
    modex_cards_free(NULL);
    printf("%s %s %d.%d.%d\n", modex_job_id(job), modex_version(), MODEX_VERSION_MAJOR,
           MODEX_VERSION_MINOR, MODEX_VERSION_PATCH);
}

/* exit-open STATUS MS: rank 0 exits with its handle open, and the others do so MS later. */
static void exit_open(modex_t *job, char **arguments)
{
    if (modex_rank(job) == 0)
        exit((int)number(arguments[0]));
    usleep((useconds_t)number(arguments[1]) * 1000);
    puts("late");
    exit(EXIT_SUCCESS);
}

/* Prints the backend that a first init gets which asks for `name`. */
static int ask_for_backend(const char *name)
{
    modex_options_t *options;
    modex_t *job;
    OK(modex_options_create(&options));
    OK(modex_options_set_backend(options, name));
    OK(modex_options_set_sole_client(options, getenv("SOLE") != NULL));
    OK(modex_init_with(&job, options));
    modex_options_free(options);
    puts(modex_backend(job));
    return (int)modex_finalize(job);
}

int main(int argc, char **argv)
{
    static const struct scenario scenarios[] = {{"threads", threads_block_signals},
                                                {"get", get_makes_no_system_call},
                                                {"halves", halves},
                                                {"aligned", bytes_are_aligned},
                                                {"fail", fail},
                                                {"options", options},
                                                {"describe", describe},
                                                {"exit-open", exit_open},
                                                {0}};
    if (argc == 3 && strcmp(argv[1], "backend") == 0)
        return ask_for_backend(argv[2]);
    return run_scenario(scenarios, argv);
}
