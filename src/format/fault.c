#include "format/fault.h"

#include "base/text.h"

enum { FATAL = 1 << 8 };

void mdx_fault_write(struct mdx_buffer *out, const struct mdx_fault *fault)
{
    mdx_write32(out, (uint32_t)fault->status);
    mdx_write32(out, fault->exit_code | (fault->fatal ? (uint32_t)FATAL : 0));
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
    mdx_escape_into(fault->text, sizeof fault->text, in);
    return true;
}

void mdx_set_abort_error(int rank, const char *host, int status, struct mdx_span message)
{
    while (message.size > 0 && message.data[message.size - 1] == '\n')
        message.size--;
    mdx_set_error("rank %d on %s aborted the job with status %d%s%s", rank, host, status,
                  message.size ? ": " : "", mdx_escape(message).text);
}
