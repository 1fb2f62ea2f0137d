/* Requests for the dynamic loader. */
#ifndef MDX_BASE_LIBRARY_H
#define MDX_BASE_LIBRARY_H

#include <dlfcn.h>
#include <link.h>
#include <stddef.h>

typedef void (*mdx_function)(void);

/* ISO C will not convert a function's pointer from void *. */
static inline mdx_function mdx_find_function(void *library, const char *name)
{
    union {
        void *object;
        mdx_function function;
    } symbol = {dlsym(library, name)};
    return symbol.function;
}

/* The file of the shared object that holds this copy of modex; "" if the program does. */
static inline const char *mdx_own_object(void)
{
    static const char anchor = 0;
    Dl_info info;
    void *object = NULL;
    return dladdr1(&anchor, &info, &object, RTLD_DL_LINKMAP) && object
               ? ((const struct link_map *)object)->l_name
               : "";
}

#endif
