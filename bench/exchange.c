/* exchange CARDS RESULT_FILE
 *
 * Every rank initialises, publishes one card and obtains all the others, as a runtime does at its
 * start. CARDS is a size in bytes, for incompressible cards, or a file of real ones from
 * tests/cards. Rank 0 prints:
 *   start_ms    last rank starts up -> last rank has looked at every card
 *   barrier_ms  first rank enters a later, bare barrier -> last rank leaves it
 *   memory_mib  the summed PSS of all visible processes at the end, daemons included
 * Every byte is checked after the timed part. Run it inside tools/cluster, where only the
 * job's own processes are visible and all hosts share one clock. */
#include "method.h"

#include <fcntl.h>
#include <glob.h>
#include <math.h>
#include <stdint.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

struct spans {
    double start[2], barrier[2];
};

static double now_ms(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return (double)t.tv_sec * 1e3 + (double)t.tv_nsec / 1e6;
}

static unsigned char samples[1 << 16];
static size_t sample_count;

/* Returns the card size. A file's cards must all have the same. */
static size_t choose_cards(const char *cards)
{
    FILE *file = fopen(cards, "rb");
    if (!file)
        return strtoul(cards, NULL, 10);
    size_t bytes = fread(samples, 1, sizeof samples, file);
    size_t size = samples[0] | (size_t)samples[1] << 8;
    fclose(file);
    REQUIRE(size > 8 && bytes % (4 + size) == 0);
    sample_count = bytes / (4 + size);
    return size;
}

static void make_card(unsigned char *card, size_t size, int rank)
{
    if (sample_count) { /* a real card with a worker id of its own, in bytes 1 to 8 */
        memcpy(card, samples + (size_t)rank % sample_count * (4 + size) + 4, size);
        card += 1, size = 8;
    }
    uint64_t state = (uint64_t)(rank + 1) * 0x9e3779b97f4a7c15;
    for (size_t i = 0; i < size; i += 8) {
        state ^= state << 13, state ^= state >> 7, state ^= state << 17;
        memcpy(card + i, &state, size - i < 8 ? size - i : 8);
    }
}

static double total_pss_mib(void)
{
    glob_t found;
    double kib = 0;
    REQUIRE(glob("/proc/[0-9]*/smaps_rollup", 0, NULL, &found) == 0);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        FILE *file = fopen(found.gl_pathv[i], "r");
        char line[128];
        while (file && fgets(line, sizeof line, file))
            if (strncmp(line, "Pss:", strlen("Pss:")) == 0)
                kib += strtod(line + strlen("Pss:"), NULL);
        if (file)
            fclose(file);
    }
    globfree(&found);
    return kib / 1024;
}

static void report(int results, int ranks, double memory_mib)
{
    struct spans all;
    struct spans one;
    REQUIRE(pread(results, &all, sizeof all, 0) == sizeof all);
    for (int r = 1; r < ranks; r++) {
        REQUIRE(pread(results, &one, sizeof one, r * (off_t)sizeof one) == sizeof one);
        all.start[0] = fmax(all.start[0], one.start[0]);
        all.start[1] = fmax(all.start[1], one.start[1]);
        all.barrier[0] = fmin(all.barrier[0], one.barrier[0]);
        all.barrier[1] = fmax(all.barrier[1], one.barrier[1]);
    }
    printf("start_ms=%.2f barrier_ms=%.2f memory_mib=%.1f\n", all.start[1] - all.start[0],
           all.barrier[1] - all.barrier[0], memory_mib);
}

int main(int argc, char **argv)
{
    REQUIRE(argc == 3);
    size_t size = choose_cards(argv[1]);
    int results = open(argv[2], O_RDWR | O_CREAT, 0600);
    int rank;
    int ranks;
    unsigned char *card = malloc(size + 1);
    REQUIRE(size > 0 && card && results >= 0);

    struct spans mine = {.start[0] = now_ms()};
    method_init(&rank, &ranks, size);
    make_card(card, size, rank);
    method_exchange(card, size);
    volatile unsigned char seen;
    for (int r = 0; r < ranks; r++)
        seen = method_card(r)[0] ^ method_card(r)[size - 1];
    (void)seen;
    mine.start[1] = now_ms();

    method_barrier();
    method_barrier();
    mine.barrier[0] = now_ms();
    method_barrier();
    mine.barrier[1] = now_ms();

    method_barrier();
    for (int r = 0; r < ranks; r++) {
        make_card(card, size, r);
        REQUIRE(memcmp(card, method_card(r), size) == 0);
    }
    REQUIRE(pwrite(results, &mine, sizeof mine, rank * (off_t)sizeof mine) == sizeof mine);
    method_barrier();
    if (rank == 0)
        report(results, ranks, total_pss_mib());
    method_barrier();
    method_finalize();
    free(card);
    return 0;
}
