/* What the preloaded faults share: one strikes at call number INJECT_AT, in the program that
 * INJECT_IN names, which then says "injected" on standard error. */
#ifndef TESTS_INJECTION_H
#define TESTS_INJECTION_H

#include <errno.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum injection { BEFORE_INJECTION, AT_INJECTION, AFTER_INJECTION };

static long inject_at; /* 0 for never */

__attribute__((constructor)) static void arm(void)
{
    const char *name = getenv("INJECT_IN");
    const char *number = getenv("INJECT_AT");
    if (name && number && strcmp(name, program_invocation_short_name) == 0)
        inject_at = strtol(number, NULL, 10);
}

static enum injection count_call(void)
{
    static const char note[] = "injected\n";
    static atomic_long calls;
    if (inject_at == 0)
        return BEFORE_INJECTION;
    long call = ++calls;
    if (call == inject_at && write(STDERR_FILENO, note, sizeof note - 1) > 0)
        return AT_INJECTION;
    return call > inject_at ? AFTER_INJECTION : BEFORE_INJECTION;
}

#endif
