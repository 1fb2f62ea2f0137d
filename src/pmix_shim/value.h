/* PMIx's values as bytes; see protocol/pmix-shim.md. libpmix packs only once it is initialized. */
#ifndef MDX_PMIX_SHIM_VALUE_H
#define MDX_PMIX_SHIM_VALUE_H

#include "base/buffer.h"
#include "launcher/libpmix_compat.h"

/* `count` items of an array. PMIX_ERR_NOT_SUPPORTED for a type that has no bytes here. */
MDX_MUST_USE pmix_status_t mdx_items_write(struct mdx_buffer *out, pmix_data_type_t type,
                                           const void *items, size_t count);
/* What it allocates is libpmix's to free. After a failure there is nothing to free. */
MDX_MUST_USE pmix_status_t mdx_items_read(struct mdx_span *in, pmix_data_type_t type, void *items,
                                          size_t count);
/* Frees what the items hold, after a read. */
void mdx_items_release(pmix_data_type_t type, void *items, size_t count);

MDX_MUST_USE static inline pmix_status_t mdx_value_write(struct mdx_buffer *out,
                                                         const pmix_value_t *value)
{
    return mdx_items_write(out, PMIX_VALUE, value, 1);
}

MDX_MUST_USE static inline pmix_status_t mdx_value_read(struct mdx_span in, pmix_value_t *value)
{
    return mdx_items_read(&in, PMIX_VALUE, value, 1);
}

/* `*copy` shares nothing with `value`. */
MDX_MUST_USE pmix_status_t mdx_value_copy(const pmix_value_t *value, pmix_value_t *copy);

#endif
