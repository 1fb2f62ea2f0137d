/* Checked rounds until one fails: rounds COUNT SIZE [REST_US]. A failure prints "STATUS: ERROR" and
 * gives status 3, and wrong bytes print "WRONG". It takes no memory of its own, so that any
 * allocation that fails is the library's. */
#include <modex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { FAILED = 3, MOST = 32 << 20 };

static uint8_t *fill(long seed, size_t size)
{
    static uint8_t card[MOST];
    uint64_t state = (uint64_t)seed;
    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        card[i] = (uint8_t)(state >> 56) & (seed % 2 ? 0xff : 0x03);
    }
    return card;
}

static void expect(modex_bytes_t card, long seed, size_t size)
{
    if (card.size != size || memcmp(card.data, fill(seed, size), size) != 0) {
        fputs("WRONG\n", stderr);
        abort();
    }
}

static modex_status_t fence(modex_t *job, long round, size_t size)
{
    modex_status_t status = modex_put(job, "k", fill(round + 2L * modex_rank(job), size), size);
    if (status == MODEX_OK)
        status = modex_fence_begin(job);
    if (status == MODEX_OK)
        status = modex_wait(job, NULL);
    for (int rank = 0; status == MODEX_OK && rank < modex_size(job); rank++) {
        modex_bytes_t card;
        status = modex_get(job, rank, "k", &card);
        if (status == MODEX_OK)
            expect(card, round + 2L * rank, size);
    }
    return status;
}

static modex_status_t allgather(modex_t *job, long round, size_t size)
{
    modex_cards_t *cards = NULL;
    modex_status_t status =
        modex_allgather(job, fill(round + 2L * modex_rank(job), size), size, &cards);
    for (int rank = 0; status == MODEX_OK && rank < modex_size(job); rank++)
        expect(modex_card(cards, rank), round + 2L * rank, size);
    modex_cards_free(cards);
    return status;
}

int main(int argc, char **argv)
{
    modex_t *job = NULL;
    if (argc < 3)
        return EXIT_FAILURE;
    long count = strtol(argv[1], NULL, 10);
    size_t size = strtoul(argv[2], NULL, 10) % (MOST + 1);
    modex_status_t status = modex_init(&job);
    for (long round = 0; status == MODEX_OK && round < count; round++) {
        status = round % 101 == 1 ? fence(job, round, size) : allgather(job, round, size);
        /* The others spend that time inside the next round. */
        if (argv[3] && round % modex_size(job) == modex_rank(job))
            usleep((useconds_t)strtoul(argv[3], NULL, 10));
    }
    if (status == MODEX_OK) {
        status = modex_finalize(job);
        job = NULL;
    }
    if (status != MODEX_OK)
        fprintf(stderr, "%s: %s\n", modex_status_name(status), modex_error());
    modex_finalize(job);
    return status == MODEX_OK ? EXIT_SUCCESS : FAILED;
}
