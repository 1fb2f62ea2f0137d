#include "runtime/uplink.h"

#include "base/error.h"
#include "base/limits.h"
#include "base/log.h"
#include "base/settings.h"
#include "bootstrap/backends.h"
#include "launcher/detection.h"
#include "launcher/gather.h"
#include "launcher/pmi.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

modex_status_t mdx_task_reach_launcher(struct mdx_bootstrap *bootstrap,
                                       const struct mdx_bootstrap_ops *backend,
                                       struct mdx_wait *wait)
{
    const struct mdx_uplink_request request = {.sole_client = true};
    modex_status_t status = mdx_bootstrap_open(bootstrap, backend, &request, wait);
    int outer_socket = mdx_variable_number("PMI_FD");
    if (status == MODEX_OK && bootstrap->uplink.text_only && outer_socket >= 0)
        fcntl(outer_socket, F_SETFD, FD_CLOEXEC);
    return status;
}

/* When it aborts a job, Hydra drops what it has not read from our pipe. */
static void await_reader_of_errors(void)
{
    struct mdx_wait wait = mdx_wait_for(MDX_LAUNCHER_MS);
    struct stat errors;
    if (fstat(STDERR_FILENO, &errors) != 0 || !S_ISFIFO(errors.st_mode))
        return;
    for (int unread;
         ioctl(STDERR_FILENO, FIONREAD, &unread) == 0 && unread > 0 && !mdx_wait_is_over(&wait);)
        mdx_sleep_ms(1);
}

bool mdx_task_abort(struct mdx_uplink *uplink, int status)
{
    await_reader_of_errors();
    return mdx_uplink_abort(uplink, status);
}

bool mdx_task_pass_last_barrier(struct mdx_uplink *uplink, bool meets_others, uint32_t grace_ms)
{
    struct mdx_wait wait = mdx_wait_for(MDX_CLOSING_BARRIER_MS + grace_ms);
    if (meets_others)
        return mdx_barrier(uplink, &wait) == MODEX_OK;
    if (mdx_barrier_finish(uplink, &wait) != MODEX_OK)
        mdx_trace("leaving without the last barrier: %s", mdx_error());
    return true;
}

/* With -disable-auto-cleanup, Hydra 5 answers each PMI socket that closes with a signal for the
 * other hosts, and dies of SIGPIPE if one of them has just ended. In a job that survives losses all
 * tasks end at once, so they hang up ahead of that. */
void mdx_task_leave(struct mdx_client *client, bool goodbye)
{
    const struct mdx_uplink *uplink = &client->bootstrap.uplink;
    bool hangs_up_first = goodbye && client->survives && uplink->state && uplink->text_only &&
                          mdx_pmi_server() == MDX_HYDRA;
    mdx_client_leave(client, goodbye);
    if (!hangs_up_first)
        return;
    signal(SIGUSR1, SIG_IGN);
    close(mdx_variable_number("PMI_FD"));
    mdx_sleep_ms(MDX_SIGNAL_MS);
}
