/* A launcher: a barrier that gives each leader every host's bundle, and a way to kill the job. */
#include "simulation.h"

#include "fallback/launcher.h"

static void end_barrier_if_full(struct simulation *simulation)
{
    struct host *end = simulation->hosts + simulation->script.host_count;
    for (const struct host *host = simulation->hosts; host < end; host++)
        if (host->bundle.size == 0)
            return;
    struct mdx_blob *bundles = mdx_blob_new();
    if (!bundles)
        abort();
    for (struct host *host = simulation->hosts; host < end; host++) {
        mdx_write64(&bundles->bytes, host->bundle.size);
        mdx_write(&bundles->bytes, mdx_buffer_span(&host->bundle));
        host->bundle.size = 0;
    }
    for (const struct host *host = simulation->hosts; host < end; host++)
        if (host->awaits_barrier)
            schedule(simulation,
                     (struct event){simulation->now + draw(simulation, simulation->script.latency),
                                    BARRIER_ENDS, host->number, .bytes = mdx_blob_share(bundles)});
    mdx_blob_drop(bundles);
}

static bool send_to_proxy(void *context, int index, const struct mdx_frame *frame)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    if (!mdx_is_supervised(&host->core) &&
        simulation->ranks[mdx_layout_local_rank(&host->core.layout, index)].exited)
        return false;
    if (frame->type != MDX_CARRY ||
        !expect(simulation, host->bundle.size == 0, "n%d enters a barrier twice", host->number))
        return true;
    trace(simulation, "n%d enters the barrier with kind %d", host->number, frame->body.data[4]);
    mdx_write(&host->bundle, frame->body);
    host->awaits_barrier = !frame->carry.last;
    end_barrier_if_full(simulation);
    return true;
}

modex_status_t use_launcher(struct host *host)
{
    return mdx_launcher_open(&host->core, (struct mdx_proxies){host, .send = send_to_proxy});
}

void barrier_ends(struct host *host, struct mdx_blob *bundles)
{
    trace(host->simulation, "n%d leaves the barrier", host->number);
    mdx_launcher_receive(
        core_of(host),
        &(struct mdx_frame){.type = MDX_GATHERED, .body = mdx_buffer_span(&bundles->bytes)});
}

void have_launcher_kill(struct simulation *simulation, int64_t delay)
{
    schedule(simulation, (struct event){simulation->now + delay, .type = LAUNCHER_KILLS});
}
