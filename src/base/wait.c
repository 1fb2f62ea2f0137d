#include "base/wait.h"

#include "base/error.h"
#include "base/notice.h"

#include <poll.h>
#include <sys/epoll.h>
#include <unistd.h>

enum { INTERRUPT_MS = 100 };

struct mdx_wait mdx_wait_for(uint32_t ms)
{
    struct mdx_wait wait = {.deadline = MDX_NEVER, .interrupter = -1};
    if (ms)
        wait.deadline = mdx_wait_now(&wait) + ms;
    return wait;
}

int64_t mdx_wait_now(struct mdx_wait *wait)
{
    return mdx_clock_read(&wait->clock);
}

bool mdx_wait_is_over(struct mdx_wait *wait)
{
    return mdx_wait_now(wait) >= wait->deadline;
}

void mdx_wait_set_notice(struct mdx_wait *wait, const char *notice, uint32_t ms)
{
    wait->notice = ms ? notice : NULL;
    wait->notice_time = mdx_wait_now(wait) + ms;
}

/* Most waits need no clock, whose pages are cold in a rank that has just woken. */
static bool is_timed(const struct mdx_wait *wait)
{
    return wait->deadline != MDX_NEVER || wait->notice;
}

static int begin_rest(struct mdx_wait *wait)
{
    if (!is_timed(wait))
        return wait->interrupt.is_due ? INTERRUPT_MS : -1;
    bool notice_first = wait->notice && wait->notice_time < wait->deadline;
    int64_t left = (notice_first ? wait->notice_time : wait->deadline) - mdx_wait_now(wait);
    int most = wait->interrupt.is_due ? INTERRUPT_MS : MDX_WATCH_MS;
    int ms = left <= 0 ? 0 : left < most ? (int)left : most;
    mdx_clock_rest(&wait->clock, ms);
    return ms;
}

/* After a rest that has brought nothing: MODEX_OK if the wait goes on. */
static modex_status_t end_rest(struct mdx_wait *wait, int64_t now, const char *whom)
{
    if (wait->interrupt.is_due && wait->interrupt.is_due(wait->interrupt.context))
        return mdx_fail(MODEX_INTERRUPTED, "interrupted while waiting for %s", whom);
    if (now >= wait->deadline)
        return mdx_fail(MODEX_TIMED_OUT, "timed out waiting for %s", whom);
    if (wait->notice && now >= wait->notice_time) {
        mdx_notice(wait->notice);
        wait->notice = NULL;
    }
    return MODEX_OK;
}

modex_status_t mdx_await(int fd, short events, struct mdx_wait *wait, const char *whom)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK) {
        struct pollfd watched[] = {{fd, events, 0}, {wait->interrupter, POLLIN, 0}};
        if (poll(watched, MDX_COUNT(watched), begin_rest(wait)) < 0 && errno != EINTR)
            return mdx_fail_system("poll");
        int64_t now = is_timed(wait) ? mdx_wait_now(wait) : 0;
        if (watched[0].revents)
            return MODEX_OK;
        if (watched[1].revents) {
            wait->preempted = true;
            return mdx_fail(MODEX_PEER_LOST, "interrupted while waiting for %s", whom);
        }
        status = end_rest(wait, now, whom);
    }
    return status;
}

modex_status_t mdx_await_event(int epoll, int *ready, struct mdx_wait *wait, const char *whom)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK) {
        if (wait->interrupter >= 0 && (status = mdx_await(epoll, POLLIN, wait, whom)) != MODEX_OK)
            return status;
        struct epoll_event event;
        int count = epoll_wait(epoll, &event, 1, wait->interrupter >= 0 ? 0 : begin_rest(wait));
        if (count < 0 && errno != EINTR)
            return mdx_fail_system("poll");
        int64_t now = is_timed(wait) ? mdx_wait_now(wait) : 0;
        if (count > 0) {
            *ready = event.data.fd;
            return MODEX_OK;
        }
        status = end_rest(wait, now, whom);
    }
    return status;
}

bool mdx_is_readable(int fd)
{
    struct pollfd watched = {fd, POLLIN, 0};
    return TEMP_FAILURE_RETRY(poll(&watched, 1, 0)) > 0;
}
