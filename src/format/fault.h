/* Why a job cannot go on, in the form that hosts pass to each other. */
#ifndef MDX_FORMAT_FAULT_H
#define MDX_FORMAT_FAULT_H

#include "base/buffer.h"
#include "base/error.h"

struct mdx_fault {
    modex_status_t status; /* MODEX_OK while there is none */
    uint8_t exit_code;     /* what the job should end with */
    bool fatal;            /* whoever started the ranks must end them */
    uint64_t time_us;      /* wall clock: of several hosts' faults, the earliest is the cause */
    char text[MDX_ERROR_MAX];
};

void mdx_fault_write(struct mdx_buffer *out, const struct mdx_fault *fault);
MDX_MUST_USE bool mdx_fault_read(struct mdx_span in, struct mdx_fault *fault);

/* Sets mdx_error() to the line about a rank that aborts. */
void mdx_set_abort_error(int rank, const char *host, int status, struct mdx_span message);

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
