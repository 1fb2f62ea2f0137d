/* What a launcher says of this process, and what holds for every uplink. */
#ifndef MDX_LAUNCHER_DETECTION_H
#define MDX_LAUNCHER_DETECTION_H

#include "launcher/uplink.h"

/* What a launcher says in the environment, whether or not it can be reached. */
struct mdx_task {
    const char *rank_variable, *size_variable; /* NULL with no launcher */
    int rank, size;
};

struct mdx_task mdx_find_task(void);
/* False at any sign of other tasks, which mdx_error() then names. */
bool mdx_is_only_task(void);

/* Close the uplink after a failure too. */
MDX_MUST_USE modex_status_t mdx_uplink_open(struct mdx_uplink *uplink,
                                            const struct mdx_uplink_ops *backend,
                                            const struct mdx_uplink_request *request,
                                            struct mdx_wait *wait);
void mdx_uplink_close(struct mdx_uplink *uplink, bool goodbye);
bool mdx_uplink_is_open(const struct mdx_uplink *uplink);
/* Asks the launcher to end the job; false if there is no way to ask. */
bool mdx_uplink_abort(struct mdx_uplink *uplink, int status);
/* The launcher's name service, with the same answers from every launcher. */
MDX_MUST_USE modex_status_t mdx_uplink_ask(struct mdx_uplink *uplink,
                                           const struct mdx_request *request,
                                           struct mdx_buffer *found, struct mdx_wait *wait);

#endif
