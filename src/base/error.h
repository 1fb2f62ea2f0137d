/* A failure is a status plus this thread's sentence about it. Neither takes memory. */
#ifndef MDX_BASE_ERROR_H
#define MDX_BASE_ERROR_H

#include "base/attributes.h"

#include <errno.h>
#include <modex.h>

enum { MDX_ERROR_MAX = 1536 };

const char *mdx_error(void);
void mdx_clear_error(void);
MDX_PRINTF(1, 2) void mdx_set_error(const char *format, ...);
/* These add context to the sentence of the call that has just failed. */
MDX_PRINTF(1, 2) void mdx_error_prepend(const char *format, ...);
MDX_PRINTF(1, 2) void mdx_error_append(const char *format, ...);
/* "cannot WHAT: strerror(code)" */
void mdx_set_system_error(int code, const char *what);

/* A macro, so that the static analyser sees which status comes back. */
#define mdx_fail(status, ...) (mdx_set_error(__VA_ARGS__), (modex_status_t)(status))

MDX_MUST_USE static inline modex_status_t mdx_no_memory(void)
{
    return mdx_fail(MODEX_NO_MEMORY, "out of memory");
}

/* Reports errno. */
MDX_MUST_USE static inline modex_status_t mdx_fail_system(const char *what)
{
    int code = errno;
    mdx_set_system_error(code, what);
    return code == ENOMEM || code == ENOSPC ? MODEX_NO_MEMORY : MODEX_SYSTEM;
}

#define MDX_SECOND_COPY                                                                        \
    "this process has two copies of libmodex, and the other one has joined the job; link all " \
    "its parts with one libmodex.so"

#endif
