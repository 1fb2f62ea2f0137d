#include "cli/made_up.h"

#include "base/clock.h"
#include "base/error.h"

#include <stdlib.h>

/* Cheap, since every rank makes every card in order to check it. */
static uint64_t scramble(uint64_t word)
{
    for (int turn = 0; turn < 2; turn++) {
        word *= 0x9e3779b97f4a7c15;
        word ^= word >> 29;
    }
    return word;
}

void mdx_make_up_card(struct mdx_made_up kind, int rank, uint8_t *card)
{
    for (size_t at = 0; at < kind.size; at += sizeof(uint64_t)) {
        bool own = kind.incompressible || at % (8 * sizeof(uint64_t)) == 0;
        uint64_t word = scramble((own ? ((uint64_t)rank + 1) << 32 : 0) + at + 1);
        if (kind.size - at >= sizeof word)
            memcpy(card + at, &word, sizeof word);
        else
            memcpy(card + at, &word, kind.size - at);
    }
}

modex_status_t mdx_check_made_up(struct mdx_made_up kind, const modex_cards_t *cards, int ranks)
{
    uint8_t *expected = malloc(kind.size + 1);
    modex_status_t status = expected ? MODEX_OK : mdx_no_memory();
    for (int rank = 0; status == MODEX_OK && rank < ranks; rank++) {
        modex_bytes_t card = modex_card(cards, rank);
        mdx_make_up_card(kind, rank, expected);
        if (!mdx_equal(mdx_span(card.data, card.size), mdx_span(expected, kind.size)))
            status = mdx_fail(MODEX_CORRUPT, "the card of rank %d arrived changed", rank);
    }
    free(expected);
    return status;
}

static modex_status_t share_slowest(modex_t *job, double *ms)
{
    modex_cards_t *times = NULL;
    modex_status_t status = modex_allgather(job, ms, sizeof *ms, &times);
    for (int rank = 0; status == MODEX_OK && rank < modex_size(job); rank++) {
        modex_bytes_t card = modex_card(times, rank);
        if (card.size == sizeof *ms && *(const double *)card.data > *ms)
            *ms = *(const double *)card.data;
    }
    modex_cards_free(times);
    return status;
}

modex_status_t mdx_time_exchange(modex_t *job, struct mdx_made_up kind, double *ms)
{
    modex_cards_t *cards = NULL;
    uint8_t *card = malloc(kind.size + 1);
    if (!card)
        return mdx_no_memory();
    mdx_make_up_card(kind, modex_rank(job), card);
    modex_status_t status = modex_fence(job);
    int64_t start = mdx_now_ns();
    if (status == MODEX_OK)
        status = modex_allgather(job, card, kind.size, &cards);
    *ms = (double)(mdx_now_ns() - start) / 1e6;
    /* Sharing comes first, so that no rank's checking takes a core from one that is being timed. */
    if (status == MODEX_OK)
        status = share_slowest(job, ms);
    if (status == MODEX_OK)
        status = mdx_check_made_up(kind, cards, modex_size(job));
    modex_cards_free(cards);
    free(card);
    return status;
}
