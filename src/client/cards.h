/* The result of a round with one card per rank. An empty card is simply left out. */
#ifndef MDX_CLIENT_CARDS_H
#define MDX_CLIENT_CARDS_H

#include "base/attributes.h"

#include <modex.h>

/* Borrows `table_fd`, which is -1 for no cards. `destination` is 0 but in an all-to-all. */
MDX_MUST_USE modex_status_t mdx_cards_open(int table_fd, int size, int destination,
                                           modex_cards_t **cards);

#endif
