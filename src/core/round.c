#include "core/round.h"

#include "core/failure.h"
#include "core/loss.h"
#include "core/puts.h"

#include <stdlib.h>

struct mdx_round *mdx_round_find(const struct mdx_core *core, const struct mdx_group *group,
                                 uint32_t sequence)
{
    struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next)
        if (round->group == group && round->sequence == sequence)
            return round;
    return NULL;
}

static void count_lost(const struct mdx_core *core, struct mdx_round *round)
{
    const struct mdx_group *group = round->group;
    round->lost = mdx_group_count_lost(core, round->group);
    round->excused = 0;
    for (int index = 0; round->lost > 0 && index < group->layout.local_size; index++)
        round->excused +=
            group->local[index]->standing == MDX_LOST && !round->places[index].present;
}

struct mdx_round *mdx_round_open(struct mdx_core *core, struct mdx_group *group, uint32_t sequence)
{
    struct mdx_round *round = mdx_round_find(core, group, sequence);
    if (round)
        return round;
    round = calloc(1, sizeof *round + (size_t)group->layout.local_size * sizeof *round->places);
    if (!round) {
        mdx_failure_raise_error(core, MODEX_NO_MEMORY, "out of memory");
        return NULL;
    }
    round->group = group;
    round->sequence = sequence;
    round->stall.deadline = MDX_NEVER;
    count_lost(core, round);
    TAILQ_INSERT_TAIL(&core->rounds, round, next);
    return round;
}

bool mdx_round_has_waiter(const struct mdx_round *round)
{
    for (int index = 0; round->arrived > 0 && index < round->group->layout.local_size; index++)
        if (round->places[index].present && round->group->local[index]->state != MDX_RANK_ENDED)
            return true;
    return false;
}

void mdx_round_free(struct mdx_core *core, struct mdx_round *round)
{
    TAILQ_REMOVE(&core->rounds, round, next);
    mdx_records_clear(&round->shared);
    mdx_records_clear(&round->kept);
    free(round);
}

void mdx_round_start_clock(struct mdx_round *round, int64_t since)
{
    if (!round->stall.since || since < round->stall.since)
        round->stall.since = since > 0 ? since : 1;
}

/* Only the native door can report an error; ranks behind the others must be ended. */
struct mdx_fault mdx_mismatch_fault(const struct mdx_core *core, int process, struct mdx_tag tag,
                                    int other, struct mdx_tag other_tag)
{
    return mdx_fault(MODEX_MISMATCH,
                     tag.door != MDX_DOOR_NATIVE || other_tag.door != MDX_DOOR_NATIVE,
                     "%s is in %s while %s is in %s; all ranks must make the same rounds in the "
                     "same order",
                     mdx_name_process(core, process).text, mdx_tag_name(tag).text,
                     mdx_name_process(core, other).text, mdx_tag_name(other_tag).text);
}

static bool is_well_formed(const struct mdx_layout *layout, int member,
                           const struct mdx_arrival *arrival)
{
    struct mdx_tag tag = arrival->tag;
    bool may_have_cards =
        tag.kind == MDX_BROADCAST ? tag.root == (uint32_t)member : tag.kind < MDX_FINALIZE;
    if (!mdx_kind_is_ranks(tag.kind) || tag.root >= (uint32_t)layout->size ||
        (arrival->records.size > 0 && !may_have_cards))
        return false;
    struct mdx_record record;
    for (size_t offset = 0; offset < arrival->records.size;)
        if (!mdx_record_read(arrival->records, tag.kind, &offset, &record) ||
            record.rank != (uint32_t)member || record.scope == MDX_WITHHELD ||
            record.destination >= (uint32_t)layout->size)
            return false;
    return true;
}

static void sort_card(struct mdx_round *round, struct mdx_record *record)
{
    const struct mdx_layout *layout = &round->group->layout;
    bool stays = round->tag.kind == MDX_ALLTOALL
                     ? mdx_layout_host_of(layout, (int)record->destination) == layout->here
                     : record->scope == MDX_THIS_HOST || layout->host_count == 1;
    mdx_records_add(stays ? &round->kept : &round->shared, record);
    if (record->scope == MDX_THIS_HOST && layout->host_count > 1) {
        record->scope = MDX_WITHHELD;
        record->card.size = 0;
        mdx_records_add(&round->shared, record);
    }
}

static modex_status_t take_cards(struct mdx_round *round, struct mdx_span records, uint64_t most)
{
    modex_status_t status = mdx_check_round_size(
        (uint64_t)round->shared.bytes.size + round->kept.bytes.size + records.size, most);
    struct mdx_record record;
    for (size_t offset = 0;
         status == MODEX_OK && mdx_record_read(records, round->tag.kind, &offset, &record);)
        sort_card(round, &record);
    return round->shared.bytes.failed || round->kept.bytes.failed ? mdx_no_memory() : status;
}

static void enter(struct mdx_core *core, struct mdx_round *round, int index,
                  const struct mdx_arrival *arrival)
{
    if (round->arrived == 0) {
        round->tag = arrival->tag;
        round->opener = arrival->process;
        round->goes_on = arrival->goes_on;
    } else if (!mdx_tag_equal(arrival->tag, round->tag)) {
        struct mdx_fault fault =
            mdx_mismatch_fault(core, arrival->process, arrival->tag, round->opener, round->tag);
        mdx_failure_raise(core, &fault);
        return;
    }
    modex_status_t status = take_cards(round, arrival->records, core->settings.round_max);
    if (status != MODEX_OK) {
        mdx_failure_raise_error(core, status, mdx_error());
        return;
    }
    round->places[index] = (struct mdx_place){true, arrival->waiter};
    round->arrived++;
    round->excused -= round->group->local[index]->standing == MDX_LOST;
    mdx_round_start_clock(round, core->now);
    if (arrival->timeout_ms > 0 && core->now + arrival->timeout_ms < round->stall.deadline)
        round->stall.deadline = core->now + arrival->timeout_ms;
}

static struct mdx_fault describe_loss(const struct mdx_core *core, struct mdx_group *group,
                                      struct mdx_tag tag)
{
    int others = mdx_group_count_lost(core, group) - 1;
    int member = 0;
    while (member + 1 < group->layout.size && !mdx_is_lost(core, mdx_group_process(group, member)))
        member++;
    struct mdx_phrase who = mdx_name_process(core, mdx_group_process(group, member));
    return others > 0 ? mdx_fault(MODEX_PEER_LOST, false, "%s needs %s and %d more, which are lost",
                                  mdx_tag_name(tag).text, who.text, others)
                      : mdx_fault(MODEX_PEER_LOST, false, "%s needs %s, which is lost",
                                  mdx_tag_name(tag).text, who.text);
}

/* A PMIx server arrives for all of its host's members, the lost ones too. */
static bool may_go_on(const struct mdx_group *group, int index, const struct mdx_arrival *arrival)
{
    return arrival->goes_on && mdx_group_survives_here(group) &&
           (arrival->tag.door != MDX_DOOR_NATIVE || group->local[index]->standing != MDX_LOST);
}

/* It uses up no sequence, so a round that was begun behind it takes its place. */
static void fail_round(struct mdx_core *core, struct mdx_round *round)
{
    struct mdx_fault why = describe_loss(core, round->group, round->tag);
    for (int index = 0; index < round->group->layout.local_size; index++)
        if (round->places[index].waiter.client)
            core->actions.fail_round(core->actions.context, round->places[index].waiter, why.text);
    struct mdx_round *other;
    TAILQ_FOREACH (other, &core->rounds, next)
        /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE */
        if (other->group == round->group && (int32_t)(other->sequence - round->sequence) > 0)
            other->sequence--;
    mdx_round_free(core, round);
}

bool mdx_round_is_possible(const struct mdx_core *core, struct mdx_group *group, struct mdx_tag tag)
{
    bool needs_all = tag.kind && tag.door == MDX_DOOR_NATIVE && !mdx_kind_goes_on(tag.kind);
    return mdx_group_count_lost(core, group) == 0 || (!needs_all && mdx_group_survives_here(group));
}

void mdx_round_take_losses(struct mdx_core *core)
{
    for (struct mdx_round *round = TAILQ_FIRST(&core->rounds), *later; round; round = later) {
        later = TAILQ_NEXT(round, next);
        if (round->lost == mdx_group_count_lost(core, round->group))
            continue;
        count_lost(core, round);
        round->state = MDX_ROUND_FILLING; /* what it has contributed is void */
        if ((round->arrived > 0 && !round->goes_on) ||
            !mdx_round_is_possible(core, round->group, round->tag))
            fail_round(core, round);
    }
}

modex_status_t mdx_round_arrive(struct mdx_core *core, struct mdx_group *group,
                                const struct mdx_arrival *arrival)
{
    if (!mdx_is_healthy(core))
        return MODEX_OK;
    int index = group->local ? mdx_group_local_index(group, arrival->process) : -1;
    if (index < 0 ||
        !is_well_formed(&group->layout, mdx_layout_local_rank(&group->layout, index), arrival))
        return mdx_fail(MODEX_CORRUPT, "rank %d sent a malformed round", arrival->process);
    if (mdx_group_count_lost(core, group) > 0 && !may_go_on(group, index, arrival)) {
        if (arrival->waiter.client)
            core->actions.fail_round(core->actions.context, arrival->waiter,
                                     describe_loss(core, group, arrival->tag).text);
        return MODEX_OK;
    }
    /* A rank may begin a round and then call MPI_Init, whose barrier is the next one. */
    struct mdx_round *round = mdx_round_open(core, group, group->completed);
    for (; round && round->places[index].present;
         round = mdx_round_open(core, group, round->sequence + 1))
        if (round->tag.door == arrival->tag.door)
            return mdx_fail(MODEX_BAD_STATE, "rank %d is in %s already; it may have one round open",
                            arrival->process, mdx_tag_name(round->tag).text);
    if (round)
        enter(core, round, index, arrival);
    return MODEX_OK;
}

struct mdx_scope_id mdx_round_scope(const struct mdx_group *group, struct mdx_tag tag)
{
    return (struct mdx_scope_id){group->id, tag.door,
                                 mdx_group_is_subset(group) ? group->finalized : tag.handle};
}

void mdx_round_complete(struct mdx_core *core, struct mdx_round *round,
                        const struct mdx_bundle *bundles, size_t count)
{
    if (!mdx_is_healthy(core))
        return;
    struct mdx_group *group = round->group;
    struct mdx_tag tag = round->tag;
    mdx_records_clear(&round->shared);
    modex_status_t status = core->actions.deliver(core->actions.context, round, bundles, count);
    if (status != MODEX_OK) {
        mdx_failure_raise_error(core, status, mdx_error());
        return;
    }
    bool has_next = mdx_round_find(core, group, group->completed + 1);
    mdx_round_free(core, round);
    group->completed++;
    core->changed = true;
    if (tag.kind == MDX_FINALIZE) {
        mdx_store_drop(&core->store, mdx_round_scope(group, tag));
        group->finalized++;
    }
    /* A shrink and the other doors name the members with each round. */
    bool unused = tag.kind >= MDX_FINALIZE || tag.door != MDX_DOOR_NATIVE;
    if (unused && mdx_group_is_subset(group) && !has_next)
        mdx_group_rest(group);
}

void mdx_round_progress(struct mdx_core *core)
{
    struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next)
        if (round->state == MDX_ROUND_FILLING && mdx_round_is_full(round) &&
            round->sequence == round->group->completed)
            break;
    if (!round || !mdx_is_healthy(core))
        return;
    core->changed = true; /* one at a time, since a round may complete and be freed */
    round->state = MDX_ROUND_CONTRIBUTED;
    if (round->group->layout.host_count == 1)
        mdx_round_complete(core, round, NULL, 0);
    else
        core->transport.ops->contribute(core->transport.state, round);
}
