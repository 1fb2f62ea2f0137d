#include "hub/process.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/thread.h"
#include "hub/state.h"

#include <event2/event.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LISTENER = STDERR_FILENO + 1, TIE, FIRST_UNUSED };

/* A socket of the rank that stayed open here would hide the rank's death from its peer. Both
 * descriptors are at least FIRST_UNUSED. */
static void keep_only(int listener, int tie)
{
    dup2(listener, LISTENER);
    dup2(tie, TIE);
    mdx_close_from(FIRST_UNUSED);
    int nothing = open("/dev/null", O_RDWR | O_CLOEXEC);
    dup2(nothing, STDIN_FILENO);
    dup2(nothing, STDOUT_FILENO);
    if (nothing > STDERR_FILENO)
        close(nothing);
    listen(LISTENER, SOMAXCONN); /* again, so that clients see this process as their peer */
}

static void untie(int tie, short events, void *is_untied)
{
    (void)tie, (void)events;
    *(bool *)is_untied = true;
}

static modex_status_t serve(const struct mdx_hub_config *config)
{
    struct mdx_hub *hub;
    bool is_untied = false;
    modex_status_t status = mdx_hub_create(config, LISTENER, &hub);
    if (status != MODEX_OK)
        return status;
    if (event_base_once(hub->loop, TIE, EV_READ, untie, &is_untied, NULL) != 0)
        status = mdx_no_memory();
    while (status == MODEX_OK &&
           (mdx_hub_is_open(hub) ? hub->core.life != MDX_FINISHED : !is_untied) &&
           event_base_loop(hub->loop, EVLOOP_ONCE) == 0)
        continue;
    event_base_loop(hub->loop, EVLOOP_NONBLOCK); /* which tells the others why, if it has failed */
    mdx_hub_free(hub);
    return status;
}

/* The hub is a grandchild, so that the program never waits for it, and has a session of its own,
 * since a launcher kills the process group of a rank that has died. Its signals stay blocked. */
static _Noreturn void detach(const struct mdx_hub_config *config, int listener, int tie)
{
    setsid();
    pid_t hub = fork();
    if (hub != 0)
        _exit(hub < 0 ? EXIT_FAILURE : EXIT_SUCCESS);
    prctl(PR_SET_NAME, "modex-hub");
    keep_only(listener, tie);
    mdx_thread_unbind(); /* the rank whose core it would share may be spinning */
    if (serve(config) == MODEX_OK)
        _exit(EXIT_SUCCESS);
    mdx_say("%s", mdx_error());
    _exit(EXIT_FAILURE);
}

static modex_status_t fork_hub(const struct mdx_hub_config *config, int listener, int tie)
{
    sigset_t all;
    sigset_t before;
    int ending = 0; /* stays so if the program reaps the child itself */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t child = fork();
    if (child == 0)
        detach(config, listener, tie);
    if (child > 0 && waitpid(child, &ending, 0) == child && ending != 0)
        errno = EAGAIN;
    modex_status_t status = child < 0 || ending != 0
                                ? mdx_fail_system("start this host's hub (see ulimit -u)")
                                : MODEX_OK;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return status;
}

/* The child gets copies, since a fork closes the descriptors that are marked private. */
modex_status_t mdx_hub_process_start(const struct mdx_hub_config *config, int listener, int *tie)
{
    int ends[2] = {-1, -1};
    int listeners_copy = fcntl(listener, F_DUPFD_CLOEXEC, FIRST_UNUSED);
    int ties_copy = listeners_copy >= 0 && pipe2(ends, O_CLOEXEC) == 0
                        ? fcntl(ends[0], F_DUPFD_CLOEXEC, FIRST_UNUSED)
                        : -1;
    *tie = mdx_mark_private(ends[1]);
    modex_status_t status = ties_copy < 0 ? mdx_fail_system("start this host's hub")
                                          : fork_hub(config, listeners_copy, ties_copy);
    mdx_close(&ties_copy);
    mdx_close(&ends[0]);
    mdx_close(&listeners_copy);
    mdx_close(&listener);
    if (status != MODEX_OK)
        mdx_close(tie);
    return status;
}
