/* For LD_PRELOAD: at one reading the monotonic clocks jump an hour. That is all a process sees of
 * a stop. */
#include "injection.h"

#include <sys/syscall.h>
#include <time.h>

enum { HOUR_S = 3600 };

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    if ((clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE) &&
        count_call() >= AT_INJECTION)
        now->tv_sec += HOUR_S;
    return 0;
}
