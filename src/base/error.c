#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[MDX_ERROR_MAX];

const char *mdx_error(void)
{
    return last_error;
}

void mdx_clear_error(void)
{
    *last_error = '\0';
}

void mdx_set_error(const char *format, ...)
{
    char text[MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    int length = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    if (length >= (int)sizeof text)
        memcpy(text + sizeof text - sizeof "...", "...", sizeof "...");
    memcpy(last_error, text, strlen(text) + 1);
}

void mdx_error_prepend(const char *format, ...)
{
    char context[MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    mdx_set_error("%s%s", context, last_error);
}

void mdx_error_append(const char *format, ...)
{
    char context[MDX_ERROR_MAX];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    mdx_set_error("%s%s", last_error, context);
}

void mdx_set_system_error(int code, const char *what)
{
    char text[128];
    mdx_set_error("cannot %s: %s%s", what, strerror_r(code, text, sizeof text),
                  code == EMFILE ? "; raise the limit with ulimit -n" : "");
}
