/* The one way to block: on a descriptor, until a deadline or an interruption. */
#ifndef MDX_BASE_WAIT_H
#define MDX_BASE_WAIT_H

#include "base/attributes.h"
#include "base/clock.h"

#include <modex.h>
#include <stdint.h>

/* The caller's way to end a wait. All zero is none. */
struct mdx_interrupt {
    modex_interrupt_fn is_due;
    void *context;
};

/* Not to be copied: the original would miss the time that passed for the copy. */
struct mdx_wait {
    int64_t deadline;   /* on `clock`, like notice_time */
    int interrupter;    /* ends the wait by becoming readable; -1 for none */
    const char *notice; /* printed once, at notice_time; NULL for none */
    int64_t notice_time;
    struct mdx_interrupt interrupt;
    struct mdx_clock clock;
    bool preempted;      /* set when the interrupter has ended a wait */
    int64_t overtime_ms; /* past the deadline, for a hub that still runs; see client/channel.h */
};

/* 0 means no limit. */
struct mdx_wait mdx_wait_for(uint32_t ms);
int64_t mdx_wait_now(struct mdx_wait *wait);
bool mdx_wait_is_over(struct mdx_wait *wait);
/* `notice` is printed if the wait lasts `ms` more; 0 means never. */
void mdx_wait_set_notice(struct mdx_wait *wait, const char *notice, uint32_t ms);

/* Gives MODEX_TIMED_OUT at the deadline, MODEX_PEER_LOST for the interrupter and
 * MODEX_INTERRUPTED for the interrupt. `whom` completes "waiting for". */
MDX_MUST_USE modex_status_t mdx_await(int fd, short events, struct mdx_wait *wait,
                                      const char *whom);
/* The same for an epoll whose events bear their descriptors. `*ready` is one of those. */
MDX_MUST_USE modex_status_t mdx_await_event(int epoll, int *ready, struct mdx_wait *wait,
                                            const char *whom);
bool mdx_is_readable(int fd);

#endif
