/* libpmix writes a fence's replies in one loop, which overwrites the status after the first, and
 * then calls our release function. So this program takes the place of its function that packs a
 * status, and repeats the failure from the first reply up to that call. */
#include "door/pmix_verdict.h"

#include "base/library.h"

#include <stdatomic.h>
#include <stdlib.h>

/* Added to a failure, which is a small negative number, to tell it from all other statuses. */
enum { MARK = INT32_MIN / 2 };

typedef pmix_status_t pack_function(void *types, void *buffer, const void *statuses, int32_t count,
                                    pmix_data_type_t type);

__attribute__((visibility("default"))) pack_function pmix_bfrops_base_pack_status;

static _Atomic(pack_function *) original;
static _Thread_local pmix_status_t repeated;

pmix_status_t pmix_bfrops_base_pack_status(void *types, void *buffer, const void *statuses,
                                           int32_t count, pmix_data_type_t type)
{
    const pmix_status_t *status = statuses;
    if (!original)
        original = (pack_function *)mdx_find_function(RTLD_NEXT, __func__);
    if (count == 1 && MARK + INT16_MIN < *status && *status < MARK)
        repeated = *status - MARK;
    pack_function *pack = original;
    return pack(types, buffer, count == 1 && repeated ? &repeated : status, count, type);
}

static void stop_repeating(void *nothing)
{
    (void)nothing;
    repeated = PMIX_SUCCESS;
}

/* A library that is linked to call its own functions directly never calls ours. */
bool mdx_pmix_can_fail_fence(const struct mdx_libpmix *library)
{
    pmix_data_buffer_t packed = {0};
    if (!original)
        library->Data_pack(NULL, &packed, &(pmix_status_t){PMIX_SUCCESS}, 1, PMIX_STATUS);
    free(packed.base_ptr);
    return original;
}

void mdx_pmix_fail_fence(pmix_modex_cbfunc_t fenced, pmix_status_t status, void *context)
{
    fenced(MARK + status, NULL, 0, context, stop_repeating, NULL);
}
