#include "hub/frames.h"

void mdx_native_fail(struct mdx_connection *connection, const struct mdx_fault *fault,
                     enum mdx_reach reach)
{
    struct mdx_frame frame = {
        .type = MDX_FAIL, .fail = {fault->status, reach}, .body = mdx_text(fault->text)};
    mdx_connection_send_frame(connection, &frame, -1);
}

void mdx_native_refuse(struct mdx_connection *connection, modex_status_t status, const char *why)
{
    struct mdx_fault fault = mdx_fault(status, false, "%s", why);
    mdx_native_fail(connection, &fault, MDX_STRANDED);
    mdx_connection_drop(connection);
}

bool mdx_native_next(struct mdx_connection *connection, struct mdx_span *in, uint64_t body_max,
                     struct mdx_frame *frame)
{
    enum mdx_step step = mdx_frame_step(in, body_max, frame, &connection->stream.wanted);
    if (step == MDX_MALFORMED)
        mdx_native_refuse(connection, MODEX_CORRUPT, "the hub got no modex frame");
    if (step == MDX_TOO_LONG)
        mdx_native_refuse(connection, MODEX_TOO_BIG,
                          mdx_fault(MODEX_TOO_BIG, false,
                                    "the hub takes at most %ju bytes here; for a round, raise "
                                    "MODEX_ROUND_MAX",
                                    (uintmax_t)body_max)
                              .text);
    return step == MDX_MESSAGE;
}

void mdx_native_deliver(struct mdx_connection *connection, struct mdx_delivery delivery)
{
    struct mdx_frame frame = {.type = MDX_RESULT, .result = {delivery.table >= 0}};
    mdx_connection_send_frame(connection, &frame, delivery.table);
}

void mdx_native_answer(struct mdx_connection *connection, uint32_t ticket,
                       const struct mdx_request *ask, modex_status_t status, struct mdx_span value)
{
    (void)ticket, (void)ask;
    struct mdx_frame frame = {.type = MDX_ANSWER, .answer = {status}, .body = value};
    mdx_connection_send_frame(connection, &frame, -1);
}
