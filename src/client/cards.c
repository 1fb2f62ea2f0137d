#include "client/cards.h"

#include "base/error.h"
#include "hub/assembly.h"

#include <stdlib.h>

struct modex_cards {
    struct mdx_mapping mapping;
    struct mdx_table table;
    int size;
    uint32_t destination;
};

modex_status_t mdx_cards_open(int table_fd, int size, int destination, modex_cards_t **cards)
{
    modex_cards_t *made = calloc(1, sizeof *made);
    if (!made)
        return mdx_no_memory();
    made->size = size;
    made->destination = (uint32_t)destination;
    modex_status_t status =
        table_fd < 0 ? MODEX_OK : mdx_table_map(table_fd, &made->mapping, &made->table);
    if (status == MODEX_OK)
        *cards = made;
    else
        modex_cards_free(made);
    return status;
}

modex_bytes_t modex_card(const modex_cards_t *cards, int rank)
{
    static const uint64_t nothing;
    if (!cards || rank < 0 || rank >= cards->size)
        return (modex_bytes_t){NULL, 0};
    struct mdx_span card = mdx_table_card(&cards->table, (uint32_t)rank, cards->destination);
    return (modex_bytes_t){card.data ? (const void *)card.data : &nothing, card.size};
}

void modex_cards_free(modex_cards_t *cards)
{
    if (cards)
        mdx_unmap(&cards->mapping);
    free(cards);
}
