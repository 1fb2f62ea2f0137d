/* What the handles on one channel share: the client, one round at a time, and the first failure.
 * All of a process's handles on its launcher have one context. A subset has its own, below that. */
#ifndef MDX_CLIENT_CONTEXT_H
#define MDX_CLIENT_CONTEXT_H

#include "client/client.h"
#include "client/options.h"

#include <stdatomic.h>

struct mdx_context {
    struct mdx_client client;
    struct mdx_context *top; /* has the launcher and the failure; itself unless it is a subset's */
    bool is_open, sole_client;
    struct mdx_store store; /* of a job of one rank */
    atomic_bool busy;
    char round_failure[MDX_ERROR_MAX];
    uint32_t shrinks_alone;

    /* At the top: */
    atomic_int handles, subsets; /* the first counts the second too */
    atomic_bool failing;
    _Atomic modex_status_t failure;
    char failure_text[MDX_ERROR_MAX];
};

/* A rank's part in a round. */
struct mdx_contribution {
    struct mdx_tag tag;
    struct mdx_records records;
    /* Or one card that is still the caller's, and is sent without a copy: */
    struct mdx_record card;
    uint32_t timeout_ms;
    struct mdx_wait wait; /* for the result, from the arrival on */
    bool must_not_block;
    bool last; /* the finalize of the process's last handle */

    /* Where the job survives losses, from the result on: */
    bool needs_lost_rank;    /* so it has failed, and the context's `round_failure` says which */
    uint32_t lost, sequence; /* of a shrink, as in the result */
};

/* After a failure the context is closed again, unless the launcher has seen it. */
MDX_MUST_USE modex_status_t mdx_context_open(struct mdx_context *context,
                                             const struct modex_options *options);
/* Refuses options, or a variable, that ask more of the open context than its job offers. */
MDX_MUST_USE modex_status_t mdx_context_suits(const struct mdx_context *context,
                                              const struct modex_options *options);
/* `request` is the body of an MDX_SUBSET. Close the context after a failure too. */
MDX_MUST_USE modex_status_t mdx_context_open_subset(struct mdx_context *context,
                                                    struct mdx_context *top,
                                                    struct mdx_span request, struct mdx_wait *wait);
void mdx_context_close(struct mdx_context *context, bool goodbye);
/* Whether it holds a place in a job that cannot be taken twice. */
bool mdx_context_is_for_good(const struct mdx_context *context);
/* Whether, after arriving, a rank has nothing to do but read the hub's result. */
bool mdx_context_only_waits(const struct mdx_context *context);
/* If not: whether its part of a round can run on another thread. */
bool mdx_context_can_overlap(const struct mdx_context *context);

/* The failure, if there is one. */
MDX_MUST_USE modex_status_t mdx_context_check(const struct mdx_context *context);
/* Returns `status`. The first that is a failure becomes that of every handle. */
modex_status_t mdx_context_break(struct mdx_context *context, modex_status_t status,
                                 const char *cause);

/* A round or a request needs the context to itself. */
MDX_MUST_USE modex_status_t mdx_context_claim(struct mdx_context *context);
void mdx_context_release(struct mdx_context *context);

/* A round, in two halves. After a failure of either, break the context. `*table` is the caller's to
 * close, and -1 for an empty round. */
MDX_MUST_USE modex_status_t mdx_context_arrive(struct mdx_context *context,
                                               struct mdx_contribution *contribution, int *table);
MDX_MUST_USE modex_status_t mdx_context_await_round(struct mdx_context *context,
                                                    struct mdx_contribution *contribution,
                                                    int *table);
/* After a frame that makes the rank wait: does the rank's part until the result is in, which
 * may be an MDX_ROUND_FAILED. */
MDX_MUST_USE modex_status_t mdx_context_await_result(struct mdx_context *context, bool last,
                                                     struct mdx_frame *result,
                                                     struct mdx_wait *wait);
/* Appends the answer. The request's process is a rank of the handle. */
MDX_MUST_USE modex_status_t mdx_context_ask(struct mdx_context *context,
                                            const struct mdx_request *request,
                                            struct mdx_interrupt interrupt,
                                            struct mdx_buffer *found);

#endif
