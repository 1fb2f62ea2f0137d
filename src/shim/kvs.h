/* The shims' puts and gets. A pair is a card of the rank that puts it. A rank's first get after a
 * fence brings the index of format/pmi_kvs.h up to date, unless it names the right source. */
#ifndef MDX_SHIM_KVS_H
#define MDX_SHIM_KVS_H

#include "base/span.h"

enum { MDX_KVS_KEY_SIZE = 256 }; /* with the NUL */

/* These return PMI-1 codes. An absent key is PMI_FAIL. */
int mdx_shim_check_key(const char *key);
int mdx_shim_check_pair(const char *key, const char *value);
int mdx_shim_put(const char *key, const char *value);
int mdx_shim_fence(void);
/* `source` is a guess at the rank that put it, or -1. */
int mdx_shim_get(const char *key, int source, struct mdx_span *value);
/* The first pair at or after `*position`, which moves to it. Past the last, both are empty. */
int mdx_shim_seek(size_t *position, struct mdx_span *key, struct mdx_span *value);

#endif
