#include "client/rounds.h"

#include "base/descriptor.h"
#include "base/thread.h"
#include "client/cards.h"
#include "client/private.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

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

/* The hub has no part of the round, so the handle lives on. */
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

static modex_status_t await_round(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    return job->context->top->failure != MODEX_OK
               ? MODEX_OK
               : mdx_context_await_round(job->context, &pending->contribution, &pending->table);
}

/* A failure is kept in the context. */
static void finish_round(modex_t *job)
{
    modex_status_t status = await_round(job);
    if (status != MODEX_OK)
        mdx_context_break(job->context, status, mdx_error());
}

static modex_status_t take_result(modex_t *job, modex_cards_t **cards)
{
    struct mdx_pending *pending = &job->pending;
    enum mdx_kind kind = pending->contribution.tag.kind;
    modex_status_t status = mdx_context_check(job->context);
    if (status == MODEX_OK && pending->contribution.needs_lost_rank) {
        status = mdx_fail(MODEX_PEER_LOST, "%s; modex_shrink makes a handle over the survivors",
                          job->context->round_failure);
        return call_off(job, status);
    }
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
    arrive(job);
    job->pending.contribution.wait.interrupt = job->interrupt;
    finish_round(job);
    return take_result(job, cards);
}

static modex_status_t watch(const struct mdx_pending *pending, int operation, int fd,
                            uint32_t events)
{
    return epoll_ctl(pending->poll_fd, operation, fd, &(struct epoll_event){.events = events}) == 0
               ? MODEX_OK
               : mdx_fail_system("watch for the round's end");
}

/* The timer is due when a wait for the hub would give up at the latest. 0 stops it. */
static void set_timer(const struct mdx_pending *pending, uint32_t timeout_ms)
{
    int64_t ms = timeout_ms ? timeout_ms + mdx_wait_for_hub(timeout_ms).overtime_ms : 0;
    if (pending->timer >= 0)
        timerfd_settime(pending->timer, 0,
                        &(struct itimerspec){.it_value = {ms / 1000, ms % 1000 * 1000000}}, NULL);
}

/* The channel is watched only during this handle's round, since other handles share it. */
static modex_status_t watch_hub(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    modex_status_t status = MODEX_OK;
    if (pending->poll_fd < 0 && (pending->poll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0)
        return mdx_fail_system("create an event descriptor");
    if (pending->timer < 0 && job->timeout_ms) {
        pending->timer = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK);
        status = pending->timer < 0 ? mdx_fail_system("create a timer")
                                    : watch(pending, EPOLL_CTL_ADD, pending->timer, EPOLLIN);
    }
    if (status != MODEX_OK) {
        mdx_close(&pending->timer);
        return status;
    }
    return watch(pending, EPOLL_CTL_ADD, job->context->client.channel.fd, EPOLLIN);
}

/* After a failure, the socket's room to write is what makes the descriptor readable. */
static modex_status_t begin_by_hub(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    modex_status_t status = watch_hub(job);
    if (status != MODEX_OK)
        return call_off(job, status);
    pending->how = MDX_BY_HUB;
    pending->begun = true;
    arrive(job);
    set_timer(pending, job->timeout_ms);
    if (job->context->top->failure != MODEX_OK)
        watch(pending, EPOLL_CTL_MOD, job->context->client.channel.fd, EPOLLIN | EPOLLOUT);
    return MODEX_OK;
}

static void *finish_and_wake(void *context)
{
    modex_t *job = context;
    finish_round(job);
    job->pending.over = true;
    mdx_wakeup_post(job->pending.poll_fd);
    return NULL;
}

/* Without its thread the round fails, since to finish it here could deadlock. */
static modex_status_t begin_by_launcher(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    modex_status_t status = pending->poll_fd < 0 ? mdx_wakeup_create(&pending->poll_fd) : MODEX_OK;
    if (status != MODEX_OK)
        return call_off(job, status);
    pending->how = MDX_OVER_ALREADY;
    pending->over = false;
    pending->begun = true;
    arrive(job);
    if (mdx_context_can_overlap(job->context)) {
        status = mdx_thread_start(&pending->thread, finish_and_wake, job);
        if (status == MODEX_OK)
            pending->how = MDX_BY_THREAD;
        else
            mdx_context_break(job->context, status, mdx_error());
    }
    if (pending->how == MDX_OVER_ALREADY)
        finish_and_wake(job);
    return MODEX_OK;
}

/* The arrival leaves before the call returns, so the hub has it before any that the rank makes
 * through another door. */
static modex_status_t begin(modex_t *job)
{
    modex_status_t status = check_records(job);
    if (status != MODEX_OK)
        return call_off(job, status);
    job->pending.contribution.must_not_block = true;
    return mdx_context_only_waits(job->context) ? begin_by_hub(job) : begin_by_launcher(job);
}

/* False if interrupted. */
static bool end_by_hub(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    pending->contribution.wait.interrupt = job->interrupt;
    mdx_clock_rest(&pending->contribution.wait.clock, MDX_NEVER);
    modex_status_t status = await_round(job);
    if (status == MODEX_INTERRUPTED)
        return false;
    mdx_context_break(job->context, status, mdx_error());
    watch(pending, EPOLL_CTL_DEL, job->context->client.channel.fd, 0);
    set_timer(pending, 0);
    return true;
}

static bool end_by_launcher(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    struct mdx_wait wait = {MDX_NEVER, -1, .interrupt = job->interrupt};
    if (job->interrupt.is_due &&
        mdx_await(pending->poll_fd, POLLIN, &wait, "the round") == MODEX_INTERRUPTED)
        return false;
    if (pending->how == MDX_BY_THREAD)
        pthread_join(pending->thread, NULL);
    mdx_wakeup_clear(pending->poll_fd);
    return true;
}

/* Nobody watches the clock between the caller's tests, so all of that time counts. */
static bool is_over(modex_t *job)
{
    struct mdx_pending *pending = &job->pending;
    const struct mdx_channel *channel = &job->context->client.channel;
    if (pending->how != MDX_BY_HUB)
        return pending->over;
    if (job->context->top->failure != MODEX_OK || mdx_is_readable(channel->fd))
        return true;
    mdx_clock_rest(&pending->contribution.wait.clock, MDX_NEVER);
    bool over = mdx_wait_is_over(&pending->contribution.wait) &&
                !mdx_channel_extend(channel, &pending->contribution.wait);
    /* The whole job may have been suspended meanwhile, so the hub gets another moment. */
    if (!over && pending->timer >= 0 && mdx_is_readable(pending->timer)) {
        pending->contribution.wait.overtime_ms = 0;
        set_timer(pending, 1);
    }
    return over;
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
    if (!(job->pending.how == MDX_BY_HUB ? end_by_hub(job) : end_by_launcher(job)))
        return MODEX_INTERRUPTED;
    job->pending.begun = false;
    return take_result(job, cards);
}

modex_status_t modex_test(modex_t *job, bool *done, modex_cards_t **cards)
{
    modex_status_t status = check_begun(job, done, "done");
    if (status != MODEX_OK)
        return status;
    bool over = is_over(job);
    status = over ? modex_wait(job, cards) : MODEX_OK;
    if (status == MODEX_OK)
        *done = over;
    return status;
}

int modex_poll_fd(const modex_t *job)
{
    return job ? job->pending.poll_fd : -1;
}

static modex_status_t put(modex_t *job, const char *key, struct mdx_span card, bool local)
{
    struct mdx_entry entry = {.value = card, .flag = local};
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = mdx_check_key(key, &entry.key);
    if (status == MODEX_OK)
        status = mdx_check_card(card.data, card.size);
    if (status != MODEX_OK)
        return status;
    return mdx_puts_add(&job->puts, &entry, job->context->client.settings.round_max);
}

modex_status_t modex_put(modex_t *job, const char *key, const void *data, size_t size)
{
    return put(job, key, mdx_span(data, size), false);
}

modex_status_t modex_put_local(modex_t *job, const char *key, const void *data, size_t size)
{
    return put(job, key, mdx_span(data, size), true);
}

static modex_status_t prepare_fence(modex_t *job)
{
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, MDX_FENCE, 0);
    if (status == MODEX_OK)
        mdx_records_add_all(&job->pending.contribution.records, (uint32_t)job->rank,
                            &job->puts.cards);
    return status;
}

modex_status_t modex_fence(modex_t *job)
{
    modex_status_t status = prepare_fence(job);
    return status == MODEX_OK ? mdx_pending_run(job, NULL) : status;
}

modex_status_t modex_fence_begin(modex_t *job)
{
    modex_status_t status = prepare_fence(job);
    return status == MODEX_OK ? begin(job) : status;
}

static modex_status_t not_found(const modex_t *job, int rank, struct mdx_span key)
{
    return mdx_fail(MODEX_NOT_FOUND,
                    "there is no card \"%s\" from rank %d after %" PRIu64
                    " fences; a get sees only what was put before a modex_fence",
                    mdx_escape(key).text, rank, job->fences);
}

static modex_status_t not_here(const modex_t *job, int rank, struct mdx_span key)
{
    return mdx_fail(MODEX_NOT_HERE,
                    "rank %d put the card \"%s\" for its own host %s only, and rank %d is on %s; "
                    "use modex_put for a card that works across hosts",
                    rank, mdx_escape(key).text, mdx_layout_where(job->layout, rank), job->rank,
                    mdx_layout_where(job->layout, job->rank));
}

modex_status_t modex_get(modex_t *job, int rank, const char *key, modex_bytes_t *card)
{
    struct mdx_span name;
    modex_status_t status = mdx_check_reading(job, rank, key, card, &name);
    if (status != MODEX_OK)
        return status;
    struct mdx_query query = mdx_query((uint32_t)rank, name, 0);
    struct mdx_record record;
    if (!mdx_cache_find(&job->cache, &query, &record))
        return not_found(job, rank, name);
    if (record.scope == MDX_WITHHELD)
        return not_here(job, rank, name);
    *card = (modex_bytes_t){record.card.data, record.card.size};
    return MODEX_OK;
}

modex_bytes_t modex_private_fence_table(const modex_t *job, size_t index)
{
    struct mdx_span records = mdx_cache_table(&job->cache, index);
    return (modex_bytes_t){records.data, records.size};
}

static void add_card(modex_t *job, int destination, const void *data, size_t size)
{
    if (size > 0)
        mdx_records_add(&job->pending.contribution.records,
                        &(struct mdx_record){.rank = (uint32_t)job->rank,
                                             .destination = (uint32_t)destination,
                                             .card = mdx_span(data, size)});
}

static modex_status_t prepare_one_card(modex_t *job, enum mdx_kind kind, int root, const void *data,
                                       size_t size)
{
    modex_status_t status = mdx_check_card(data, size);
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, kind, root);
    if (status == MODEX_OK)
        job->pending.contribution.card =
            (struct mdx_record){(uint32_t)job->rank, .card = mdx_span(data, size)};
    return status;
}

modex_status_t modex_allgather(modex_t *job, const void *data, size_t size, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? mdx_pending_run(job, cards) : status;
}

modex_status_t modex_allgather_begin(modex_t *job, const void *data, size_t size)
{
    modex_status_t status = mdx_job_check(job, true, "");
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_ALLGATHER, 0, data, size);
    return status == MODEX_OK ? begin(job) : status;
}

modex_status_t modex_broadcast(modex_t *job, int root, const void *data, size_t size,
                               modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, cards, "cards");
    if (status == MODEX_OK)
        status = mdx_check_rank(job, root);
    if (status == MODEX_OK)
        status = prepare_one_card(job, MDX_BROADCAST, root, data, root == job->rank ? size : 0);
    return status == MODEX_OK ? mdx_pending_run(job, cards) : status;
}

static modex_status_t check_pieces(const modex_t *job, const modex_bytes_t *pieces)
{
    uint64_t total = 0;
    for (int rank = 0; rank < job->layout->size; rank++) {
        modex_status_t status = mdx_check_card(pieces[rank].data, pieces[rank].size);
        if (status != MODEX_OK) {
            mdx_error_prepend("the piece for rank %d: ", rank);
            return status;
        }
        total += pieces[rank].size;
    }
    return mdx_check_round_size(total, job->context->client.settings.round_max);
}

modex_status_t modex_alltoall(modex_t *job, const modex_bytes_t *pieces, modex_cards_t **cards)
{
    modex_status_t status = mdx_job_check(job, pieces && cards, "pieces or cards");
    if (status == MODEX_OK)
        status = check_pieces(job, pieces);
    if (status == MODEX_OK)
        status = mdx_pending_prepare(job, MDX_ALLTOALL, 0);
    if (status != MODEX_OK)
        return status;
    for (int rank = 0; rank < job->layout->size; rank++)
        add_card(job, rank, pieces[rank].data, pieces[rank].size);
    return mdx_pending_run(job, cards);
}
