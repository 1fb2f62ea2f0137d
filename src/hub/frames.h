/* For every door that speaks native frames. */
#ifndef MDX_HUB_FRAMES_H
#define MDX_HUB_FRAMES_H

#include "hub/connection.h"

/* A client of the native door. */
struct mdx_native_client {
    enum mdx_role role;
    enum {
        MDX_CLIENT_GREETED,
        MDX_CLIENT_JOINED,
        MDX_CLIENT_PAST_BARRIER,
        MDX_CLIENT_FALLING_BACK,
        MDX_CLIENT_WELCOMED
    } stage;
    int appnum;
    bool wants_slot;
    struct mdx_buffer proc_info; /* from a wrapper */
    struct mdx_group *group; /* whose rounds it makes; NULL for a subset that is not yet named */
};

/* The ticket of a waiter in a round. A result takes the way that the arrival took. */
enum mdx_native_way { MDX_BY_SOCKET, MDX_BY_BOARD };

/* Consumes one frame; false if none is whole. Refuses a client that sends anything else. */
bool mdx_native_next(struct mdx_connection *connection, struct mdx_span *in, uint64_t body_max,
                     struct mdx_frame *frame);
void mdx_native_fail(struct mdx_connection *connection, const struct mdx_fault *fault,
                     enum mdx_reach reach);
/* Tells the client why, and drops it. */
void mdx_native_refuse(struct mdx_connection *connection, modex_status_t status, const char *why);
void mdx_native_deliver(struct mdx_connection *connection, struct mdx_delivery delivery);
void mdx_native_answer(struct mdx_connection *connection, uint32_t ticket,
                       const struct mdx_request *request, modex_status_t status,
                       struct mdx_span value);

#endif
