/* Stands in front of the real libpmix and adds the flaw that FLAW names, for test_conform.py. */
#include "base/library.h"

#include <pmix.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(name) *)mdx_find_function(RTLD_NEXT, #name))

static bool flawed(const char *name)
{
    const char *flaw = getenv("FLAW");
    return flaw && strcmp(flaw, name) == 0;
}

/* libpmix calls these functions too, with keys of its own. */
static bool is_probes(const char *key)
{
    return key && key[0] == 'k';
}

pmix_status_t PMIx_Put(pmix_scope_t scope, const char key[], pmix_value_t *val)
{
    if (!is_probes(key))
        return REAL(PMIx_Put)(scope, key, val);
    pmix_value_t value = *val;
    size_t *size = &value.data.bo.size;
    if ((flawed("short-keys") && strlen(key) > 63) || (flawed("refuse-empty") && *size == 0))
        return PMIX_ERR_BAD_PARAM;
    if (flawed("cut-at-64k") && *size > 65536)
        *size = 65536;
    if (flawed("cut-at-nul"))
        *size = strnlen(value.data.bo.bytes, *size);
    if (flawed("drop-last-byte") && *size > 0)
        --*size;
    return REAL(PMIx_Put)(scope, key, &value);
}

/* The early fence is the one in which conform keeps a rank late. */
pmix_status_t PMIx_Fence(const pmix_proc_t procs[], size_t nprocs, const pmix_info_t info[],
                         size_t ninfo)
{
    static int count;
    if ((++count == 3 && flawed("early-fence")) || (ninfo == 0 && flawed("early-plain-fence")))
        return PMIX_SUCCESS;
    return REAL(PMIx_Fence)(procs, nprocs, info, ninfo);
}

static pmix_status_t invent(pmix_value_t **out, pmix_value_t value)
{
    *out = malloc(sizeof value);
    if (!*out)
        return PMIX_ERR_NOMEM;
    **out = value;
    return PMIX_SUCCESS;
}

pmix_status_t PMIx_Get(const pmix_proc_t *proc, const char key[], const pmix_info_t info[],
                       size_t ninfo, pmix_value_t **val)
{
    static int reads;
    if (key && strcmp(key, PMIX_JOB_SIZE) == 0 && flawed("wrong-size"))
        return invent(val, (pmix_value_t){.type = PMIX_UINT32, .data.uint32 = 1});
    if (key && strcmp(key, PMIX_LOCAL_SIZE) == 0 && flawed("wrong-local-size"))
        return invent(val, (pmix_value_t){.type = PMIX_UINT32, .data.uint32 = 9});
    if (is_probes(key) && ++reads > 2 && flawed("forget"))
        return PMIX_ERR_NOT_FOUND;
    pmix_status_t status = REAL(PMIx_Get)(proc, key, info, ninfo, val);
    if (status != PMIX_SUCCESS && is_probes(key) && flawed("invent-values"))
        return invent(val, (pmix_value_t){.type = PMIX_BYTE_OBJECT});
    if (status == PMIX_SUCCESS && key && strcmp(key, PMIX_LOCAL_PEERS) == 0 && flawed("stray-peer"))
        (*val)->data.string[0] = '9';
    return status;
}

pmix_status_t PMIx_Abort(int status, const char msg[], pmix_proc_t procs[], size_t nprocs)
{
    return flawed("ignore-abort") ? PMIX_SUCCESS : REAL(PMIx_Abort)(status, msg, procs, nprocs);
}

pmix_status_t PMIx_Finalize(const pmix_info_t info[], size_t ninfo)
{
    pmix_status_t status = REAL(PMIx_Finalize)(info, ninfo);
    return flawed("fail-finalize") ? PMIX_ERROR : status;
}
