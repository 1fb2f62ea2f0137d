#include "overlay/sockets.h"

#include "base/descriptor.h"
#include "base/identity.h"
#include "base/limits.h"
#include "base/notice.h"
#include "base/socket.h"
#include "overlay/link.h"
#include "overlay/tcp.h"

#include <event2/event.h>
#include <linux/sockios.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { READ_MOST = 128 * 1024 };

struct mdx_socket {
    TAILQ_ENTRY(mdx_socket) next;
    struct mdx_sockets *sockets;
    struct mdx_conn *conn; /* NULL for a listener */
    int fd;
    int error; /* that a send has taken from the kernel, and a read is to report */
    struct event *readable, *writable;
};

struct mdx_sockets {
    struct event_base *loop;
    const struct mdx_settings *settings;
    struct mdx_overlay *overlay;
    TAILQ_HEAD(, mdx_socket) all;
    uint64_t closings;
    bool is_full;  /* so the listeners rest */
    bool is_short; /* of descriptors, and has said so */
    struct event *turn, *ping;
    struct mdx_clock clock;
    int64_t due; /* of the next turn */
    uint8_t *room;
};

/* The clock leaves out a stop only if it is read as often as it expects. */
static int64_t read_clock(void *context)
{
    struct mdx_sockets *sockets = context;
    int64_t now = mdx_clock_read(&sockets->clock);
    mdx_clock_rest(&sockets->clock, MDX_WATCH_MS);
    return now;
}

static int rest_ms(struct mdx_sockets *sockets)
{
    int64_t left = sockets->due - read_clock(sockets);
    return left <= 0 ? 0 : left < MDX_WATCH_MS ? (int)left : MDX_WATCH_MS;
}

static void wake(void *context, int64_t time)
{
    struct mdx_sockets *sockets = context;
    if (time >= sockets->due)
        return;
    sockets->due = time;
    int ms = rest_ms(sockets);
    if (ms == 0 || evtimer_add(sockets->turn, &(struct timeval){.tv_usec = ms * 1000L}) != 0)
        event_active(sockets->turn, EV_TIMEOUT, 0);
}

static void set_full(struct mdx_sockets *sockets, bool is_full)
{
    struct mdx_socket *socket;
    if (sockets->is_full != is_full)
        TAILQ_FOREACH (socket, &sockets->all, next)
            if (!socket->conn)
                is_full ? event_del(socket->readable) : event_add(socket->readable, NULL);
    sockets->is_full = is_full;
}

static void take_turn(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_sockets *sockets = context;
    read_clock(sockets);
    sockets->due = MDX_NEVER;
    set_full(sockets, false);
    wake(sockets, mdx_overlay_progress(sockets->overlay));
    if (sockets->due == MDX_NEVER)
        mdx_clock_rest(&sockets->clock, MDX_NEVER);
}

static void ping(int fd, short events, void *sockets)
{
    (void)fd, (void)events;
    mdx_dial_ping(mdx_overlay_links(((struct mdx_sockets *)sockets)->overlay));
}

static void close_socket(struct mdx_socket *socket, bool reset)
{
    if (reset)
        setsockopt(socket->fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0},
                   sizeof(struct linger));
    if (socket->readable)
        event_free(socket->readable);
    if (socket->writable)
        event_free(socket->writable);
    mdx_close(&socket->fd);
    TAILQ_REMOVE(&socket->sockets->all, socket, next);
    socket->sockets->closings++;
    free(socket);
}

/* EPIPE is a reset that has followed a FIN. */
static void read_socket(int fd, short events, void *context)
{
    (void)events;
    const struct mdx_socket *socket = context;
    ssize_t got = recv(fd, socket->sockets->room, READ_MOST, MSG_DONTWAIT);
    int error = got < 0 ? errno : socket->error;
    if (got > 0)
        mdx_conn_receive(socket->conn, mdx_span(socket->sockets->room, (size_t)got));
    else if (error != EAGAIN && error != EINTR)
        mdx_conn_end(socket->conn, error == EPIPE ? 0 : error);
}

static void write_socket(int fd, short events, void *socket)
{
    (void)fd, (void)events;
    mdx_conn_send(((const struct mdx_socket *)socket)->conn);
}

/* Takes `fd`. NULL without memory. */
static struct mdx_socket *add_socket(struct mdx_sockets *sockets, int fd, event_callback_fn on_read)
{
    struct mdx_socket *socket = malloc(sizeof *socket);
    if (!socket) {
        setsockopt(fd, SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
        mdx_close(&fd);
        return NULL;
    }
    mdx_keep_room_beside(fd);
    *socket = (struct mdx_socket){.sockets = sockets, .fd = fd};
    TAILQ_INSERT_TAIL(&sockets->all, socket, next);
    socket->readable = event_new(sockets->loop, fd, EV_READ | EV_PERSIST, on_read, socket);
    socket->writable = event_new(sockets->loop, fd, EV_WRITE, write_socket, socket);
    if (!sockets->room)
        sockets->room = malloc(READ_MOST);
    if (sockets->room && socket->readable && socket->writable &&
        event_add(socket->readable, NULL) == 0)
        return socket;
    close_socket(socket, true);
    return NULL;
}

static void make_room(struct mdx_sockets *sockets)
{
    if (mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS) != MODEX_OK && !sockets->is_short) {
        sockets->is_short = true;
        mdx_error_prepend("%s can take no more links for now: ", mdx_this_host().text);
        mdx_notice(mdx_error());
    }
}

static void accept_hub(int listener, short events, void *context)
{
    (void)events;
    struct mdx_sockets *sockets = ((const struct mdx_socket *)context)->sockets;
    struct mdx_links *links = mdx_overlay_links(sockets->overlay);
    bool has_room = mdx_links_have_room(links);
    int fd = has_room ? accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
    if (fd < 0 && has_room && errno == EMFILE)
        make_room(sockets);
    if (fd < 0 && (!has_room || errno == EMFILE || errno == ENFILE)) {
        set_full(sockets, true);
        wake(sockets, read_clock(sockets) + MDX_LINK_WATCH_MS);
    }
    struct mdx_socket *socket =
        fd < 0 ? NULL : add_socket(sockets, mdx_mark_private(fd), read_socket);
    struct mdx_conn *conn = socket ? mdx_links_accept(links, socket) : NULL;
    if (conn) {
        socket->conn = conn;
        read_socket(fd, 0, socket);
    }
}

static modex_status_t list_addresses(void *sockets, struct mdx_endpoints *own)
{
    return mdx_tcp_addresses(((const struct mdx_sockets *)sockets)->settings, own);
}

/* An address may be unusable, such as an IPv6 one that is not yet confirmed. */
static modex_status_t start_listening(void *context, struct mdx_endpoints *endpoints)
{
    struct mdx_sockets *sockets = context;
    struct mdx_endpoints wanted = *endpoints;
    modex_status_t status = mdx_fail(MODEX_NOT_FOUND, "no network interface has an address");
    endpoints->count = endpoints->slower = 0;
    for (size_t i = 0; i < wanted.count; i++) {
        int fd;
        status = mdx_tcp_listen(sockets->settings, &wanted.list[i], &fd);
        if (status == MODEX_OK && !add_socket(sockets, fd, accept_hub))
            status = mdx_no_memory();
        if (status != MODEX_OK)
            continue;
        endpoints->slower += endpoints->count > 0 && i + wanted.slower >= wanted.count;
        endpoints->list[endpoints->count++] = wanted.list[i];
    }
    return endpoints->count > 0 ? MODEX_OK : status;
}

static void stop_listening(void *context)
{
    struct mdx_sockets *sockets = context;
    for (struct mdx_socket *at = TAILQ_FIRST(&sockets->all), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        if (!at->conn)
            close_socket(at, false);
    }
}

static struct mdx_socket *connect_to(void *sockets, const struct mdx_endpoint *endpoint,
                                     bool small_segments, struct mdx_conn *conn)
{
    int fd = mdx_tcp_connect(endpoint, small_segments);
    struct mdx_socket *socket = fd < 0 ? NULL : add_socket(sockets, fd, read_socket);
    if (socket)
        socket->conn = conn;
    else if (fd >= 0)
        errno = ENOMEM;
    return socket;
}

/* After an error, what the other end sent before it is still to be read. */
static size_t send_bytes(struct mdx_socket *socket, struct mdx_span bytes)
{
    ssize_t sent = socket->error ? 0 : mdx_try_send(socket->fd, &bytes, 1, -1);
    if (sent < 0 && errno != EAGAIN && errno != ENOBUFS && errno != ENOMEM)
        socket->error = errno;
    if (!socket->error && sent < (ssize_t)bytes.size)
        event_add(socket->writable, NULL);
    return sent < 0 ? 0 : (size_t)sent;
}

/* A stopped hub does not read, and then the probes of its full window are answered. */
static enum mdx_socket_state examine(struct mdx_socket *socket)
{
    struct tcp_info info = {0};
    int unsent = 0;
    getsockopt(socket->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    ioctl(socket->fd, SIOCOUTQ, &unsent);
    return info.tcpi_state == TCP_SYN_SENT                     ? MDX_SOCKET_CONNECTING
           : info.tcpi_retransmits > 0 || info.tcpi_probes > 1 ? MDX_SOCKET_STUCK
           : unsent > 0                                        ? MDX_SOCKET_SENDING
                                                               : MDX_SOCKET_IDLE;
}

static void keep_alive(struct mdx_socket *socket, int idle_s, int interval_s, int probes)
{
    setsockopt(socket->fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle_s, sizeof idle_s);
    setsockopt(socket->fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval_s, sizeof interval_s);
    setsockopt(socket->fd, IPPROTO_TCP, TCP_KEEPCNT, &probes, sizeof probes);
    setsockopt(socket->fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
}

static void release(struct mdx_sockets *sockets)
{
    mdx_overlay_free(sockets->overlay);
    stop_listening(sockets);
    if (sockets->turn)
        event_free(sockets->turn);
    if (sockets->ping)
        event_free(sockets->ping);
    free(sockets->room);
    free(sockets);
}

modex_status_t mdx_sockets_open(struct event_base *loop, struct mdx_overlay_config config,
                                struct mdx_sockets **sockets, struct mdx_overlay **overlay)
{
    struct mdx_sockets *made = malloc(sizeof *made);
    if (!made)
        return mdx_no_memory();
    *made = (struct mdx_sockets){loop, config.settings, .due = MDX_NEVER};
    TAILQ_INIT(&made->all);
    config.network = (struct mdx_network){
        made,       read_clock, wake,    list_addresses, start_listening, stop_listening,
        connect_to, send_bytes, examine, keep_alive,     close_socket};
    made->turn = evtimer_new(loop, take_turn, made);
    made->ping = event_new(loop, -1, EV_PERSIST, ping, made);
    bool has_timers = made->turn && made->ping &&
                      event_add(made->ping, &(struct timeval){.tv_sec = MDX_PING_MS / 1000}) == 0;
    modex_status_t status =
        has_timers ? mdx_overlay_create(&config, &made->overlay) : mdx_no_memory();
    if (status != MODEX_OK) {
        release(made);
        return status;
    }
    *sockets = made;
    *overlay = made->overlay;
    return MODEX_OK;
}

/* Serves the sockets that are ready, until one is closed. False if they cannot be polled. */
static bool poll_once(struct mdx_sockets *sockets)
{
    struct mdx_buffer list = {0};
    struct mdx_socket *socket;
    TAILQ_FOREACH (socket, &sockets->all, next) {
        bool reads = socket->conn || !sockets->is_full;
        bool writes = event_pending(socket->writable, EV_WRITE, NULL);
        struct pollfd watched = {socket->fd, (short)(reads * POLLIN | writes * POLLOUT), 0};
        mdx_write(&list, mdx_span(&watched, sizeof watched));
    }
    struct pollfd *polled = (void *)list.data;
    size_t count = list.size / sizeof *polled;
    bool works = !list.failed && (poll(polled, count, rest_ms(sockets)) >= 0 || errno == EINTR);
    uint64_t closings = sockets->closings;
    socket = TAILQ_FIRST(&sockets->all);
    for (size_t i = 0; works && i < count; i++, socket = TAILQ_NEXT(socket, next)) {
        if (polled[i].revents & ~POLLOUT) {
            (socket->conn ? read_socket : accept_hub)(socket->fd, 0, socket);
        } else if (polled[i].revents) {
            event_del(socket->writable);
            mdx_conn_send(socket->conn);
        }
        if (closings != sockets->closings)
            break;
    }
    mdx_buffer_free(&list);
    return works;
}

void mdx_sockets_close(struct mdx_sockets *sockets, bool has_failed)
{
    if (!sockets)
        return;
    mdx_overlay_finish(sockets->overlay, has_failed);
    do
        take_turn(-1, 0, sockets);
    while (!mdx_overlay_has_finished(sockets->overlay) && poll_once(sockets));
    release(sockets);
}
