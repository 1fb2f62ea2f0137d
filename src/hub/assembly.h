/* From the cards of a complete round to this host's sealed table. */
#ifndef MDX_HUB_ASSEMBLY_H
#define MDX_HUB_ASSEMBLY_H

#include "base/huge_page.h"
#include "base/sealed.h"
#include "format/bundle.h"
#include "format/layout.h"
#include "format/table.h"

struct mdx_table_sources {
    const struct mdx_layout *layout;
    enum mdx_kind kind;
    const struct mdx_bundle *bundles;
    size_t bundle_count;
    struct mdx_records *kept;    /* what has never left this host; it is used up */
    struct mdx_huge_page *spare; /* for a large table to begin with; may be NULL */
};

/* `*table` is -1 if nobody gave a card. */
MDX_MUST_USE modex_status_t mdx_assemble(const struct mdx_table_sources *sources,
                                         struct mdx_codec *codec, int *table);
/* Maps and opens such a table. The caller unmaps, also after a failure. */
MDX_MUST_USE modex_status_t mdx_table_map(int fd, struct mdx_mapping *mapping,
                                          struct mdx_table *table);

#endif
