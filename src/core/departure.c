#include "core/departure.h"

#include "base/limits.h"
#include "core/blame.h"
#include "core/failure.h"
#include "core/loss.h"
#include "core/round.h"

#include <signal.h>

static void set_state(struct mdx_core *core, struct mdx_rank *rank, enum mdx_rank_state state)
{
    core->hung_up += (state == MDX_RANK_HUNG_UP) - (rank->state == MDX_RANK_HUNG_UP);
    core->ended += state == MDX_RANK_ENDED;
    rank->job->ended += state == MDX_RANK_ENDED;
    if (rank->state != MDX_RANK_HUNG_UP || state != MDX_RANK_ENDED)
        rank->since_us = core->now_us;
    rank->state = state;
    rank->since = core->now;
}

/* libpmix does not show who waits in a fence, and MPICH 5 meets in shared memory after PMI's init.
 */
static void set_open(struct mdx_rank *rank, enum mdx_door door, bool open)
{
    if (door != MDX_DOOR_NATIVE)
        rank->job->unseen_waiters += open - rank->open[door];
    rank->open[door] = open;
}

void mdx_rank_enter_door(struct mdx_core *core, int process, enum mdx_door door)
{
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (!rank)
        return;
    rank->job->joined += !rank->joined;
    rank->joined = true;
    if (rank->state == MDX_RANK_HUNG_UP)
        set_state(core, rank, MDX_RANK_RUNNING);
    set_open(rank, door, true);
}

void mdx_rank_leave_door(struct mdx_core *core, int process, enum mdx_door door)
{
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (!rank)
        return;
    rank->finalized_pmix |= door == MDX_DOOR_PMIX;
    set_open(rank, door, false);
}

void mdx_rank_hang_up(struct mdx_core *core, int process, enum mdx_door door)
{
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (rank && rank->open[door] && rank->state == MDX_RANK_RUNNING)
        set_state(core, rank, MDX_RANK_HUNG_UP);
}

void mdx_rank_end(struct mdx_core *core, int process, struct mdx_ending_of_rank ending)
{
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (!rank || rank->state == MDX_RANK_ENDED)
        return;
    rank->ending = ending;
    set_state(core, rank, MDX_RANK_ENDED);
}

void mdx_rank_signalled(struct mdx_core *core, int process)
{
    struct mdx_rank *rank = mdx_local_rank(core, process);
    if (rank)
        rank->signalled = true;
}

void mdx_rank_abandon(struct mdx_core *core, int process, struct mdx_span reason)
{
    struct mdx_fault *fault = &core->abandoned.fault;
    if (core->abandoned.rank || !mdx_is_healthy(core))
        return;
    *fault = mdx_fault(MODEX_PEER_LOST, true, "%s", mdx_escape(reason).text);
    fault->kind = MDX_FAULT_RANK_LEFT;
    fault->earliest_us = fault->latest_us = core->now_us;
    mdx_fault_set_process(core, fault, process);
    if (mdx_survives(core)) {
        mdx_loss_report(core, mdx_local_rank(core, process), fault);
        return;
    }
    core->abandoned.rank = mdx_local_rank(core, process);
    core->abandoned.at = core->now;
}

void mdx_rank_abort(struct mdx_core *core, int process, int code, struct mdx_span message)
{
    struct mdx_fault fault = mdx_abort_fault(code, message);
    mdx_fault_set_process(core, &fault, process);
    mdx_failure_raise(core, &fault);
}

static bool has_failed(const struct mdx_rank *rank)
{
    return rank->ending.code != 0 || rank->ending.signal != 0;
}

bool mdx_rank_has_mpi_open(const struct mdx_rank *rank)
{
    return rank->open[MDX_DOOR_PMI] || rank->open[MDX_DOOR_PMIX];
}

static bool has_door_open(const struct mdx_rank *rank)
{
    return rank->open[MDX_DOOR_NATIVE] || mdx_rank_has_mpi_open(rank);
}

static const struct mdx_round *round_of(const struct mdx_core *core, const struct mdx_rank *rank)
{
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        int index = mdx_group_local_index(round->group, rank->process);
        if (index >= 0 && round->places[index].present)
            return round;
    }
    return NULL;
}

/* A rank may take such a signal as a cue to save, and run on. A crash is then still its own. */
static bool ended_on_request(const struct mdx_rank *rank)
{
    int signal = rank->ending.signal;
    return rank->signalled && signal != SIGSEGV && signal != SIGBUS && signal != SIGABRT &&
           signal != SIGFPE && signal != SIGILL;
}

static struct mdx_fault blame(const struct mdx_core *core, const struct mdx_rank *rank,
                              bool awaited)
{
    const struct mdx_round *inside = round_of(core, rank);
    bool has_ended = rank->state == MDX_RANK_ENDED;
    bool on_request = ended_on_request(rank);
    bool after_error = core->failure.ranks_told && has_ended && !on_request;
    struct mdx_fault fault =
        mdx_fault(MODEX_PEER_LOST, true, "%s", after_error ? core->failure.error : "");
    fault.kind = on_request  ? MDX_FAULT_RANK_SIGNALLED
                 : has_ended ? MDX_FAULT_RANK_ENDED
                             : MDX_FAULT_RANK_HUNG_UP;
    fault.circumstance = after_error           ? MDX_AFTER_ERROR
                         : !rank->joined       ? MDX_BEFORE_JOINING
                         : inside              ? MDX_IN_ROUND
                         : has_door_open(rank) ? MDX_UNFINALIZED
                         : awaited             ? MDX_WHILE_AWAITED
                                               : MDX_AT_ANY_TIME;
    if (inside)
        fault.round = inside->tag;
    if (has_failed(rank))
        fault.exit_code = (uint8_t)mdx_ending_status(rank->ending);
    fault.ending = rank->ending;
    fault.earliest_us = fault.latest_us = rank->since_us;
    mdx_fault_set_process(core, &fault, rank->process);
    return fault;
}

static bool left_before(const struct mdx_rank *rank, const struct mdx_rank *other)
{
    return !other || rank->since_us < other->since_us;
}

struct mdx_fault mdx_departure_fault(const struct mdx_core *core)
{
    const struct mdx_rank *first = NULL;
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->state == MDX_RANK_ENDED &&
            (first && has_failed(rank) != has_failed(first) ? has_failed(rank)
                                                            : left_before(rank, first)))
            first = rank;
    return blame(core, first ? first : TAILQ_FIRST(&core->ranks), true);
}

/* Of the ranks that have gone and that a round needs, the first. A closed socket is usually
 * followed by an exit status, which says more. */
static const struct mdx_rank *first_awaited(struct mdx_core *core)
{
    const struct mdx_rank *first = NULL;
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        bool here = mdx_round_has_waiter(round);
        for (int index = 0; index < round->group->layout.local_size; index++) {
            const struct mdx_rank *rank = round->group->local[index];
            bool awaited = here || (round->awaited_elsewhere && !round->places[index].present);
            if (awaited && rank->state != MDX_RANK_RUNNING && rank->standing == MDX_IN_JOB &&
                left_before(rank, first) &&
                (rank->state == MDX_RANK_ENDED || mdx_is_due(core, rank->since + MDX_HANG_UP_MS)))
                first = rank;
        }
    }
    return first;
}

/* Ranks that exit with a handle open wait for each other. */
static bool someone_is_exiting(const struct mdx_core *core)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->exiting)
            return true;
    return false;
}

/* Whether we are the rank's launcher. Otherwise its own sees it end, and has rules of its own. */
static bool is_our_child(const struct mdx_core *core, const struct mdx_rank *rank)
{
    return core->supervision == MDX_UNDER_RUN || rank->job->spawned;
}

/* A finalize closes the door as it begins, and may still end in an error. */
static bool has_finalized(const struct mdx_core *core, const struct mdx_rank *rank)
{
    return rank->joined && !has_door_open(rank) && !round_of(core, rank) &&
           !core->failure.ranks_told;
}

/* By an error with the same status, as that of a program that cannot be run. */
static bool is_explained(const struct mdx_core *core, const struct mdx_rank *rank)
{
    const struct mdx_fault *fault = &core->failure.fault;
    return fault->fatal && fault->kind == MDX_FAULT_ERROR && fault->exit_code == rank->ending.code;
}

/* Others may wait for it inside their MPI, or may be about to skip finalize too. */
static bool may_be_missed(const struct mdx_core *core, const struct mdx_rank *rank)
{
    return mdx_rank_has_mpi_open(rank) && core->ended < core->rank_count;
}

/* Whether ending was wrong even though no round is seen to wait for the rank. */
static bool ended_wrongly(struct mdx_core *core, const struct mdx_rank *rank, bool exiting)
{
    if (mdx_survives(core)) /* the survivors may be waiting for it anywhere */
        return has_door_open(rank) || (has_failed(rank) && !has_finalized(core, rank));
    if (!mdx_is_supervised(core) && !rank->ending.known)
        return has_door_open(rank) || exiting;
    if (has_finalized(core, rank) || is_explained(core, rank))
        return false;
    const struct mdx_spawned *spawned = rank->job->spawned;
    /* A first job that has spawned is past any init that would wait for all its ranks. */
    bool others_may_wait = rank->job->unseen_waiters > 0 && (spawned || core->spawning.jobs == 0);
    bool may_be_awaited =
        !rank->joined && (others_may_wait || (spawned && spawned->request.awaited));
    if (has_failed(rank) || !rank->ending.known)
        return rank->joined || may_be_awaited || core->failure.ranks_told ||
               is_our_child(core, rank);
    if (may_be_awaited)
        return mdx_is_due(core, rank->since + MDX_HELPER_LAG_MS);
    /* As under Hydra and mpirun. */
    if (is_our_child(core, rank))
        return mdx_rank_has_mpi_open(rank) && (spawned || rank->job->size > 1);
    return may_be_missed(core, rank) && core->settings.timeout_ms &&
           mdx_is_due(core, rank->since + core->settings.timeout_ms);
}

/* An end that is no fault, but that nobody else would tell of. */
static bool is_worth_a_notice(struct mdx_core *core, const struct mdx_rank *rank)
{
    if (is_our_child(core, rank))
        return has_failed(rank) && !ended_on_request(rank);
    return may_be_missed(core, rank) && core->settings.stall_ms &&
           mdx_is_due(core, rank->since + core->settings.stall_ms);
}

/* Of one rank of the host. */
static void give_notice(struct mdx_core *core)
{
    struct mdx_rank *first = NULL;
    struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next) {
        if (rank->noticed)
            return;
        if (!first && rank->state == MDX_RANK_ENDED && rank->standing == MDX_IN_JOB &&
            is_worth_a_notice(core, rank))
            first = rank;
    }
    if (!first)
        return;
    first->noticed = true;
    struct mdx_fault end = blame(core, first, false);
    mdx_fault_word(&end, core);
    mdx_set_error("%s%s", end.text,
                  has_failed(first) ? " after finalizing"
                                    : ", and other ranks may be waiting for it (MODEX_TIMEOUT sets "
                                      "a limit)");
    core->actions.say(core->actions.context, mdx_error());
}

/* A supervisor would end the rank with the others, so the fault waits a moment for its end. */
static void blame_abandoner(struct mdx_core *core)
{
    const struct mdx_rank *rank = core->abandoned.rank;
    if (mdx_is_supervised(core) && rank->state != MDX_RANK_ENDED && mdx_is_healthy(core) &&
        !mdx_is_due(core, core->abandoned.at + MDX_LAST_WORDS_MS))
        return;
    if (has_failed(rank))
        core->abandoned.fault.exit_code = (uint8_t)mdx_ending_status(rank->ending);
    mdx_failure_raise(core, &core->abandoned.fault);
}

/* The job's round, if it is a finalize: a rank in it with its door closed has no handle left. */
static const struct mdx_round *last_finalize_of(const struct mdx_core *core,
                                                const struct mdx_rank *rank)
{
    const struct mdx_group *world = rank->job->world;
    const struct mdx_round *round =
        has_door_open(rank) ? NULL : mdx_round_find(core, world, world->completed);
    int index =
        round && round->tag.kind == MDX_FINALIZE ? mdx_group_local_index(world, rank->process) : -1;
    return index >= 0 && round->places[index].present ? round : NULL;
}

/* That finalize cannot end before the subset's other members have come to it. */
static void check_subsets(struct mdx_core *core)
{
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        bool awaited = mdx_group_is_subset(round->group) && round->tag.door == MDX_DOOR_NATIVE &&
                       (round->arrived > 0 || round->awaited_elsewhere);
        for (int index = 0; awaited && index < round->group->layout.local_size; index++) {
            const struct mdx_rank *rank = round->group->local[index];
            const struct mdx_round *finalize =
                round->places[index].present ? NULL : last_finalize_of(core, rank);
            if (!finalize || finalize->tag.handle < round->tag.handle ||
                rank->standing != MDX_IN_JOB)
                continue;
            struct mdx_fault fault = {MODEX_PEER_LOST, 1, false, MDX_FAULT_RANK_FINALIZING,
                                      .round = round->tag};
            mdx_fault_set_process(core, &fault, rank->process);
            mdx_failure_raise(core, &fault);
            return;
        }
    }
}

bool mdx_departure_is_complete(const struct mdx_core *core)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (rank->state != MDX_RANK_ENDED && !has_finalized(core, rank))
            return false;
    return true;
}

bool mdx_departure_has_begun(const struct mdx_core *core)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next) {
        bool is_leaving = rank->state == MDX_RANK_ENDED || (rank->joined && !has_door_open(rank));
        if (rank->standing == MDX_IN_JOB ? !is_leaving : rank->standing != MDX_LOST)
            return false;
    }
    return true;
}

bool mdx_departure_is_unclear(struct mdx_core *core)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &core->ranks, next)
        if (mdx_is_supervised(core) && rank->state == MDX_RANK_HUNG_UP &&
            !mdx_is_due(core, rank->since + MDX_STATUS_MS))
            return true;
    return false;
}

/* Its program has died inside a script. The survivors wait for it in their MPI, unseen by us. */
static bool is_lost_to_its_mpi(struct mdx_core *core, const struct mdx_rank *rank)
{
    return mdx_survives(core) && rank->state == MDX_RANK_HUNG_UP && rank->standing == MDX_IN_JOB &&
           mdx_rank_has_mpi_open(rank) && mdx_is_due(core, rank->since + MDX_HANG_UP_MS);
}

/* Until the hosts have agreed, a rank that is seen to end later may still prove the cause. */
void mdx_departure_progress(struct mdx_core *core)
{
    if ((core->failure.fault.fatal && core->failure.state == MDX_SETTLED) ||
        core->life == MDX_FINISHED)
        return;
    if (core->abandoned.rank) {
        blame_abandoner(core);
        return;
    }
    if (mdx_is_healthy(core))
        check_subsets(core);
    if (core->ended + core->hung_up == 0)
        return;
    const struct mdx_rank *awaited = mdx_is_healthy(core) ? first_awaited(core) : NULL;
    struct mdx_rank *rank;
    bool exiting = someone_is_exiting(core);
    TAILQ_FOREACH (rank, &core->ranks, next) {
        if (rank != awaited && !is_lost_to_its_mpi(core, rank) &&
            (rank->state != MDX_RANK_ENDED || rank->standing != MDX_IN_JOB ||
             !ended_wrongly(core, rank, exiting)))
            continue;
        struct mdx_fault fault = blame(core, rank, rank == awaited);
        if (mdx_survives(core) && fault.kind != MDX_FAULT_RANK_SIGNALLED)
            mdx_loss_report(core, rank, &fault);
        else
            mdx_failure_raise(core, &fault);
    }
    if (mdx_is_healthy(core))
        give_notice(core);
}
