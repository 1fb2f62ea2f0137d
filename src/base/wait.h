/* Time, and the one way to block: on a descriptor, until a deadline or an interruption. */
#ifndef MDX_BASE_WAIT_H
#define MDX_BASE_WAIT_H

#include "base/attributes.h"

#include <modex.h>
#include <stdint.h>

#define MDX_NEVER INT64_MAX

/* The caller's way to end a wait. All zero is none. */
struct mdx_interrupt {
    modex_interrupt_fn is_due;
    void *context;
};

struct mdx_wait {
    int64_t deadline;   /* on the clock of mdx_now_ms */
    int interrupter;    /* ends the wait by becoming readable; -1 for none */
    const char *notice; /* printed once, at notice_time; NULL for none */
    int64_t notice_time;
    struct mdx_interrupt interrupt;
};

int64_t mdx_now_ns(void);
int64_t mdx_now_ms(void);
/* For comparing events between hosts, as well as their clocks allow. */
uint64_t mdx_wall_clock_us(void);
void mdx_sleep_ms(uint32_t ms);

/* Time for which the process was stopped must not count towards a limit. A waiter with a limit
 * therefore wakes this often, and takes a much later wake-up for a stop. */
enum { MDX_WATCH_MS = 250 };
/* How much of a sleep that was to end at `due` the process was stopped for. */
int64_t mdx_time_stopped(int64_t due, int64_t now);

/* 0 means no limit. */
struct mdx_wait mdx_wait_for(uint32_t ms);

/* Gives MODEX_TIMED_OUT at the deadline, MODEX_PEER_LOST for the interrupter and
 * MODEX_INTERRUPTED for the interrupt. `whom` completes "waiting for". */
MDX_MUST_USE modex_status_t mdx_await(int fd, short events, struct mdx_wait *wait,
                                      const char *whom);
bool mdx_is_readable(int fd);

#endif
