/* Subsets, cards on demand, names and interrupts: subsets SCENARIO [ARGUMENT...] */
#include "scenario.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

enum { MOST_RANKS = 256 };

static void check_allgather(modex_t *group, long seed, size_t size)
{
    modex_cards_t *cards;
    uint8_t *mine = make_card(seed + modex_job_rank(group, modex_rank(group)), size);
    OK(modex_allgather(group, mine, size, &cards));
    for (int rank = 0; rank < modex_size(group); rank++)
        CHECK(is_card(modex_card(cards, rank), seed + modex_job_rank(group, rank), size));
    CHECK(!modex_card(cards, modex_size(group)).data);
    modex_cards_free(cards);
    free(mine);
}

static void check_alltoall(modex_t *group)
{
    int sent[MOST_RANKS];
    modex_bytes_t pieces[MOST_RANKS];
    modex_cards_t *cards;
    for (int to = 0; to < modex_size(group); to++) {
        sent[to] = modex_rank(group) * MOST_RANKS + to;
        pieces[to] = (modex_bytes_t){&sent[to], sizeof *sent};
    }
    OK(modex_alltoall(group, pieces, &cards));
    for (int from = 0; from < modex_size(group); from++)
        CHECK(*(const int *)modex_card(cards, from).data == from * MOST_RANKS + modex_rank(group));
    modex_cards_free(cards);
}

static void check_every_round(modex_t *group)
{
    int me = modex_rank(group);
    int last = modex_size(group) - 1;
    modex_cards_t *cards;
    check_allgather(group, 0, 3000);
    check_alltoall(group);
    OK(modex_broadcast(group, last, &me, sizeof me, &cards));
    CHECK(*(const int *)modex_card(cards, last).data == last);
    modex_cards_free(cards);
    OK(put_card(group, "key", me, 1500));
    OK(modex_fence_begin(group));
    OK(modex_wait(group, NULL));
    for (int rank = 0; rank <= last; rank++)
        CHECK(has_card(group, rank, "key", rank, 1500));
}

static void check_places(const modex_t *job, const modex_t *group)
{
    for (int rank = 0; rank < modex_size(group); rank++) {
        int before = 0;
        for (int other = 0; other < rank; other++)
            before += modex_host_of(group, other) == modex_host_of(group, rank);
        int host = modex_host_of(job, modex_job_rank(group, rank));
        CHECK(modex_local_rank_of(group, rank) == before);
        CHECK(strcmp(modex_host_name(group, modex_host_of(group, rank)),
                     modex_host_name(job, host)) == 0);
    }
    CHECK(modex_local_rank_of(group, modex_rank(group)) == modex_local_rank(group));
    CHECK(modex_local_rank_of(group, -1) == -1 && modex_job_rank(group, modex_size(group)) == -1);
}

/* The even ranks and the odd ones, each from the highest down, and half of those again. */
static void halves(modex_t *job, char **arguments)
{
    (void)arguments;
    int ranks[MOST_RANKS];
    int count = 0;
    modex_t *half;
    modex_t *quarter;
    modex_bytes_t card;
    for (int rank = modex_size(job) - 1; rank >= 0; rank--)
        if (rank % 2 == modex_rank(job) % 2)
            ranks[count++] = rank;
    OK(modex_subset(job, ranks, count, NULL, &half));
    CHECK(modex_size(half) == count && ranks[modex_rank(half)] == modex_rank(job));
    check_places(job, job);
    check_places(job, half);
    check_every_round(half);
    CHECK(modex_get(job, 0, "key", &card) == MODEX_NOT_FOUND);

    count = 0;
    for (int rank = modex_rank(half) % 2; rank < modex_size(half); rank += 2)
        ranks[count++] = rank;
    OK(modex_subset(half, ranks, count, "inner", &quarter));
    CHECK(modex_job_rank(quarter, modex_rank(quarter)) == modex_rank(job));
    check_every_round(quarter);
    OK(modex_finalize(half));
    CHECK(modex_finalize(job) == MODEX_BAD_STATE);
    OK(modex_finalize(quarter));
}

static void refusals(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    modex_t *alone;
    modex_t *other = NULL;
    CHECK(modex_subset(job, (int[]){me, me}, 2, NULL, &other) == MODEX_INVALID);
    CHECK(modex_subset(job, (int[]){me, modex_size(job)}, 2, NULL, &other) == MODEX_INVALID);
    CHECK(modex_subset(job, (int[]){me, -1}, 2, NULL, &other) == MODEX_INVALID);
    CHECK(modex_subset(job, (int[]){!me}, 1, NULL, &other) == MODEX_INVALID);
    CHECK(modex_subset(job, &me, 0, NULL, &other) == MODEX_INVALID);
    CHECK(modex_subset(job, NULL, 1, NULL, &other) == MODEX_INVALID);
    OK(modex_subset(job, &me, 1, NULL, &alone));
    CHECK(modex_subset(job, &me, 1, NULL, &other) == MODEX_EXISTS && !other);
    OK(modex_subset(job, &me, 1, "second", &other));
    check_every_round(alone);
    OK(modex_finalize(alone));
    OK(modex_finalize(other));
}

/* The first rank and the last make, use and end a subset many times; the others are in finalize. */
static void ends(modex_t *job, char **arguments)
{
    int ranks[] = {0, modex_size(job) - 1};
    for (long turn = 0; turn < number(arguments[0]); turn++) {
        modex_t *pair;
        if (modex_rank(job) != ranks[0] && modex_rank(job) != ranks[1])
            return;
        OK(modex_subset(job, ranks, 2, NULL, &pair));
        check_allgather(pair, turn, (size_t)number(arguments[1]));
        OK(modex_finalize(pair));
    }
}

static void *keep_exchanging(void *group)
{
    for (long round = 0; round < 100; round++)
        check_allgather(group, round, (size_t)(round % 3) * 900);
    return NULL;
}

/* Every three neighbours are a subset, so each rank has four rounds open at once. */
static void overlapping(modex_t *job, char **arguments)
{
    (void)arguments;
    int size = modex_size(job);
    modex_t *triples[3];
    pthread_t threads[3];
    for (int i = 0; i < 3; i++) {
        int first = (modex_rank(job) + size - i) % size;
        int ranks[] = {first, (first + 1) % size, (first + 2) % size};
        OK(modex_subset(job, ranks, 3, NULL, &triples[i]));
        CHECK(pthread_create(&threads[i], NULL, keep_exchanging, triples[i]) == 0);
    }
    keep_exchanging(job);
    for (int i = 0; i < 3; i++)
        CHECK(pthread_join(threads[i], NULL) == 0);
    /* Ranks end theirs in one order, by first rank, as they would free communicators. */
    for (int first = 0; first < size; first++)
        for (int i = 0; i < 3; i++)
            if ((modex_rank(job) + size - i) % size == first)
                OK(modex_finalize(triples[i]));
}

static void publish_card(modex_t *job, const char *key, size_t size)
{
    uint8_t *mine = make_card(modex_rank(job), size);
    OK(modex_publish(job, key, mine, size));
    free(mine);
}

static void on_demand(modex_t *job, char **arguments)
{
    (void)arguments;
    int next = (modex_rank(job) + 1) % modex_size(job);
    modex_bytes_t first;
    modex_bytes_t card;
    CHECK(modex_fetch(job, next, "address", false, &card) == MODEX_NOT_FOUND);
    CHECK(modex_fetch(job, modex_size(job), "address", false, &card) == MODEX_INVALID);
    OK(modex_fence(job));
    usleep(modex_rank(job) % 2 ? 100000 : 0);
    publish_card(job, "address", 70000);
    publish_card(job, "empty", 0);
    CHECK(modex_publish(job, "address", "", 1) == MODEX_EXISTS);
    OK(modex_fetch(job, next, "address", true, &first));
    for (int rank = 0; rank < modex_size(job); rank++) {
        OK(modex_fetch(job, rank, "address", true, &card));
        CHECK(is_card(card, rank, 70000));
        OK(modex_fetch(job, rank, "empty", true, &card));
        CHECK(is_card(card, rank, 0));
    }
    CHECK(is_card(first, next, 70000));
    CHECK(modex_get(job, next, "address", &card) == MODEX_NOT_FOUND);
    OK(modex_fence(job));
    if (modex_rank(job) == 0 && next != 0) { /* the others are in finalize, or soon */
        CHECK(modex_fetch(job, modex_size(job) - 1, "never", true, &card) == MODEX_NOT_FOUND);
        OK(modex_fetch(job, modex_size(job) - 1, "empty", true, &card));
    }
}

static void late_card(modex_t *job, char **arguments)
{
    (void)arguments;
    int last = modex_size(job) - 1;
    modex_bytes_t card;
    if (modex_rank(job) == 0) {
        OK(modex_set_timeout(job, 0.2));
        CHECK(modex_fetch(job, last, "late", true, &card) == MODEX_TIMED_OUT);
        puts(modex_error());
        CHECK(modex_name_lookup_bytes(job, "late", true, &card) == MODEX_TIMED_OUT);
        OK(modex_set_timeout(job, 0));
        OK(modex_name_publish(job, "go", "on"));
        OK(modex_fetch(job, last, "late", true, &card));
        CHECK(is_card(card, last, 9));
    } else if (modex_rank(job) == last) {
        OK(modex_name_lookup_bytes(job, "go", true, &card));
        publish_card(job, "late", 9);
    }
}

/* Every rank fetches the last rank's large card. */
static void popular(modex_t *job, char **arguments)
{
    size_t size = (size_t)number(arguments[0]);
    int last = modex_size(job) - 1;
    modex_bytes_t card;
    if (modex_rank(job) == last)
        publish_card(job, "large", size);
    OK(modex_fetch(job, last, "large", true, &card));
    CHECK(is_card(card, last, size));
}

static void name_bytes(modex_t *job, char **arguments)
{
    (void)arguments;
    uint8_t *value = make_card(7, 100000);
    modex_bytes_t found;
    const char *text;
    if (modex_rank(job) == modex_size(job) - 1) {
        usleep(100000);
        OK(modex_name_publish_bytes(job, "a name; with=anything\n", value, 100000));
    }
    OK(modex_name_lookup_bytes(job, "a name; with=anything\n", true, &found));
    CHECK(is_card(found, 7, 100000));
    CHECK(modex_name_lookup(job, "a name; with=anything\n", &text) != MODEX_OK);
    CHECK(strstr(modex_error(), "modex_name_lookup_bytes") != NULL);
    CHECK(modex_name_publish(job, "a name; with=anything\n", "") == MODEX_EXISTS);
    free(value);
}

/* Rank 0 prints why it can have neither a subset nor a card from the last rank's host. */
static void without_links(modex_t *job, char **arguments)
{
    (void)arguments;
    int last = modex_size(job) - 1;
    modex_t *group;
    modex_bytes_t card;
    if (modex_rank(job) == 0) {
        CHECK(modex_subset(job, (int[]){0, last}, 2, NULL, &group) == MODEX_UNSUPPORTED);
        puts(modex_error());
        CHECK(modex_fetch(job, last, "key", true, &card) == MODEX_UNSUPPORTED);
        puts(modex_error());
    }
    OK(modex_subset(job, modex_local_ranks(job), modex_local_size(job), NULL, &group));
    check_every_round(group);
    publish_card(group, "near", 50);
    OK(modex_fetch(group, 0, "near", true, &card));
    CHECK(is_card(card, 0, 50));
    OK(modex_finalize(group));
}

/* The last rank exits while rank 0 waits for it in a subset. */
static void deserter(modex_t *job, char **arguments)
{
    (void)arguments;
    int ranks[] = {0, modex_size(job) - 1};
    modex_t *pair;
    if (modex_rank(job) == ranks[1])
        exit(EXIT_SUCCESS);
    if (modex_rank(job) != 0)
        return;
    OK(modex_subset(job, ranks, 2, NULL, &pair));
    OK(modex_fence(pair));
}

/* The first rank and the last disagree in a subset. Every rank copes with the error. */
static void disagreement(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    int ranks[] = {0, modex_size(job) - 1};
    modex_t *group = job;
    modex_cards_t *cards;
    OK(modex_fence(job));
    if (me == ranks[0] || me == ranks[1])
        OK(modex_subset(job, ranks, 2, NULL, &group));
    CHECK((me == 0 ? modex_allgather(group, "", 1, &cards) : modex_fence(group)) == MODEX_MISMATCH);
    CHECK(group == job || modex_finalize(group) == MODEX_MISMATCH);
    CHECK(modex_finalize(job) == MODEX_MISMATCH);
    puts("coped");
    exit(EXIT_SUCCESS);
}

static void names_beside_a_round(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    char name[32];
    const char *value;
    modex_t *alone;
    snprintf(name, sizeof name, "of %d", me);
    OK(modex_subset(job, &me, 1, NULL, &alone));
    OK(modex_fence_begin(job));
    OK(modex_name_publish(alone, name, "seen"));
    OK(modex_wait(job, NULL));
    OK(modex_finalize(alone));
    OK(modex_name_lookup(job, name, &value));
    CHECK(strcmp(value, "seen") == 0);
}

/* The hub holds a connection for each, maybe in a rank's own process. */
static void many(modex_t *job, char **arguments)
{
    modex_t *groups[MOST_RANKS];
    long count = number(arguments[0]);
    for (long i = 0; i < count; i++) {
        char name[32];
        snprintf(name, sizeof name, "%ld", i);
        OK(modex_subset(job, modex_local_ranks(job), modex_local_size(job), name, &groups[i]));
        check_allgather(groups[i], i, 10);
    }
    for (long i = 0; i < count; i++)
        OK(modex_finalize(groups[i]));
}

/* Every other rank waits for the last one's card. */
static void slow_publisher(modex_t *job, char **arguments)
{
    (void)arguments;
    int last = modex_size(job) - 1;
    modex_bytes_t card;
    OK(modex_fence(job));
    if (modex_rank(job) == last) {
        usleep(1500000);
        publish_card(job, "slow", 9);
    }
    OK(modex_fetch(job, last, "slow", true, &card));
}

static bool count_down(void *calls)
{
    return --*(int *)calls == 0;
}

static void interrupts(modex_t *job, char **arguments)
{
    (void)arguments;
    int calls = -1;
    modex_options_t *options;
    modex_t *other;
    modex_bytes_t value;
    OK(modex_options_create(&options));
    OK(modex_options_set_interrupt(options, count_down, &calls));
    OK(modex_init_with(&other, options));
    modex_options_free(options);
    if (modex_rank(job) == 0) {
        calls = 2;
        CHECK(modex_note_read(other, "never", true, &value) == MODEX_INTERRUPTED && calls == 0);
        OK(modex_fence_begin(other));
        calls = 2;
        CHECK(modex_wait(other, NULL) == MODEX_INTERRUPTED && calls == 0);
        OK(modex_wait(other, NULL));
    } else {
        usleep(1500000);
        OK(modex_fence(other));
    }
    OK(modex_finalize(other));
}

/* Ranks begin them in opposite orders, so a begin that waited would deadlock. */
static void opposite_orders(modex_t *job, char **arguments)
{
    int count = (int)number(arguments[0]);
    int rank = modex_rank(job);
    modex_t **subsets = calloc((size_t)count, sizeof(void *));
    CHECK(subsets != NULL);
    for (int i = 0; i < count; i++) {
        char name[16];
        snprintf(name, sizeof name, "%d", i);
        OK(modex_subset(job, (int[]){0, 1}, 2, name, &subsets[i]));
    }
    for (int step = 0; step < count; step++) {
        int i = rank ? count - 1 - step : step;
        OK(modex_allgather_begin(subsets[i], &i, sizeof i));
    }
    for (int i = 0; i < count; i++) {
        modex_cards_t *cards;
        struct pollfd end = {modex_poll_fd(subsets[i]), POLLIN, 0};
        bool done = false;
        CHECK(poll(&end, 1, -1) == 1);
        OK(modex_test(subsets[i], &done, &cards));
        CHECK(done && *(const int *)modex_card(cards, 1 - rank).data == i && poll(&end, 1, 0) == 0);
        modex_cards_free(cards);
        OK(modex_finalize(subsets[i]));
    }
    free(subsets);
}

/* Under modex run, whose process is the parent and runs the hub. */
static void begin_beside_a_stopped_hub(modex_t *job, char **arguments)
{
    size_t size = (size_t)number(arguments[0]);
    uint8_t *card = make_card(modex_rank(job), size);
    modex_cards_t *cards;
    if (modex_rank(job) == 0)
        CHECK(kill(getppid(), SIGSTOP) == 0);
    OK(modex_allgather_begin(job, card, size));
    if (modex_rank(job) == 0)
        CHECK(kill(getppid(), SIGCONT) == 0);
    free(card);
    OK(modex_wait(job, &cards));
    for (int rank = 0; rank < modex_size(job); rank++)
        CHECK(is_card(modex_card(cards, rank), rank, size));
    modex_cards_free(cards);
}

static void finalize_after_leave(modex_t *job, char **arguments)
{
    (void)arguments;
    modex_t *subset;
    OK(modex_subset(job, (int[]){modex_rank(job)}, 1, NULL, &subset));
    modex_leave(subset, NULL);
    CHECK(modex_fence(job) == MODEX_BAD_STATE);
    puts(modex_status_name(modex_finalize(job)));
    exit(EXIT_SUCCESS);
}

int main(int argc, char **argv)
{
    (void)argc;
    static const struct scenario scenarios[] = {{"halves", halves},
                                                {"refusals", refusals},
                                                {"ends", ends},
                                                {"overlapping", overlapping},
                                                {"on-demand", on_demand},
                                                {"late-card", late_card},
                                                {"popular", popular},
                                                {"name-bytes", name_bytes},
                                                {"without-links", without_links},
                                                {"deserter", deserter},
                                                {"interrupts", interrupts},
                                                {"disagreement", disagreement},
                                                {"names-beside-a-round", names_beside_a_round},
                                                {"many", many},
                                                {"opposite-orders", opposite_orders},
                                                {"stopped-hub", begin_beside_a_stopped_hub},
                                                {"finalize-after-leave", finalize_after_leave},
                                                {"slow-publisher", slow_publisher},
                                                {0}};
    return run_scenario(scenarios, argv);
}
