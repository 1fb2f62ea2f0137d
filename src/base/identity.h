/* What tells one job, and one host, from another. */
#ifndef MDX_BASE_IDENTITY_H
#define MDX_BASE_IDENTITY_H

#include "base/span.h"

#include <limits.h>
#include <modex.h>

enum { MDX_TOKEN_LENGTH = 32, MDX_JOB_ID_LENGTH = 16 };

/* Independent random hex digits. Anyone on a host can list the address; the last three are secret.
 */
struct mdx_identity {
    char job_id[MDX_JOB_ID_LENGTH + 1];
    char address[sizeof "modex-" + MDX_JOB_ID_LENGTH];
    char token[MDX_TOKEN_LENGTH + 1];
    char pmix_secret[MDX_TOKEN_LENGTH + 1];
    char link_secret[MDX_TOKEN_LENGTH + 1];
};

struct mdx_host_name {
    char text[HOST_NAME_MAX + 1];
};

MDX_MUST_USE modex_status_t mdx_identity_create(struct mdx_identity *identity);
/* From the bytes of the struct, which is how rank 0 publishes it. */
MDX_MUST_USE bool mdx_identity_read(struct mdx_span bytes, struct mdx_identity *identity);
/* Writes `length` digits, at most 64, and a NUL. */
MDX_MUST_USE modex_status_t mdx_random_hex(char *out, size_t length);
struct mdx_host_name mdx_this_host(void);

#endif
