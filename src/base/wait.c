#include "base/wait.h"

#include "base/error.h"
#include "base/notice.h"

#include <limits.h>
#include <poll.h>
#include <time.h>
#include <unistd.h>

enum { INTERRUPT_MS = 100, LATE_WAKE_MS = 250 };

int64_t mdx_now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

int64_t mdx_now_ms(void)
{
    return mdx_now_ns() / 1000000;
}

uint64_t mdx_wall_clock_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

void mdx_sleep_ms(uint32_t ms)
{
    struct timespec left = {ms / 1000, (long)(ms % 1000) * 1000000};
    TEMP_FAILURE_RETRY(nanosleep(&left, &left));
}

struct mdx_wait mdx_wait_for(uint32_t ms)
{
    return (struct mdx_wait){.deadline = ms ? mdx_now_ms() + ms : MDX_NEVER, .interrupter = -1};
}

int64_t mdx_time_stopped(int64_t due, int64_t now)
{
    return now - due > LATE_WAKE_MS ? now - due : 0;
}

static int poll_timeout(const struct mdx_wait *wait, int64_t now)
{
    bool notice_first = wait->notice && wait->notice_time < wait->deadline;
    int64_t until = notice_first ? wait->notice_time : wait->deadline;
    int64_t most = wait->interrupt.is_due        ? INTERRUPT_MS
                   : wait->deadline != MDX_NEVER ? MDX_WATCH_MS
                                                 : INT_MAX;
    return until <= now ? 0 : (int)(until - now < most ? until - now : most);
}

/* Most waits need no clock, whose pages are cold in a rank that has just woken. */
static int64_t time_for(const struct mdx_wait *wait)
{
    return wait->deadline != MDX_NEVER || wait->notice ? mdx_now_ms() : 0;
}

modex_status_t mdx_await(int fd, short events, struct mdx_wait *wait, const char *whom)
{
    for (;;) {
        struct pollfd watched[] = {{fd, events, 0}, {wait->interrupter, POLLIN, 0}};
        int64_t start = time_for(wait);
        int timeout = poll_timeout(wait, start);
        if (poll(watched, MDX_COUNT(watched), timeout) < 0 && errno != EINTR)
            return mdx_fail_system("poll");
        int64_t now = time_for(wait);
        if (wait->deadline != MDX_NEVER)
            wait->deadline += mdx_time_stopped(start + timeout, now);
        if (watched[0].revents)
            return MODEX_OK;
        if (watched[1].revents)
            return mdx_fail(MODEX_PEER_LOST, "interrupted while waiting for %s", whom);
        if (wait->interrupt.is_due && wait->interrupt.is_due(wait->interrupt.context))
            return mdx_fail(MODEX_INTERRUPTED, "interrupted while waiting for %s", whom);
        if (now >= wait->deadline)
            return mdx_fail(MODEX_TIMED_OUT, "timed out waiting for %s", whom);
        if (wait->notice && now >= wait->notice_time) {
            mdx_notice(wait->notice);
            wait->notice = NULL;
        }
    }
}

bool mdx_is_readable(int fd)
{
    struct pollfd watched = {fd, POLLIN, 0};
    return TEMP_FAILURE_RETRY(poll(&watched, 1, 0)) > 0;
}
