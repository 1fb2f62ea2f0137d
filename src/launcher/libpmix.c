#include "launcher/libpmix.h"

#include "base/error.h"
#include "base/library.h"
#include "base/site_defaults.h"

#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char soname[] = "libpmix.so.2";

static mdx_function find(void *handle, const char *name, const char **missing)
{
    mdx_function function = mdx_find_function(handle, name);
    if (!function)
        *missing = name;
    return function;
}

/* Before 4.2 the destructor was inline in the headers. We ask for no other type that owns memory.
 */
static void destruct_value(pmix_value_t *value)
{
    if (value->type == PMIX_STRING)
        free(value->data.string);
    else if (value->type == PMIX_BYTE_OBJECT)
        free(value->data.bo.bytes);
}

modex_status_t mdx_libpmix_load(struct mdx_libpmix *library)
{
    const char *chosen = mdx_setting("MODEX_LIBPMIX");
    void *handle = dlopen(soname, RTLD_NOW | RTLD_NOLOAD);
    if (!handle)
        handle = dlopen(chosen ? chosen : soname, RTLD_NOW | RTLD_GLOBAL);
    if (!handle)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "cannot load libpmix (%s); install it, or name its file in MODEX_LIBPMIX",
                        dlerror());
    struct link_map *loaded;
    library->path = dlinfo(handle, RTLD_DI_LINKMAP, &loaded) == 0 ? loaded->l_name : soname;
    const char *missing = NULL;
#define LOAD(name) library->name = (__typeof__(library->name))find(handle, "PMIx_" #name, &missing);
    MDX_PMIX_FUNCTIONS(LOAD)
#undef LOAD
#define LOAD(name, ...) \
    library->name = (__typeof__(library->name))mdx_find_function(handle, "PMIx_" #name);
    MDX_PMIX_OPTIONAL_FUNCTIONS(LOAD)
#undef LOAD
    if (!library->Value_destruct)
        library->Value_destruct = destruct_value;
    if (missing)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "%s lacks %s; name a libpmix of version 3.2 or later in MODEX_LIBPMIX",
                        library->path, missing);
    return MODEX_OK;
}

pmix_info_t mdx_pmix_info(const char *key, pmix_value_t value)
{
    pmix_info_t info = {.value = value};
    snprintf(info.key, sizeof info.key, "%s", key);
    return info;
}

static char *without_const(const void *data)
{
    union {
        const void *constant;
        char *plain;
    } pointer = {data};
    return pointer.plain;
}

pmix_value_t mdx_pmix_string(const char *text)
{
    return (pmix_value_t){.type = PMIX_STRING, .data.string = without_const(text)};
}

pmix_value_t mdx_pmix_bytes(const void *data, size_t size)
{
    return (pmix_value_t){.type = PMIX_BYTE_OBJECT, .data.bo = {without_const(data), size}};
}

pmix_value_t mdx_pmix_u32(uint32_t number)
{
    return (pmix_value_t){.type = PMIX_UINT32, .data.uint32 = number};
}

pmix_value_t mdx_pmix_true(void)
{
    return (pmix_value_t){.type = PMIX_BOOL, .data.flag = true};
}

const pmix_value_t *mdx_pmix_setting(const pmix_info_t settings[], size_t count, const char *key)
{
    while (count-- > 0)
        if (strcmp(settings[count].key, key) == 0)
            return &settings[count].value;
    return NULL;
}

uint32_t mdx_pmix_number(const pmix_value_t *value, uint32_t otherwise)
{
    switch (value ? value->type : PMIX_STRING) {
    case PMIX_UNDEF: /* a flag without a value is set */
        return 1;
    case PMIX_BOOL:
    case PMIX_UINT8:
    case PMIX_DATA_RANGE:
    case PMIX_PERSIST:
        return value->data.uint8;
    case PMIX_INT:
    case PMIX_UINT:
    case PMIX_INT32:
    case PMIX_UINT32:
        return value->data.uint32;
    case PMIX_SIZE:
        return (uint32_t)value->data.size;
    default:
        return otherwise;
    }
}

uint32_t mdx_pmix_timeout_ms(const pmix_info_t settings[], size_t count)
{
    uint32_t seconds = mdx_pmix_number(mdx_pmix_setting(settings, count, PMIX_TIMEOUT), 0);
    return seconds < UINT32_MAX / 1000 ? seconds * 1000 : 0;
}
