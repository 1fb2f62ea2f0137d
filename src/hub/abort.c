#include "hub/abort.h"

#include "base/limits.h"
#include "base/socket.h"

#include <poll.h>
#include <signal.h>
#include <unistd.h>

void mdx_hub_end_ranks(const struct mdx_hub *hub, int exit_code)
{
    mdx_sleep_ms(MDX_SIGNAL_MS); /* so that the launcher sees its status first */
    for (int index = 0; index < hub->core.layout.local_size; index++) {
        const struct mdx_connection *proxy = hub->proxies[index];
        if (!proxy || poll(&(struct pollfd){proxy->stream.fd, POLLRDHUP, 0}, 1, 0) != 0)
            continue;
        pid_t process = mdx_peer_process(proxy->stream.fd);
        if (process > 0 && process != getpid())
            kill(process, SIGKILL);
    }
    _exit(exit_code);
}
