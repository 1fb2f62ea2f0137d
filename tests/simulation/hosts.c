/* Each host's hub, with its supervisor: what opens a core, and what carries out its actions. */
#include "simulation.h"

#include "base/descriptor.h"
#include "hub/assembly.h"
#include "overlay/alone.h"

#include <signal.h>

static void progress_by(struct host *host, int64_t time)
{
    if (time >= host->progress_at)
        return;
    host->progress_at = time;
    schedule(host->simulation, (struct event){time, HUB_PROGRESSES, .host = host->number});
}

int64_t clock_of(const struct host *host)
{
    return host->uptime + host->simulation->now * (1024 + host->drift) / 1024;
}

int64_t time_when(const struct host *host, int64_t ms)
{
    int64_t time = (ms * MS - host->uptime) * 1024 / (1024 + host->drift) + 1;
    return time > host->simulation->now ? time : host->simulation->now;
}

static void set_clock(struct host *host)
{
    host->core.now_us = clock_of(host);
    host->core.now = host->core.now_us / MS;
}

struct mdx_core *core_of(struct host *host)
{
    set_clock(host);
    progress_by(host, host->simulation->now + draw(host->simulation, 30));
    return &host->core;
}

void hub_progresses(struct host *host)
{
    if (host->simulation->now < host->progress_at)
        return;
    host->progress_at = MDX_NEVER;
    set_clock(host);
    int64_t due = mdx_core_progress(&host->core);
    if (due != MDX_NEVER &&
        expect(host->simulation, due > host->core.now, "n%d would spin", host->number))
        progress_by(host, time_when(host, due));
}

void hub_closes(struct host *host)
{
    if (host->is_closing)
        return;
    trace(host->simulation, "n%d closes", host->number);
    host->is_closing = true;
    mdx_overlay_finish(host->overlay, mdx_core_has_failed(&host->core));
    host->turn_at = 0;
    overlay_progresses(host);
}

void hub_dies(struct host *host)
{
    trace(host->simulation, "n%d is gone", host->number);
    close_sockets(host);
    host->is_closing = host->closed = true;
}

/* ---- Actions ---- */

/* The waiters' tickets are their steps. */
static modex_status_t deliver(void *context, struct mdx_round *round,
                              const struct mdx_bundle *bundles, size_t count)
{
    static struct mdx_codec codec;
    struct host *host = context;
    struct mdx_table_sources sources = {&round->group->layout, round->tag.kind, bundles, count,
                                        &round->kept,          .spare = NULL};
    struct mdx_mapping mapping = {0};
    struct mdx_table table = {0};
    int step = (int)round->places[0].waiter.ticket;
    int fd;
    trace(host->simulation, "n%d completes step %d", host->number, step);
    modex_status_t status = mdx_assemble(&sources, &codec, &fd);
    if (status == MODEX_OK && fd >= 0)
        status = mdx_table_map(fd, &mapping, &table);
    if (expect(host->simulation, status == MODEX_OK, "%s", mdx_error()))
        check_table(host, step, &table);
    mdx_unmap(&mapping);
    mdx_close(&fd);
    for (int index = 0; index < round->group->layout.local_size; index++)
        if (round->places[index].waiter.client)
            rank_gets_result(round->places[index].waiter.client, step);
    return status;
}

static void answer(void *host, struct mdx_waiter waiter, const struct mdx_request *ask,
                   modex_status_t status, struct mdx_span value)
{
    (void)host;
    rank_gets_answer(waiter.client, (int)waiter.ticket, ask, status, value);
}

static struct rank *local_rank(const struct host *host, int index)
{
    return &host->simulation->ranks[mdx_layout_local_rank(&host->core.layout, index)];
}

/* A program that gets an error exits, once it is awake. One that has finalized sees none. */
static bool tell_rank(struct rank *rank, const struct mdx_rank *known)
{
    struct simulation *simulation = rank->simulation;
    const struct script *script = &simulation->script;
    bool finalized =
        script->steps[script->step_count - 1].tag.kind == MDX_FINALIZE && has_finished(rank);
    if (rank->exited || !known->joined || finalized)
        return false;
    int64_t asleep = rank->asleep_until - simulation->now;
    if (!rank->told)
        make_rank_exit(rank, !script->copes,
                       (asleep > 0 ? asleep : 0) + draw(simulation, 300 * MS));
    return rank->told = true;
}

static bool fail(void *context, const struct mdx_fault *fault, enum mdx_reach reach)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    bool told = false;
    for (int index = 0; !simulation->script.door && index < host->core.layout.local_size; index++) {
        struct rank *rank = local_rank(host, index);
        told |= tell_rank(rank, mdx_local_rank(&host->core, rank->number));
    }
    if (told && host->error.status == MODEX_OK) {
        trace(simulation, "n%d fails its ranks (reach %d): %s", host->number, reach, fault->text);
        host->error = *fault;
        host->failed_at = simulation->now;
    }
    return told && mdx_is_supervised(&host->core);
}

static void say(void *host, const char *line)
{
    judge_line(host, line);
}

static void stop_ranks(struct host *host)
{
    struct simulation *simulation = host->simulation;
    host->failed_at = host->failed_at ? host->failed_at : simulation->now;
    for (int index = 0; index < host->core.layout.local_size; index++)
        make_rank_exit(local_rank(host, index), 128 + SIGTERM, draw(simulation, 100 * MS));
}

static void enter(void *context, enum mdx_life life)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    const struct mdx_core *core = &host->core;
    trace(simulation, "n%d enters life %d", host->number, life);
    if (!mdx_is_supervised(core) && !core->settings.survive) {
        for (int index = 0; mdx_is_healthy(core) && index < core->layout.local_size; index++)
            if (local_rank(host, index)->exiting)
                make_rank_exit(local_rank(host, index), 0, draw(simulation, MS));
    } else if (life == MDX_STOPPING) {
        stop_ranks(host);
    } else if (life == MDX_FINISHED) {
        schedule(simulation, (struct event){simulation->now + draw(simulation, MS), HUB_CLOSES,
                                            .host = host->number});
        if (simulation->script.through_launcher && core->failure.fault.fatal &&
            core->failure.reach != MDX_TOLD)
            have_launcher_kill(simulation, 100 * MS);
    }
}

/* ---- Opening ---- */

modex_status_t open_host(struct host *host, struct mdx_span node_map)
{
    const struct script *script = &host->simulation->script;
    struct mdx_core *core = core_of(host);
    core->settings = script->settings;
    core->supervision = script->supervision;
    core->actions = (struct mdx_actions){host, deliver, answer, fail, say, .enter = enter};
    if (script->settings.survive)
        serve_survivors(&core->actions);
    modex_status_t status = mdx_node_map_read(node_map, script->size, "job",
                                              script->hub_rank[host->number], &host->node_map);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_buffer_span(&host->node_map.layout), &core->layout);
    if (status == MODEX_OK)
        status = mdx_core_open(core);
    if (status != MODEX_OK)
        return status;
    core->life = MDX_SERVING;
    if (script->host_count == 1) {
        mdx_alone_open(core);
        return MODEX_OK;
    }
    return script->through_launcher
               ? use_launcher(host)
               : mdx_overlay_serve(host->overlay, (void *)host->node_map.hosts.data);
}

/* No two clocks show the same time, and few run at the same pace. */
void make_hosts(struct simulation *simulation)
{
    simulation->hosts = calloc((size_t)simulation->script.host_count, sizeof *simulation->hosts);
    if (!simulation->hosts)
        abort();
    for (int number = 0; number < simulation->script.host_count; number++) {
        struct host *host = &simulation->hosts[number];
        host->simulation = simulation;
        host->number = number;
        host->settings = simulation->script.settings;
        host->uptime = 10 * SECOND + draw(simulation, 2000 * SECOND);
        host->drift = draw(simulation, 2);
        host->progress_at = host->turn_at = MDX_NEVER;
    }
}

void free_hosts(struct simulation *simulation)
{
    for (int number = 0; number < simulation->script.host_count; number++) {
        mdx_overlay_free(simulation->hosts[number].overlay);
        mdx_core_close(&simulation->hosts[number].core);
        mdx_node_map_free(&simulation->hosts[number].node_map);
        mdx_buffer_free(&simulation->hosts[number].bundle);
    }
}
