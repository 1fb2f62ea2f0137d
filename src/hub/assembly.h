/* From a complete round and the other hosts' bundles to this host's sealed table. */
#ifndef MDX_HUB_ASSEMBLY_H
#define MDX_HUB_ASSEMBLY_H

#include "base/sealed.h"
#include "format/bundle.h"
#include "format/table.h"
#include "hub/round.h"

/* `bundles` is by host, and may be NULL on one host; our own is not read. Uses up the round's
 * records. `*table` is -1 if nobody gave a card. */
MDX_MUST_USE modex_status_t mdx_assemble(struct mdx_round *round, const struct mdx_bundle *bundles,
                                         struct mdx_codec *codec, int *table);

#endif
