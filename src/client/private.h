/* What libmodex exports for the shims of its own installation, and for nobody else. */
#ifndef MDX_CLIENT_PRIVATE_H
#define MDX_CLIENT_PRIVATE_H

#include <modex.h>

/* The records of the handle's fence tables, oldest first and valid until finalize. No data past the
 * last. */
MODEX_API modex_bytes_t modex_private_fence_table(const modex_t *job, size_t index);

/* The bytes of the handle's layout, valid until finalize. */
MODEX_API modex_bytes_t modex_private_layout(const modex_t *job);
/* The handle's socket to its hub, or -1; only for polling. That of an idle subset becomes readable
 * when the job fails. */
MODEX_API int modex_private_hub_socket(const modex_t *job);

#endif
