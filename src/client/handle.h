/* The handle behind modex_t, and the checks that the public calls share. */
#ifndef MDX_CLIENT_HANDLE_H
#define MDX_CLIENT_HANDLE_H

#include "client/cache.h"
#include "client/process.h"
#include "core/puts.h"

/* A handle's round, from the claim of the context until its result is taken. */
struct mdx_pending {
    struct mdx_contribution contribution;
    bool begun;
    /* How a begun round comes to its end. */
    enum {
        MDX_OVER_ALREADY, /* it has ended within the call, or failed */
        MDX_BY_HUB,       /* the result simply comes in on the channel */
        MDX_BY_THREAD,    /* which does the rank's part with the launcher */
    } how;
    pthread_t thread;
    atomic_bool over; /* the thread is done */
    /* By the hub, an epoll of the channel and the timer; otherwise an eventfd. */
    int poll_fd;
    int timer; /* for a hub that never answers, where there is a time-out */
    int table;
};

struct modex {
    struct mdx_context *context;
    const struct mdx_layout *layout;
    int rank;
    uint32_t number; /* among the process's handles; a subset has its parent's */
    uint32_t timeout_ms;
    struct mdx_interrupt interrupt;
    /* Of a subset: what the hub knows it by, which ends in its ranks in the job. Else empty. */
    struct mdx_buffer subset;
    struct mdx_puts puts;
    uint64_t fences;
    struct mdx_cache cache;
    struct mdx_pending pending;
    struct mdx_buffer answer;
    struct mdx_dict fetched;
    struct mdx_channel watcher; /* of losses */
    struct mdx_buffer lost;     /* ints, as last listed */
    atomic_size_t retained;     /* by modex_retain, beside the open handle itself */
};

/* Refuses a forked child, and a NULL argument. */
MDX_MUST_USE static inline modex_status_t mdx_require(bool present, const char *what)
{
    return present ? mdx_process_check() : mdx_fail(MODEX_INVALID, "%s is NULL", what);
}

/* Also refuses a handle whose life has ended. */
MDX_MUST_USE static inline modex_status_t mdx_job_check(const modex_t *job, bool present,
                                                        const char *what)
{
    modex_status_t status = job ? mdx_require(present, what) : mdx_require(false, "job");
    return status == MODEX_OK ? mdx_context_check(job->context) : status;
}

MDX_MUST_USE modex_status_t mdx_check_key(const char *key, struct mdx_span *span);
MDX_MUST_USE modex_status_t mdx_check_card(const void *data, size_t size);
MDX_MUST_USE modex_status_t mdx_check_rank(const modex_t *job, int rank);
/* The arguments of a get or a fetch. */
MDX_MUST_USE modex_status_t mdx_check_reading(const modex_t *job, int rank, const char *key,
                                              const modex_bytes_t *card, struct mdx_span *name);

/* NULL without memory. */
modex_t *mdx_handle_new(void);
/* Not its context. */
void mdx_handle_free(modex_t *job);
/* With its share of the context, and with no round. */
void mdx_handle_close(modex_t *job);

/* A subset's ranks in the job, as u32. Empty for any other handle. */
static inline struct mdx_span mdx_subset_ranks(const modex_t *job)
{
    struct mdx_span ranks = mdx_buffer_span(&job->subset);
    if (ranks.size > 0)
        mdx_advance(&ranks, ranks.size - (size_t)job->layout->size * sizeof(uint32_t));
    return ranks;
}

#endif
