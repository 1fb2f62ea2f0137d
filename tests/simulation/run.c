/* One schedule, from its seed to its last event. */
#include "simulation.h"

#include <sodium.h>

enum { EVENTS_MAX = 2000000 };

static void trace_script(const struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    trace(simulation, "%s, supervision %d, door %d; %s at rank %d in step %d",
          script->through_launcher ? "launcher" : "links", script->supervision, script->door,
          name_mishap(script->mishap), script->culprit, script->fateful_step);
    for (int rank = 0; rank < script->size; rank++)
        trace(simulation, "rank %d is on n%d, with the hub in rank %d", rank, script->host_of[rank],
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
        (simulation->script.settings.survive ? survivor_goes_on
                                             : rank_goes_on)(&simulation->ranks[event->subject]);
        break;
    case BLOW_FALLS:
        blow_falls(simulation);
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
    case HUB_STARTS:
    case RANK_REGISTERS:
    case WIRE_UP_BARRIER_ENDS:
        joining_event(host, event);
        break;
    case OVERLAY_PROGRESSES:
        overlay_progresses(host);
        break;
    case BYTES_ARRIVE:
    case SOCKET_DRAINS:
    case SOCKET_ENDS:
        socket_event(event);
        break;
    case STORM_BREAKS:
        storm_breaks(simulation, event->detail);
        break;
    default:
        barrier_ends(host, event->bytes);
    }
}

static void run(struct simulation *simulation)
{
    for (struct event event; next_event(simulation, &event);) {
        struct host *host = &simulation->hosts[event.host];
        const int64_t late_until = simulation->begun_at + LATE_UNTIL_MS * MS;
        bool goes_on = !*simulation->complaint && !simulation->killed;
        if (goes_on && simulation->script.mishap == RANKS_ARE_LATE &&
            simulation->now < late_until && event.time >= late_until)
            judge_notices(simulation);
        simulation->now = event.time;
        simulation->killed |= event.type == LAUNCHER_KILLS;
        bool is_for_kernel = event.socket || event.type == STORM_BREAKS;
        if (!goes_on || simulation->killed || host->stopped_until == MDX_NEVER ||
            (!is_for_kernel &&
             (event.type == OVERLAY_PROGRESSES ? host->closed : host->is_closing))) {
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

/* The links' nonces and jitter follow from the seed too. */
static struct simulation *running;

static uint32_t random_number(void)
{
    return (uint32_t)mix(++running->random);
}

static void random_bytes(void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)random_number();
}

void simulate(struct simulation *simulation, uint64_t seed, bool survives, bool traces)
{
    static randombytes_implementation seeded = {.random = random_number, .buf = random_bytes};
    running = simulation;
    randombytes_set_implementation(&seeded);
    if (sodium_init() < 0) /* the first call draws */
        abort();
    *simulation = (struct simulation){seed, seed << 24, traces, .mishap_at = -1};
    write_script(simulation, survives);
    if (traces)
        trace_script(simulation);
    make_hosts(simulation);
    begin_joining(simulation);
    run(simulation);
    if (!*simulation->complaint)
        (survives ? judge_survivors : judge_end)(simulation);
    free_hosts(simulation);
    for (struct event event; next_event(simulation, &event);)
        mdx_blob_drop(event.bytes);
    free_sockets(simulation);
    free(simulation->hosts);
    mdx_dict_clear(&simulation->outcomes);
    mdx_buffer_free(&simulation->events);
}
