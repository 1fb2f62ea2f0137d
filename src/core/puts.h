/* A rank's cards on their way to the next fence. The last put of a key wins. */
#ifndef MDX_CORE_PUTS_H
#define MDX_CORE_PUTS_H

#include "base/dict.h"

/* All zero is an empty set. */
struct mdx_puts {
    struct mdx_dict cards;
    uint64_t bytes; /* that their records will take */
};

/* Against the stated limits of a key and a card. */
MDX_MUST_USE modex_status_t mdx_check_entry(const struct mdx_entry *entry);
MDX_MUST_USE modex_status_t mdx_check_round_size(uint64_t size, uint64_t size_max);
/* Refuses a card that would take the round past `round_max`. */
MDX_MUST_USE modex_status_t mdx_puts_add(struct mdx_puts *puts, const struct mdx_entry *entry,
                                         uint64_t round_max);
void mdx_puts_clear(struct mdx_puts *puts);

#endif
