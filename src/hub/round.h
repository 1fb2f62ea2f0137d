/* One host's half of a round: who has arrived, and with which cards. No I/O. */
#ifndef MDX_HUB_ROUND_H
#define MDX_HUB_ROUND_H

#include "format/layout.h"
#include "format/record.h"

struct mdx_round {
    const struct mdx_layout *layout;
    uint64_t size_max;
    bool *present; /* by local index */
    int arrived;
    /* Once a rank has arrived: */
    struct mdx_tag tag;
    int opener;
    struct mdx_records shared; /* for the other hosts */
    struct mdx_records kept;   /* what never leaves this one */
};

MDX_MUST_USE modex_status_t mdx_round_create(struct mdx_round *round,
                                             const struct mdx_layout *layout, uint64_t size_max);
void mdx_round_free(struct mdx_round *round);

/* Takes the records of a local rank. After a failure the round cannot complete, except that
 * MODEX_BAD_STATE (the rank is in it already) and MODEX_CORRUPT change nothing. */
MDX_MUST_USE modex_status_t mdx_round_arrive(struct mdx_round *round, int rank, struct mdx_tag tag,
                                             struct mdx_span records);
void mdx_round_reset(struct mdx_round *round);

static inline bool mdx_round_is_complete(const struct mdx_round *round)
{
    return round->arrived == round->layout->local_size;
}

/* The errors that one host and all hosts together can both find. */
MDX_MUST_USE modex_status_t mdx_round_mismatch(const struct mdx_layout *layout, int rank,
                                               struct mdx_tag tag, int other_rank,
                                               struct mdx_tag other_tag);
MDX_MUST_USE modex_status_t mdx_round_check_size(uint64_t size, uint64_t size_max);

#endif
