/* Trouble on the network that a job must survive. */
#include "simulation.h"

enum { STORMS_MAX = 3 };

static int draw_host(struct simulation *simulation)
{
    return one_in(simulation, 3) ? 0 : draw(simulation, simulation->script.host_count);
}

/* With a launcher to fall back on, 10 s of silence is what is promised. A handshake that is
 * damaged prolongs it by one more attempt. */
void begin_bad_start(struct simulation *simulation)
{
    simulation->damage_left = draw(simulation, 3);
    int64_t longest =
        (simulation->script.has_launcher ? 10 - 3 * simulation->damage_left : 80) * SECOND;
    if (one_in(simulation, 2))
        begin_outage(simulation, (struct outage){draw_host(simulation), -1,
                                                 .until = draw(simulation, longest)});
    else
        schedule(simulation, (struct event){draw(simulation, 12 * simulation->script.latency),
                                            STORM_BREAKS, .detail = true});
}

void brew_storms(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    simulation->damage_left += draw(simulation, 4);
    for (int count = 1 + draw(simulation, STORMS_MAX); count > 0; count--) {
        int64_t within = one_in(simulation, 4) ? 20 * SECOND : 8 * (script->latency + script->work);
        schedule(simulation,
                 (struct event){simulation->now + draw(simulation, within), .type = STORM_BREAKS});
    }
}

/* Even in a row, the outages stay below MODEX_LINK_TIMEOUT. */
void storm_breaks(struct simulation *simulation, bool only_resets)
{
    int host = draw_host(simulation);
    int64_t longest = one_in(simulation, 4) ? 85 * SECOND : 10 * SECOND;
    if (only_resets || one_in(simulation, 3))
        reset_connections(simulation, host);
    if (!only_resets && !one_in(simulation, 4))
        begin_outage(simulation,
                     (struct outage){host, one_in(simulation, 2) ? -1 : draw_host(simulation),
                                     .until = simulation->now + draw(simulation, longest),
                                     .refuses = one_in(simulation, 4)});
}
