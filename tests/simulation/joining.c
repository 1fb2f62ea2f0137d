/* The real wire-up, between hubs that start when they like and learn of their ranks one by one. */
#include "simulation.h"

#include <stdio.h>

static void start_ranks(struct host *host, int64_t delay)
{
    for (int index = 0; index < host->core.layout.local_size; index++)
        start_rank(host->simulation, mdx_layout_local_rank(&host->core.layout, index), delay);
}

static void check_node_map(struct host *host)
{
    struct script *script = &host->simulation->script;
    const struct mdx_node *nodes = (const void *)host->node_map.hosts.data;
    bool right = host->core.layout.here == host->number;
    for (int rank = 0; right && rank < script->size; rank++) {
        int at = script->host_of[rank];
        if (host->simulation->opened == 0)
            script->parent[at] = nodes[at].parent;
        right = mdx_layout_host_of(&host->core.layout, rank) == at &&
                host->node_map.appnums[rank] == rank % 2 &&
                nodes[at].hub_rank == script->hub_rank[at] &&
                nodes[at].parent == script->parent[at];
    }
    expect(host->simulation, right, "n%d has the wrong node map", host->number);
}

/* A job that is to fail begins once the tree stands, so that one mishap is all that it meets. */
static void open_with(struct host *host, struct mdx_span node_map)
{
    struct simulation *simulation = host->simulation;
    const struct script *script = &simulation->script;
    trace(simulation, "n%d has the node map", host->number);
    if (!expect(simulation, open_host(host, node_map) == MODEX_OK, "%s", mdx_error()))
        return;
    check_node_map(host);
    if (++simulation->opened == script->host_count && script->settings.survive)
        plan_blows(simulation);
    if (script->mishap == NO_MISHAP || script->mishap == NETWORK_IS_FLAKY)
        start_ranks(host, 0);
    else if (simulation->opened == script->host_count)
        for (int number = 0; number < script->host_count; number++)
            start_ranks(&simulation->hosts[number], 8 * script->latency);
}

static void mapped(void *context, struct mdx_span node_map)
{
    struct host *host = context;
    if (expect(host->simulation, !host->simulation->script.through_launcher,
               "n%d has links that cannot be", host->number))
        open_with(host, node_map);
}

static void fell_back(void *context, const char *why)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    const struct script *script = &simulation->script;
    int64_t limit = script->obstacle == PACKETS_ARE_DROPPED ? 15 * SECOND : 2 * SECOND;
    trace(simulation, "n%d falls back: %s", host->number, why);
    simulation->has_reason |= *why != '\0';
    if (!expect(simulation, script->through_launcher, "n%d has lost its links: %s", host->number,
                why) ||
        !expect(simulation, simulation->now < limit, "n%d falls back late", host->number) ||
        ++simulation->fallen_back < script->host_count ||
        !expect(simulation, simulation->has_reason, "no host knows why the job falls back"))
        return;
    struct mdx_buffer node_map = {0};
    for (int number = 0; number < script->host_count; number++) {
        struct mdx_proc procs[RANKS_MAX];
        size_t count = 0;
        for (int rank = 0; rank < script->size; rank++)
            if (script->host_of[rank] == number)
                procs[count++] = (struct mdx_proc){rank, rank % 2};
        mdx_registration_write(
            &node_map, &(struct mdx_registration){.hub = (uint32_t)script->hub_rank[number]},
            simulation->hosts[number].name.text, procs, count);
    }
    for (int number = 0; number < script->host_count; number++)
        open_with(&simulation->hosts[number], mdx_buffer_span(&node_map));
    mdx_buffer_free(&node_map);
}

static void failed(void *host, const struct mdx_fault *fault)
{
    expect(((struct host *)host)->simulation, false, "n%d cannot join: %s",
           ((struct host *)host)->number, fault->text);
}

static void enter_barrier_if_due(struct host *host)
{
    struct simulation *simulation = host->simulation;
    if (!host->must_pass_barrier || host->unregistered > 0)
        return;
    trace(simulation, "n%d enters the barrier of the wire-up", host->number);
    host->must_pass_barrier = false;
    if (++simulation->in_barrier == simulation->script.host_count)
        for (int number = 0; number < simulation->script.host_count; number++)
            schedule(simulation, (struct event){simulation->now + draw(simulation, 30 * MS),
                                                WIRE_UP_BARRIER_ENDS, .host = number});
}

static void order_barrier(void *context)
{
    struct host *host = context;
    host->must_pass_barrier = expect(host->simulation, host->simulation->script.has_launcher,
                                     "n%d wants a barrier without a launcher", host->number);
    enter_barrier_if_due(host);
}

static void say(void *context, const char *line)
{
    struct host *host = context;
    trace(host->simulation, "n%d prints: %s", host->number, line);
    expect(host->simulation, host->simulation->script.mishap == NETWORK_IS_FLAKY, "n%d printed: %s",
           host->number, line);
}

static struct mdx_core *core_for_overlay(void *host)
{
    return core_of(host);
}

static int64_t draw_lateness(struct simulation *simulation)
{
    bool is_late = simulation->script.mishap == NETWORK_IS_FLAKY && one_in(simulation, 4);
    return draw(simulation, is_late ? 200 * SECOND : simulation->script.work);
}

static void set_obstacle(struct simulation *simulation)
{
    const struct script *script = &simulation->script;
    int host = draw(simulation, script->host_count);
    if (script->obstacle == SETTING_FORBIDS)
        simulation->hosts[host].settings.transport = MDX_LAUNCHER_ONLY;
    else
        begin_outage(simulation, (struct outage){host, -1, .until = MDX_NEVER,
                                                 .refuses = script->obstacle == PORTS_ARE_REFUSED});
}

void begin_joining(struct simulation *simulation)
{
    static const struct mdx_identity identity = {.link_secret = "0123456789abcdef"};
    const struct script *script = &simulation->script;
    for (int number = 0; number < script->host_count; number++) {
        struct host *host = &simulation->hosts[number];
        snprintf(host->name.text, sizeof host->name.text, "n%d", number);
        struct mdx_overlay_config config = {network_of(host),
                                            &host->settings,
                                            &identity,
                                            host->name,
                                            script->size,
                                            script->hub_rank[number],
                                            script->fan_out,
                                            script->chunk_size,
                                            script->has_launcher,
                                            .context = host,
                                            mapped,
                                            fell_back,
                                            failed,
                                            order_barrier,
                                            say,
                                            .core = core_for_overlay};
        if (mdx_overlay_create(&config, &host->overlay) != MODEX_OK)
            abort();
        schedule(simulation, (struct event){draw_lateness(simulation), HUB_STARTS, .host = number});
    }
    if (script->through_launcher)
        set_obstacle(simulation);
    if (script->mishap == NETWORK_IS_FLAKY)
        begin_bad_start(simulation);
    mdx_overlay_listen(simulation->hosts[0].overlay, &simulation->root);
    for (int rank = 0; rank < script->size; rank++) {
        simulation->hosts[script->host_of[rank]].unregistered++;
        schedule(simulation, (struct event){draw_lateness(simulation), RANK_REGISTERS,
                                            script->host_of[rank], .subject = rank});
    }
}

void joining_event(struct host *host, const struct event *event)
{
    if (event->type == HUB_STARTS) {
        mdx_overlay_start(host->overlay, &host->simulation->root);
    } else if (event->type == WIRE_UP_BARRIER_ENDS) {
        mdx_overlay_pass_barrier(host->overlay);
    } else {
        mdx_overlay_register(host->overlay, &(struct mdx_proc){event->subject, event->subject % 2},
                             1);
        host->unregistered--;
        enter_barrier_if_due(host);
    }
}
