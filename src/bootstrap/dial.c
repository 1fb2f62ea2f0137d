#include "bootstrap/dial.h"

#include "base/error.h"
#include "bootstrap/pace.h"

/* A name is looked up again and again, since Kubernetes makes it known only once its pod is up. */
modex_status_t mdx_dial(const char *address, struct mdx_wait *wait, int *fd)
{
    struct mdx_host_port target;
    if (!mdx_host_port_parse(address, &target))
        return mdx_fail(MODEX_INVALID, "that is no host and port");
    int64_t since = mdx_now_ms();
    modex_status_t status = MODEX_OK;
    for (*fd = -1; status == MODEX_OK && *fd < 0;) {
        status = mdx_inet_dial(&target, true, wait, fd);
        if (status == MODEX_NOT_FOUND)
            status = mdx_await_beat(since, wait);
    }
    return status;
}
