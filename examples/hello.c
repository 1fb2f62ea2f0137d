/* Every rank publishes a greeting and prints its neighbour's.    modex run -n 4 ./hello */
#include <modex.h>
#include <stdio.h>
#include <string.h>

int main(void)
{
    modex_t *job = NULL;
    modex_cards_t *cards;
    char card[64];
    if (modex_init(&job) != MODEX_OK)
        modex_abort(job, 1, modex_error());
    snprintf(card, sizeof card, "hello from rank %d", modex_rank(job));
    if (modex_allgather(job, card, strlen(card) + 1, &cards) != MODEX_OK)
        modex_abort(job, 1, modex_error());
    int next = (modex_rank(job) + 1) % modex_size(job);
    printf("rank %d read: %s\n", modex_rank(job), (const char *)modex_card(cards, next).data);
    modex_cards_free(cards);
    return modex_finalize(job) == MODEX_OK ? 0 : 1;
}
