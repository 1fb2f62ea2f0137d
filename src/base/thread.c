#include "base/thread.h"

#include "base/error.h"

#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/eventfd.h>

modex_status_t mdx_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int code = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    errno = code;
    return code ? mdx_fail_system("start a thread (see ulimit -u and -v)") : MODEX_OK;
}

/* The kernel cuts the set down to the cpuset. */
void mdx_thread_unbind(void)
{
    cpu_set_t all[8];
    memset(all, 0xff, sizeof all);
    sched_setaffinity(0, sizeof all, all);
}

modex_status_t mdx_wakeup_create(int *wakeup)
{
    *wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    return *wakeup < 0 ? mdx_fail_system("create an event descriptor") : MODEX_OK;
}

void mdx_wakeup_post(int wakeup)
{
    eventfd_write(wakeup, 1);
}

void mdx_wakeup_clear(int wakeup)
{
    eventfd_t rings;
    eventfd_read(wakeup, &rings);
}
