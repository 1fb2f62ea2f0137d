/* What the test programs share: checks that end the rank, and cards that any rank can predict. */
#ifndef TESTS_SCENARIO_H
#define TESTS_SCENARIO_H

#include <modex.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) ((condition) ? (void)0 : fail_check(#condition, __LINE__))
#define OK(call) CHECK((call) == MODEX_OK)

_Noreturn static inline void fail_check(const char *what, int line)
{
    fprintf(stderr, "line %d: not so: %s (%s)\n", line, what, modex_error());
    exit(EXIT_FAILURE);
}

static inline long number(const char *text)
{
    CHECK(text != NULL);
    return strtol(text, NULL, 10);
}

/* Bytes that do not compress, different for each seed. The caller frees them. */
static inline uint8_t *make_card(long seed, size_t size)
{
    uint8_t *card = malloc(size + 1);
    uint64_t state = (uint64_t)seed * 0x9e3779b97f4a7c15 + size + 1;
    CHECK(card != NULL);
    for (size_t i = 0; i < size; i++) {
        state = state * 6364136223846793005 + 1442695040888963407;
        card[i] = (uint8_t)(state >> 56);
    }
    return card;
}

static inline bool is_card(modex_bytes_t card, long seed, size_t size)
{
    uint8_t *expected = make_card(seed, size);
    bool same = card.data && (uintptr_t)card.data % 8 == 0 && card.size == size &&
                memcmp(card.data, expected, size) == 0;
    free(expected);
    return same;
}

static inline modex_status_t put_card(modex_t *job, const char *key, long seed, size_t size)
{
    uint8_t *card = make_card(seed, size);
    modex_status_t status = modex_put(job, key, card, size);
    free(card);
    return status;
}

static inline bool has_card(modex_t *job, int rank, const char *key, long seed, size_t size)
{
    modex_bytes_t card;
    return modex_get(job, rank, key, &card) == MODEX_OK && is_card(card, seed, size);
}

struct scenario {
    const char *name;
    void (*run)(modex_t *job, char **arguments);
};

/* Runs the scenario that argv[1] names between init and finalize. Rank 0 then prints "ok SIZE". */
static inline int run_scenario(const struct scenario *scenarios, char **argv)
{
    modex_t *job;
    CHECK(argv[1] != NULL);
    while (scenarios->name && strcmp(scenarios->name, argv[1]) != 0)
        scenarios++;
    CHECK(scenarios->name != NULL);
    OK(modex_init(&job));
    int rank = modex_rank(job);
    int size = modex_size(job);
    scenarios->run(job, argv + 2);
    OK(modex_finalize(job));
    if (rank == 0)
        printf("ok %d\n", size);
    return EXIT_SUCCESS;
}

#endif
