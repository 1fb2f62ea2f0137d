/* The programs, and the calls that their doors make on the core for them. */
#include "simulation.h"

#include <signal.h>
#include <stdio.h>

static struct host *host_of(const struct rank *rank)
{
    return &rank->simulation->hosts[rank->simulation->script.host_of[rank->number]];
}

static void wake_at(struct rank *rank, int64_t time)
{
    schedule(rank->simulation,
             (struct event){time, RANK_GOES_ON, host_of(rank)->number, .subject = rank->number});
}

static void work(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    wake_at(rank, simulation->now + draw(simulation, simulation->script.work));
}

void start_rank(struct simulation *simulation, int number, int64_t delay)
{
    struct rank *rank = &simulation->ranks[number];
    *rank = (struct rank){simulation, .number = number};
    for (int group = 0; group < GROUPS_MAX; group++)
        rank->open[group] = -1;
    if (simulation->script.supervision == MDX_UNSUPERVISED)
        mdx_rank_enter_door(core_of(host_of(rank)), number, MDX_DOOR_NATIVE);
    simulation->begun_at = simulation->now + delay;
    wake_at(rank, simulation->begun_at + draw(simulation, simulation->script.work));
}

void make_rank_exit(struct rank *rank, int status, int64_t delay)
{
    rank->frozen = true;
    schedule(rank->simulation,
             (struct event){rank->simulation->now + delay, RANK_EXITS, host_of(rank)->number,
                            rank->number, .detail = status});
}

/* Without a supervisor, the hub sees only a closed socket, and ends with the rank that runs it. */
void rank_exits(struct rank *rank, int status)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    struct host *host = host_of(rank);
    struct mdx_core *core = core_of(host);
    if (rank->exited)
        return;
    trace(simulation, "rank %d ends with %d", rank->number, status);
    rank->exited = rank->frozen = true;
    mdx_core_forget(core, rank);
    if (mdx_is_supervised(core)) {
        mdx_rank_hang_up(core, rank->number, script->door);
        mdx_rank_end(core, rank->number,
                     status > 128 ? (struct mdx_ending_of_rank){true, .signal = status - 128}
                                  : (struct mdx_ending_of_rank){true, .code = status});
        return;
    }
    if (script->through_launcher && status != 0)
        have_launcher_kill(simulation, status > 128 ? SECOND : 5 * SECOND);
    if (script->hub_rank[host->number] == rank->number && !script->settings.survive)
        status > 128 ? hub_dies(host) : hub_closes(host);
    else
        mdx_rank_end(core, rank->number, (struct mdx_ending_of_rank){.known = false});
    if (script->kills_vacant_hubs)
        kill_hub_of_vacant_host(host);
}

/* As `exit(0)` with a handle open. */
static void exit_unfinalized(struct rank *rank)
{
    struct mdx_core *core = core_of(host_of(rank));
    if (mdx_is_supervised(core)) {
        make_rank_exit(rank, 0, 0);
        return;
    }
    trace(rank->simulation, "rank %d waits in its exit handler", rank->number);
    rank->exiting = rank->frozen = true;
    mdx_local_rank(core, rank->number)->exiting = rank;
    mdx_rank_end(core, rank->number, (struct mdx_ending_of_rank){.known = true});
}

static void finish(struct rank *rank)
{
    const struct script *script = &rank->simulation->script;
    if (script->door != MDX_DOOR_NATIVE)
        mdx_rank_leave_door(core_of(host_of(rank)), rank->number, script->door);
    if (script->door != MDX_DOOR_NATIVE ||
        script->steps[script->step_count - 1].tag.kind == MDX_FINALIZE)
        make_rank_exit(rank, 0, 0);
    else
        exit_unfinalized(rank);
}

static struct mdx_group *open_group(struct rank *rank, int index)
{
    const struct script *script = &rank->simulation->script;
    const struct group *model = &script->groups[index];
    struct mdx_core *core = core_of(host_of(rank));
    struct mdx_group *group = NULL;
    mdx_rank_enter_door(core, rank->number, script->door);
    modex_status_t status = mdx_group_describe(
        core, model->id, mdx_span(model->members, (size_t)model->size * sizeof(int)), &group);
    return expect(rank->simulation, status == MODEX_OK, "%s", mdx_error()) ? group : NULL;
}

/* It must be refused, and the later rounds show that it has changed nothing. */
static void arrive_malformed(struct rank *rank, struct mdx_group *group, int member)
{
    enum { OTHERS_CARD, STUB, NO_DESTINATION, NOT_ROOT, NO_ROOT, NO_ROUND, CUT, STRANGER, FLAWS };
    static const enum mdx_kind kinds[FLAWS] = {MDX_FENCE,     MDX_FENCE,     MDX_ALLTOALL,
                                               MDX_BROADCAST, MDX_BROADCAST, MDX_LEAVE,
                                               MDX_FENCE,     MDX_FENCE};
    struct mdx_core *core = core_of(host_of(rank));
    int flaw = draw(rank->simulation, FLAWS);
    uint32_t size = (uint32_t)group->layout.size;
    struct mdx_record record = {(uint32_t)(member + (flaw == OTHERS_CARD)),
                                flaw == NO_DESTINATION ? size : 0,
                                mdx_text(kinds[flaw] == MDX_FENCE ? "key" : ""),
                                .scope = flaw == STUB ? MDX_WITHHELD : MDX_EVERYWHERE};
    struct mdx_records records = {0};
    if (flaw != NO_ROOT)
        mdx_records_add(&records, &record);
    struct mdx_arrival arrival = {
        flaw == STRANGER ? RANKS_MAX : rank->number,
        {kinds[flaw], .root = flaw == NO_ROOT ? size : (flaw == NOT_ROOT) * (record.rank + 1)},
        .records = mdx_span(records.bytes.data, records.bytes.size - (flaw == CUT))};
    expect(rank->simulation,
           mdx_round_arrive(core, group, &arrival) == MODEX_CORRUPT || !mdx_is_healthy(core),
           "the core took a round with flaw %d", flaw);
    mdx_records_clear(&records);
}

static struct mdx_tag disagree(struct simulation *simulation, struct mdx_tag tag)
{
    if (tag.door != MDX_DOOR_NATIVE)
        tag.door = MDX_DOOR_NATIVE;
    else if (one_in(simulation, 4))
        tag.handle++;
    else if (tag.kind == MDX_BROADCAST)
        tag.root = !tag.root;
    else
        tag.kind = tag.kind == MDX_ALLTOALL ? MDX_FINALIZE : MDX_ALLTOALL;
    return tag;
}

static void arrive(struct rank *rank, struct mdx_group *group, int index, int member)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    struct mdx_core *core = core_of(host_of(rank));
    struct mdx_records records = {0};
    struct mdx_arrival arrival = {rank->number, script->steps[index].tag,
                                  .timeout_ms = script->round_timeout_ms,
                                  .waiter = {rank, (uint32_t)index}};
    if (script->mishap == RANK_DISAGREES && index == script->fateful_step &&
        rank->number == script->culprit)
        arrival.tag = disagree(simulation, arrival.tag);
    else
        give_cards(simulation, index, member, &records);
    arrival.records = mdx_buffer_span(&records.bytes);
    if (one_in(simulation, 32))
        arrive_malformed(rank, group, member);
    if (index == script->step_count - 1 && arrival.tag.kind == MDX_FINALIZE)
        mdx_rank_leave_door(core, rank->number, MDX_DOOR_NATIVE);
    simulation->arrived[index][rank->number] = true;
    expect(simulation, mdx_round_arrive(core, group, &arrival) == MODEX_OK, "%s", mdx_error());
    if (mdx_is_healthy(core) && one_in(simulation, 32))
        expect(simulation, mdx_round_arrive(core, group, &arrival) == MODEX_BAD_STATE,
               "rank %d came to one round twice", rank->number);
    mdx_records_clear(&records);
}

static int choose_peer(const struct simulation *simulation, int index, int member)
{
    const struct script *script = &simulation->script;
    uint64_t hash = mix(simulation->seed << 24 ^ (uint64_t)(index << 8 | member / 2));
    return (int)(hash % (uint64_t)script->groups[script->steps[index].group].size);
}

static struct mdx_phrase name_key(const struct step *step, int index, int member)
{
    struct mdx_phrase key;
    if (step->activity == NAMES)
        snprintf(key.text, sizeof key.text, "name %d.%d", index, member);
    else
        snprintf(key.text, sizeof key.text, "card %d", step->key);
    return key;
}

/* Each member publishes, and then waits for what one of them has published. */
static void ask(struct rank *rank, int index, bool publishes)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    const struct step *step = &script->steps[index];
    const struct group *model = &script->groups[step->group];
    const struct mdx_group *group = open_group(rank, step->group);
    int member = model->member_of[rank->number];
    int owner = publishes ? member : choose_peer(simulation, index, member);
    struct mdx_phrase key = name_key(step, index, owner);
    if (!group)
        return;
    struct mdx_request request = {
        step->activity == NAMES ? (publishes ? MDX_NAME_PUBLISH : MDX_NAME_AWAIT)
                                : (publishes ? MDX_CARD_PUBLISH : MDX_CARD_AWAIT),
        mdx_round_scope(group, (struct mdx_tag){.door = MDX_DOOR_NATIVE}),
        script->mishap == NETWORK_IS_FLAKY  ? 0
        : script->mishap <= RANKS_ARE_STUCK ? PATIENT_MS
                                            : IMPATIENT_MS,
        model->members[owner],
        mdx_text(key.text),
        .value = publishes ? card_bytes(simulation, index, member, 0) : mdx_span(NULL, 0)};
    mdx_request_ask(core_of(host_of(rank)), (struct mdx_waiter){rank, (uint32_t)index}, &request);
}

void rank_gets_result(struct rank *rank, int step)
{
    int *open = &rank->open[rank->simulation->script.steps[step].group];
    expect(rank->simulation, *open == step, "rank %d got step %d twice", rank->number, step);
    *open = -1;
    work(rank);
}

void rank_gets_answer(struct rank *rank, int step, const struct mdx_request *request,
                      modex_status_t status, struct mdx_span value)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    int member = script->groups[script->steps[step].group].member_of[rank->number];
    bool waited = mdx_request_waits(request->kind);
    trace(simulation, "rank %d gets status %d for request %d", rank->number, status, request->kind);
    if (status != MODEX_OK)
        expect(simulation,
               !is_survived(script->mishap) &&
                   (status == MODEX_TIMED_OUT || (waited && status == MODEX_NOT_FOUND)),
               "rank %d was answered: %.*s", rank->number, MDX_SPAN_ARGS(value));
    else if (waited)
        expect(simulation,
               mdx_equal(value,
                         card_bytes(simulation, step, choose_peer(simulation, step, member), 0)),
               "rank %d was answered with the wrong bytes in step %d", rank->number, step);
    rank->must_await = !waited;
    rank->asked_in = step;
    if (waited)
        rank_gets_result(rank, step);
    else
        work(rank);
}

static void take_step(struct rank *rank)
{
    const struct script *script = &rank->simulation->script;
    int index = rank->next_step++;
    const struct step *step = &script->steps[index];
    struct mdx_group *group = open_group(rank, step->group);
    trace(rank->simulation, "rank %d takes step %d", rank->number, index);
    rank->open[step->group] = index;
    if (step->activity != ROUND) {
        ask(rank, index, true);
    } else if (group) {
        arrive(rank, group, index, script->groups[step->group].member_of[rank->number]);
        work(rank);
    }
}

/* Another rank may crash because of that, and word of it may be the first to reach the root. */
static void kill_rank(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    struct rank *other = &simulation->ranks[draw(simulation, script->size)];
    int64_t delay = draw(simulation, 2 * script->latency);
    make_rank_exit(rank, 128 + SIGKILL, delay);
    if (script->supervision == MDX_UNDER_RUN && !script->through_launcher && other != rank &&
        script->latency < 5 * MS)
        make_rank_exit(other, 128 + SIGSEGV, delay + 1 + draw(simulation, script->latency));
}

static void strike_rank(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    struct mdx_core *core = core_of(host_of(rank));
    rank->frozen = true;
    if (script->mishap == RANK_EXITS_EARLY) {
        exit_unfinalized(rank);
    } else if (script->mishap == RANK_IS_KILLED) {
        if (rank->next_step < script->step_count - 1 && one_in(simulation, 2))
            take_step(rank);
        kill_rank(rank);
    } else if (script->mishap == RANK_ABORTS) {
        mdx_rank_abort(core, rank->number, 7, mdx_text("on purpose"));
    } else {
        mdx_rank_abandon(core, rank->number, mdx_text("on purpose"));
        if (mdx_is_supervised(core))
            make_rank_exit(rank, 3 * draw(simulation, 2), draw(simulation, 2 * SECOND));
    }
}

static void strike(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    struct host *host = host_of(rank);
    enum mishap mishap = simulation->script.mishap;
    trace(simulation, "at rank %d: %s", rank->number, name_mishap(mishap));
    simulation->mishap_at = simulation->now;
    if (mishap >= RANK_IS_KILLED && mishap <= RANK_ABANDONS)
        strike_rank(rank);
    else if (mishap == HUB_DIES)
        hub_dies(host);
    else if (mishap == NETWORK_IS_FLAKY)
        brew_storms(simulation);
    else if (mishap == LINK_BREAKS || mishap == HOST_IS_CUT_OFF)
        begin_outage(
            simulation,
            (struct outage){host->number,
                            mishap == LINK_BREAKS ? simulation->script.parent[host->number] : -1,
                            .until = MDX_NEVER});
    else if (mishap == HUB_STOPS)
        host->stopped_until = MDX_NEVER;
    else if (mishap == HUB_PAUSES)
        host->stopped_until = simulation->now + draw(simulation, 2 * MS * STALL_NOTICE_MS);
    work(rank);
}

/* True if the rank is not to take its step now. */
static bool meets_mishap(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    if (rank->next_step != script->fateful_step)
        return false;
    if (rank->number == script->culprit && simulation->mishap_at < 0) {
        strike(rank);
        return true;
    }
    int64_t until = script->mishap == RANKS_ARE_LATE    ? simulation->begun_at + LATE_UNTIL_MS * MS
                    : script->mishap == RANKS_ARE_STUCK ? STUCK_UNTIL_MS * MS
                                                        : 0;
    if (!script->late[rank->number] || simulation->now >= until)
        return false;
    rank->asleep_until = until;
    wake_at(rank, until);
    return true;
}

/* A request blocks its caller; a round only holds up what does not overlap it. */
static bool is_held_up(const struct rank *rank, const struct step *next)
{
    const struct script *script = &rank->simulation->script;
    for (int group = 0; group < script->group_count; group++)
        if (rank->open[group] >= 0 && (!next || !next->overlaps || next->group == group ||
                                       script->steps[rank->open[group]].activity != ROUND))
            return true;
    return false;
}

bool has_finished(const struct rank *rank)
{
    return rank->next_step == rank->simulation->script.step_count && !is_held_up(rank, NULL);
}

void rank_goes_on(struct rank *rank)
{
    const struct script *script = &rank->simulation->script;
    if (rank->frozen || rank->simulation->now < rank->asleep_until)
        return;
    if (rank->must_await) {
        rank->must_await = false;
        ask(rank, rank->asked_in, false);
        return;
    }
    const struct step *end = script->steps + script->step_count;
    const struct step *next = script->steps + rank->next_step;
    while (next < end && script->groups[next->group].member_of[rank->number] < 0)
        next++;
    rank->next_step = (int)(next - script->steps);
    if (is_held_up(rank, next < end ? next : NULL))
        return;
    if (next == end)
        finish(rank);
    else if (!meets_mishap(rank))
        take_step(rank);
}
