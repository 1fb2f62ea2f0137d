/* PMIx's events. Open MPI's handlers do nothing but end the job, unless it tolerates faults, and
 * the shim ends the job by itself. So handlers are accepted, and no event ever comes. */
#include "pmix_shim/client.h"

#include <stdatomic.h>

/* Open MPI takes 0 for no handler. Without a callback, the number is the result. */
pmix_status_t mdx_serve_Register_event_handler(const pmix_status_t *codes, size_t count,
                                               MDX_SETTINGS, pmix_notification_fn_t handler,
                                               mdx_registered_fn registered, void *context)
{
    (void)codes, (void)count, (void)settings, (void)setting_count, (void)handler;
    static atomic_int handlers;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    int number = ++handlers;
    if (!registered)
        return number;
    registered(PMIX_SUCCESS, (size_t)number, context);
    return PMIX_SUCCESS;
}

pmix_status_t mdx_serve_Deregister_event_handler(size_t number, pmix_op_cbfunc_t done,
                                                 void *context)
{
    (void)number;
    if (done)
        done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
}

// NOLINTBEGIN(readability-non-const-parameter): the type is libpmix's
pmix_status_t mdx_serve_Notify_event(pmix_status_t code, const pmix_proc_t *source,
                                     pmix_data_range_t range, pmix_info_t *details, size_t count,
                                     pmix_op_cbfunc_t done, void *context)
{
    (void)code, (void)source, (void)range, (void)details, (void)count, (void)done, (void)context;
    return mdx_pmix_refuse("PMIx_Notify_event");
}
// NOLINTEND(readability-non-const-parameter)
