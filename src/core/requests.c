#include "core/requests.h"

#include "base/limits.h"
#include "core/loss.h"
#include "core/round.h"
#include "core/transport.h"

#include <stdlib.h>

enum { THIS_HOST = -1 };

enum request_state {
    WAITING_HERE, /* for a rank to post or publish, which looks into the queue of its key */
    TO_FORWARD,
    FORWARDED, /* to another host, or to this one's PMIx server or spawning */
    MERGED,    /* into a forwarded request for the same thing */
};

/* The held requests with one key, oldest first. */
struct queue {
    TAILQ_HEAD(, mdx_held_request) requests;
    int users; /* those, and whoever walks through them */
    size_t key_size;
    uint8_t key[];
};

/* It is in its key's queue, and in one of two lists. The core's is visited on every turn. The
 * store's has other hosts' waits for names, which only a publish or their asker can end. */
struct mdx_held_request {
    TAILQ_ENTRY(mdx_held_request) next, in_queue;
    LIST_ENTRY(mdx_held_request) in_parked;
    struct queue *queue;
    enum request_state state;
    int asking_host;          /* THIS_HOST, or the one to reply to */
    int answering_host;       /* likewise */
    struct mdx_waiter waiter; /* for another host, the ticket is its number for the request */
    uint32_t number;          /* ours, once forwarded */
    int64_t since, deadline;
    bool noticed, cancelled, claimed;
    struct mdx_job *waiters_job; /* counts the asker among its unseen waiters */
    struct mdx_request request;
    uint8_t bytes[]; /* key, NUL, value, echo */
};

static struct queue *find_queue(const struct mdx_core *core, struct mdx_span key)
{
    const struct mdx_entry *entry = mdx_dict_find(&core->store.queues, key);
    return entry ? *(struct queue *const *)(const void *)entry->value.data : NULL;
}

/* NULL without memory. */
static struct queue *use_queue(struct mdx_core *core, struct mdx_span key)
{
    struct queue *queue = find_queue(core, key);
    if (!queue && (queue = calloc(1, sizeof *queue + key.size))) {
        TAILQ_INIT(&queue->requests);
        queue->key_size = key.size;
        memcpy(queue->key, key.data, key.size);
        struct mdx_entry entry = {key, .value = mdx_span((const void *)&queue, sizeof(void *))};
        if (mdx_dict_set(&core->store.queues, entry) != MODEX_OK) {
            free(queue);
            return NULL;
        }
    }
    if (queue)
        queue->users++;
    return queue;
}

static void leave_queue(struct mdx_core *core, struct queue *queue)
{
    if (--queue->users > 0)
        return;
    mdx_dict_remove(&core->store.queues, mdx_span(queue->key, queue->key_size));
    free(queue);
}

/* To another host, the value of a name goes behind the two other fields of `found`. */
static void reply(struct mdx_core *core, int host, uint32_t number, enum mdx_request_kind kind,
                  modex_status_t status, struct mdx_found found)
{
    struct mdx_buffer named = {0};
    if (status == MODEX_OK && mdx_request_is_lookup(kind)) {
        mdx_write32(&named, (uint32_t)found.publisher);
        mdx_write32(&named, found.is_spent);
        mdx_write(&named, found.value);
        status = mdx_buffer_status(&named);
        found.value = status == MODEX_OK ? mdx_buffer_span(&named) : mdx_text(mdx_error());
    }
    core->transport.ops->reply(core->transport.state, host, number, status, found.value);
    mdx_buffer_free(&named);
}

/* With a failure, the value is the sentence about it. */
static void answer(struct mdx_core *core, int host, struct mdx_waiter waiter,
                   struct mdx_request request, modex_status_t status, struct mdx_found found)
{
    request.publisher = found.publisher;
    if (host != THIS_HOST)
        reply(core, host, waiter.ticket, request.kind, status, found);
    else if (waiter.client)
        core->actions.answer(core->actions.context, waiter, &request, status, found.value);
}

static bool is_parked(const struct mdx_held_request *held)
{
    return held->asking_host != THIS_HOST && held->request.kind == MDX_NAME_AWAIT;
}

/* Whether one answer serves both. What PMIx finds under a name depends on who asks. */
static bool can_merge(const struct mdx_request *a, const struct mdx_request *b)
{
    if (a->kind != b->kind)
        return false;
    if (a->kind == MDX_NAME_AWAIT)
        return a->scope.door != MDX_DOOR_PMIX && b->scope.door != MDX_DOOR_PMIX;
    return mdx_request_is_fetch(a->kind) && a->process == b->process &&
           mdx_scope_equal(a->scope, b->scope);
}

/* Requests that were merged into it, and are still there, go on by themselves. */
static void release(struct mdx_core *core, struct mdx_held_request *held)
{
    struct mdx_held_request *other;
    if (held->waiters_job && mdx_job_of(core, held->request.process))
        held->waiters_job->unseen_waiters--;
    if (is_parked(held))
        LIST_REMOVE(held, in_parked);
    else
        TAILQ_REMOVE(&core->requests, held, next);
    TAILQ_REMOVE(&held->queue->requests, held, in_queue);
    if (held->state == FORWARDED && held->answering_host != THIS_HOST)
        TAILQ_FOREACH (other, &held->queue->requests, in_queue)
            if (other->state == MERGED && other->number == held->number)
                other->state = TO_FORWARD;
    leave_queue(core, held->queue);
    free(held);
    core->changed = true;
}

static void conclude(struct mdx_core *core, struct mdx_held_request *held, modex_status_t status,
                     struct mdx_found found)
{
    answer(core, held->asking_host, held->waiter, held->request, status, found);
    release(core, held);
}

static modex_status_t pass_on(struct mdx_core *core, const struct mdx_held_request *held,
                              const struct mdx_request *request)
{
    return held->answering_host == THIS_HOST
               ? core->actions.consult(core->actions.context, held->number, request)
               : core->transport.ops->forward(core->transport.state, held->answering_host,
                                              held->number, request);
}

/* Tells whoever holds a forwarded wait. If that fails, its answer is dropped when it comes. */
static void cancel(struct mdx_core *core, struct mdx_held_request *held)
{
    bool waits = mdx_request_waits(held->request.kind) || held->request.kind == MDX_PMIX_DATA;
    if (held->state != FORWARDED || !waits || held->cancelled || !mdx_is_healthy(core))
        return;
    struct mdx_request request = {MDX_REQUEST_CANCEL, .process = held->request.process,
                                  .key = held->request.key};
    held->cancelled = pass_on(core, held, &request) == MODEX_OK;
}

static void give_up(struct mdx_core *core, struct mdx_held_request *held, modex_status_t status,
                    const char *why)
{
    answer(core, held->asking_host, held->waiter, held->request, status,
           (struct mdx_found){.value = mdx_text(why)});
    cancel(core, held);
    release(core, held);
}

static bool is_about_owner(const struct mdx_request *request)
{
    return mdx_request_is_fetch(request->kind) || request->kind == MDX_PMIX_DATA;
}

static bool is_for_store(const struct mdx_request *request)
{
    return request->kind != MDX_SPAWN && request->kind != MDX_PMIX_DATA;
}

static bool asks_launcher(const struct mdx_core *core)
{
    return !mdx_can_reach_each_host(core);
}

/* The host that can answer. Without links, the launcher stands in for host 0. */
static int answering_host(const struct mdx_core *core, const struct mdx_request *request)
{
    bool for_root = mdx_request_is_name(request->kind) || request->kind == MDX_SPAWN;
    int host = for_root                  ? 0
               : is_about_owner(request) ? mdx_host_of_process(core, request->process)
                                         : core->layout.here;
    bool at_launcher = for_root && asks_launcher(core);
    return host == core->layout.here && !at_launcher ? THIS_HOST : host;
}

static uint8_t *move_into(uint8_t *room, struct mdx_span *span)
{
    if (span->size > 0)
        memcpy(room, span->data, span->size);
    span->data = room;
    return room + span->size;
}

/* Only the asker's host keeps the time. */
static modex_status_t hold(struct mdx_core *core, int host, struct mdx_waiter waiter,
                           const struct mdx_request *request)
{
    struct mdx_held_request *held =
        calloc(1, sizeof *held + request->key.size + 1 + request->value.size + request->echo.size);
    struct queue *queue = held ? use_queue(core, request->key) : NULL;
    if (!queue) {
        free(held);
        return mdx_no_memory();
    }
    held->queue = queue;
    held->asking_host = host;
    held->answering_host = answering_host(core, request);
    held->state =
        held->answering_host == THIS_HOST && is_for_store(request) ? WAITING_HERE : TO_FORWARD;
    held->waiter = waiter;
    held->since = core->now;
    held->deadline =
        request->timeout_ms && host == THIS_HOST ? core->now + request->timeout_ms : MDX_NEVER;
    held->request = *request;
    uint8_t *room = move_into(held->bytes, &held->request.key) + 1;
    move_into(move_into(room, &held->request.value), &held->request.echo);
    const struct mdx_rank *asker =
        request->kind == MDX_NOTE_AWAIT ? mdx_local_rank(core, request->process) : NULL;
    held->waiters_job = asker ? asker->job : NULL;
    if (held->waiters_job)
        held->waiters_job->unseen_waiters++;
    TAILQ_INSERT_TAIL(&queue->requests, held, in_queue);
    if (is_parked(held))
        LIST_INSERT_HEAD(&core->store.parked, held, in_parked);
    else
        TAILQ_INSERT_TAIL(&core->requests, held, next);
    return MODEX_OK;
}

static bool may_satisfy(const struct mdx_request *stored, const struct mdx_request *wait)
{
    return stored->kind == MDX_NAME_PUBLISH ? wait->kind == MDX_NAME_AWAIT
           : stored->kind == MDX_NOTE_POST
               ? wait->kind == MDX_NOTE_AWAIT
               : wait->kind == MDX_CARD_AWAIT && wait->process == stored->process;
}

/* Answers the waits for what has just been posted or published. */
static void wake_waiters(struct mdx_core *core, const struct mdx_request *stored)
{
    struct queue *queue = find_queue(core, stored->key);
    if (!queue)
        return;
    queue->users++;
    for (struct mdx_held_request *held = TAILQ_FIRST(&queue->requests), *later; held;
         held = later) {
        struct mdx_found found;
        later = TAILQ_NEXT(held, in_queue);
        if (held->state == WAITING_HERE && may_satisfy(stored, &held->request) &&
            (held->waiter.client || held->asking_host != THIS_HOST) &&
            mdx_store_serve(&core->store, &held->request, &found) == MODEX_OK)
            conclude(core, held, MODEX_OK, found);
    }
    leave_queue(core, queue);
}

static void take(struct mdx_core *core, int host, struct mdx_waiter waiter,
                 const struct mdx_request *request)
{
    struct mdx_found found = {0};
    enum mdx_request_kind kind = request->kind;
    modex_status_t status = mdx_request_check(request);
    if (status == MODEX_OK && is_about_owner(request) &&
        mdx_host_of_process(core, request->process) < 0)
        status = mdx_fail(MODEX_INVALID, "there is no rank %d in the job", request->process);
    bool elsewhere = status == MODEX_OK && answering_host(core, request) != THIS_HOST;
    if (elsewhere && host != THIS_HOST)
        status = mdx_fail(MODEX_CORRUPT, "a request went to the wrong host");
    bool passed_on = elsewhere || !is_for_store(request);
    if (status == MODEX_OK) /* another host's card may have been fetched before */
        status = passed_on && !mdx_request_is_fetch(kind)
                     ? MODEX_NOT_FOUND
                     : mdx_store_serve(&core->store, request, &found);
    if (status == MODEX_NOT_FOUND && (passed_on || mdx_request_waits(kind))) {
        status = hold(core, host, waiter, request);
        if (status == MODEX_OK)
            return;
    }
    if (status != MODEX_OK)
        found.value = mdx_text(mdx_error());
    answer(core, host, waiter, *request, status, found);
    if (status == MODEX_OK && mdx_is_healthy(core) &&
        (kind == MDX_NOTE_POST || kind == MDX_NAME_PUBLISH || kind == MDX_CARD_PUBLISH))
        wake_waiters(core, request);
}

void mdx_request_ask(struct mdx_core *core, struct mdx_waiter waiter,
                     const struct mdx_request *request)
{
    take(core, THIS_HOST, waiter, request);
}

void mdx_request_notify(struct mdx_core *core, int host, const struct mdx_request *request)
{
    core->transport.ops->forward(core->transport.state, host, 0, request);
}

modex_status_t mdx_request_notify_others(struct mdx_core *core, const struct mdx_request *request)
{
    if (asks_launcher(core))
        return mdx_needs_links("a PMIx event for other hosts");
    if (request->value.size > MODEX_CARD_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a PMIx event of more than %d bytes reaches no other host",
                        MODEX_CARD_MAX);
    for (int host = 0; host < core->layout.host_count; host++)
        if (host != core->layout.here)
            mdx_request_notify(core, host, request);
    return MODEX_OK;
}

static void drop_cancelled(struct mdx_core *core, int host, uint32_t number, struct mdx_span key)
{
    const struct queue *queue = find_queue(core, key);
    struct mdx_held_request *held = queue ? TAILQ_FIRST(&queue->requests) : NULL;
    while (held && (held->asking_host != host || held->waiter.ticket != number))
        held = TAILQ_NEXT(held, in_queue);
    if (!held)
        return;
    cancel(core, held);
    release(core, held);
}

void mdx_request_serve(struct mdx_core *core, int host, uint32_t number,
                       const struct mdx_request *request)
{
    if (request->kind == MDX_REQUEST_CANCEL)
        drop_cancelled(core, host, number, request->key);
    else if (request->kind == MDX_PMIX_TIME_OUT || request->kind == MDX_PMIX_EVENT)
        core->actions.consult(core->actions.context, number, request);
    else
        take(core, host, (struct mdx_waiter){.ticket = number}, request);
}

static bool read_name(struct mdx_found *found)
{
    uint32_t publisher;
    uint32_t is_spent;
    if (!mdx_read32(&found->value, &publisher) || !mdx_read32(&found->value, &is_spent))
        return false;
    found->publisher = (int)publisher;
    found->is_spent = is_spent;
    return true;
}

static void keep_copy(struct mdx_core *core, struct mdx_request fetch, struct mdx_span card)
{
    struct mdx_found nothing;
    fetch.kind = MDX_CARD_PUBLISH;
    fetch.value = card;
    /* Without the copy, the next rank only has to ask again. */
    modex_status_t kept = mdx_store_serve(&core->store, &fetch, &nothing);
    (void)kept;
}

static void answer_merged(struct mdx_core *core, const struct mdx_held_request *forwarded,
                          struct mdx_found found)
{
    for (struct mdx_held_request *held = TAILQ_FIRST(&forwarded->queue->requests), *later; held;
         held = later) {
        later = TAILQ_NEXT(held, in_queue);
        if (held->state == MERGED && held->number == forwarded->number)
            conclude(core, held, MODEX_OK, found);
    }
}

/* A failure is not shared, since it may be older than a merged request. */
void mdx_request_answered(struct mdx_core *core, uint32_t number, modex_status_t status,
                          struct mdx_span value)
{
    struct mdx_found found = {value, .publisher = MDX_UNKNOWN_PUBLISHER};
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (held->state == FORWARDED && held->number == number)
            break;
    if (!held)
        return;
    if (status == MODEX_OK && mdx_request_is_lookup(held->request.kind) && !asks_launcher(core) &&
        !read_name(&found)) {
        status = MODEX_CORRUPT;
        found.value = mdx_text("the answer to a look-up is cut short");
    }
    if (status == MODEX_OK && mdx_request_is_fetch(held->request.kind))
        keep_copy(core, held->request, value);
    if (status == MODEX_OK && !found.is_spent)
        answer_merged(core, held, found);
    conclude(core, held, status, found);
}

void mdx_request_withdraw(struct mdx_core *core, const void *client)
{
    for (struct mdx_held_request *held = TAILQ_FIRST(&core->requests), *later; held; held = later) {
        later = TAILQ_NEXT(held, next);
        if (held->waiter.client == client)
            give_up(core, held, MODEX_INTERRUPTED, "the wait was interrupted");
    }
}

void mdx_request_forget(struct mdx_core *core, const void *client)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (held->waiter.client == client)
            held->waiter.client = NULL;
}

int64_t mdx_request_waits_since(const struct mdx_core *core,
                                bool (*is_affected)(const void *context, int host),
                                const void *context)
{
    const struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next) /* oldest first */
        if (held->waiter.client && held->answering_host != THIS_HOST &&
            is_affected(context, held->answering_host))
            return held->since;
    return MDX_NEVER;
}

bool mdx_request_claim_spawn(struct mdx_core *core, const struct mdx_spawned *spawned)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next) {
        struct mdx_spawn asked;
        if (held->request.kind == MDX_SPAWN && held->asking_host == THIS_HOST && !held->claimed &&
            held->request.process == spawned->parent &&
            mdx_spawn_read(held->request.value, &asked) == MODEX_OK &&
            mdx_equal(asked.programs, spawned->request.programs) &&
            mdx_equal(asked.pairs, spawned->request.pairs))
            return held->claimed = true;
    }
    return false;
}

/* The round of that group in which the process waits, or NULL. */
static const struct mdx_round *round_with(const struct mdx_core *core, uint64_t id, int process)
{
    const struct mdx_group *group = mdx_group_find(core, id);
    const struct mdx_round *round = group ? mdx_round_find(core, group, group->completed) : NULL;
    int index = round ? mdx_group_local_index(group, process) : -1;
    return index >= 0 && round->places[index].present ? round : NULL;
}

static bool is_finalizing(const struct mdx_core *core, int process, struct mdx_scope_id scope)
{
    const struct mdx_round *round = round_with(core, scope.group, process);
    return round && round->tag.kind == MDX_FINALIZE &&
           mdx_scope_equal(mdx_round_scope(round->group, round->tag), scope);
}

/* Any rank may be the one to give a note or a name: the lost one, or one that has gone to shrink.
 */
static bool handle_has_losses(const struct mdx_core *core, struct mdx_scope_id scope)
{
    struct mdx_group *group = mdx_loss_count(core) > 0 && scope.door == MDX_DOOR_NATIVE
                                  ? mdx_group_find(core, scope.group)
                                  : NULL;
    return group && mdx_group_count_lost(core, group) > 0;
}

/* Why what is absent can no longer come; with MODEX_OK it still may. */
struct obstacle {
    modex_status_t status;
    const char *why;
};

static struct obstacle obstacle_to_note(const struct mdx_core *core,
                                        const struct mdx_request *request)
{
    const struct mdx_rank *rank = mdx_local_rank(core, request->process);
    if (handle_has_losses(core, request->scope))
        return (struct obstacle){MODEX_PEER_LOST, "a rank of the handle is lost"};
    if (rank && rank->job->ended > 0 && rank->job->ended >= rank->job->local_size - 1)
        return (struct obstacle){MODEX_PEER_LOST, "the others have ended"};
    return (struct obstacle){0};
}

/* A loss is told only once it is in the job's order, so that the asker can list it. */
static struct obstacle obstacle_to_card(const struct mdx_core *core,
                                        const struct mdx_request *request)
{
    const struct mdx_rank *rank = mdx_local_rank(core, request->process);
    if (rank && rank->standing != MDX_IN_JOB)
        return (struct obstacle){rank->standing == MDX_LOST ? MODEX_PEER_LOST : MODEX_OK,
                                 "is lost"};
    if (!rank || rank->state == MDX_RANK_ENDED)
        return (struct obstacle){MODEX_NOT_FOUND, "has ended"};
    if (mdx_survives(core) &&
        round_with(core, mdx_shrink_group_id(request->scope.group), request->process))
        return (struct obstacle){MODEX_PEER_LOST, "is in modex_shrink"};
    if (is_finalizing(core, request->process, request->scope))
        return (struct obstacle){MODEX_NOT_FOUND, "is in modex_finalize"};
    return (struct obstacle){0};
}

/* So that a card or a name crosses the network once, however many ranks wait for it at a time. */
static bool merge(struct mdx_held_request *held)
{
    const struct mdx_held_request *other;
    TAILQ_FOREACH (other, &held->queue->requests, in_queue)
        if (other->state == FORWARDED && can_merge(&other->request, &held->request)) {
            held->state = MERGED;
            held->number = other->number;
            return true;
        }
    return false;
}

static modex_status_t forward(struct mdx_core *core, struct mdx_held_request *held,
                              mdx_spawn_handler *spawn)
{
    if (is_about_owner(&held->request) && !mdx_job_of(core, held->request.process))
        return mdx_fail(MODEX_NOT_FOUND, "that rank's job has ended");
    if (merge(held))
        return MODEX_OK;
    held->number = ++core->requests_forwarded;
    modex_status_t status = held->answering_host == THIS_HOST && held->request.kind == MDX_SPAWN
                                ? spawn(core, held->number, &held->request)
                                : pass_on(core, held, &held->request);
    if (status == MODEX_OK)
        held->state = FORWARDED;
    return status == MODEX_BAD_STATE ? MODEX_OK : status;
}

/* A port names its job only by Open MPI's private hash, so we cannot tell that it is foreign. */
static bool is_open_mpi_connecting(const struct mdx_request *request)
{
    static const char ending[] = ":accept";
    struct mdx_span end = request->key;
    mdx_advance(&end, end.size - mdx_min(end.size, strlen(ending)));
    return request->scope.door == MDX_DOOR_PMIX && request->kind == MDX_NAME_AWAIT &&
           mdx_is(end, ending);
}

static struct mdx_fault describe_wait(const struct mdx_core *core,
                                      const struct mdx_request *request, const char *beginning)
{
    if (request->kind == MDX_SPAWN)
        return mdx_fault(MODEX_TIMED_OUT, false, "%s for the hosts to start processes", beginning);
    if (is_about_owner(request))
        return mdx_fault(MODEX_TIMED_OUT, false, "%s for the card \"%s\" of %s", beginning,
                         mdx_escape(request->key).text,
                         mdx_name_process(core, request->process).text);
    return mdx_fault(
        MODEX_TIMED_OUT, false, "%s for the %s \"%s\"%s", beginning,
        mdx_request_is_name(request->kind) ? "name" : "note", mdx_escape(request->key).text,
        is_open_mpi_connecting(request)
            ? ", in MPI_Comm_connect; if that port belongs to a job that was started separately, "
              "it cannot be reached: start both programs as one job, or spawn one from the other"
            : "");
}

/* Once for all the ranks of this host that wait for the same. */
static void give_notice(struct mdx_core *core, const struct mdx_request *request)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE */
        held->noticed |=
            held->request.kind == request->kind && mdx_equal(held->request.key, request->key) &&
            (mdx_request_is_name(request->kind) || held->request.process == request->process);
    core->actions.say(core->actions.context,
                      describe_wait(core, request, "a rank is still waiting").text);
}

static void watch(struct mdx_core *core, struct mdx_held_request *held)
{
    uint32_t patience = core->settings.stall_ms;
    if (patience > MDX_CONNECT_NOTICE_MS && is_open_mpi_connecting(&held->request))
        patience = MDX_CONNECT_NOTICE_MS;
    if (mdx_is_due(core, held->deadline)) {
        struct mdx_fault late = describe_wait(core, &held->request, "timed out waiting");
        give_up(core, held, late.status, late.text);
    } else if (held->waiter.client && !held->waiters_job && !held->noticed && patience > 0 &&
               mdx_is_due(core, held->since + patience)) {
        give_notice(core, &held->request);
    }
}

/* The PMIx server would wait for ever for a commit of a process that has ended. */
static bool awaits_ended_committer(const struct mdx_core *core, const struct mdx_held_request *held)
{
    if (held->request.kind != MDX_PMIX_DATA || held->answering_host != THIS_HOST)
        return false;
    const struct mdx_rank *rank = mdx_local_rank(core, held->request.process);
    return !rank || rank->state == MDX_RANK_ENDED || rank->standing == MDX_LOST;
}

/* False if the wait goes on. */
static bool end_hopeless_wait(struct mdx_core *core, struct mdx_held_request *held)
{
    const struct mdx_request *request = &held->request;
    struct obstacle obstacle = request->kind == MDX_NOTE_AWAIT   ? obstacle_to_note(core, request)
                               : request->kind == MDX_CARD_AWAIT ? obstacle_to_card(core, request)
                                                                 : (struct obstacle){0};
    if (obstacle.status == MODEX_OK)
        return false;
    struct mdx_found found;
    if (mdx_store_serve(&core->store, request, &found) == MODEX_OK) {
        conclude(core, held, MODEX_OK, found);
    } else {
        mdx_error_append(", and %s", obstacle.why);
        give_up(core, held, obstacle.status, mdx_error());
    }
    return true;
}

/* Only host 0 knows whether the name is there, so it is asked once more. */
static void look_up_without_waiting(struct mdx_core *core, struct mdx_held_request *held)
{
    struct mdx_request lookup = held->request;
    lookup.kind = MDX_NAME_LOOKUP;
    cancel(core, held);
    take(core, THIS_HOST, held->waiter, &lookup);
    release(core, held);
}

static void visit(struct mdx_core *core, struct mdx_held_request *held, mdx_spawn_handler *spawn)
{
    if (held->state == WAITING_HERE && end_hopeless_wait(core, held))
        return;
    if (held->request.kind == MDX_NAME_AWAIT && handle_has_losses(core, held->request.scope)) {
        look_up_without_waiting(core, held);
        return;
    }
    modex_status_t status = MODEX_OK;
    if (mdx_host_is_lost(core, held->answering_host))
        status = mdx_fail(MODEX_PEER_LOST, "%s is lost, and its host with it",
                          mdx_name_process(core, held->request.process).text);
    else if (held->state == TO_FORWARD)
        status = forward(core, held, spawn);
    if (status == MODEX_OK && awaits_ended_committer(core, held))
        cancel(core, held);
    if (status != MODEX_OK)
        give_up(core, held, status, mdx_error());
    else if (held->asking_host == THIS_HOST && !held->waiter.client)
        give_up(core, held, MODEX_INTERRUPTED, "");
    else
        watch(core, held);
}

static bool awaits_note_natively(const struct mdx_held_request *held)
{
    return held->request.scope.door == MDX_DOOR_NATIVE && held->request.kind == MDX_NOTE_AWAIT;
}

/* A rank of the native door can post nothing while it is in a round or waits for a note. The one
 * that would give up first is let go, and may then post what the others wait for. */
static bool break_deadlock(struct mdx_core *core, const struct mdx_group *group)
{
    const struct mdx_round *round = mdx_round_find(core, group, group->completed);
    int unable = round && round->tag.door == MDX_DOOR_NATIVE ? round->arrived : 0;
    for (int index = 0; core->ended > 0 && index < group->layout.local_size; index++)
        unable += group->local[index]->state == MDX_RANK_ENDED &&
                  group->local[index]->standing == MDX_IN_JOB; /* else its loss ends the waits */
    struct mdx_held_request *first = NULL;
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (awaits_note_natively(held) && held->request.scope.group == group->id) {
            first = first && first->deadline <= held->deadline ? first : held;
            unable++;
        }
    if (!first || unable < group->layout.local_size)
        return false;
    struct mdx_fault hopeless =
        mdx_fault(MODEX_NOT_FOUND, false, "no rank of this host is left to post the note \"%s\"",
                  mdx_escape(first->request.key).text);
    give_up(core, first, hopeless.status, hopeless.text);
    return true;
}

void mdx_request_progress(struct mdx_core *core, mdx_spawn_handler *spawn)
{
    if (!mdx_is_healthy(core))
        return;
    struct mdx_held_request *held = TAILQ_FIRST(&core->requests);
    for (struct mdx_held_request *later; held; held = later) {
        later = TAILQ_NEXT(held, next);
        visit(core, held, spawn);
    }
    if (core->changed)
        return; /* a deadlock is judged once nothing else moves */
    const struct mdx_group *checked = NULL;
    TAILQ_FOREACH (held, &core->requests, next) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE
        bool awaits = awaits_note_natively(held);
        const struct mdx_group *group =
            awaits ? mdx_group_find(core, held->request.scope.group) : NULL;
        if (group && group != checked && break_deadlock(core, group))
            return;
        checked = group;
    }
}

void mdx_request_clear(struct mdx_core *core)
{
    for (struct mdx_held_request *held = TAILQ_FIRST(&core->requests), *later; held; held = later) {
        later = TAILQ_NEXT(held, next);
        release(core, held);
    }
    for (struct mdx_held_request *held = LIST_FIRST(&core->store.parked), *later; held;
         held = later) {
        later = LIST_NEXT(held, in_parked);
        release(core, held);
    }
}
