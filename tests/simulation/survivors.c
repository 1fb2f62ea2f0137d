/* A job that survives losses. Its ranks take the script's steps one by one, and those of the world
 * in their team, which they shrink whenever a round fails. Up to three blows come at any moment. */
#include "simulation.h"

#include "base/descriptor.h"
#include "hub/assembly.h"

#include <signal.h>
#include <stdio.h>

enum { BLOWS_MAX = 3, FAILED = -1 };
/* A waiter's ticket is its step, or this. */
enum { SHRINKING = STEPS_MAX };

/* The first two take a rank, and the next three a host. An abort ends the job. */
enum blow {
    KILL_RANK,
    HAVE_RANK_LEAVE,
    KILL_HUB,
    CUT_HOST_OFF,
    BREAK_LINK,
    RESET_LINKS,
    PAUSE_HUB,
    ABORT,
    BLOWS
};

static struct host *host_of(const struct rank *rank)
{
    return &rank->simulation->hosts[rank->simulation->script.host_of[rank->number]];
}

static void go_on_soon(struct rank *rank)
{
    struct simulation *simulation = rank->simulation;
    rank->open[0] = -1;
    schedule(simulation,
             (struct event){simulation->now + draw(simulation, simulation->script.work),
                            RANK_GOES_ON, host_of(rank)->number, .subject = rank->number});
}

static bool is_last(const struct script *script, int step)
{
    return step == script->step_count - 1;
}

static bool is_for_team(const struct script *script, int step)
{
    return script->steps[step].group == 0 && script->steps[step].activity == ROUND &&
           !is_last(script, step);
}

static const struct group *group_for(const struct rank *rank, int step)
{
    const struct script *script = &rank->simulation->script;
    return rank->team.size > 0 && is_for_team(script, step)
               ? &rank->team
               : &script->groups[script->steps[step].group];
}

static bool has_victim(const struct simulation *simulation, const struct group *group)
{
    for (int member = 0; member < group->size; member++)
        if (simulation->may_be_lost[group->members[member]])
            return true;
    return false;
}

/* Every rank that sees the end of a round must see the same: its lost members, or FAILED. */
static void agree(struct rank *rank, uint64_t group, int step, int outcome)
{
    struct simulation *simulation = rank->simulation;
    uint64_t key[] = {group, (uint64_t)step};
    struct mdx_entry own = {mdx_span(key, sizeof key), .value = mdx_span(&outcome, sizeof outcome)};
    const struct mdx_entry *first = mdx_dict_find(&simulation->outcomes, own.key);
    trace(simulation, "rank %d ends step %d with %d", rank->number, step, outcome);
    expect(simulation,
           first ? mdx_equal(first->value, own.value)
                 : mdx_dict_set(&simulation->outcomes, own) == MODEX_OK,
           "rank %d ends step %d unlike another rank", rank->number, step);
}

/* ---- The ranks ---- */

static void arrive(struct rank *rank, const struct group *model, uint64_t id,
                   struct mdx_arrival arrival)
{
    struct mdx_core *core = core_of(host_of(rank));
    struct mdx_group *group = NULL;
    arrival.process = rank->number;
    arrival.waiter.client = rank;
    modex_status_t status = mdx_group_describe(
        core, id, mdx_span(model->members, (size_t)model->size * sizeof(int)), &group);
    if (status == MODEX_OK)
        status = mdx_round_arrive(core, group, &arrival);
    expect(rank->simulation, status == MODEX_OK, "%s", mdx_error());
}

static void shrink(struct rank *rank)
{
    const struct group *team = group_for(rank, rank->next_step);
    trace(rank->simulation, "rank %d shrinks", rank->number);
    arrive(
        rank, team, mdx_shrink_group_id(team->id),
        (struct mdx_arrival){.tag.kind = MDX_SHRINK, .waiter.ticket = SHRINKING, .goes_on = true});
}

/* A team that has shrunk makes allgathers, in which a card is its rank's number. */
static void make_round(struct rank *rank, int step)
{
    struct simulation *simulation = rank->simulation;
    const struct group *group = group_for(rank, step);
    struct mdx_records records = {0};
    struct mdx_tag tag = simulation->script.steps[step].tag;
    int member = group->member_of[rank->number];
    if (group == &rank->team) {
        tag = (struct mdx_tag){.kind = MDX_ALLGATHER};
        mdx_records_add(
            &records,
            &(struct mdx_record){(uint32_t)member, .card = mdx_span(&rank->number, sizeof(int))});
    } else {
        give_cards(simulation, step, member, &records);
    }
    if (is_last(&simulation->script, step) && tag.door == MDX_DOOR_NATIVE)
        mdx_rank_leave_door(core_of(host_of(rank)), rank->number, MDX_DOOR_NATIVE);
    simulation->arrived[step][rank->number] = true;
    arrive(rank, group, group->id,
           (struct mdx_arrival){.tag = tag,
                                .records = mdx_buffer_span(&records.bytes),
                                .waiter.ticket = (uint32_t)step,
                                .goes_on = tag.door || tag.kind == MDX_FINALIZE});
    mdx_records_clear(&records);
}

/* The rank publishes a card or a name. Then it awaits the next rank's card, or its own name. */
static void ask(struct rank *rank, int step)
{
    const struct script *script = &rank->simulation->script;
    const struct group *group = group_for(rank, step);
    bool is_name = script->steps[step].activity == NAMES;
    int next = group->members[(group->member_of[rank->number] + 1) % group->size];
    int owner = rank->must_await && !is_name ? next : rank->number;
    char key[32];
    snprintf(key, sizeof key, "%d.%d", step, owner);
    struct mdx_request request = {is_name ? (rank->must_await ? MDX_NAME_AWAIT : MDX_NAME_PUBLISH)
                                          : (rank->must_await ? MDX_CARD_AWAIT : MDX_CARD_PUBLISH),
                                  .scope.handle = 1, .process = owner, .key = mdx_text(key),
                                  .value = mdx_text(rank->must_await ? "" : key)};
    mdx_request_ask(core_of(host_of(rank)), (struct mdx_waiter){rank, (uint32_t)step}, &request);
}

/* As a program does whose own connection to that rank has broken. */
static bool sees_a_death(struct rank *rank)
{
    const struct group *team = group_for(rank, rank->next_step);
    for (int member = 0; member < team->size; member++)
        if (rank->simulation->ranks[team->members[member]].exited)
            return !rank->simulation->script.door && one_in(rank->simulation, 4);
    return false;
}

void survivor_goes_on(struct rank *rank)
{
    const struct script *script = &rank->simulation->script;
    if (rank->frozen || rank->open[0] >= 0)
        return;
    while (rank->next_step < script->step_count &&
           group_for(rank, rank->next_step)->member_of[rank->number] < 0)
        rank->next_step++;
    if (rank->next_step == script->step_count) {
        mdx_rank_leave_door(core_of(host_of(rank)), rank->number, script->door);
        make_rank_exit(rank, 0, 0);
        return;
    }
    int step = rank->open[0] = rank->next_step;
    mdx_rank_enter_door(core_of(host_of(rank)), rank->number, script->door);
    if (script->steps[step].activity != ROUND)
        ask(rank, step);
    else if (is_for_team(script, step) && (rank->must_shrink || sees_a_death(rank)))
        shrink(rank);
    else
        make_round(rank, step);
}

/* ---- The hubs' actions ---- */

static void form_team(struct rank *rank, int lost)
{
    const struct mdx_core *core = &host_of(rank)->core;
    struct group old = *group_for(rank, rank->next_step);
    struct group *team = &rank->team;
    agree(rank, old.id, SHRINKING, lost);
    *team = (struct group){0};
    for (int number = 0; number < RANKS_MAX; number++)
        team->member_of[number] = -1;
    for (int member = 0; member < old.size; member++)
        if (!mdx_is_lost(core, old.members[member])) {
            team->member_of[old.members[member]] = team->size;
            team->members[team->size++] = old.members[member];
        }
    team->id = mdx_group_id(mdx_span(team->members, (size_t)team->size * sizeof(int)),
                            mdx_span(&old.id, sizeof old.id));
    rank->must_shrink = false;
    expect(rank->simulation, team->size == old.size - lost, "rank %d has the wrong team",
           rank->number);
}

static void check_cards(struct rank *rank, int step, const struct mdx_table *table)
{
    if (group_for(rank, step) != &rank->team) {
        check_table(host_of(rank), step, table);
        return;
    }
    for (int member = 0; member < rank->team.size; member++)
        expect(rank->simulation,
               mdx_equal(mdx_table_card(table, (uint32_t)member, 0),
                         mdx_span(&rank->team.members[member], sizeof(int))),
               "rank %d has a wrong card in step %d", rank->number, step);
}

static modex_status_t deliver(void *context, struct mdx_round *round,
                              const struct mdx_bundle *bundles, size_t count)
{
    static struct mdx_codec codec;
    struct host *host = context;
    struct mdx_table_sources sources = {&round->group->layout, round->tag.kind, bundles, count,
                                        &round->kept,          .spare = NULL};
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    int fd;
    modex_status_t status = mdx_assemble(&sources, &codec, &fd);
    if (status == MODEX_OK && fd >= 0)
        status = mdx_table_map(fd, &mapping, &table);
    expect(host->simulation, status == MODEX_OK, "%s", mdx_error());
    for (int index = 0, checks = 0; index < round->group->layout.local_size; index++) {
        struct rank *rank = round->places[index].waiter.client;
        int step = (int)round->places[index].waiter.ticket;
        if (!rank || rank->frozen)
            continue;
        if (step == SHRINKING) {
            form_team(rank, round->lost);
        } else {
            if (checks++ == 0)
                check_cards(rank, step, &table);
            agree(rank, round->group->id, step, round->lost);
            rank->next_step++;
        }
        go_on_soon(rank);
    }
    mdx_unmap(&mapping);
    mdx_close(&fd);
    return status;
}

static void fail_round(void *host, struct mdx_waiter waiter, const char *why)
{
    (void)host;
    struct rank *rank = waiter.client;
    struct simulation *simulation = rank->simulation;
    int step = rank->next_step;
    const struct group *group = group_for(rank, step);
    if (rank->frozen)
        return;
    expect(simulation, waiter.ticket != SHRINKING && has_victim(simulation, group),
           "rank %d was told: %s", rank->number, why);
    agree(rank, group->id, step, FAILED);
    rank->must_shrink = is_for_team(&simulation->script, step);
    rank->next_step += !rank->must_shrink;
    go_on_soon(rank);
}

static void answer(void *host, struct mdx_waiter waiter, const struct mdx_request *request,
                   modex_status_t status, struct mdx_span value)
{
    (void)host;
    struct rank *rank = waiter.client;
    expect(rank->simulation,
           status == MODEX_OK
               ? !rank->must_await || mdx_equal(value, request->key)
               : request->kind == MDX_CARD_AWAIT && rank->simulation->may_be_lost[request->process],
           "rank %d was answered: %.*s", rank->number, MDX_SPAN_ARGS(value));
    rank->next_step += rank->must_await;
    rank->must_await = !rank->must_await;
    go_on_soon(rank);
}

/* What any host has heard is the start of one list. */
static void lose(void *context, const struct mdx_loss *loss)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    const struct rank *rank = &simulation->ranks[loss->process];
    int index = host->losses++;
    trace(simulation, "n%d loses rank %d", host->number, loss->process);
    if (index == simulation->loss_count)
        simulation->losses[simulation->loss_count++] = loss->process;
    expect(simulation, simulation->losses[index] == loss->process,
           "n%d has its losses in another order", host->number);
    expect(simulation, simulation->may_be_lost[loss->process] || has_finished(rank),
           "rank %d is lost for no reason", loss->process);
}

static void say(void *context, const char *line)
{
    struct host *host = context;
    trace(host->simulation, "n%d prints: %s", host->number, line);
    if (strstr(line, "the job goes on"))
        expect(host->simulation,
               host->number == 0 && ++host->simulation->reports <= host->losses + 1,
               "n%d printed: %s", host->number, line);
}

void serve_survivors(struct mdx_actions *actions)
{
    actions->deliver = deliver;
    actions->answer = answer;
    actions->say = say;
    actions->lose = lose;
    actions->fail_round = fail_round;
}

/* ---- The blows ---- */

/* Some come while the tree heals from an earlier one. */
void plan_blows(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    int64_t length = script->step_count * (4 * script->latency + script->work);
    int64_t time = simulation->now + 8 * script->latency; /* every link has its lifeline by then */
    for (int count = draw(simulation, 8) ? 1 + draw(simulation, BLOWS_MAX) : 0; count > 0;
         count--) {
        time += draw(simulation, one_in(simulation, 2) ? length : 2 * script->latency);
        int64_t later = one_in(simulation, 8) ? SURVIVORS_LINK_TIMEOUT_MS * MS : 0;
        schedule(simulation, (struct event){time + later, .type = BLOW_FALLS});
    }
}

static void endanger_host(struct simulation *simulation, int host)
{
    for (int rank = 0; rank < simulation->script.size; rank++)
        simulation->may_be_lost[rank] |= host == 0 || simulation->script.host_of[rank] == host;
}

static void strike_host(struct host *host, enum blow blow)
{
    struct simulation *simulation = host->simulation;
    const struct mdx_node *nodes = (const void *)host->node_map.hosts.data;
    int other = blow == BREAK_LINK ? nodes[host->number].parent : -1;
    endanger_host(simulation, host->number);
    if (blow == KILL_HUB)
        hub_dies(host);
    else
        begin_outage(simulation, (struct outage){host->number, other, .until = MDX_NEVER});
}

void blow_falls(struct simulation *simulation)
{
    struct rank *rank = &simulation->ranks[draw(simulation, simulation->script.size)];
    struct host *host = host_of(rank);
    enum blow blow = (enum blow)draw(simulation, BLOWS);
    bool ends_job = blow == ABORT || (blow >= KILL_HUB && blow <= BREAK_LINK && host->number == 0);
    if (host->is_closing || host->stopped_until > simulation->now || rank->frozen ||
        has_finished(rank))
        return;
    if (ends_job && (!one_in(simulation, 4) || (blow == ABORT && !simulation->script.supervision)))
        blow = KILL_RANK;
    trace(simulation, "blow %d at rank %d on n%d", blow, rank->number, host->number);
    simulation->may_be_lost[rank->number] |= blow < KILL_HUB;
    if (blow == KILL_RANK) {
        make_rank_exit(rank, 128 + SIGKILL, 0);
    } else if (blow == HAVE_RANK_LEAVE) {
        mdx_rank_abandon(core_of(host), rank->number, mdx_text("on purpose"));
        make_rank_exit(rank, 3, draw(simulation, 2 * SECOND));
    } else if (blow == RESET_LINKS) {
        reset_connections(simulation, host->number);
    } else if (blow == PAUSE_HUB) {
        host->stopped_until = simulation->now + draw(simulation, 10 * SECOND);
    } else if (blow == ABORT) {
        endanger_host(simulation, 0);
        mdx_rank_abort(core_of(host), rank->number, 7, mdx_text("on purpose"));
    } else {
        strike_host(host, blow);
    }
}

/* As Slurm does, where no wrapper stays. */
void kill_hub_of_vacant_host(struct host *host)
{
    struct simulation *simulation = host->simulation;
    bool has_finalized = false;
    for (int number = 0; number < simulation->script.size; number++) {
        const struct rank *rank = &simulation->ranks[number];
        if (host_of(rank) == host && !rank->exited)
            return;
        has_finalized |= host_of(rank) == host && has_finished(rank);
    }
    if (!has_finalized)
        endanger_host(simulation, host->number);
    hub_dies(host);
}

void judge_survivors(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    for (int number = 0; number < script->host_count; number++)
        expect(simulation, simulation->hosts[number].closed, "n%d hangs", number);
    for (int number = 0; number < script->size; number++) {
        const struct rank *rank = &simulation->ranks[number];
        const struct mdx_core *core = &host_of(rank)->core;
        if (simulation->may_be_lost[number])
            continue;
        expect(simulation, has_finished(rank), "rank %d has not finished", number);
        expect(simulation, !mdx_is_supervised(core) || mdx_is_healthy(core), "rank %d got: %s",
               number, core->failure.fault.text);
    }
}
