/* The part of PyTorch's TCPStore protocol that a client needs to pass one value on. Replies have
 * no type of their own: a reader must know what it asked. */
#ifndef MDX_FORMAT_TCPSTORE_H
#define MDX_FORMAT_TCPSTORE_H

#include "base/buffer.h"

enum mdx_store_reply_kind {
    MDX_STORE_VALUE, /* to get */
    MDX_STORE_READY, /* to wait */
};

/* A connection's first request. It has no reply, and neither has set. */
void mdx_store_validate(struct mdx_buffer *out);
void mdx_store_set(struct mdx_buffer *out, const char *key, struct mdx_span value);
/* The key must exist: one of PyTorch's two servers hangs up otherwise. */
void mdx_store_get(struct mdx_buffer *out, const char *key);
void mdx_store_wait(struct mdx_buffer *out, const char *key);

/* Consumes one whole reply or nothing. A value borrows from the input. */
enum mdx_step mdx_store_step(struct mdx_span *in, enum mdx_store_reply_kind kind, size_t value_max,
                             struct mdx_span *value);

#endif
