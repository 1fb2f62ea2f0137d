/* Time, and the one way to block: on a descriptor, until a deadline or an interruption. */
#ifndef MDX_BASE_WAIT_H
#define MDX_BASE_WAIT_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

#define MDX_NEVER INT64_MAX

struct mdx_wait {
    int64_t deadline;   /* on the clock of mdx_now_ms */
    int interrupter;    /* ends the wait by becoming readable; -1 for none */
    const char *notice; /* printed once, at notice_time; NULL for none */
    int64_t notice_time;
};

int64_t mdx_now_ns(void);
int64_t mdx_now_ms(void);
/* For comparing events between hosts, as well as their clocks allow. */
uint64_t mdx_wall_clock_us(void);
void mdx_sleep_ms(uint32_t ms);

/* 0 means no limit. */
struct mdx_wait mdx_wait_for(uint32_t ms);

/* Gives MODEX_TIMED_OUT at the deadline and MODEX_PEER_LOST when interrupted. `whom` completes
 * "waiting for". */
MDX_MUST_USE modex_status_t mdx_await(int fd, short events, struct mdx_wait *wait,
                                      const char *whom);
bool mdx_is_readable(int fd);

#endif
