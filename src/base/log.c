#include "base/log.h"

#include "base/error.h"
#include "base/settings.h"
#include "base/text.h"

#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Standard error may be a pipe with no reader, and we promise to raise no SIGPIPE. */
static void write_quietly(const char *line, size_t size)
{
    sigset_t pipe_signal;
    sigset_t before;
    sigemptyset(&pipe_signal);
    sigaddset(&pipe_signal, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &pipe_signal, &before);
    if (TEMP_FAILURE_RETRY(write(STDERR_FILENO, line, size)) < 0 && errno == EPIPE)
        sigtimedwait(&pipe_signal, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

MDX_PRINTF(2, 0) static void print_line(const char *prefix, const char *format, va_list arguments)
{
    int saved_errno = errno;
    char text[2 * MDX_ERROR_MAX];
    char line[sizeof text - 1]; /* shorter, so that escaping marks a cut */
    vsnprintf(text, sizeof text, format, arguments);
    size_t size = (size_t)snprintf(line, sizeof line, "%s", prefix);
    mdx_escape_into(line + size, sizeof line - size, mdx_text(text));
    size = strlen(line);
    line[size] = '\n';
    write_quietly(line, size + 1);
    errno = saved_errno;
}

void mdx_say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    print_line("modex: ", format, arguments);
    va_end(arguments);
}

void mdx_trace(const char *format, ...)
{
    const char *setting = mdx_variable("MODEX_LOG");
    if (!setting || strcmp(setting, "0") == 0)
        return;
    char prefix[32];
    snprintf(prefix, sizeof prefix, "modex[%d]: ", (int)getpid());
    va_list arguments;
    va_start(arguments, format);
    print_line(prefix, format, arguments);
    va_end(arguments);
}
