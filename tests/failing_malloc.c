/* For LD_PRELOAD: allocation number FAIL_AT fails, in the program that FAIL_IN names, and says
 * "injected" on standard error. */
#include <errno.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*)
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);

static atomic_long left;

__attribute__((constructor)) static void arm(void)
{
    const char *name = getenv("FAIL_IN");
    const char *number = getenv("FAIL_AT");
    if (name && number && strcmp(name, program_invocation_short_name) == 0)
        left = strtol(number, NULL, 10);
}

static bool fails(void)
{
    static const char note[] = "injected\n";
    if (--left != 0)
        return false;
    bool told = write(STDERR_FILENO, note, sizeof note - 1) > 0;
    errno = ENOMEM;
    return told;
}

void *malloc(size_t size)
{
    return fails() ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return fails() ? NULL : __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
    return fails() ? NULL : __libc_realloc(old, size);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp,readability-inconsistent-*)
