#include "core/requests.h"

#include "core/round.h"

#include <stdlib.h>

enum { THIS_HOST = -1, LAST_DATA_MS = 500 /* for a PMIx server to answer for an ended rank */ };

enum { CONNECT_NOTICE_MS = 10000 };

enum request_state {
    WAITING_HERE, /* for a rank to post or publish */
    TO_FORWARD,
    FORWARDED, /* to another host, or to this one's PMIx server or spawning */
};

struct mdx_held_request {
    TAILQ_ENTRY(mdx_held_request) next;
    enum request_state state;
    int asking_host;          /* THIS_HOST, or the one to reply to */
    struct mdx_waiter waiter; /* for another host, the ticket is its number for the request */
    uint32_t number;          /* ours, once forwarded */
    int64_t since, deadline;
    bool noticed;
    struct mdx_job *suspect; /* whose unseen waiter the asker is */
    struct mdx_request ask;
    uint8_t bytes[]; /* key, NUL, value, echo */
};

/* With a failure, `value` is the sentence about it. */
static void answer(struct mdx_core *core, int host, struct mdx_waiter waiter,
                   const struct mdx_request *ask, modex_status_t status, struct mdx_span value)
{
    if (host != THIS_HOST)
        core->transport.ops->reply(core->transport.state, host, waiter.ticket, status, value);
    else if (waiter.client)
        core->actions.answer(core->actions.context, waiter, ask, status, value);
}

static void release(struct mdx_core *core, struct mdx_held_request *held)
{
    if (held->suspect && mdx_job_of(core, held->ask.process))
        held->suspect->unseen_waiters--;
    TAILQ_REMOVE(&core->requests, held, next);
    free(held);
    core->changed = true;
}

static void conclude(struct mdx_core *core, struct mdx_held_request *held, modex_status_t status,
                     struct mdx_span value)
{
    answer(core, held->asking_host, held->waiter, &held->ask, status, value);
    release(core, held);
}

static bool is_about_owner(const struct mdx_request *ask)
{
    return mdx_request_is_fetch(ask->kind) || ask->kind == MDX_PMIX_DATA;
}

static bool is_for_store(const struct mdx_request *ask)
{
    return ask->kind < MDX_SPAWN;
}

/* The host that can answer. Without links, the launcher stands in for host 0. */
static int answering_host(const struct mdx_core *core, const struct mdx_request *ask)
{
    bool for_root = mdx_request_is_name(ask->kind) || ask->kind == MDX_SPAWN;
    int host = for_root              ? 0
               : is_about_owner(ask) ? mdx_host_of_process(core, ask->process)
                                     : core->layout.here;
    bool at_launcher = for_root && core->transport.ops->kind == MDX_THROUGH_LAUNCHER;
    return host == core->layout.here && !at_launcher ? THIS_HOST : host;
}

static uint8_t *move_into(uint8_t *room, struct mdx_span *span)
{
    if (span->size > 0)
        memcpy(room, span->data, span->size);
    span->data = room;
    return room + span->size;
}

static modex_status_t hold(struct mdx_core *core, int host, struct mdx_waiter waiter,
                           const struct mdx_request *ask)
{
    struct mdx_held_request *held =
        calloc(1, sizeof *held + ask->key.size + 1 + ask->value.size + ask->echo.size);
    if (!held)
        return mdx_no_memory();
    held->state =
        answering_host(core, ask) == THIS_HOST && is_for_store(ask) ? WAITING_HERE : TO_FORWARD;
    held->asking_host = host;
    held->waiter = waiter;
    held->since = core->now;
    held->deadline = ask->timeout_ms ? core->now + ask->timeout_ms : MDX_NEVER;
    held->ask = *ask;
    uint8_t *room = move_into(held->bytes, &held->ask.key) + 1;
    move_into(move_into(room, &held->ask.value), &held->ask.echo);
    const struct mdx_rank *asker =
        ask->kind == MDX_NOTE_AWAIT ? mdx_local_rank(core, ask->process) : NULL;
    held->suspect = asker ? asker->job : NULL;
    if (held->suspect)
        held->suspect->unseen_waiters++;
    TAILQ_INSERT_TAIL(&core->requests, held, next);
    return MODEX_OK;
}

static void take(struct mdx_core *core, int host, struct mdx_waiter waiter,
                 const struct mdx_request *ask)
{
    struct mdx_span found = {0};
    bool fetches = mdx_request_is_fetch(ask->kind);
    modex_status_t status = mdx_request_check(ask);
    if (status == MODEX_OK && is_about_owner(ask) && mdx_host_of_process(core, ask->process) < 0)
        status = mdx_fail(MODEX_INVALID, "there is no rank %d in the job", ask->process);
    bool elsewhere = status == MODEX_OK && answering_host(core, ask) != THIS_HOST;
    if (elsewhere && host != THIS_HOST)
        status = mdx_fail(MODEX_CORRUPT, "a request went to the wrong host");
    bool passed_on = elsewhere || !is_for_store(ask);
    if (status == MODEX_OK)
        status = passed_on && !fetches ? MODEX_NOT_FOUND : mdx_store_ask(&core->store, ask, &found);
    if (status == MODEX_NOT_FOUND && (passed_on || mdx_request_waits(ask->kind))) {
        status = hold(core, host, waiter, ask);
        if (status == MODEX_OK)
            return;
    }
    answer(core, host, waiter, ask, status, status == MODEX_OK ? found : mdx_text(mdx_error()));
}

void mdx_request_ask(struct mdx_core *core, struct mdx_waiter waiter, const struct mdx_request *ask)
{
    take(core, THIS_HOST, waiter, ask);
}

void mdx_request_serve(struct mdx_core *core, int host, uint32_t number,
                       const struct mdx_request *ask)
{
    take(core, host, (struct mdx_waiter){.ticket = number}, ask);
}

void mdx_request_answered(struct mdx_core *core, uint32_t number, modex_status_t status,
                          struct mdx_span value)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (held->state == FORWARDED && held->number == number)
            break;
    if (!held)
        return;
    if (status == MODEX_OK && mdx_request_is_fetch(held->ask.kind)) {
        struct mdx_request copy = held->ask;
        struct mdx_span unused;
        copy.kind = MDX_CARD_PUBLISH;
        copy.value = value;
        /* Without the copy, the next rank only has to ask again. */
        modex_status_t cached = mdx_store_ask(&core->store, &copy, &unused);
        (void)cached;
    }
    conclude(core, held, status, value);
}

void mdx_request_withdraw(struct mdx_core *core, const void *client)
{
    for (struct mdx_held_request *held = TAILQ_FIRST(&core->requests), *later; held; held = later) {
        later = TAILQ_NEXT(held, next);
        if (held->waiter.client == client)
            conclude(core, held, MODEX_INTERRUPTED, mdx_text("the wait was interrupted"));
    }
}

void mdx_request_forget(struct mdx_core *core, const void *client)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (held->waiter.client == client)
            held->waiter.client = NULL;
}

static bool is_finalizing(const struct mdx_core *core, int process, struct mdx_scope_id scope)
{
    const struct mdx_group *group = mdx_group_find(core, scope.group);
    const struct mdx_round *round = group ? mdx_round_find(core, group, group->completed) : NULL;
    int index = round ? mdx_group_local_index(group, process) : -1;
    return index >= 0 && round->places[index].present && round->tag.kind == MDX_FINALIZE &&
           mdx_scope_equal(mdx_round_scope(group, round->tag), scope);
}

/* Why what is absent can no longer come, or NULL while it may. */
static const char *why_hopeless(const struct mdx_core *core, const struct mdx_request *ask)
{
    const struct mdx_rank *rank = mdx_local_rank(core, ask->process);
    if (ask->kind == MDX_NOTE_AWAIT && rank && rank->job->ended > 0 &&
        rank->job->ended >= rank->job->local_size - 1)
        return "the others have ended";
    if (ask->kind != MDX_CARD_AWAIT)
        return NULL;
    if (!rank || rank->state == MDX_RANK_ENDED)
        return "has ended";
    return is_finalizing(core, ask->process, ask->scope) ? "is in modex_finalize" : NULL;
}

/* So that a card crosses the network once, however many ranks ask for it at a time. */
static bool is_on_its_way(const struct mdx_core *core, const struct mdx_request *ask)
{
    const struct mdx_held_request *other;
    TAILQ_FOREACH (other, &core->requests, next)
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE
        if (other->state == FORWARDED && other->ask.kind == ask->kind &&
            other->ask.process == ask->process && mdx_scope_equal(other->ask.scope, ask->scope) &&
            mdx_equal(other->ask.key, ask->key))
            return mdx_request_is_fetch(ask->kind);
    return false;
}

static modex_status_t forward(struct mdx_core *core, struct mdx_held_request *held,
                              mdx_spawn_handler *spawn)
{
    if (is_about_owner(&held->ask) && !mdx_job_of(core, held->ask.process))
        return mdx_fail(MODEX_NOT_FOUND, "that rank's job has ended");
    if (is_on_its_way(core, &held->ask))
        return MODEX_OK;
    held->number = ++core->requests_forwarded;
    int host = answering_host(core, &held->ask);
    modex_status_t status =
        host != THIS_HOST
            ? core->transport.ops->forward(core->transport.state, host, held->number, &held->ask)
        : held->ask.kind == MDX_SPAWN
            ? spawn(core, held->number, &held->ask)
            : core->actions.consult(core->actions.context, held->number, &held->ask);
    if (status == MODEX_OK)
        held->state = FORWARDED;
    return status == MODEX_BAD_STATE ? MODEX_OK : status;
}

/* A port names its job only by Open MPI's private hash, so we cannot tell that it is foreign. */
static bool is_open_mpi_connecting(const struct mdx_request *ask)
{
    static const char ending[] = ":accept";
    struct mdx_span end = ask->key;
    mdx_advance(&end, end.size - mdx_min(end.size, strlen(ending)));
    return ask->scope.door == MDX_DOOR_PMIX && ask->kind == MDX_NAME_AWAIT && mdx_is(end, ending);
}

static struct mdx_fault describe_wait(const struct mdx_core *core, const struct mdx_request *ask,
                                      const char *beginning)
{
    if (ask->kind == MDX_SPAWN)
        return mdx_fault(MODEX_TIMED_OUT, false, "%s for the hosts to start processes", beginning);
    if (is_about_owner(ask))
        return mdx_fault(MODEX_TIMED_OUT, false, "%s for the card \"%s\" of %s", beginning,
                         mdx_escape(ask->key).text, mdx_name_process(core, ask->process).text);
    return mdx_fault(
        MODEX_TIMED_OUT, false, "%s for the %s \"%s\"%s", beginning,
        mdx_request_is_name(ask->kind) ? "name" : "note", mdx_escape(ask->key).text,
        is_open_mpi_connecting(ask)
            ? ", in MPI_Comm_connect; if that port belongs to a job that was started separately, "
              "it cannot be reached: start both programs as one job, or spawn one from the other"
            : "");
}

/* Once for all the ranks of this host that wait for the same. */
static void give_notice(struct mdx_core *core, const struct mdx_request *ask)
{
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE */
        held->noticed |= held->ask.kind == ask->kind && mdx_equal(held->ask.key, ask->key) &&
                         (mdx_request_is_name(ask->kind) || held->ask.process == ask->process);
    core->actions.say(core->actions.context,
                      describe_wait(core, ask, "a rank is still waiting").text);
}

static void watch(struct mdx_core *core, struct mdx_held_request *held)
{
    uint32_t patience = core->settings.stall_ms;
    if (patience > CONNECT_NOTICE_MS && is_open_mpi_connecting(&held->ask))
        patience = CONNECT_NOTICE_MS;
    if (mdx_is_due(core, held->deadline)) {
        struct mdx_fault late = describe_wait(core, &held->ask, "timed out waiting");
        conclude(core, held, late.status, mdx_text(late.text));
    } else if (held->waiter.client && !held->suspect && !held->noticed && patience > 0 &&
               mdx_is_due(core, held->since + patience)) {
        give_notice(core, &held->ask);
    }
}

/* libpmix never answers for a process that has committed nothing. */
static modex_status_t check_server(struct mdx_core *core, const struct mdx_held_request *held)
{
    if (held->ask.kind != MDX_PMIX_DATA || held->asking_host == THIS_HOST)
        return MODEX_OK;
    const struct mdx_rank *rank = mdx_local_rank(core, held->ask.process);
    int64_t since = rank && rank->since > held->since ? rank->since : held->since;
    if ((rank && rank->state != MDX_RANK_ENDED) || !mdx_is_due(core, since + LAST_DATA_MS))
        return MODEX_OK;
    return mdx_fail(MODEX_NOT_FOUND, "the rank has ended, and left no PMIx data");
}

static void try_again(struct mdx_core *core, struct mdx_held_request *held,
                      mdx_spawn_handler *spawn)
{
    struct mdx_span found;
    bool may_be_here = held->state == WAITING_HERE ||
                       (held->state == TO_FORWARD && mdx_request_is_fetch(held->ask.kind));
    if (may_be_here && mdx_store_ask(&core->store, &held->ask, &found) == MODEX_OK) {
        conclude(core, held, MODEX_OK, found);
        return;
    }
    const char *hopeless = held->state == WAITING_HERE ? why_hopeless(core, &held->ask) : NULL;
    modex_status_t status = MODEX_OK;
    if (hopeless) {
        mdx_error_append(", and %s", hopeless);
        status = held->ask.kind == MDX_NOTE_AWAIT ? MODEX_PEER_LOST : MODEX_NOT_FOUND;
    } else if (held->state != WAITING_HERE) {
        status = held->state == TO_FORWARD ? forward(core, held, spawn) : MODEX_OK;
        if (status == MODEX_OK) /* at once, since it sets the time for the next look */
            status = check_server(core, held);
    }
    if (status != MODEX_OK)
        conclude(core, held, status, mdx_text(mdx_error()));
    else if (held->asking_host == THIS_HOST && !held->waiter.client)
        release(core, held);
    else
        watch(core, held);
}

static bool awaits_note_natively(const struct mdx_held_request *held)
{
    return held->ask.scope.door == MDX_DOOR_NATIVE && held->ask.kind == MDX_NOTE_AWAIT;
}

/* A rank of the native door can post nothing while it is in a round or waits for a note. The one
 * that would give up first is let go, and may then post what the others wait for. */
static bool break_deadlock(struct mdx_core *core, const struct mdx_group *group)
{
    const struct mdx_round *round = mdx_round_find(core, group, group->completed);
    int unable = round && round->tag.door == MDX_DOOR_NATIVE ? round->arrived : 0;
    for (int index = 0; core->ended > 0 && index < group->layout.local_size; index++)
        unable += group->local[index]->state == MDX_RANK_ENDED;
    struct mdx_held_request *first = NULL;
    struct mdx_held_request *held;
    TAILQ_FOREACH (held, &core->requests, next)
        if (awaits_note_natively(held) && held->ask.scope.group == group->id) {
            first = first && first->deadline <= held->deadline ? first : held;
            unable++;
        }
    if (!first || unable < group->layout.local_size)
        return false;
    struct mdx_fault hopeless =
        mdx_fault(MODEX_NOT_FOUND, false, "no rank of this host is left to post the note \"%s\"",
                  mdx_escape(first->ask.key).text);
    conclude(core, first, hopeless.status, mdx_text(hopeless.text));
    return true;
}

void mdx_request_progress(struct mdx_core *core, mdx_spawn_handler *spawn)
{
    if (!mdx_is_healthy(core))
        return;
    struct mdx_held_request *held = TAILQ_FIRST(&core->requests);
    for (struct mdx_held_request *later; held; held = later) {
        later = TAILQ_NEXT(held, next);
        try_again(core, held, spawn);
    }
    if (core->changed)
        return; /* a deadlock is judged once nothing else moves */
    const struct mdx_group *checked = NULL;
    TAILQ_FOREACH (held, &core->requests, next) {
        // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it misreads TAILQ_REMOVE
        bool awaits = awaits_note_natively(held);
        const struct mdx_group *group = awaits ? mdx_group_find(core, held->ask.scope.group) : NULL;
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
}
