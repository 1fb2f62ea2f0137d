/* PMIx's events. Open MPI's handlers do nothing but end the job, unless it tolerates faults, and
 * the shim ends the job by itself. So handlers are accepted, and no event ever comes.
 * A debugger releases the ranks by an event, so under one all three calls go to the launcher. */
#include "pmix_shim/client.h"

#include <stdatomic.h>

/* Open MPI takes 0 for no handler. Without a callback, the number is the result. */
pmix_status_t mdx_serve_Register_event_handler(pmix_status_t *codes, size_t count,
                                               pmix_info_t *settings, size_t setting_count,
                                               pmix_notification_fn_t handler,
                                               mdx_registered_fn registered, void *context)
{
    static atomic_int handlers;
    if (!mdx_pmix.job)
        return PMIX_ERR_INIT;
    if (mdx_pmix.is_debugged)
        return mdx_pmix.lib.Register_event_handler(codes, count, settings, setting_count, handler,
                                                   registered, context);
    int number = ++handlers;
    if (!registered)
        return number;
    registered(PMIX_SUCCESS, (size_t)number, context);
    return PMIX_SUCCESS;
}

pmix_status_t mdx_serve_Deregister_event_handler(size_t number, pmix_op_cbfunc_t done,
                                                 void *context)
{
    if (mdx_pmix.job && mdx_pmix.is_debugged)
        return mdx_pmix.lib.Deregister_event_handler(number, done, context);
    if (done)
        done(PMIX_SUCCESS, context);
    return PMIX_SUCCESS;
}

pmix_status_t mdx_serve_Notify_event(pmix_status_t code, const pmix_proc_t *source,
                                     pmix_data_range_t range, pmix_info_t *details, size_t count,
                                     pmix_op_cbfunc_t done, void *context)
{
    if (mdx_pmix.job && mdx_pmix.is_debugged)
        return mdx_pmix.lib.Notify_event(code, source, range, details, count, done, context);
    return mdx_pmix_refuse("PMIx_Notify_event");
}
