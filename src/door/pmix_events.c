/* PMIx's events. libpmix tells the clients of its own host, and leaves the other hosts to us. */
#include "door/pmix_upcall.h"

#include "base/log.h"

#include <stdlib.h>

/* libpmix 6 reads these until it calls back. */
struct arrival {
    pmix_proc_t source;
    pmix_value_t details;
};

static void report_loss(pmix_status_t status)
{
    mdx_say("a PMIx event is lost on its way between hosts: %s",
            mdx_helper.server.lib.Error_string(status));
}

/* Any other source is libpmix itself, which speaks of its own clients. */
static bool is_for_other_hosts(const pmix_proc_t *source, pmix_data_range_t range)
{
    return mdx_helper.layout.host_count > 1 && mdx_helper_process(source) >= 0 &&
           range != PMIX_RANGE_RM && range != PMIX_RANGE_LOCAL && range != PMIX_RANGE_PROC_LOCAL;
}

/* It ends at once, since libpmix 4.1 and 4.2 free what a later answer would need. */
static pmix_status_t on_event(pmix_status_t code, const pmix_proc_t *source,
                              pmix_data_range_t range, pmix_info_t details[], size_t count,
                              pmix_op_cbfunc_t done, void *context)
{
    (void)done, (void)context;
    if (!is_for_other_hosts(source, range))
        return PMIX_OPERATION_SUCCEEDED;
    pmix_data_array_t list = {PMIX_INFO, count, details};
    struct mdx_buffer body = {0};
    mdx_request_write(&body, &(struct mdx_request){MDX_PMIX_EVENT, .key = mdx_text("event"),
                                                   .process = mdx_helper_process(source)});
    mdx_write32(&body, (uint32_t)code);
    mdx_write32(&body, range);
    pmix_status_t status =
        mdx_pmix_write_value(&body, (pmix_value_t){PMIX_DATA_ARRAY, .data.darray = &list});
    struct mdx_pmix_message message = {MDX_PMIX_REQUEST, .body = mdx_buffer_span(&body)};
    if (status == PMIX_SUCCESS)
        status = body.failed ? PMIX_ERR_NOMEM : mdx_helper_tell(message);
    mdx_buffer_free(&body);
    if (status != PMIX_SUCCESS)
        report_loss(status);
    return status == PMIX_SUCCESS ? PMIX_OPERATION_SUCCEEDED : status;
}

static void end_arrival(pmix_status_t status, void *context)
{
    struct arrival *arrival = context;
    if (status != PMIX_SUCCESS && status != PMIX_OPERATION_SUCCEEDED)
        report_loss(status);
    mdx_helper.server.lib.Value_destruct(&arrival->details);
    free(arrival);
}

static pmix_status_t notify_clients(struct arrival *arrival, const struct mdx_request *request)
{
    struct mdx_span event = request->value;
    uint32_t code;
    uint32_t range;
    if (mdx_helper_name(request->process, &arrival->source) < 0)
        return PMIX_ERR_NOT_FOUND;
    if (!mdx_read32(&event, &code) || !mdx_read32(&event, &range) ||
        mdx_pmix_read_value(event, &arrival->details) != PMIX_SUCCESS ||
        arrival->details.type != PMIX_DATA_ARRAY)
        return PMIX_ERR_UNPACK_FAILURE;
    const pmix_data_array_t *list = arrival->details.data.darray;
    if (!list || list->type != PMIX_INFO)
        return PMIX_ERR_UNPACK_FAILURE;
    return mdx_helper.server.lib.Notify_event((pmix_status_t)code, &arrival->source,
                                              (pmix_data_range_t)range, list->array, list->size,
                                              end_arrival, arrival);
}

void mdx_pmix_take_event(const struct mdx_request *request)
{
    struct arrival *arrival = calloc(1, sizeof *arrival);
    if (!arrival) {
        report_loss(PMIX_ERR_NOMEM);
        return;
    }
    pmix_status_t status = notify_clients(arrival, request);
    if (status != PMIX_SUCCESS)
        end_arrival(status, arrival);
}

void mdx_pmix_serve_events(pmix_server_module_t *upcalls)
{
    upcalls->notify_event = on_event;
}
