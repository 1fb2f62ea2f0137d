/* Cards that any rank can predict, for exchanges that check every byte. */
#ifndef MDX_CLI_MADE_UP_H
#define MDX_CLI_MADE_UP_H

#include "base/span.h"

#include <modex.h>

struct mdx_made_up {
    size_t size;
    /* Else one word in eight is the rank's own, so that a host's cards shrink as real ones do. */
    bool incompressible;
};

void mdx_make_up_card(struct mdx_made_up kind, int rank, uint8_t *card);
MDX_MUST_USE modex_status_t mdx_check_made_up(struct mdx_made_up kind, const modex_cards_t *cards,
                                              int ranks);

/* One checked allgather after a barrier. Every rank gets the slowest rank's time. */
MDX_MUST_USE modex_status_t mdx_time_exchange(modex_t *job, struct mdx_made_up kind, double *ms);

#endif
