/* What the handles on one launcher share: the seat, one round at a time, and the first failure. */
#ifndef MDX_CLIENT_SESSION_H
#define MDX_CLIENT_SESSION_H

#include "client/options.h"
#include "client/seat.h"

#include <stdatomic.h>

struct mdx_session {
    const struct mdx_uplink_ops *backend; /* NULL while closed */
    struct mdx_seat seat;
    struct mdx_board board; /* of a job of one rank */
    bool sole_client;
    atomic_int handles;
    atomic_bool busy;
    _Atomic modex_status_t failure;
    char failure_text[MDX_ERROR_MAX];
};

struct mdx_arrival {
    struct mdx_tag tag;
    struct mdx_records records;
    uint32_t timeout_ms;
};

/* After a failure the session is closed again, unless the launcher has seen it. */
MDX_MUST_USE modex_status_t mdx_session_open(struct mdx_session *session,
                                             const struct modex_options *options);
void mdx_session_close(struct mdx_session *session, bool goodbye);
/* Whether it holds a connection that cannot be opened twice. */
bool mdx_session_has_launcher(const struct mdx_session *session);
/* Whether a round can run on another thread. */
bool mdx_session_can_overlap(const struct mdx_session *session);

/* The session's failure, if it has one. */
MDX_MUST_USE modex_status_t mdx_session_check(const struct mdx_session *session);
/* Makes a failure the session's. */
modex_status_t mdx_session_break(struct mdx_session *session, modex_status_t status);

/* A round or a question needs the session to itself. */
MDX_MUST_USE modex_status_t mdx_session_claim(struct mdx_session *session);
void mdx_session_release(struct mdx_session *session);

/* `*table` is the caller's to close, and -1 for an empty round. A failure breaks the session. */
modex_status_t mdx_session_round(struct mdx_session *session, const struct mdx_arrival *arrival,
                                 int *table);
/* Appends the answer. */
MDX_MUST_USE modex_status_t mdx_session_ask(struct mdx_session *session,
                                            const struct mdx_request *request,
                                            struct mdx_buffer *found);
/* Sends a frame that makes the rank wait, and does the rank's part until the result is in. */
MDX_MUST_USE modex_status_t mdx_session_converse(struct mdx_session *session,
                                                 const struct mdx_frame *request, bool closing,
                                                 struct mdx_wait *wait);

#endif
