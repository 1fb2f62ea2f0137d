/* Time, with and without that for which the process was stopped. */
#ifndef MDX_BASE_CLOCK_H
#define MDX_BASE_CLOCK_H

#include <stdint.h>

#define MDX_NEVER INT64_MAX

int64_t mdx_now_ns(void);
int64_t mdx_now_ms(void);
void mdx_sleep_ms(uint32_t ms);

/* A stop must not count towards a limit, and a library cannot catch SIGCONT. So whoever keeps a
 * limit wakes this often, and takes a reading that comes much later than it should for a stop. */
enum { MDX_WATCH_MS = 250 };

/* Follows mdx_now_ms, less the stops. All zero is a clock that nobody has read yet. */
struct mdx_clock {
    int64_t next_reading; /* when it is expected, by mdx_now_ms; 0 for any time */
    int64_t stopped;
};

/* The next reading is expected at once, unless a rest is announced. */
int64_t mdx_clock_read(struct mdx_clock *clock);
/* The owner sleeps for up to `ms` from its last reading; MDX_NEVER for any time. */
void mdx_clock_rest(struct mdx_clock *clock, int64_t ms);

#endif
