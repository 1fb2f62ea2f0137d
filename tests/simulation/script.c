/* Makes a job up. All ranks take the steps in one order, so only the mishap can hold them up. */
#include "simulation.h"

#include "base/limits.h"

enum { FAT_CARD = 1100, HUGE_CARD = 70000 };

const char *name_mishap(enum mishap mishap)
{
    static const char *const names[MISHAP_COUNT] = {
        "no mishap",       "the network is flaky", "ranks are late",     "a hub pauses",
        "ranks are stuck", "a rank is killed",     "a rank exits early", "a rank aborts",
        "a rank abandons", "a rank disagrees",     "a round is too big", "a hub dies",
        "a hub stops",     "a host is cut off",    "a link breaks"};
    return names[mishap];
}

/* Hosts are numbered by their lowest ranks, and the first is the root, whose hub rank 0 runs. */
static void place_ranks(struct simulation *simulation, int hosts, int size)
{
    struct script *script = &simulation->script;
    script->size = size;
    for (int rank = 0; rank < size; rank++) {
        bool is_first = rank == 0 || draw(simulation, size - rank) < hosts - script->host_count;
        int host = is_first ? script->host_count++ : draw(simulation, script->host_count);
        script->host_of[rank] = host;
        if (is_first || (host > 0 && one_in(simulation, 2)))
            script->hub_rank[host] = rank;
    }
}

static void choose_network(struct simulation *simulation)
{
    struct script *script = &simulation->script;
    script->fan_out = script->host_count > MDX_FAN_OUT || one_in(simulation, 2)
                          ? MDX_FAN_OUT
                          : 1 + draw(simulation, 3);
    script->chunk_size = one_in(simulation, 2) ? MDX_CHUNK_SIZE : (size_t)32 << draw(simulation, 4);
    script->flat = script->host_count <= script->fan_out + 1;
    script->through_launcher = script->host_count > 1 && one_in(simulation, 5);
    script->has_launcher = script->through_launcher || one_in(simulation, 2);
    script->obstacle = (unsigned)draw(simulation, PACKETS_ARE_DROPPED + 1);
}

static void make_group(struct simulation *simulation, int index)
{
    struct script *script = &simulation->script;
    struct group *group = &script->groups[index];
    int share = index == 0 ? 4 : 1 + draw(simulation, 4);
    int certain = draw(simulation, script->size);
    for (int rank = 0; rank < script->size; rank++) {
        group->member_of[rank] = -1;
        if (rank != certain && draw(simulation, 4) >= share)
            continue;
        int place = index == 0 ? group->size : draw(simulation, group->size + 1);
        group->members[group->size++] = group->members[place];
        group->members[place] = rank;
    }
    for (int member = 0; member < group->size; member++)
        group->member_of[group->members[member]] = member;
    if (index > 0)
        group->id = mdx_group_id(mdx_span(group->members, (size_t)group->size * sizeof(int)),
                                 mdx_span(&index, sizeof index));
}

static struct step make_step(struct simulation *simulation, int *keys)
{
    const struct script *script = &simulation->script;
    struct step step = {ROUND, draw(simulation, script->group_count),
                        .tag = {MDX_FENCE, .door = script->door}};
    step.overlaps = one_in(simulation, 2);
    if (script->mishap != ROUND_IS_TOO_BIG && one_in(simulation, 6))
        step.size = script->size < 6 && one_in(simulation, 16) ? HUGE_CARD : FAT_CARD;
    if (script->door != MDX_DOOR_NATIVE)
        return step;
    if (!script->through_launcher && one_in(simulation, 4))
        step.activity = one_in(simulation, 2) ? CARDS_ON_DEMAND : NAMES;
    step.tag.kind = (enum mdx_kind)(MDX_FENCE + draw(simulation, step.group ? 5 : 4));
    if (step.tag.kind == MDX_BROADCAST)
        step.tag.root = (uint32_t)draw(simulation, script->groups[step.group].size);
    if (step.tag.kind == MDX_ALLTOALL && script->host_count > MDX_FAN_OUT)
        step.size = 0;
    step.key = keys[step.group]++;
    if (step.activity == ROUND && step.tag.kind == MDX_FINALIZE)
        keys[step.group] = 0;
    return step;
}

/* The last step is a round of the world. Some jobs end without a finalize. */
static void make_steps(struct simulation *simulation)
{
    struct script *script = &simulation->script;
    int keys[GROUPS_MAX] = {0};
    int count = draw(simulation, script->group_count > 1 ? STEPS_MAX : 4);
    while (script->step_count < count)
        script->steps[script->step_count++] = make_step(simulation, keys);
    bool finalizes = script->door == MDX_DOOR_NATIVE && script->mishap != ROUND_IS_TOO_BIG &&
                     !one_in(simulation, 4);
    script->steps[script->step_count++] =
        (struct step){ROUND, .tag = {finalizes ? MDX_FINALIZE : MDX_FENCE, .door = script->door}};
}

static void choose_culprit(struct simulation *simulation)
{
    struct script *script = &simulation->script;
    struct step *step = &script->steps[draw(simulation, script->step_count)];
    while (step->activity != ROUND || script->groups[step->group].size < 2 ||
           (script->mishap == ROUND_IS_TOO_BIG && step->tag.kind == MDX_FINALIZE))
        step++;
    const struct group *group = &script->groups[step->group];
    script->fateful_step = (int)(step - script->steps);
    script->culprit = group->members[draw(simulation, group->size)];
    int punctual = group->members[(group->member_of[script->culprit] + 1) % group->size];
    int odds = one_in(simulation, 2) ? 2 : 16;
    for (int member = 0; member < group->size; member++)
        script->late[group->members[member]] = one_in(simulation, odds);
    script->late[script->culprit] = true;
    script->late[punctual] = false;
    if (script->mishap != ROUND_IS_TOO_BIG)
        return;
    step->tag = (struct mdx_tag){script->door ? MDX_FENCE : MDX_ALLGATHER, .door = script->door};
    step->size = TIGHT_ROUND_MAX / (size_t)group->size + 1;
}

static bool can_happen(const struct script *script)
{
    bool has_links = script->host_count > 1 && !script->through_launcher;
    switch (script->mishap) {
    case RANK_ABORTS:
        return script->supervision != MDX_UNSUPERVISED; /* else it goes to the launcher */
    case ROUND_IS_TOO_BIG:
        return script->host_count <= MDX_FAN_OUT;
    case NETWORK_IS_FLAKY:
    case HUB_DIES:
    case HUB_STOPS:
    case HOST_IS_CUT_OFF:
    case LINK_BREAKS:
        return has_links;
    default:
        return true;
    }
}

static void choose_limits(struct simulation *simulation)
{
    struct script *script = &simulation->script;
    script->settings = (struct mdx_settings){
        .stall_ms = STALL_NOTICE_MS,
        .round_max = script->mishap == ROUND_IS_TOO_BIG ? TIGHT_ROUND_MAX : 1 << 30,
        .link_timeout_ms =
            script->mishap >= HOST_IS_CUT_OFF ? LINK_TIMEOUT_MS : MDX_LINK_TIMEOUT_MS};
    if (script->mishap != RANKS_ARE_STUCK && script->mishap != HUB_STOPS)
        return;
    uint32_t limit = one_in(simulation, 2) ? STALL_NOTICE_MS - 5000 : STALL_NOTICE_MS + 10000;
    if (script->supervision == MDX_UNSUPERVISED || (!script->door && one_in(simulation, 2)))
        script->round_timeout_ms = limit;
    else
        script->settings.timeout_ms = limit;
}

/* Its blows are drawn as they fall. */
static void write_for_survivors(struct simulation *simulation)
{
    struct script *script = &simulation->script;
    script->through_launcher = false;
    script->group_count = script->door ? 1 : 1 + draw(simulation, GROUPS_MAX);
    for (int index = 0; index < script->group_count; index++)
        make_group(simulation, index);
    int keys[GROUPS_MAX] = {0};
    for (int count = draw(simulation, STEPS_MAX); count > 0; count--)
        script->steps[script->step_count++] = make_step(simulation, keys);
    script->steps[script->step_count++] = (struct step){
        ROUND, .tag = {script->door ? MDX_FENCE : MDX_FINALIZE, .door = script->door}};
    choose_limits(simulation);
    script->settings.survive = true;
    script->settings.link_timeout_ms = SURVIVORS_LINK_TIMEOUT_MS;
    script->kills_vacant_hubs = !script->supervision && one_in(simulation, 2);
}

void write_script(struct simulation *simulation, bool survives)
{
    static const int64_t spans[] = {20, 2 * MS, 30 * MS};
    struct script *script = &simulation->script;
    bool large = one_in(simulation, 200);
    int hosts = large ? MDX_FAN_OUT + 2 + draw(simulation, HOSTS_MAX - MDX_FAN_OUT - 1)
                      : 1 + draw(simulation, survives ? 9 : 6);
    place_ranks(simulation, hosts, hosts + (hosts == 1) + draw(simulation, hosts + 1));
    choose_network(simulation);
    script->supervision = (enum mdx_supervision)draw(simulation, MDX_UNDER_RUN + 1);
    script->door = script->supervision && one_in(simulation, 4) ? MDX_DOOR_PMI : MDX_DOOR_NATIVE;
    script->latency = spans[draw(simulation, MDX_COUNT(spans))];
    script->work = spans[draw(simulation, MDX_COUNT(spans))];
    if (survives) {
        write_for_survivors(simulation);
        return;
    }
    do
        script->mishap =
            one_in(simulation, 4) ? NETWORK_IS_FLAKY : (enum mishap)draw(simulation, MISHAP_COUNT);
    while (!can_happen(script));
    if (script->mishap == NETWORK_IS_FLAKY && one_in(simulation, 4))
        script->least_latency = 400 * MS;
    bool has_subsets = !script->through_launcher && !script->door;
    script->group_count = 1 + (has_subsets ? draw(simulation, GROUPS_MAX) : 0);
    for (int index = 0; index < script->group_count; index++)
        make_group(simulation, index);
    make_steps(simulation);
    choose_culprit(simulation);
    choose_limits(simulation);
    if (script->mishap == LINK_BREAKS && script->host_of[script->culprit] == 0)
        script->mishap = NO_MISHAP;
    script->copes = (script->mishap == RANK_DISAGREES || script->mishap == ROUND_IS_TOO_BIG) &&
                    !script->door && one_in(simulation, 3);
}
