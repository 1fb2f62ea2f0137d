/* The root's count of the job's ranks, from the hubs' registrations. No I/O. */
#ifndef MDX_OVERLAY_REGISTRY_H
#define MDX_OVERLAY_REGISTRY_H

#include "base/text.h"
#include "format/node_map.h"

/* Set `size`, and zero the rest. */
struct mdx_registry {
    int size, counted;
    uint32_t
        *entry_of; /* two for each rank: the entry that has it, and the one that it runs; from 1 */
    struct mdx_buffer entries;
};

/* A hub may register more ranks later. MODEX_MISMATCH for a rank that has come before. */
MDX_MUST_USE modex_status_t mdx_registry_add(struct mdx_registry *registry,
                                             struct mdx_span registration);
/* Once all are counted. */
MDX_MUST_USE modex_status_t mdx_registry_write_map(struct mdx_registry *registry,
                                                   struct mdx_buffer *map);
struct mdx_phrase mdx_registry_name_missing(const struct mdx_registry *registry);
void mdx_registry_free(struct mdx_registry *registry);

#endif
