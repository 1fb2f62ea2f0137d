/* dlsym for functions, whose pointers ISO C will not convert from void *. */
#ifndef MDX_BASE_LIBRARY_H
#define MDX_BASE_LIBRARY_H

#include <dlfcn.h>

typedef void (*mdx_function)(void);

static inline mdx_function mdx_find_function(void *library, const char *name)
{
    union {
        void *object;
        mdx_function function;
    } symbol = {dlsym(library, name)};
    return symbol.function;
}

#endif
