/* Running a handle's round: at once, or in two halves with a thread between them. */
#include "client/job.h"

#include "base/descriptor.h"
#include "base/thread.h"

modex_status_t mdx_flight_prepare(modex_t *job, enum mdx_kind kind, int root)
{
    modex_status_t status = mdx_session_claim(job->session);
    if (status == MODEX_OK)
        job->flight.arrival =
            (struct mdx_arrival){.tag = {kind, MDX_DOOR_NATIVE, job->number, (uint32_t)root},
                                 .timeout_ms = job->timeout_ms};
    return status;
}

static modex_status_t check_records(const modex_t *job)
{
    const struct mdx_buffer *records = &job->flight.arrival.records.bytes;
    return records->failed
               ? mdx_no_memory()
               : mdx_round_check_size(records->size, job->session->seat.settings.round_max);
}

/* Nothing has left the process, so the handle lives on. */
static modex_status_t call_off(modex_t *job, modex_status_t status)
{
    mdx_records_clear(&job->flight.arrival.records);
    mdx_session_release(job->session);
    return status;
}

/* Later puts belong to the next fence. */
static void commit(modex_t *job)
{
    if (job->flight.arrival.tag.kind == MDX_FENCE)
        mdx_puts_clear(&job->puts);
}

/* A failure is kept in the session, where the caller's thread finds it. */
static void fly(modex_t *job)
{
    struct mdx_flight *flight = &job->flight;
    mdx_session_round(job->session, &flight->arrival, &flight->table);
    mdx_records_clear(&flight->arrival.records);
}

static modex_status_t land(modex_t *job, modex_cards_t **cards)
{
    struct mdx_flight *flight = &job->flight;
    enum mdx_kind kind = flight->arrival.tag.kind;
    modex_status_t status = mdx_session_check(job->session);
    if (status == MODEX_OK && kind == MDX_FENCE && flight->table >= 0)
        status = mdx_shelf_add(&job->shelf, flight->table);
    if (status == MODEX_OK && kind == MDX_FENCE && cards)
        *cards = NULL;
    else if (status == MODEX_OK && cards)
        status = mdx_cards_open(job, kind, flight->table, cards);
    job->fences += kind == MDX_FENCE;
    mdx_close(&flight->table);
    mdx_session_break(job->session, status);
    mdx_session_release(job->session);
    return status;
}

modex_status_t mdx_flight_run(modex_t *job, modex_cards_t **cards)
{
    modex_status_t status = check_records(job);
    if (status != MODEX_OK)
        return call_off(job, status);
    commit(job);
    fly(job);
    return land(job, cards);
}

static void *fly_and_ring(void *context)
{
    modex_t *job = context;
    fly(job);
    job->flight.over = true;
    mdx_bell_ring(job->flight.bell);
    return NULL;
}

modex_status_t mdx_flight_begin(modex_t *job)
{
    struct mdx_flight *flight = &job->flight;
    modex_status_t status = check_records(job);
    if (status == MODEX_OK && flight->bell < 0)
        status = mdx_bell_create(&flight->bell);
    flight->over = false;
    flight->on_thread = mdx_session_can_overlap(job->session);
    if (status == MODEX_OK && flight->on_thread)
        status = mdx_thread_start(&flight->thread, fly_and_ring, job);
    if (status != MODEX_OK)
        return call_off(job, status);
    commit(job);
    flight->begun = true;
    if (!flight->on_thread)
        fly_and_ring(job);
    return MODEX_OK;
}

static modex_status_t check_begun(const modex_t *job, bool present, const char *what)
{
    if (job && job->flight.begun)
        return mdx_require(present, what);
    modex_status_t status = mdx_job_check(job, present, what);
    return status == MODEX_OK ? mdx_fail(MODEX_BAD_STATE, "this handle has begun no round")
                              : status;
}

modex_status_t modex_wait(modex_t *job, modex_cards_t **cards)
{
    modex_status_t status = check_begun(job, true, "");
    if (status != MODEX_OK)
        return status;
    if (job->flight.on_thread)
        pthread_join(job->flight.thread, NULL);
    mdx_bell_silence(job->flight.bell);
    job->flight.begun = false;
    return land(job, cards);
}

modex_status_t modex_test(modex_t *job, bool *done, modex_cards_t **cards)
{
    modex_status_t status = check_begun(job, done, "done");
    if (status != MODEX_OK)
        return status;
    bool over = job->flight.over;
    status = over ? modex_wait(job, cards) : MODEX_OK;
    if (status == MODEX_OK)
        *done = over;
    return status;
}

int modex_poll_fd(const modex_t *job)
{
    return job ? job->flight.bell : -1;
}
