/* TCP between the hosts, as far as links can tell: bytes in order and in any pieces, FINs that are
 * sent again and resets that are not, keepalives, and the weather. */
#include "simulation.h"

#include <stdio.h>

enum { FIN_RETRIES_S = 100, WINDOW = 100000 };

struct mdx_socket {
    struct mdx_socket *older;
    struct host *host, *other_host;
    struct mdx_socket *other; /* NULL if the connection never came about */
    struct mdx_conn *conn;    /* NULL until it is accepted */
    bool closed;
    int64_t connected_at;
    int64_t busy_until; /* when all that it has sent has arrived */
    int64_t deaf_from;  /* the other end's reset has discarded what would arrive later */
    int idle_s, probing_s;
};

static int64_t draw_latency(struct simulation *simulation)
{
    return simulation->script.least_latency + draw(simulation, simulation->script.latency);
}

/* When the way between two hosts is next open. */
static int64_t open_at(const struct simulation *simulation, int a, int b, int64_t time,
                       bool *refuses)
{
    for (int i = 0; i < simulation->outage_count; i++) {
        const struct outage *outage = &simulation->outages[i];
        bool applies = (outage->host == a && (outage->other == b || outage->other < 0)) ||
                       (outage->host == b && (outage->other == a || outage->other < 0));
        if (!applies || time < outage->from || time >= outage->until)
            continue;
        if (outage->refuses && refuses)
            *refuses = true;
        if (!outage->refuses) {
            time = outage->until;
            i = -1;
        }
    }
    return time;
}

static int64_t socket_open_at(const struct mdx_socket *socket, bool *refuses)
{
    const struct simulation *simulation = socket->host->simulation;
    return open_at(simulation, socket->host->number, socket->other_host->number, simulation->now,
                   refuses);
}

static void tell(struct mdx_socket *socket, int64_t time, enum event_type type, int error,
                 struct mdx_blob *bytes)
{
    if (time == MDX_NEVER)
        mdx_blob_drop(bytes);
    else
        schedule(socket->host->simulation,
                 (struct event){time, type, socket->host->number, .detail = error, bytes,
                                .socket = socket});
}

/* When what is sent now arrives. */
static int64_t carry(struct mdx_socket *socket)
{
    struct simulation *simulation = socket->host->simulation;
    int64_t time = socket_open_at(socket, NULL);
    if (time != MDX_NEVER)
        time =
            (time > socket->connected_at ? time : socket->connected_at) + draw_latency(simulation);
    socket->busy_until = time > socket->busy_until ? time : socket->busy_until;
    return socket->busy_until;
}

/* A reset that is lost shows only to the next keepalive. */
static void reset_other_end(struct mdx_socket *socket)
{
    struct simulation *simulation = socket->host->simulation;
    struct mdx_socket *other = socket->other;
    int64_t time = socket_open_at(socket, NULL);
    bool is_lost = time > simulation->now;
    other->deaf_from = simulation->now + draw_latency(simulation);
    if (time != MDX_NEVER && (!is_lost || other->idle_s))
        tell(other, is_lost ? time + other->idle_s * SECOND : other->deaf_from, SOCKET_ENDS,
             ECONNRESET, NULL);
}

static void close_socket(struct mdx_socket *socket, bool reset)
{
    const struct simulation *simulation = socket->host->simulation;
    socket->closed = true;
    if (!socket->other || socket->other->closed)
        return;
    if (reset || socket_open_at(socket, NULL) - simulation->now > FIN_RETRIES_S * SECOND)
        reset_other_end(socket);
    else
        tell(socket->other, carry(socket), SOCKET_ENDS, 0, NULL);
}

static struct mdx_socket *new_socket(struct host *near, struct host *far)
{
    struct mdx_socket *socket = malloc(sizeof *socket);
    if (!socket)
        abort();
    *socket = (struct mdx_socket){near->simulation->sockets, near, far, .connected_at = MDX_NEVER,
                                  .deaf_from = MDX_NEVER};
    return near->simulation->sockets = socket;
}

static struct mdx_socket *connect_to(void *context, const struct mdx_endpoint *endpoint,
                                     bool small_segments, struct mdx_conn *conn)
{
    (void)small_segments;
    struct host *host = context;
    struct simulation *simulation = host->simulation;
    struct host *target = &simulation->hosts[endpoint->address[0]];
    struct mdx_socket *socket = new_socket(host, target);
    int64_t answered_at = simulation->now + draw_latency(simulation) + draw_latency(simulation);
    bool refuses = !target->listens;
    socket->conn = conn;
    if (socket_open_at(socket, &refuses) > simulation->now || endpoint->address[1] != 0)
        return socket;
    if (refuses) {
        tell(socket, answered_at, SOCKET_ENDS, ECONNREFUSED, NULL);
        return socket;
    }
    socket->other = new_socket(target, host);
    socket->other->other = socket;
    socket->connected_at = socket->other->connected_at = answered_at;
    return socket;
}

static size_t send_bytes(struct mdx_socket *socket, struct mdx_span bytes)
{
    struct simulation *simulation = socket->host->simulation;
    bool refuses = false;
    if (!socket->other)
        return 0;
    socket_open_at(socket, &refuses);
    if (refuses) {
        socket->other->deaf_from = simulation->now;
        tell(socket, simulation->now + draw_latency(simulation), SOCKET_ENDS, ECONNRESET, NULL);
    }
    size_t size = mdx_min(bytes.size, WINDOW);
    if (size > 1 && one_in(simulation, 16))
        size = 1 + (size_t)draw(simulation, (int64_t)size);
    struct mdx_blob *packet = mdx_blob_new();
    if (!packet)
        abort();
    mdx_write(&packet->bytes, mdx_span(bytes.data, size));
    if (simulation->damage_left > 0 && size > 1 && one_in(simulation, 8)) {
        simulation->damage_left--;
        packet->bytes.data[draw(simulation, (int64_t)size)] ^= 1;
    }
    int64_t arrival = carry(socket);
    tell(socket->other, arrival, BYTES_ARRIVE, 0, packet);
    if (size < bytes.size)
        tell(socket, arrival, SOCKET_DRAINS, 0, NULL);
    return size;
}

static enum mdx_socket_state examine(struct mdx_socket *socket)
{
    int64_t now = socket->host->simulation->now;
    return now < socket->connected_at           ? MDX_SOCKET_CONNECTING
           : now >= socket->busy_until          ? MDX_SOCKET_IDLE
           : socket_open_at(socket, NULL) > now ? MDX_SOCKET_STUCK
                                                : MDX_SOCKET_SENDING;
}

static void probe(struct mdx_socket *socket)
{
    struct simulation *simulation = socket->host->simulation;
    int64_t given_up = simulation->now + (1 + draw(simulation, socket->idle_s)) * SECOND +
                       socket->probing_s * SECOND;
    if (socket_open_at(socket, NULL) > given_up)
        tell(socket, given_up, SOCKET_ENDS, ETIMEDOUT, NULL);
}

static void keep_alive(struct mdx_socket *socket, int idle_s, int interval_s, int probes)
{
    socket->idle_s = idle_s;
    socket->probing_s = interval_s * probes;
    if (socket->deaf_from != MDX_NEVER)
        reset_other_end(socket->other);
    if (socket->probing_s < END_OF_TIME_MS / 1000)
        probe(socket);
}

/* Some hosts have a first address that swallows every packet. */
static modex_status_t list_addresses(void *context, struct mdx_endpoints *own)
{
    const struct host *host = context;
    uint8_t number = (uint8_t)host->number;
    *own = (struct mdx_endpoints){.count = 1, .list = {{.address = {number}}}};
    if (mix(host->simulation->seed + number) % 8 == 0 && !host->simulation->script.through_launcher)
        *own = (struct mdx_endpoints){.count = 2,
                                      .slower = number % 2,
                                      .list = {{.address = {number, 1}}, {.address = {number}}}};
    return MODEX_OK;
}

static modex_status_t start_listening(void *host, struct mdx_endpoints *endpoints)
{
    (void)endpoints;
    ((struct host *)host)->listens = true;
    return MODEX_OK;
}

static void stop_listening(void *host)
{
    ((struct host *)host)->listens = false;
}

static int64_t read_clock(void *host)
{
    return clock_of(host) / MS;
}

static void wake(void *context, int64_t time)
{
    struct host *host = context;
    int64_t at = time == MDX_NEVER ? time : time_when(host, time);
    if (at >= host->turn_at)
        return;
    host->turn_at = at;
    schedule(host->simulation, (struct event){at, OVERLAY_PROGRESSES, .host = host->number});
}

struct mdx_network network_of(struct host *host)
{
    return (struct mdx_network){
        host,       read_clock, wake,    list_addresses, start_listening, stop_listening,
        connect_to, send_bytes, examine, keep_alive,     close_socket};
}

void overlay_progresses(struct host *host)
{
    if (host->simulation->now < host->turn_at)
        return;
    host->turn_at = MDX_NEVER;
    wake(host, mdx_overlay_progress(host->overlay));
    if (host->is_closing && mdx_overlay_has_finished(host->overlay))
        hub_dies(host);
}

void socket_event(const struct event *event)
{
    struct mdx_socket *socket = event->socket;
    struct host *host = socket->host;
    bool is_discarded = event->due >= socket->deaf_from && event->detail == 0;
    if (event->type == BYTES_ARRIVE && !socket->closed && !socket->conn && !is_discarded) {
        if (host->listens && mdx_links_have_room(mdx_overlay_links(host->overlay)))
            socket->conn = mdx_links_accept(mdx_overlay_links(host->overlay), socket);
        else
            close_socket(socket, true);
    }
    if (event->type == BYTES_ARRIVE && socket->closed && !socket->other->closed)
        tell(socket->other, carry(socket), SOCKET_ENDS, ECONNRESET, NULL);
    if (socket->closed || !socket->conn || (is_discarded && event->type != SOCKET_DRAINS))
        return;
    if (event->type == BYTES_ARRIVE) {
        mdx_conn_receive(socket->conn, mdx_buffer_span(&event->bytes->bytes));
    } else if (event->type == SOCKET_DRAINS) {
        mdx_conn_send(socket->conn);
    } else {
        trace(host->simulation, "n%d loses a connection to n%d: error %d", host->number,
              socket->other_host->number, event->detail);
        mdx_conn_end(socket->conn, event->detail);
    }
}

/* The kernel resets one that has unread bytes, which a lifeline never has. */
void close_sockets(struct host *host)
{
    host->listens = false;
    for (struct mdx_socket *at = host->simulation->sockets; at; at = at->older)
        if (at->host == host && !at->closed)
            close_socket(at, host->is_closing || !at->conn ||
                                 (at->idle_s < 10 && one_in(host->simulation, 2)));
}

void begin_outage(struct simulation *simulation, struct outage outage)
{
    trace(simulation, "n%d to n%d %s for %g s", outage.host, outage.other,
          outage.refuses ? "refuses" : "drops", (double)(outage.until - simulation->now) / SECOND);
    outage.from = simulation->now;
    simulation->outages[simulation->outage_count++] = outage;
    for (struct mdx_socket *at = simulation->sockets; at; at = at->older)
        if (!at->closed && at->idle_s && at->probing_s < END_OF_TIME_MS / 1000)
            probe(at);
}

/* As a firewall that forgets connections does. */
void reset_connections(struct simulation *simulation, int host)
{
    trace(simulation, "the connections of n%d are reset", host);
    for (struct mdx_socket *at = simulation->sockets; at; at = at->older)
        if (at->host->number == host && !at->closed && at->other && !one_in(simulation, 4)) {
            reset_other_end(at);
            reset_other_end(at->other);
        }
}

void free_sockets(struct simulation *simulation)
{
    for (struct mdx_socket *at = simulation->sockets, *older; at; at = older) {
        older = at->older;
        free(at);
    }
}
