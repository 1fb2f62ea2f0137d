/* Base 85 over characters that every launcher carries: none of ; \ = / or space, and no quotes.
 * Four bytes become five characters; a last n bytes become n + 1. */
#ifndef MDX_FORMAT_BASE85_H
#define MDX_FORMAT_BASE85_H

#include "base/buffer.h"

static inline uint64_t mdx_base85_length(uint64_t bytes)
{
    return bytes + (bytes + 3) / 4;
}

void mdx_base85_encode(struct mdx_buffer *out, struct mdx_span bytes);
/* Accepts only what the encoder writes; else appends nothing and gives MODEX_CORRUPT. */
MDX_MUST_USE modex_status_t mdx_base85_decode(struct mdx_buffer *out, struct mdx_span text);

#endif
