#include "base/timer.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/span.h"

#include <event2/event.h>

struct event_base *mdx_loop_create(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

static void end_step(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_timer *timer = context;
    if (timer->left_ms == 0 || !mdx_timer_set(timer, timer->left_ms))
        timer->expire(timer->context);
}

modex_status_t mdx_timer_open(struct mdx_timer *timer, struct event_base *loop,
                              void (*expire)(void *context), void *context)
{
    *timer = (struct mdx_timer){evtimer_new(loop, end_step, timer), 0, expire, context};
    return timer->step ? MODEX_OK : mdx_no_memory();
}

bool mdx_timer_set(struct mdx_timer *timer, uint32_t ms)
{
    uint32_t step_ms = (uint32_t)mdx_min(ms, MDX_WATCH_MS);
    timer->left_ms = ms - step_ms;
    return evtimer_add(timer->step, &(struct timeval){.tv_usec = step_ms * 1000L}) == 0;
}

void mdx_timer_expire(struct mdx_timer *timer)
{
    timer->left_ms = 0;
    event_active(timer->step, EV_TIMEOUT, 0);
}

void mdx_timer_cancel(struct mdx_timer *timer)
{
    evtimer_del(timer->step);
}

void mdx_timer_close(struct mdx_timer *timer)
{
    if (timer->step)
        event_free(timer->step);
}
