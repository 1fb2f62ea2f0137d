/* Memory that a host shares: written once, sealed, then mapped read-only by each rank. It is
 * filled with write calls, so a shortage is an error and never a SIGBUS. */
#ifndef MDX_BASE_SEALED_H
#define MDX_BASE_SEALED_H

#include "base/span.h"

#include <modex.h>

enum { MDX_HUGE_PAGE = 2 << 20 };

struct mdx_mapping {
    void *address;
    size_t size;
    enum { MDX_MAPPED_ELSEWHERE, MDX_MAPPED, MDX_COPIED } origin;
    void
        *reservation; /* of one that is aligned: it lies in there, and that is a huge page longer */
};

MDX_MUST_USE modex_status_t mdx_sealed_create(int *fd);
MDX_MUST_USE modex_status_t mdx_sealed_write(int fd, uint64_t offset, struct mdx_span bytes);
MDX_MUST_USE modex_status_t mdx_seal(int fd);
/* The three steps in one. */
MDX_MUST_USE modex_status_t mdx_seal_copy(struct mdx_span bytes, int *fd);

/* Refuses a descriptor that could still change or shrink. Once mappings grow scarce, it makes
 * private copies of small files instead. */
MDX_MUST_USE modex_status_t mdx_map(int fd, struct mdx_mapping *mapping);
/* The same, but copies a page or two, which is quicker and spares a mapping. */
MDX_MUST_USE modex_status_t mdx_map_unless_small(int fd, struct mdx_mapping *mapping);
/* Any file, at the boundary of a huge page. Sets errno. */
MDX_MUST_USE bool mdx_map_aligned(int fd, size_t size, struct mdx_mapping *mapping);
void mdx_unmap(struct mdx_mapping *mapping);

static inline struct mdx_span mdx_mapping_span(const struct mdx_mapping *mapping)
{
    return mdx_span(mapping->address, mapping->size);
}

#endif
