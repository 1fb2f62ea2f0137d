/* Why a job cannot go on, in the form that hosts pass to each other. */
#ifndef MDX_FORMAT_FAULT_H
#define MDX_FORMAT_FAULT_H

#include "base/buffer.h"
#include "base/error.h"

enum { MDX_FAULT_MAX = 16 + MDX_ERROR_MAX }; /* as written */

struct mdx_fault {
    modex_status_t status; /* MODEX_OK while there is none */
    uint8_t exit_code;     /* what the job should end with */
    bool fatal;            /* whoever started the ranks must end them */
    uint64_t time_us;      /* wall clock: of several hosts' faults, the earliest is the cause */
    char text[MDX_ERROR_MAX];
    bool requested; /* by a signal from outside, so no rank is to blame */
    bool is_abort;  /* so hubs end the ranks that nobody else will */
};

/* One with an exit code of 1, and no time yet. */
MDX_PRINTF(3, 4)
struct mdx_fault mdx_fault(modex_status_t status, bool fatal, const char *format, ...);

void mdx_fault_write(struct mdx_buffer *out, const struct mdx_fault *fault);
MDX_MUST_USE bool mdx_fault_read(struct mdx_span in, struct mdx_fault *fault);

struct mdx_fault mdx_abort_fault(const char *who, int status, struct mdx_span message);

/* An exit status has 8 bits, and a failure must not wrap round to success. */
static inline uint8_t mdx_exit_code(int status)
{
    return status != 0 && (uint8_t)status == 0 ? 1 : (uint8_t)status;
}

/* Numbers from a newer release pass unchanged. */
static inline modex_status_t mdx_status_from_wire(uint32_t number)
{
    return number > INT32_MAX ? MODEX_CORRUPT : (modex_status_t)number;
}

static inline modex_status_t mdx_failure_from_wire(uint32_t number)
{
    return number == MODEX_OK ? MODEX_CORRUPT : mdx_status_from_wire(number);
}

#endif
