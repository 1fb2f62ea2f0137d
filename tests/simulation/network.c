/* Links. Each keeps its order, and takes its own time, so a direct one may overtake the tree. */
#include "simulation.h"

static struct link *link_between(const struct simulation *simulation, int sender, int receiver)
{
    return &simulation->links[sender * simulation->script.host_count + receiver];
}

static bool are_neighbours(const struct script *script, int a, int b)
{
    return a != b && (script->parent[a] == b || script->parent[b] == a);
}

static bool is_cut(const struct simulation *simulation, int a, int b)
{
    return link_between(simulation, a, b)->is_cut;
}

static void carry(struct simulation *simulation, struct link *link, struct event event)
{
    event.time += simulation->now + draw(simulation, simulation->script.latency);
    link->busy_until = event.time = event.time > link->busy_until ? event.time : link->busy_until;
    schedule(simulation, event);
}

static struct mdx_blob *join_parts(const struct mdx_slice *parts, size_t count)
{
    struct mdx_blob *blob = mdx_blob_new();
    if (!blob)
        abort();
    for (size_t i = 0; i < count; i++)
        mdx_write(&blob->bytes, parts[i].span);
    return blob;
}

static void send(struct host *host, int receiver, const struct mdx_slice *parts, size_t count)
{
    struct simulation *simulation = host->simulation;
    if (!is_cut(simulation, host->number, receiver))
        carry(simulation, link_between(simulation, host->number, receiver),
              (struct event){0, MESSAGE_ARRIVES, receiver, host->number,
                             .bytes = join_parts(parts, count)});
}

static void send_to_neighbour(void *context, int neighbour, const struct mdx_slice *parts,
                              size_t count)
{
    struct host *host = context;
    if (expect(host->simulation, are_neighbours(&host->simulation->script, host->number, neighbour),
               "n%d sends to n%d, which is no neighbour", host->number, neighbour))
        send(host, neighbour, parts, count);
}

static bool send_direct(void *context, int receiver, const struct mdx_slice *parts, size_t count)
{
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    struct link *link = link_between(simulation, host->number, receiver);
    bool unreachable =
        simulation->hosts[receiver].closed || is_cut(simulation, host->number, receiver);
    if (link->state == UNTRIED && (unreachable || one_in(simulation, 3)))
        link->state = one_in(simulation, 2) ? IMPOSSIBLE : FAILS_LATER;
    if (link->state == UNTRIED)
        link->state = link_between(simulation, receiver, host->number)->state = UP;
    if (link->state == UP)
        send(host, receiver, parts, count);
    else if (link->state == FAILS_LATER)
        carry(simulation, link,
              (struct event){0, MESSAGE_ARRIVES, host->number, host->number,
                             .bytes = join_parts(parts, count)});
    return link->state != IMPOSSIBLE;
}

struct mdx_wire wire_of(struct host *host)
{
    return (struct mdx_wire){host, send_to_neighbour, send_direct};
}

void message_arrives(struct host *host, int sender, struct mdx_blob *bytes)
{
    struct mdx_span in = mdx_buffer_span(&bytes->bytes);
    struct mdx_frame frame;
    size_t needed;
    if (!expect(host->simulation,
                mdx_frame_step(&in, UINT32_MAX, &frame, &needed) == MDX_MESSAGE && in.size == 0,
                "n%d sent no frame", sender))
        return;
    trace(host->simulation, "n%d gets from n%d: type %d from %u to %d number %u, %zu bytes",
          host->number, sender, frame.type, frame.link.from, (int)frame.link.to, frame.link.number,
          frame.body.size);
    if (mdx_tree_relay(core_of(host), &frame, bytes))
        mdx_tree_receive(&host->core, &frame, bytes);
}

static void end_link(struct simulation *simulation, int lost, int loser, enum mdx_link_loss loss)
{
    int64_t silence =
        loss == MDX_LINK_SILENT ? LINK_TIMEOUT_MS * MS + draw(simulation, 500 * MS) : 0;
    carry(simulation, link_between(simulation, lost, loser),
          (struct event){silence, LINK_ENDS, loser, lost, .detail = (int)loss});
}

static bool is_up(const struct simulation *simulation, int a, int b)
{
    return !is_cut(simulation, a, b) && (are_neighbours(&simulation->script, a, b) ||
                                         link_between(simulation, a, b)->state == UP);
}

void close_links(struct host *host)
{
    for (int other = 0; other < host->simulation->script.host_count; other++)
        if (is_up(host->simulation, host->number, other))
            end_link(host->simulation, host->number, other, MDX_LINK_CLOSED);
}

void cut_link(struct simulation *simulation, int a, int b)
{
    if (is_up(simulation, a, b)) {
        end_link(simulation, a, b, MDX_LINK_SILENT);
        end_link(simulation, b, a, MDX_LINK_SILENT);
    }
    link_between(simulation, a, b)->is_cut = link_between(simulation, b, a)->is_cut = true;
}
