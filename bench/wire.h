/* What the PMI-1 method and the floor share: one request, and a barrier in shared memory. */
#ifndef BENCH_WIRE_H
#define BENCH_WIRE_H

#include "method.h"

#include <limits.h>
#include <linux/futex.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fd;

static inline int number_in(const char *variable)
{
    const char *text = getenv(variable);
    REQUIRE(text);
    return (int)strtol(text, NULL, 10);
}

__attribute__((format(printf, 1, 2))) static inline const char *call(const char *format, ...)
{
    static char line[2048];
    va_list args;
    va_start(args, format);
    ssize_t length = vsnprintf(line, sizeof line, format, args);
    va_end(args);
    REQUIRE(write(fd, line, (size_t)length) == length);
    length = 0;
    do {
        ssize_t got = read(fd, line + length, sizeof line - 1 - (size_t)length);
        REQUIRE(got > 0);
        length += got;
    } while (line[length - 1] != '\n');
    line[length - 1] = '\0';
    return line;
}

struct gate {
    atomic_int arrived, opened;
};

static inline void pass(struct gate *gate, int ranks)
{
    int opened = gate->opened;
    if (++gate->arrived == ranks) {
        gate->arrived = 0;
        gate->opened++;
        syscall(SYS_futex, &gate->opened, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
    }
    while (gate->opened == opened)
        syscall(SYS_futex, &gate->opened, FUTEX_WAIT, opened, NULL, NULL, 0);
}

#endif
