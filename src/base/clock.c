#include "base/clock.h"

#include <errno.h>
#include <time.h>
#include <unistd.h>

enum { LATE_READING_MS = 250 };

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

void mdx_sleep_ms(uint32_t ms)
{
    struct timespec left = {ms / 1000, (long)(ms % 1000) * 1000000};
    TEMP_FAILURE_RETRY(nanosleep(&left, &left));
}

int64_t mdx_clock_read(struct mdx_clock *clock)
{
    int64_t now = mdx_now_ms();
    if (clock->next_reading && now - clock->next_reading > LATE_READING_MS)
        clock->stopped += now - clock->next_reading;
    clock->next_reading = now;
    return now - clock->stopped;
}

void mdx_clock_rest(struct mdx_clock *clock, int64_t ms)
{
    clock->next_reading = ms == MDX_NEVER ? 0 : clock->next_reading + ms;
}
