/* What libmodex exports for the shims of its own installation, and for nobody else. */
#ifndef MDX_CLIENT_PRIVATE_H
#define MDX_CLIENT_PRIVATE_H

#include <modex.h>

/* The records of the handle's fence tables, oldest first and valid until finalize. No data past the
 * last. */
MODEX_API modex_bytes_t modex_private_fence_table(const modex_t *job, size_t index);

#endif
