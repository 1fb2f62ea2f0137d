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

/* A failure's number off the wire. Ones from a newer release pass unchanged. */
static inline modex_status_t mdx_failure_from_wire(uint32_t number)
{
    return number == MODEX_OK || number > INT32_MAX ? MODEX_CORRUPT : (modex_status_t)number;
}

#endif
