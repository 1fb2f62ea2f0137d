/* Each host's hub, with its supervisor: what opens a core, and what carries out its actions. */
#include "simulation.h"

#include "base/descriptor.h"
#include "hub/assembly.h"
#include "overlay/alone.h"
#include "overlay/census.h"

#include <signal.h>
#include <stdio.h>

static void progress_by(struct host *host, int64_t time)
{
    if (time >= host->progress_at)
        return;
    host->progress_at = time;
    schedule(host->simulation, (struct event){time, HUB_PROGRESSES, .host = host->number});
}

/* No two hosts have been up for the same time. */
static int64_t uptime_at_start(const struct host *host)
{
    return 1 + 100000 * (int64_t)host->number;
}

static void set_clock(struct host *host)
{
    host->core.now = uptime_at_start(host) + host->simulation->now / MS;
    host->core.now_us = (uint64_t)(SECOND + host->simulation->now);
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
        progress_by(host, (due - uptime_at_start(host)) * MS);
}

void hub_closes(struct host *host)
{
    trace(host->simulation, "n%d closes", host->number);
    host->closed = true;
    if (!host->simulation->script.through_launcher)
        close_links(host);
}

/* ---- Actions ---- */

/* The waiters' tickets are their steps. */
static modex_status_t deliver(void *context, struct mdx_round *round,
                              const struct mdx_bundle *bundles, size_t count)
{
    static struct mdx_codec codec;
    struct host *host = context;
    struct mdx_table_sources sources = {&round->group->layout, round->tag.kind, bundles, count,
                                        &round->kept};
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
    if (!mdx_is_supervised(core)) {
        for (int index = 0; mdx_is_healthy(core) && index < core->layout.local_size; index++)
            if (local_rank(host, index)->parting)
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

/* Each rank is registered by itself, in any order. */
static modex_status_t take_census(struct simulation *simulation, struct mdx_buffer *plan)
{
    const struct script *script = &simulation->script;
    struct mdx_census census = {.size = script->size};
    struct mdx_buffer registration = {0};
    modex_status_t status = MODEX_OK;
    int order[RANKS_MAX] = {0};
    for (int rank = 0; rank < script->size; rank++) {
        int place = draw(simulation, rank + 1);
        order[rank] = order[place];
        order[place] = rank;
    }
    for (int i = 0; status == MODEX_OK && i < script->size; i++) {
        int host = script->host_of[order[i]];
        struct mdx_registration head = {(uint32_t)script->hub_rank[host],
                                        .parent = (uint32_t)script->hub_rank[script->parent[host]]};
        char name[16];
        snprintf(name, sizeof name, "n%d", host);
        registration.size = 0;
        mdx_registration_write(&registration, &head, name,
                               &(struct mdx_proc){order[i], order[i] % 2}, 1);
        status = mdx_census_add(&census, mdx_buffer_span(&registration));
    }
    if (status == MODEX_OK)
        status = mdx_census_write_plan(&census, plan);
    mdx_buffer_free(&registration);
    mdx_census_free(&census);
    return status;
}

static void check_plan(struct host *host)
{
    const struct script *script = &host->simulation->script;
    const struct mdx_node *planned = (const void *)host->node_map.hosts.data;
    bool right = host->core.layout.here == host->number;
    for (int rank = 0; right && rank < script->size; rank++) {
        int at = script->host_of[rank];
        right = mdx_layout_host_of(&host->core.layout, rank) == at &&
                host->node_map.appnums[rank] == rank % 2 &&
                planned[at].hub_rank == script->hub_rank[at] &&
                planned[at].parent == (at ? script->parent[at] : -1);
    }
    expect(host->simulation, right, "n%d has the wrong plan", host->number);
}

static modex_status_t open_host(struct host *host, struct mdx_span plan)
{
    const struct script *script = &host->simulation->script;
    struct mdx_core *core = core_of(host);
    core->settings = script->settings;
    core->supervision = script->supervision;
    core->actions = (struct mdx_actions){host, deliver, answer, fail, say, .enter = enter};
    modex_status_t status = mdx_node_map_read(plan, script->size, "job",
                                              script->hub_rank[host->number], &host->node_map);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_buffer_span(&host->node_map.layout), &core->layout);
    if (status == MODEX_OK)
        status = mdx_core_open(core);
    if (status != MODEX_OK)
        return status;
    check_plan(host);
    core->life = MDX_SERVING;
    if (script->host_count == 1) {
        mdx_alone_open(core);
        return MODEX_OK;
    }
    return script->through_launcher
               ? use_launcher(host)
               : mdx_tree_open(core, (const void *)host->node_map.hosts.data, wire_of(host));
}

void open_hosts(struct simulation *simulation)
{
    size_t count = (size_t)simulation->script.host_count;
    struct mdx_buffer plan = {0};
    simulation->hosts = calloc(count, sizeof *simulation->hosts);
    simulation->links = calloc(count * count, sizeof *simulation->links);
    if (!simulation->hosts || !simulation->links)
        abort();
    modex_status_t status = take_census(simulation, &plan);
    for (struct host *host = simulation->hosts;
         status == MODEX_OK && host < simulation->hosts + count; host++) {
        host->simulation = simulation;
        host->number = (int)(host - simulation->hosts);
        host->progress_at = MDX_NEVER;
        status = open_host(host, mdx_buffer_span(&plan));
    }
    expect(simulation, status == MODEX_OK, "%s", mdx_error());
    mdx_buffer_free(&plan);
}

void free_hosts(struct simulation *simulation)
{
    for (int number = 0; number < simulation->script.host_count; number++) {
        mdx_core_close(&simulation->hosts[number].core);
        mdx_node_map_free(&simulation->hosts[number].node_map);
        mdx_buffer_free(&simulation->hosts[number].bundle);
    }
    free(simulation->hosts);
    free(simulation->links);
}
