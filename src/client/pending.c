#include "client/pending.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "client/cards.h"

#include <poll.h>

modex_status_t mdx_pending_prepare(modex_t *job, enum mdx_kind kind, int root)
{
    struct mdx_context *context = job->context;
    modex_status_t status = mdx_context_claim(context);
    if (status == MODEX_OK)
        job->pending.contribution =
            (struct mdx_contribution){.tag = {kind, MDX_DOOR_NATIVE, job->number, (uint32_t)root},
                                      .timeout_ms = job->timeout_ms,
                                      .last = kind == MDX_FINALIZE && context->top->handles == 1};
    return status;
}

static modex_status_t check_records(const modex_t *job)
{
    const struct mdx_contribution *contribution = &job->pending.contribution;
    size_t card = contribution->card.card.size;
    if (contribution->records.bytes.failed)
        return mdx_no_memory();
    return mdx_check_round_size(card ? MDX_RECORD_HEADER + mdx_pad(card)
                                     : contribution->records.bytes.size,
                                job->context->client.settings.round_max);
}

/* Nothing has left the process, so the handle lives on. */
static modex_status_t call_off(modex_t *job, modex_status_t status)
{
    mdx_records_clear(&job->pending.contribution.records);
    mdx_context_release(job->context);
    return status;
}

/* Later puts belong to the next fence. A failure is kept in the context. */
static void arrive(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    if (pending->contribution.tag.kind == MDX_FENCE)
        mdx_puts_clear(&job->puts);
    modex_status_t status =
        mdx_context_arrive(job->context, &pending->contribution, &pending->table);
    if (status != MODEX_OK)
        mdx_context_break(job->context, status, mdx_error());
    mdx_records_clear(&pending->contribution.records);
}

static void await_round(modex_t *job)
{
    if (job->context->top->failure != MODEX_OK)
        return;
    modex_status_t status =
        mdx_context_await_round(job->context, &job->pending.contribution, &job->pending.table);
    if (status != MODEX_OK)
        mdx_context_break(job->context, status, mdx_error());
}

static modex_status_t take_result(modex_t *job, modex_cards_t **cards)
{
    struct mdx_pending *pending = &job->pending;
    enum mdx_kind kind = pending->contribution.tag.kind;
    modex_status_t status = mdx_context_check(job->context);
    if (status == MODEX_OK && kind == MDX_FENCE && pending->table >= 0)
        status = mdx_cache_add(&job->cache, pending->table);
    if (status == MODEX_OK && kind == MDX_FENCE && cards)
        *cards = NULL;
    else if (status == MODEX_OK && cards)
        status = mdx_cards_open(pending->table, job->layout->size,
                                kind == MDX_ALLTOALL ? job->rank : 0, cards);
    job->fences += kind == MDX_FENCE;
    mdx_close(&pending->table);
    if (status != MODEX_OK)
        mdx_context_break(job->context, status, mdx_error());
    mdx_context_release(job->context);
    return status;
}

modex_status_t mdx_pending_run(modex_t *job, modex_cards_t **cards)
{
    modex_status_t status = check_records(job);
    if (status != MODEX_OK)
        return call_off(job, status);
    job->pending.contribution.interrupt = job->interrupt;
    arrive(job);
    await_round(job);
    return take_result(job, cards);
}

static void *await_and_ring(void *context)
{
    modex_t *job = context;
    await_round(job);
    job->pending.over = true;
    mdx_wakeup_post(job->pending.wakeup);
    return NULL;
}

/* The arrival leaves before the call returns, so the hub has it before any that the rank makes
 * through another door. Without a thread, the round ends within the call. */
modex_status_t mdx_pending_begin(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    modex_status_t status = check_records(job);
    if (status == MODEX_OK && pending->wakeup < 0)
        status = mdx_wakeup_create(&pending->wakeup);
    if (status != MODEX_OK)
        return call_off(job, status);
    pending->over = false;
    pending->begun = true;
    arrive(job);
    pending->on_thread = mdx_context_can_overlap(job->context) &&
                         mdx_thread_start(&pending->thread, await_and_ring, job) == MODEX_OK;
    if (!pending->on_thread)
        await_and_ring(job);
    return MODEX_OK;
}

static modex_status_t check_begun(const modex_t *job, bool present, const char *what)
{
    if (job && job->pending.begun)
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
    struct mdx_pending *pending = &job->pending;
    struct mdx_wait wait = {MDX_NEVER, -1, .interrupt = job->interrupt};
    if (job->interrupt.is_due &&
        mdx_await(pending->wakeup, POLLIN, &wait, "the round") == MODEX_INTERRUPTED)
        return MODEX_INTERRUPTED;
    if (pending->on_thread)
        pthread_join(pending->thread, NULL);
    mdx_wakeup_clear(pending->wakeup);
    pending->begun = false;
    return take_result(job, cards);
}

modex_status_t modex_test(modex_t *job, bool *done, modex_cards_t **cards)
{
    modex_status_t status = check_begun(job, done, "done");
    if (status != MODEX_OK)
        return status;
    bool over = job->pending.over;
    status = over ? modex_wait(job, cards) : MODEX_OK;
    if (status == MODEX_OK)
        *done = over;
    return status;
}

int modex_poll_fd(const modex_t *job)
{
    return job ? job->pending.wakeup : -1;
}
