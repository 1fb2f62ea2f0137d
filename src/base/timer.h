/* A limit kept by an event loop. It runs in short steps, so a stop takes at most one from it. */
#ifndef MDX_BASE_TIMER_H
#define MDX_BASE_TIMER_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

struct event_base;

/* An event loop for one thread. NULL without memory. libevent exits the process if it cannot open
 * its descriptors, so reserve them first. */
struct event_base *mdx_loop_create(void);

struct mdx_timer {
    struct event *step;
    uint32_t left_ms; /* after the step that is running */
    void (*expire)(void *context);
    void *context;
};

MDX_MUST_USE modex_status_t mdx_timer_open(struct mdx_timer *timer, struct event_base *loop,
                                           void (*expire)(void *context), void *context);
/* Replaces any earlier limit. False if there is no memory for it. */
bool mdx_timer_set(struct mdx_timer *timer, uint32_t ms);
/* On the loop's next turn. */
void mdx_timer_expire(struct mdx_timer *timer);
void mdx_timer_cancel(struct mdx_timer *timer);
/* Also for one that is all zero. */
void mdx_timer_close(struct mdx_timer *timer);

#endif
