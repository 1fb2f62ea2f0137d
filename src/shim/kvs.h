/* PMI's one key-value space for the whole job, on cards that each belong to a rank.
 *
 * A PMI get names no rank. So with its values each rank publishes, per fence, the list of their
 * keys. The first get after a fence reads those lists into an index, and every get, a miss too,
 * is then one lookup. A rank that gets nothing, or names the right source, builds no index.
 *
 * The PMI door keeps the same rule (the latest fence wins, and within it the highest rank) in one
 * store for its host. The shims cannot use that, since they also run where no hub has doors. */
#ifndef MDX_SHIM_KVS_H
#define MDX_SHIM_KVS_H

#include "base/span.h"

enum { MDX_KVS_KEY_SIZE = 256 }; /* with the NUL */

/* These return PMI-1 codes. An absent key is PMI_FAIL. */
int mdx_kvs_check_key(const char *key);
int mdx_kvs_check_pair(const char *key, const char *value);
int mdx_kvs_put(const char *key, const char *value);
int mdx_kvs_fence(void);
/* `source` is a guess at the rank that put it, or -1. */
int mdx_kvs_get(const char *key, int source, struct mdx_span *value);
/* The first pair at or after `*position`, which moves to it. Past the last, both are empty. */
int mdx_kvs_seek(size_t *position, const char **key, struct mdx_span *value);

#endif
