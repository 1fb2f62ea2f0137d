/* The whole API, on any number of ranks and hosts: api SCENARIO [ARGUMENT...] */
#include "scenario.h"

#include <poll.h>
#include <unistd.h>

/* Each size through a fence and an allgather. */
static void sizes(modex_t *job, char **arguments)
{
    for (; *arguments; arguments++) {
        size_t size = (size_t)number(*arguments);
        uint8_t *mine = make_card(modex_rank(job), size);
        modex_cards_t *cards;
        OK(modex_put(job, *arguments, mine, size));
        OK(modex_fence(job));
        OK(modex_allgather(job, mine, size, &cards));
        for (int rank = 0; rank < modex_size(job); rank++) {
            CHECK(has_card(job, rank, *arguments, rank, size));
            CHECK(is_card(modex_card(cards, rank), rank, size));
        }
        modex_cards_free(cards);
        free(mine);
    }
}

static size_t uneven_size(int rank)
{
    return (size_t[]){0, 36, 590, 3072}[rank % 4];
}

static void uneven(modex_t *job, char **arguments)
{
    (void)arguments;
    uint8_t *mine = make_card(modex_rank(job), uneven_size(modex_rank(job)));
    modex_cards_t *cards;
    OK(modex_allgather(job, mine, uneven_size(modex_rank(job)), &cards));
    for (int rank = 0; rank < modex_size(job); rank++)
        CHECK(is_card(modex_card(cards, rank), rank, uneven_size(rank)));
    CHECK(!modex_card(cards, -1).data && !modex_card(cards, modex_size(job)).data);
    modex_cards_free(cards);
    free(mine);
}

static void every_byte(modex_t *job, char **arguments)
{
    (void)arguments;
    uint8_t bytes[256];
    char key[MODEX_KEY_MAX + 1] = "";
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)i;
    for (size_t i = 0; i < MODEX_KEY_MAX; i++)
        key[i] = (char)(1 + i % 255);
    OK(modex_put(job, key, bytes, sizeof bytes));
    OK(modex_fence(job));
    for (int rank = 0; rank < modex_size(job); rank++) {
        modex_bytes_t card;
        OK(modex_get(job, rank, key, &card));
        CHECK(card.size == sizeof bytes && memcmp(card.data, bytes, sizeof bytes) == 0);
    }
}

static void last_put_wins(modex_t *job, char **arguments)
{
    long rounds = arguments[0] ? number(arguments[0]) : 12;
    int next = (modex_rank(job) + 1) % modex_size(job);
    modex_bytes_t first = {0};
    OK(put_card(job, "once", modex_rank(job), 9));
    for (long round = 0; round < rounds; round++) {
        size_t size = round % 2 ? 10 : 5000;
        OK(put_card(job, "k", -1, 77));
        OK(put_card(job, "k", round + modex_rank(job), size));
        OK(modex_fence(job));
        CHECK(has_card(job, next, "k", round + next, size));
        if (round == 0)
            OK(modex_get(job, next, "k", &first));
        OK(modex_fence(job));
    }
    CHECK(is_card(first, next, 5000) && has_card(job, next, "once", next, 9));
    CHECK(modex_get(job, next, "never", &first) == MODEX_NOT_FOUND);
    CHECK(strstr(modex_error(), "\"never\"") != NULL);
}

static void host_only(modex_t *job, char **arguments)
{
    (void)arguments;
    static const char secret[] = "for-this-host-only";
    OK(modex_put_local(job, "shm", secret, sizeof secret));
    OK(modex_fence(job));
    for (int rank = 0; rank < modex_size(job); rank++) {
        modex_bytes_t card = {0};
        modex_status_t status = modex_get(job, rank, "shm", &card);
        if (modex_host_of(job, rank) == modex_host_of(job, modex_rank(job)))
            CHECK(status == MODEX_OK && strcmp(card.data, secret) == 0);
        else
            CHECK(status == MODEX_NOT_HERE && !card.data && strstr(modex_error(), "own host"));
    }
}

static void broadcast(modex_t *job, char **arguments)
{
    (void)arguments;
    uint8_t *mine = make_card(modex_rank(job), 2500);
    for (int root = 0; root < modex_size(job); root += 1 + modex_size(job) / 3) {
        modex_cards_t *cards;
        OK(modex_broadcast(job, root, mine, 2500, &cards));
        for (int rank = 0; rank < modex_size(job); rank++)
            CHECK(is_card(modex_card(cards, rank), rank, rank == root ? 2500 : 0));
        modex_cards_free(cards);
    }
    free(mine);
}

static size_t piece_size(int from, int to)
{
    return (size_t)(from * 7 + to * 3) % 5 * 301;
}

static void alltoall(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    int size = modex_size(job);
    uint8_t **owned = calloc((size_t)size, sizeof *owned);
    modex_bytes_t *pieces = calloc((size_t)size, sizeof *pieces);
    modex_cards_t *cards;
    CHECK(owned && pieces);
    for (int to = 0; to < size; to++) {
        owned[to] = make_card((long)me * size + to, piece_size(me, to));
        pieces[to] = (modex_bytes_t){owned[to], piece_size(me, to)};
    }
    OK(modex_alltoall(job, pieces, &cards));
    for (int from = 0; from < size; from++) {
        CHECK(is_card(modex_card(cards, from), (long)from * size + me, piece_size(from, me)));
        free(owned[from]);
    }
    modex_cards_free(cards);
    free(owned);
    free(pieces);
}

static bool polls_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

static void halves(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    int next = (me + 1) % modex_size(job);
    modex_cards_t *cards;
    modex_bytes_t card;
    bool done = false;
    CHECK(modex_wait(job, NULL) == MODEX_BAD_STATE);
    OK(put_card(job, "early", me, 2000));
    OK(modex_fence_begin(job));
    OK(put_card(job, "late", me, 3));
    CHECK(modex_fence(job) == MODEX_BAD_STATE && modex_fence_begin(job) == MODEX_BAD_STATE);
    CHECK(polls_readable(modex_poll_fd(job), 50000)); /* with no call of ours in between */
    CHECK(modex_get(job, next, "early", &card) == MODEX_NOT_FOUND);
    OK(modex_test(job, &done, &cards));
    CHECK(done && !cards && !polls_readable(modex_poll_fd(job), 0));
    CHECK(has_card(job, next, "early", next, 2000));
    CHECK(modex_get(job, next, "late", &card) == MODEX_NOT_FOUND);

    /* One half of the ranks blocks, and the other does not. */
    uint8_t *mine = make_card(me, 100);
    if (me % 2) {
        OK(modex_allgather(job, mine, 100, &cards));
    } else {
        OK(modex_allgather_begin(job, mine, 100));
        memset(mine, 0, 100);
        OK(modex_wait(job, &cards));
    }
    CHECK(is_card(modex_card(cards, next), next, 100));
    modex_cards_free(cards);
    free(mine);
    OK(modex_fence(job));
    CHECK(has_card(job, next, "late", next, 3));
}

static void handles(modex_t *job, char **arguments)
{
    (void)arguments;
    int me = modex_rank(job);
    int next = (me + 1) % modex_size(job);
    modex_t *other;
    modex_cards_t *cards;
    OK(modex_init(&other));
    OK(put_card(job, "addr", me, 40));
    OK(put_card(other, "addr", me + 1000, 50));
    OK(modex_fence(other));
    OK(modex_fence(job));
    CHECK(has_card(job, next, "addr", next, 40) && has_card(other, next, "addr", next + 1000, 50));
    OK(modex_allgather(other, &me, sizeof me, &cards));
    OK(modex_fence_begin(job));
    CHECK(modex_finalize(other) == MODEX_BAD_STATE);
    OK(modex_wait(job, NULL));
    OK(modex_finalize(other));
    CHECK(*(const int *)modex_card(cards, next).data == next);
    modex_cards_free(cards);
}

static void notes(modex_t *job, char **arguments)
{
    (void)arguments;
    int host = modex_host_of(job, modex_rank(job));
    modex_bytes_t note;
    CHECK(modex_note_read(job, "absent", false, &note) == MODEX_NOT_FOUND);
    if (modex_local_rank(job) == 0) {
        usleep(20000);
        OK(modex_note_post(job, "host", &host, sizeof host));
    }
    OK(modex_note_read(job, "host", true, &note));
    CHECK(note.size == sizeof host && *(const int *)note.data == host);
}

/* Prints whether the launcher has a name service. */
static void names(modex_t *job, char **arguments)
{
    (void)arguments;
    bool publisher = modex_rank(job) == modex_size(job) - 1;
    const char *value;
    modex_status_t absent = modex_name_lookup(job, "service", &value);
    if (modex_rank(job) == 0)
        puts(absent == MODEX_UNSUPPORTED ? "no names" : "names");
    if (absent == MODEX_UNSUPPORTED)
        return;
    CHECK(absent == MODEX_NOT_FOUND);
    OK(modex_fence(job));
    if (publisher) {
        OK(modex_name_publish(job, "service", "port-17"));
        CHECK(modex_name_publish(job, "service", "other") == MODEX_EXISTS);
    }
    OK(modex_fence(job));
    OK(modex_name_lookup(job, "service", &value));
    CHECK(strcmp(value, "port-17") == 0);
    OK(modex_fence(job));
    if (publisher)
        OK(modex_name_unpublish(job, "service"));
    OK(modex_fence(job));
    CHECK(modex_name_lookup(job, "service", &value) == MODEX_NOT_FOUND);
}

/* Rank 0 prints the backend and each rank's host, once every rank has checked its own view. */
static void layout(modex_t *job, char **arguments)
{
    (void)arguments;
    int here = modex_host_of(job, modex_rank(job));
    char name[256];
    int local = 0;
    modex_cards_t *ids;
    CHECK(gethostname(name, sizeof name) == 0 && strcmp(name, modex_host_name(job, here)) == 0);
    CHECK(!modex_host_name(job, modex_host_count(job)) && modex_host_of(job, -1) == -1);
    CHECK(modex_local_ranks(job)[modex_local_rank(job)] == modex_rank(job));
    OK(modex_allgather(job, modex_job_id(job), 17, &ids));
    for (int rank = 0; rank < modex_size(job); rank++) {
        CHECK(strcmp(modex_card(ids, rank).data, modex_job_id(job)) == 0);
        if (modex_host_of(job, rank) == here)
            CHECK(modex_local_ranks(job)[local++] == rank);
    }
    CHECK(local == modex_local_size(job) && strlen(modex_job_id(job)) == 16);
    modex_cards_free(ids);
    if (modex_rank(job) != 0)
        return;
    printf("%s", modex_backend(job));
    for (int rank = 0; rank < modex_size(job); rank++)
        printf(" %d", modex_host_of(job, rank));
    printf("\n");
}

static void appnum(modex_t *job, char **arguments)
{
    CHECK(modex_appnum(job) == number(arguments[0]));
}

/* Rank r gives file number r, in turn. */
static void files(modex_t *job, char **paths)
{
    int count = 0;
    while (paths[count])
        count++;
    static char bytes[1 << 20];
    for (int shift = 0; shift < count; shift += modex_size(job)) {
        modex_cards_t *cards = NULL;
        for (int step = -1; step < modex_size(job); step++) {
            FILE *file = fopen(paths[((step < 0 ? modex_rank(job) : step) + shift) % count], "rbe");
            CHECK(file != NULL);
            size_t size = fread(bytes, 1, sizeof bytes, file);
            fclose(file);
            if (step < 0)
                OK(modex_allgather(job, bytes, size, &cards));
            else
                CHECK(size > 0 && modex_card(cards, step).size == size &&
                      memcmp(modex_card(cards, step).data, bytes, size) == 0);
        }
        modex_cards_free(cards);
    }
}

static void tour(modex_t *job, char **arguments)
{
    void (*const stops[])(modex_t *, char **) = {layout,    uneven,    every_byte, last_put_wins,
                                                 host_only, broadcast, alltoall,   halves,
                                                 handles,   notes};
    for (size_t i = 0; i < sizeof stops / sizeof *stops; i++)
        stops[i](job, (char *[]){NULL});
    sizes(job, arguments);
}

int main(int argc, char **argv)
{
    (void)argc;
    static const struct scenario scenarios[] = {
        {"tour", tour},     {"sizes", sizes},         {"last-put-wins", last_put_wins},
        {"layout", layout}, {"host-only", host_only}, {"names", names},
        {"appnum", appnum}, {"files", files},         {0}};
    return run_scenario(scenarios, argv);
}
