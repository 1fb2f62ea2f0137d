/* What a job costs its hosts, and what they see of it: links SCENARIO [ARGUMENT...] */
#include "scenario.h"

#include <unistd.h>

static void gather(modex_t *job, long seed, size_t size)
{
    modex_cards_t *cards;
    uint8_t *mine = make_card(seed + modex_rank(job), size);
    OK(modex_allgather(job, mine, size, &cards));
    for (int rank = 0; rank < modex_size(job); rank++)
        CHECK(is_card(modex_card(cards, rank), seed + rank, size));
    modex_cards_free(cards);
    free(mine);
}

static void transport(modex_t *job, char **arguments)
{
    (void)arguments;
    gather(job, 0, 2000);
    if (modex_rank(job) == 0)
        printf("%s %d\n", modex_transport(job), modex_host_count(job));
}

/* Each argument is a command for every host's first rank, or "COUNT:SIZE" for allgathers. */
static void steps(modex_t *job, char **arguments)
{
    for (; *arguments; arguments++) {
        char *colon;
        long count = strtol(*arguments, &colon, 10);
        for (long round = 0; round < count; round++)
            gather(job, round, (size_t)number(colon + 1));
        if (count == 0 && modex_local_rank(job) == 0)
            CHECK(system(*arguments) == 0); /* NOLINT(cert-env33-c): the test's own words */
        OK(modex_fence(job));
    }
}

static void alltoall(modex_t *job, char **arguments)
{
    size_t size = (size_t)number(arguments[0]);
    size_t count = (size_t)modex_size(job);
    uint8_t *bytes = make_card(modex_rank(job), size * count);
    modex_bytes_t *pieces = calloc(count, sizeof *pieces);
    modex_cards_t *cards;
    CHECK(pieces != NULL);
    for (size_t to = 0; to < count; to++)
        pieces[to] = (modex_bytes_t){bytes + to * size, size};
    OK(modex_alltoall(job, pieces, &cards));
    for (int from = 0; from < modex_size(job); from++) {
        uint8_t *theirs = make_card(from, size * count);
        modex_bytes_t piece = modex_card(cards, from);
        CHECK(piece.size == size &&
              memcmp(piece.data, theirs + (size_t)modex_rank(job) * size, size) == 0);
        free(theirs);
    }
    modex_cards_free(cards);
    free(pieces);
    free(bytes);
}

static void empty_alltoalls(modex_t *job, char **arguments)
{
    modex_bytes_t *pieces = calloc((size_t)modex_size(job), sizeof *pieces);
    for (long count = number(arguments[0]); count > 0; count--) {
        modex_cards_t *cards;
        OK(modex_alltoall(job, pieces, &cards));
        CHECK(modex_card(cards, 0).size == 0);
        modex_cards_free(cards);
    }
    free(pieces);
}

/* The last rank goes to its finalize, and the others wait for it in a subset. */
static void finalizing_member(modex_t *job, char **arguments)
{
    (void)arguments;
    int ranks[] = {modex_rank(job), modex_size(job) - 1};
    modex_t *subset;
    if (ranks[0] == ranks[1]) {
        CHECK(modex_finalize(job) == MODEX_PEER_LOST);
        exit(EXIT_SUCCESS);
    }
    OK(modex_subset(job, ranks, 2, NULL, &subset));
    CHECK(modex_fence(subset) == MODEX_PEER_LOST);
    puts(modex_error());
    exit(EXIT_SUCCESS);
}

static long peak_kib(void)
{
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "re");
    CHECK(status != NULL);
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "VmHWM:", strlen("VmHWM:")) == 0)
            kib = number(line + strlen("VmHWM:"));
    fclose(status);
    return kib;
}

/* Every rank prints by how many KiB the broadcast raised its peak. */
static void broadcast(modex_t *job, char **arguments)
{
    size_t size = (size_t)number(arguments[0]);
    uint8_t *card = make_card(0, size);
    modex_cards_t *cards;
    long before = peak_kib();
    OK(modex_broadcast(job, 0, card, size, &cards));
    CHECK(modex_card(cards, 0).size == size && memcmp(modex_card(cards, 0).data, card, size) == 0);
    OK(modex_fence(job));
    printf("%ld\n", peak_kib() - before);
    modex_cards_free(cards);
    free(card);
}

/* The last rank exits with its handle open; its neighbour then uses a name, and says how it went.
 */
static void name_after_exit(modex_t *job, char **arguments)
{
    (void)arguments;
    OK(modex_fence(job));
    if (modex_rank(job) == modex_size(job) - 1)
        exit(EXIT_SUCCESS);
    if (modex_rank(job) == modex_size(job) - 2) {
        usleep(500000);
        puts(modex_status_name(modex_name_publish(job, "service", "port")));
    }
    exit(EXIT_SUCCESS);
}

static void leave(modex_t *job, char **arguments)
{
    OK(modex_fence(job));
    if (modex_rank(job) != modex_size(job) - 1) {
        CHECK(modex_fence(job) == MODEX_PEER_LOST);
        puts(modex_error());
        exit(EXIT_FAILURE);
    }
    modex_leave(job, arguments[0]);
    sleep(1);
    exit(EXIT_FAILURE);
}

int main(int argc, char **argv)
{
    (void)argc;
    static const struct scenario scenarios[] = {{"transport", transport},
                                                {"steps", steps},
                                                {"alltoall", alltoall},
                                                {"empty-alltoalls", empty_alltoalls},
                                                {"finalizing-member", finalizing_member},
                                                {"broadcast", broadcast},
                                                {"name-after-exit", name_after_exit},
                                                {"leave", leave},
                                                {0}};
    return run_scenario(scenarios, argv);
}
