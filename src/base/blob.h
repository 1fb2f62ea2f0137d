/* Bytes with several owners on one thread, so that a bundle is never copied on its way through. */
#ifndef MDX_BASE_BLOB_H
#define MDX_BASE_BLOB_H

#include "base/buffer.h"

#include <stdlib.h>

struct mdx_blob {
    size_t owners;
    struct mdx_buffer bytes; /* must not change while there are several owners */
};

/* Part of a blob. Without one, the bytes are only borrowed. */
struct mdx_slice {
    struct mdx_blob *blob;
    struct mdx_span span;
};

/* NULL without memory. */
static inline struct mdx_blob *mdx_blob_new(void)
{
    struct mdx_blob *blob = calloc(1, sizeof *blob);
    if (blob)
        blob->owners = 1;
    return blob;
}

static inline struct mdx_blob *mdx_blob_share(struct mdx_blob *blob)
{
    blob->owners++;
    return blob;
}

/* NULL is allowed. */
void mdx_blob_drop(struct mdx_blob *blob);

static inline struct mdx_slice mdx_blob_slice(struct mdx_blob *blob)
{
    return (struct mdx_slice){blob, mdx_buffer_span(&blob->bytes)};
}

#endif
