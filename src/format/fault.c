#include "format/fault.h"

#include "base/text.h"

#include <stdio.h>

enum { FATAL = 1 << 8, REQUESTED = 1 << 9, ABORT = 1 << 10 };

struct mdx_fault mdx_fault(modex_status_t status, bool fatal, const char *format, ...)
{
    struct mdx_fault fault = {status, 1, .fatal = fatal};
    char text[2 * MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    mdx_escape_into(fault.text, sizeof fault.text, mdx_text(text));
    return fault;
}

void mdx_fault_write(struct mdx_buffer *out, const struct mdx_fault *fault)
{
    mdx_write32(out, (uint32_t)fault->status);
    mdx_write32(out, fault->exit_code | (fault->fatal ? (uint32_t)FATAL : 0) |
                         (fault->requested ? (uint32_t)REQUESTED : 0) |
                         (fault->is_abort ? (uint32_t)ABORT : 0));
    mdx_write64(out, fault->time_us);
    mdx_write(out, mdx_text(fault->text));
}

bool mdx_fault_read(struct mdx_span in, struct mdx_fault *fault)
{
    uint32_t status;
    uint32_t ending;
    if (!mdx_read32(&in, &status) || !mdx_read32(&in, &ending) || !mdx_read64(&in, &fault->time_us))
        return false;
    fault->status = mdx_failure_from_wire(status);
    fault->exit_code = (uint8_t)ending;
    fault->fatal = ending & FATAL;
    fault->requested = ending & REQUESTED;
    fault->is_abort = ending & ABORT;
    mdx_escape_into(fault->text, sizeof fault->text, in);
    return true;
}

struct mdx_fault mdx_abort_fault(const char *who, int status, struct mdx_span message)
{
    while (message.size > 0 && message.data[message.size - 1] == '\n')
        message.size--;
    struct mdx_fault fault =
        mdx_fault(MODEX_PEER_LOST, true, "%s aborted the job with status %d%s%s", who, status,
                  message.size ? ": " : "", mdx_escape(message).text);
    fault.exit_code = mdx_exit_code(status);
    fault.is_abort = true;
    return fault;
}
