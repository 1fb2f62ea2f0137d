/* The handle behind modex_t, and the checks that the public calls share. */
#ifndef MDX_CLIENT_JOB_H
#define MDX_CLIENT_JOB_H

#include "client/process.h"
#include "client/shelf.h"
#include "hub/puts.h"

/* A handle's round, from the claim of the session until its result is taken. */
struct mdx_flight {
    struct mdx_arrival arrival;
    bool begun, on_thread;
    pthread_t thread;
    atomic_bool over;
    int bell, table;
};

struct modex {
    struct mdx_session *session;
    const struct mdx_layout *layout;
    uint32_t number, timeout_ms;
    int rank;
    struct mdx_puts puts;
    uint64_t fences;
    struct mdx_shelf shelf;
    struct mdx_flight flight;
    struct mdx_buffer answer;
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
    return status == MODEX_OK ? mdx_session_check(job->session) : status;
}

MDX_MUST_USE modex_status_t mdx_check_key(const char *key, struct mdx_span *span);
MDX_MUST_USE modex_status_t mdx_check_card(const void *data, size_t size);
MDX_MUST_USE modex_status_t mdx_check_rank(const modex_t *job, int rank);

/* flight.c */

/* Claims the session. The caller adds its records to the arrival, then runs or begins the round. */
MDX_MUST_USE modex_status_t mdx_flight_prepare(modex_t *job, enum mdx_kind kind, int root);
MDX_MUST_USE modex_status_t mdx_flight_run(modex_t *job, modex_cards_t **cards);
MDX_MUST_USE modex_status_t mdx_flight_begin(modex_t *job);

/* cards.c */

MDX_MUST_USE modex_status_t mdx_cards_open(const modex_t *job, enum mdx_kind kind, int table_fd,
                                           modex_cards_t **cards);

#endif
