/* For LD_PRELOAD: at reading number JUMP_AT the monotonic clocks jump an hour, in the program that
 * JUMP_IN names, which says "injected" on standard error. That is all a process sees of a stop. */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HOUR_S = 3600 };

static long jump_at;
static atomic_long readings;

__attribute__((constructor)) static void arm(void)
{
    const char *name = getenv("JUMP_IN");
    const char *number = getenv("JUMP_AT");
    if (name && number && strcmp(name, program_invocation_short_name) == 0)
        jump_at = strtol(number, NULL, 10);
}

static bool has_jumped(void)
{
    static const char note[] = "injected\n";
    long reading = ++readings;
    if (reading == jump_at)
        return write(STDERR_FILENO, note, sizeof note - 1) > 0;
    return jump_at > 0 && reading > jump_at;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
int clock_gettime(clockid_t clock, struct timespec *now)
{
    if (syscall(SYS_clock_gettime, clock, now) != 0)
        return -1;
    if ((clock == CLOCK_MONOTONIC || clock == CLOCK_MONOTONIC_COARSE) && has_jumped())
        now->tv_sec += HOUR_S;
    return 0;
}
