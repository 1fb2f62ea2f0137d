/* One schedule, from its seed to its last event. */
#include "simulation.h"

/* A job that is still busy by then will never end. */
enum { END_OF_TIME_MS = 2 * STUCK_UNTIL_MS, EVENTS_MAX = 2000000 };

static void trace_script(const struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    trace(simulation, "%s, supervision %d, door %d; %s at rank %d in step %d",
          script->through_launcher ? "launcher" : "links", script->supervision, script->door,
          name_mishap(script->mishap), script->culprit, script->fateful_step);
    for (int rank = 0; rank < script->size; rank++)
        trace(simulation, "rank %d is on n%d, below n%d, with the hub in rank %d", rank,
              script->host_of[rank], script->parent[script->host_of[rank]],
              script->hub_rank[script->host_of[rank]]);
    for (int index = 0; index < script->step_count; index++) {
        static const char *const activities[] = {"", "cards on demand", "names"};
        const struct step *step = &script->steps[index];
        const struct group *group = &script->groups[step->group];
        trace(simulation, "step %d: %s in group %d, %s", index,
              step->activity ? activities[step->activity] : mdx_tag_name(step->tag).text,
              step->group, mdx_name_ranks(group->members, (size_t)group->size).text);
    }
}

static void happen(struct host *host, const struct event *event)
{
    struct simulation *simulation = host->simulation;
    switch (event->type) {
    case RANK_GOES_ON:
        rank_goes_on(&simulation->ranks[event->subject]);
        break;
    case RANK_EXITS:
        rank_exits(&simulation->ranks[event->subject], event->detail);
        break;
    case HUB_PROGRESSES:
        hub_progresses(host);
        break;
    case HUB_CLOSES:
        hub_closes(host);
        break;
    case MESSAGE_ARRIVES:
        message_arrives(host, event->subject, event->bytes);
        break;
    case LINK_ENDS:
        trace(simulation, "n%d loses its link to n%d", host->number, event->subject);
        mdx_tree_lose(core_of(host), event->subject, (enum mdx_link_loss)event->detail);
        break;
    default:
        barrier_ends(host, event->bytes);
    }
}

static void run(struct simulation *simulation)
{
    const int64_t late_until = LATE_UNTIL_MS * MS;
    for (struct event event; next_event(simulation, &event);) {
        struct host *host = &simulation->hosts[event.host];
        bool goes_on = !*simulation->complaint && !simulation->killed;
        if (goes_on && simulation->script.mishap == RANKS_ARE_LATE &&
            simulation->now < late_until && event.time >= late_until)
            judge_notices(simulation);
        simulation->now = event.time;
        simulation->killed |= event.type == LAUNCHER_KILLS;
        if (!goes_on || simulation->killed || host->closed || host->stopped_until == MDX_NEVER) {
            mdx_blob_drop(event.bytes);
        } else if (event.time < host->stopped_until) {
            event.time = host->stopped_until;
            schedule(simulation, event);
        } else {
            happen(host, &event);
            mdx_blob_drop(event.bytes);
            expect(simulation, event.time < END_OF_TIME_MS * MS && event.order < EVENTS_MAX,
                   "the job never ends");
        }
    }
}

void simulate(struct simulation *simulation, uint64_t seed, bool traces)
{
    *simulation = (struct simulation){seed, seed << 24, traces, .mishap_at = -1};
    write_script(simulation);
    if (traces)
        trace_script(simulation);
    open_hosts(simulation);
    for (int rank = 0; !*simulation->complaint && rank < simulation->script.size; rank++)
        start_rank(simulation, rank);
    run(simulation);
    if (!*simulation->complaint)
        judge_end(simulation);
    free_hosts(simulation);
    mdx_buffer_free(&simulation->events);
}
