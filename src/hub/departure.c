/* Who has joined and who has left, and when leaving is a fault. */
#include "hub/hub.h"

#include "base/wait.h"

#include <stdio.h>

/* Ranks that all skip finalize end at about the same time, and that is no fault. */
enum { GRACE_MS = 1000 };
/* Word that a rank has joined PMIx comes from another process, and may trail its exit. */
enum { HELPER_LAG_MS = 200 };

static void set_hung_up(struct mdx_hub *hub, struct mdx_member *member, int64_t at)
{
    hub->hung_up += (at != 0) - (member->hung_up_at != 0);
    member->hung_up_at = at;
}

static void set_open(struct mdx_hub *hub, struct mdx_member *member, enum mdx_door door, bool open)
{
    if (door == MDX_DOOR_PMIX)
        hub->unseen_waiters += open - member->open[door];
    member->open[door] = open;
    mdx_hub_review_soon(hub);
}

void mdx_hub_enter_door(struct mdx_hub *hub, int rank, enum mdx_door door)
{
    struct mdx_member *member = mdx_hub_member(hub, rank);
    if (!member)
        return;
    if (hub->config.supervisor && hub->config.supervisor->refusal)
        mdx_hub_end_job(hub, MODEX_NO_LAUNCHER, 1, hub->config.supervisor->refusal);
    hub->joined += !member->joined;
    member->joined = true;
    set_hung_up(hub, member, 0);
    set_open(hub, member, door, true);
}

void mdx_hub_leave_door(struct mdx_hub *hub, int rank, enum mdx_door door)
{
    struct mdx_member *member = mdx_hub_member(hub, rank);
    if (member)
        set_open(hub, member, door, false);
}

void mdx_hub_hang_up(struct mdx_hub *hub, int rank, enum mdx_door door)
{
    struct mdx_member *member = mdx_hub_member(hub, rank);
    if (member && member->open[door] && !member->left_at) {
        set_hung_up(hub, member, mdx_now_ms());
        mdx_hub_review_soon(hub);
    }
}

void mdx_hub_depart(struct mdx_hub *hub, int rank, struct mdx_ending_of_rank ending)
{
    struct mdx_member *member = mdx_hub_member(hub, rank);
    if (!member || member->left_at)
        return;
    member->left_at = mdx_now_ms();
    member->left_time_us = mdx_wall_clock_us();
    member->ending = ending;
    hub->departed++;
    set_hung_up(hub, member, 0);
    mdx_hub_review_soon(hub);
}

static bool has_failed(const struct mdx_member *member)
{
    return member->ending.code != 0 || member->ending.signal != 0;
}

static bool has_foreign_door_open(const struct mdx_member *member)
{
    return member->open[MDX_DOOR_PMI] || member->open[MDX_DOOR_PMIX];
}

static bool has_door_open(const struct mdx_member *member)
{
    return member->open[MDX_DOOR_NATIVE] || has_foreign_door_open(member);
}

static struct mdx_phrase name_ending(struct mdx_ending_of_rank ending)
{
    struct mdx_phrase phrase = {"ended"};
    if (ending.signal)
        snprintf(phrase.text, sizeof phrase.text, "was killed by %.40s",
                 mdx_name_signal(ending.signal).text);
    else if (ending.known)
        snprintf(phrase.text, sizeof phrase.text, "exited with status %d", ending.code);
    return phrase;
}

static struct mdx_fault blame(const struct mdx_hub *hub, const struct mdx_member *member,
                              bool awaited)
{
    bool inside = hub->round.present[member - hub->members];
    if (hub->failure.ranks_told && member->left_at)
        mdx_set_error("rank %d on %s %s after an error: %s", member->rank, mdx_hub_host(hub),
                      name_ending(member->ending).text, hub->failure.fault.text);
    else
        mdx_set_error("rank %d on %s %s%s%s", member->rank, mdx_hub_host(hub),
                      member->left_at ? name_ending(member->ending).text : "closed its connection",
                      !member->joined         ? " before joining the exchange"
                      : inside                ? " in "
                      : has_door_open(member) ? " without finalizing"
                      : awaited               ? " while other ranks wait for it"
                                              : "",
                      inside ? mdx_tag_name(hub->round.tag).text : "");
    struct mdx_fault fault = mdx_fault_now(MODEX_PEER_LOST, true);
    if (has_failed(member))
        fault.exit_code = (uint8_t)mdx_ending_status(member->ending);
    if (member->left_at)
        fault.time_us = member->left_time_us;
    return fault;
}

static bool left_before(const struct mdx_member *member, const struct mdx_member *other)
{
    return !other || member->left_time_us < other->left_time_us;
}

struct mdx_fault mdx_departure_fault(const struct mdx_hub *hub)
{
    const struct mdx_member *first = NULL;
    for (int i = 0; i < hub->layout.local_size; i++)
        if (hub->members[i].left_at && left_before(&hub->members[i], first))
            first = &hub->members[i];
    return blame(hub, first ? first : hub->members, true);
}

static bool someone_waits(const struct mdx_hub *hub)
{
    if (hub->failure.fault.status != MODEX_OK)
        return false;
    for (int i = 0; hub->round.arrived > 0 && i < hub->layout.local_size; i++)
        if (hub->round.present[i] && !hub->members[i].left_at)
            return true;
    return false;
}

/* Ranks that exit with a handle open wait for each other. */
static bool someone_is_parting(const struct mdx_hub *hub)
{
    for (int i = 0; !hub->config.supervisor && i < hub->layout.local_size; i++)
        if (hub->members[i].left_at && hub->members[i].waiter)
            return true;
    return false;
}

/* Whether leaving was wrong even though no round is seen to wait for the rank. */
static bool left_wrongly(struct mdx_hub *hub, const struct mdx_member *member, bool parting)
{
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    if (!member->ending.known)
        return supervisor || has_door_open(member) || parting;
    bool may_be_awaited = !member->joined && hub->unseen_waiters > 0;
    if (has_failed(member))
        return has_door_open(member) || may_be_awaited ||
               (supervisor && supervisor->any_failure_is_fatal);
    bool all_over = hub->departed == hub->layout.local_size && hub->exchange.all_left;
    return (has_foreign_door_open(member) || may_be_awaited) && !all_over &&
           mdx_hub_is_due(hub, member->left_at + (may_be_awaited ? HELPER_LAG_MS : GRACE_MS));
}

void mdx_departure_review(struct mdx_hub *hub)
{
    if (hub->failure.fault.fatal || hub->departed + hub->hung_up == 0)
        return;
    bool awaited = someone_waits(hub);
    bool parting = someone_is_parting(hub);
    const struct mdx_member *culprit = NULL;
    for (int i = 0; i < hub->layout.local_size; i++) {
        const struct mdx_member *member = &hub->members[i];
        /* A closed socket is usually followed by an exit status, which says more. */
        bool guilty = member->left_at ? awaited || left_wrongly(hub, member, parting)
                                      : awaited && member->hung_up_at &&
                                            mdx_hub_is_due(hub, member->hung_up_at + GRACE_MS);
        if (guilty && left_before(member, culprit))
            culprit = member;
    }
    if (!culprit)
        return;
    /* Without that process, the launcher's barrier can carry no word to the other hosts. */
    hub->exchange.closed |= culprit->left_at && !culprit->ending.known;
    struct mdx_fault fault = blame(hub, culprit, awaited);
    mdx_hub_raise(hub, &fault);
}
