#include "overlay/link.h"

#include "base/clock.h"
#include "base/limits.h"

enum {
    STRANGERS_MAX = 64,   /* connections that have shown nothing; the oldest makes room */
    HANDSHAKES_MAX = 512, /* more wait in the kernel's queue */
    ACK_FROM = 32 * 1024, /* fewer bytes wait for a record to ride on */
    SEAL_AHEAD = 4 * MDX_RECORD_MAX,
    DAMAGE_MAX = 8,
    KEEPALIVE_IDLE_S = 2,
    KEEPALIVE_PROBES = 5, /* a second apart */
    /* Often enough for a firewall to remember it, and for as long as Linux allows. */
    LIFELINE_IDLE_S = 60,
    LIFELINE_PROBES = 127,
};

static void read_clock(struct mdx_links *links)
{
    links->now = links->network.now(links->network.context);
}

static void wake_at(const struct mdx_links *links, int64_t time)
{
    links->network.wake(links->network.context, time);
}

bool mdx_links_is_due(struct mdx_links *links, int64_t time)
{
    if (time > links->now && time < links->next_due)
        links->next_due = time;
    return time <= links->now;
}

static void fail(struct mdx_link *link, modex_status_t status)
{
    if (link->stage == MDX_LINK_OPEN)
        link->links->owner.fail(link->links->owner.context, link, status);
}

/* ---- Making and closing. Memory is freed in the next turn, so no event pulls it away. ---- */

struct mdx_conn *mdx_conn_new(struct mdx_links *links)
{
    struct mdx_conn *conn = calloc(1, sizeof *conn);
    if (conn) {
        conn->links = links;
        conn->since = links->now;
        TAILQ_INSERT_TAIL(&links->conns, conn, next);
    }
    return conn;
}

void mdx_conn_close(struct mdx_conn *conn, bool reset)
{
    if (!conn || !conn->socket)
        return;
    conn->links->network.close(conn->socket, reset);
    conn->socket = NULL;
    if (conn->link && conn->link->conn == conn)
        conn->link->conn = NULL;
    if (conn->link && conn->link->lifeline == conn)
        conn->link->lifeline = NULL;
    wake_at(conn->links, conn->links->now);
}

struct mdx_link *mdx_link_new(struct mdx_links *links, uint64_t id)
{
    struct mdx_link *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    read_clock(links);
    *link = (struct mdx_link){.links = links, .id = id, .silent_since = links->now};
    if (!id)
        randombytes_buf(&link->id, sizeof link->id);
    STAILQ_INIT(&link->outbox.queue);
    TAILQ_INSERT_TAIL(&links->links, link, next);
    wake_at(links, links->now);
    return link;
}

/* A FIN would be taken for our death, unless a goodbye is sure to come before it. */
void mdx_link_close(struct mdx_link *link)
{
    if (!link || link->stage == MDX_LINK_CLOSED)
        return;
    struct mdx_links *links = link->links;
    link->stage = MDX_LINK_CLOSED;
    if (link->lifeline && link->lifeline->out.size == 0)
        mdx_conn_close(link->lifeline,
                       links->network.send(link->lifeline->socket, mdx_text("\n")) == 0);
    struct mdx_conn *conn;
    TAILQ_FOREACH (conn, &links->conns, next)
        if (conn->link == link)
            mdx_conn_close(conn, !conn->said_goodbye || conn->out.size > 0);
    wake_at(links, links->now);
}

static void lose(struct mdx_link *link, enum mdx_link_state fate)
{
    if (link->stage == MDX_LINK_OPEN)
        link->links->owner.lose(link->links->owner.context, link, fate);
    mdx_link_close(link);
}

/* ---- Sending ---- */

static bool has_news(const struct mdx_conn *conn)
{
    const struct mdx_link *link = conn->link;
    return link && link->conn == conn &&
           (link->outbox.unsent || link->owes_ack || link->wants_ack ||
            (link->stage == MDX_LINK_FINISHING && !conn->said_goodbye));
}

/* Only as the socket takes them, so that a bundle for 32 children is in memory once. */
static void seal_record(struct mdx_conn *conn)
{
    struct mdx_link *link = conn->link;
    uint8_t bytes[MDX_RECORD_MAX];
    struct mdx_record_head head = {link->outbox.sent, link->received, .flags = 0};
    head.size = (uint32_t)mdx_outbox_take(&link->outbox, bytes, sizeof bytes);
    if (link->wants_ack || (link->silent_since && head.size > 0))
        head.flags |= MDX_WANTS_ACK;
    conn->said_goodbye = link->stage == MDX_LINK_FINISHING && !link->outbox.unsent;
    if (conn->said_goodbye)
        head.flags =
            link->is_patient && mdx_link_owes(link) ? MDX_GOODBYE | MDX_WANTS_ACK : MDX_GOODBYE;
    link->reported = link->received;
    link->owes_ack = link->wants_ack = false;
    link->ack_at = 0;
    mdx_cipher_seal(&conn->cipher, head, bytes, &conn->out);
}

void mdx_conn_send(struct mdx_conn *conn)
{
    struct mdx_links *links = conn->links;
    while (conn->socket) {
        while (conn->out.size < SEAL_AHEAD && !conn->out.failed && has_news(conn))
            seal_record(conn);
        if (conn->out.failed) {
            mdx_conn_end(conn, ENOMEM);
            return;
        }
        if (conn->out.size == 0)
            return;
        if (!conn->watch_at && conn->link && conn->link->conn == conn) {
            read_clock(links);
            conn->watch_at = links->now + MDX_LINK_WATCH_MS;
            wake_at(links, conn->watch_at);
        }
        mdx_buffer_consume(&conn->out,
                           links->network.send(conn->socket, mdx_buffer_span(&conn->out)));
        if (conn->out.size > 0)
            return;
    }
}

void mdx_link_send_parts(struct mdx_link *link, struct mdx_message message,
                         const struct mdx_slice *parts, size_t count)
{
    if (!link || link->stage != MDX_LINK_OPEN)
        return;
    if (!mdx_outbox_add(&link->outbox, message, parts, count))
        fail(link, MODEX_NO_MEMORY);
    else if (link->conn && link->conn->out.size == 0)
        mdx_conn_send(link->conn);
}

void mdx_link_send(struct mdx_link *link, struct mdx_message message, struct mdx_blob *blob)
{
    mdx_link_send_parts(link, message, &(struct mdx_slice){blob, message.body}, 1);
}

bool mdx_link_owes(const struct mdx_link *link)
{
    return link && link->outbox.acknowledged < link->outbox.needed;
}

void mdx_link_finish(struct mdx_link *link, bool is_patient)
{
    if (!link || link->stage != MDX_LINK_OPEN)
        return;
    read_clock(link->links);
    link->stage = MDX_LINK_FINISHING;
    link->finish_at = link->links->now;
    link->is_patient = is_patient;
    wake_at(link->links, link->links->now);
    if (link->conn)
        mdx_conn_send(link->conn);
}

/* ---- Receiving ---- */

uint64_t mdx_link_delivered(const struct mdx_link *link)
{
    return link->received - (link->in ? link->in->bytes.size : 0);
}

/* An owner that has kept part of the input keeps all of it, and we go on in a new blob. */
static bool keep_only(struct mdx_link *link, struct mdx_span rest)
{
    struct mdx_blob *old = link->in;
    if (old->owners == 1) {
        mdx_buffer_consume(&old->bytes, old->bytes.size - rest.size);
        return true;
    }
    link->in = mdx_blob_new();
    if (link->in)
        mdx_write(&link->in->bytes, rest);
    mdx_blob_drop(old);
    return link->in && !link->in->bytes.failed;
}

static modex_status_t deliver(struct mdx_link *link, struct mdx_span bytes)
{
    const struct mdx_link_owner *owner = &link->links->owner;
    if (!link->in && !(link->in = mdx_blob_new()))
        return MODEX_NO_MEMORY;
    mdx_write(&link->in->bytes, bytes);
    if (link->in->bytes.failed)
        return MODEX_NO_MEMORY;
    link->received += bytes.size;
    struct mdx_span rest = mdx_buffer_span(&link->in->bytes);
    struct mdx_message message;
    enum mdx_step step;
    while ((step = mdx_message_step(&rest, &message)) == MDX_MESSAGE) {
        link->needed_at = mdx_message_is_needed(&message) ? link->links->now : link->needed_at;
        if (link->stage == MDX_LINK_OPEN)
            owner->receive(owner->context, link, &message, link->in);
    }
    /* Only whole messages are freed at the other end. */
    bool has_whole = rest.size < link->in->bytes.size;
    link->owes_ack |= has_whole && link->received - link->reported >= ACK_FROM;
    if (has_whole && !link->ack_at && link->reported < link->received) {
        link->ack_at = link->links->now + MDX_ACK_DELAY_MS;
        wake_at(link->links, link->ack_at);
    }
    return step != MDX_NEED_MORE   ? MODEX_CORRUPT
           : keep_only(link, rest) ? MODEX_OK
                                   : MODEX_NO_MEMORY;
}

static void take_acknowledgement(struct mdx_link *link, uint64_t acknowledged)
{
    struct mdx_outbox *outbox = &link->outbox;
    bool heard = acknowledged > outbox->acknowledged || acknowledged == outbox->end;
    if (heard && (link->silent_since || link->stage == MDX_LINK_FINISHING))
        wake_at(link->links, link->links->now);
    link->silent_since = heard ? 0 : link->silent_since;
    mdx_outbox_acknowledge(outbox, acknowledged);
}

static void take_record(struct mdx_link *link, struct mdx_record_head head, const uint8_t *plain)
{
    struct mdx_span bytes = mdx_span(plain, head.size);
    modex_status_t status = MODEX_CORRUPT;
    /* The hub has outlived its lifeline, which a proxy has closed. */
    if (link->fate_at && link->links->now - link->fate_at > MDX_REDIAL_MS) {
        link->fate = MDX_LINK_UP;
        link->fate_at = 0;
        wake_at(link->links, link->links->now);
    }
    if (head.acknowledged <= link->outbox.end && head.offset <= link->received) {
        take_acknowledgement(link, head.acknowledged);
        link->owes_ack |= (head.flags & MDX_WANTS_ACK) != 0;
        mdx_advance(&bytes, (size_t)(link->received - head.offset)); /* sent before, too */
        link->damage = bytes.size > 0 ? 0 : link->damage;
        if (head.flags == MDX_GOODBYE) /* the other end reads no more; our FIN is the answer */
            mdx_conn_close(link->conn, false);
        status = bytes.size > 0 ? deliver(link, bytes) : MODEX_OK;
    }
    if (status != MODEX_OK)
        fail(link, status);
    if (status == MODEX_OK && link->dial && head.flags == (MDX_GOODBYE | MDX_WANTS_ACK)) {
        if (link->stage == MDX_LINK_OPEN)
            link->links->owner.lose(link->links->owner.context, link, MDX_LINK_LEFT);
        mdx_link_finish(link, true);
    } else if (status != MODEX_OK || head.flags & MDX_GOODBYE) {
        if (status == MODEX_OK && link->conn)
            link->conn->said_goodbye = true; /* our FIN is the answer */
        lose(link, MDX_LINK_LEFT);
    }
}

static struct mdx_link *find(const struct mdx_links *links, uint64_t id)
{
    struct mdx_link *link;
    TAILQ_FOREACH (link, &links->links, next)
        if (link->id == id && !link->dial && link->stage != MDX_LINK_CLOSED)
            break;
    return link;
}

static int keepalive_probes(const struct mdx_links *links)
{
    size_t seconds = mdx_max(links->timeout_ms / 1000, 1);
    return links->timeout_ms ? (int)mdx_min(seconds, KEEPALIVE_PROBES) : KEEPALIVE_PROBES;
}

/* The other end has proved itself, so this is the link's connection from now on. */
static bool attach(struct mdx_conn *conn)
{
    struct mdx_links *links = conn->links;
    struct mdx_link *link = conn->link ? conn->link : find(links, conn->hello.link);
    if (!link && conn->cipher.head.offset == 0 && conn->cipher.head.acknowledged == 0)
        link = mdx_link_new(links, conn->hello.link);
    if (!link || (!link->dial && conn->hello.attempt <= link->newest_conn))
        return false;
    struct mdx_conn *other;
    TAILQ_FOREACH (other, &links->conns, next)
        if (other->link == link && other != conn && other != link->lifeline)
            mdx_conn_close(other, true);
    conn->link = link;
    link->conn = conn;
    link->newest_conn = conn->hello.attempt;
    link->silent_since = link->was_up ? link->silent_since : 0;
    link->was_up = true;
    link->owes_ack = link->dial; /* which is our proof */
    mdx_outbox_rewind(&link->outbox);
    links->network.keep_alive(conn->socket, KEEPALIVE_IDLE_S, 1, keepalive_probes(links));
    wake_at(links, links->now);
    return true;
}

void mdx_conn_watch_lifeline(struct mdx_conn *conn)
{
    mdx_conn_close(conn->link->lifeline, true);
    conn->link->lifeline = conn;
    conn->links->network.keep_alive(conn->socket, LIFELINE_IDLE_S, LIFELINE_IDLE_S,
                                    LIFELINE_PROBES);
}

/* A hello that is replayed holds one place at most. */
static bool is_replay(const struct mdx_conn *conn)
{
    const struct mdx_conn *other;
    TAILQ_FOREACH (other, &conn->links->conns, next)
        if (other != conn && other->socket && other->hello.link == conn->hello.link &&
            other->hello.attempt == conn->hello.attempt)
            return true;
    return false;
}

/* Every host dials the root first, so it keeps nothing of those that it sends on. One that misses
 * this answer dials again. */
static bool redirect(struct mdx_conn *conn)
{
    const struct mdx_link_owner *owner = &conn->links->owner;
    struct mdx_buffer bytes = {0};
    struct mdx_message message;
    mdx_write_zeros(&bytes, MDX_MESSAGE_HEADER);
    bool redirects = owner->redirect(owner->context, &message, &bytes) && !bytes.failed;
    if (redirects) {
        struct mdx_record_head head = {.size = (uint32_t)bytes.size, .flags = MDX_GOODBYE};
        message.body.size = bytes.size - MDX_MESSAGE_HEADER;
        mdx_message_header(&message, bytes.data);
        mdx_cipher_seal(&conn->cipher, head, bytes.data, &conn->out);
        mdx_conn_send(conn);
        mdx_conn_close(conn, conn->out.size > 0);
    }
    mdx_buffer_free(&bytes);
    return redirects;
}

static void take_hello(struct mdx_conn *conn, struct mdx_span *in)
{
    struct mdx_links *links = conn->links;
    const struct mdx_hello *hello = &conn->hello;
    enum mdx_step step = mdx_cipher_read_hello(&conn->cipher, links->identity, in, &conn->hello);
    if (step == MDX_NEED_MORE)
        return;
    struct mdx_link *link = find(links, hello->link);
    bool is_ours = hello->hub == links->hub || (hello->hub == MDX_ROOT_HUB && links->is_root);
    if (step != MDX_MESSAGE || !is_ours || is_replay(conn) ||
        (hello->is_lifeline ? !link || hello->attempt <= link->newest_lifeline
                            : link && hello->attempt <= link->newest_conn)) {
        mdx_conn_close(conn, true);
    } else if (hello->is_lifeline) {
        conn->link = link;
        link->newest_lifeline = hello->attempt;
        mdx_conn_watch_lifeline(conn);
    } else {
        struct mdx_record_head head = {.acknowledged = link ? link->received : 0};
        mdx_cipher_answer(&conn->cipher, links->identity, &conn->out);
        if (link || hello->hub != MDX_ROOT_HUB || !redirect(conn))
            mdx_cipher_seal(&conn->cipher, head, NULL, &conn->out);
    }
}

/* Each hello counts once, so that nobody can do damage by replaying one. */
static void take_damage(struct mdx_conn *conn)
{
    struct mdx_link *link = conn->link ? conn->link : find(conn->links, conn->hello.link);
    mdx_conn_end(conn, EBADMSG);
    if (!link || !link->was_up)
        return;
    link->newest_conn = (uint32_t)mdx_max(link->newest_conn, conn->hello.attempt);
    if (++link->damage == DAMAGE_MAX)
        fail(link, MODEX_CORRUPT);
}

static void take_bytes(struct mdx_conn *conn, struct mdx_span *in)
{
    uint8_t plain[MDX_RECORD_MAX];
    if (conn->cipher.stage == MDX_BEFORE_HELLO && !conn->link)
        take_hello(conn, in);
    if (conn->link && conn->link->lifeline == conn && in->size > 0) {
        conn->link->fate = MDX_LINK_LEFT; /* the one byte that it ever carries */
        in->size = 0;
    }
    while (conn->socket && conn->cipher.stage != MDX_BEFORE_HELLO && in->size > 0) {
        enum mdx_step step =
            mdx_cipher_open(&conn->cipher, conn->links->identity, in, plain, &conn->out);
        if (step == MDX_NEED_MORE)
            return;
        if (step != MDX_MESSAGE)
            take_damage(conn);
        else if ((conn->link && conn->link->conn == conn) || attach(conn))
            take_record(conn->link, conn->cipher.head, plain);
        else
            mdx_conn_close(conn, true);
    }
}

void mdx_conn_receive(struct mdx_conn *conn, struct mdx_span bytes)
{
    const struct mdx_link_owner *owner = &conn->links->owner;
    struct mdx_link *dialled = conn->link && !conn->link->was_up ? conn->link : NULL;
    bool has_rest = conn->in.size > 0;
    read_clock(conn->links);
    if (has_rest) {
        mdx_write(&conn->in, bytes);
        bytes = mdx_buffer_span(&conn->in);
    }
    take_bytes(conn, &bytes);
    if (has_rest)
        mdx_buffer_consume(&conn->in, conn->in.size - bytes.size);
    else
        mdx_write(&conn->in, bytes);
    if (conn->in.failed && conn->socket)
        mdx_conn_end(conn, ENOMEM);
    if (dialled && dialled->was_up && dialled->stage == MDX_LINK_OPEN)
        owner->connected(owner->context, dialled);
    mdx_conn_send(conn);
}

/* ---- Connections that end ---- */

void mdx_conn_end(struct mdx_conn *conn, int error)
{
    struct mdx_links *links = conn->links;
    struct mdx_link *link = conn->link;
    bool was_lifeline = link && link->lifeline == conn;
    bool was_conn = link && link->conn == conn;
    read_clock(links);
    mdx_conn_close(conn, true);
    if (was_lifeline && error == 0) {
        link->fate = link->fate ? link->fate : MDX_LINK_DEAD;
        link->fate_at = links->now;
    } else if (was_conn && error == 0) {
        lose(link, link->fate ? link->fate : MDX_LINK_DEAD);
    } else if (was_conn) {
        int64_t probed = error == ETIMEDOUT ? 1000 * keepalive_probes(links) : 0;
        int64_t since = conn->stuck_since ? conn->stuck_since : links->now - probed;
        link->silent_since = link->silent_since ? link->silent_since : since > 0 ? since : 1;
        if (link->dial)
            link->dial->next_at = links->now + randombytes_uniform(MDX_LINK_WATCH_MS);
    } else if (link && !was_lifeline) {
        mdx_dial_record(conn, error);
    }
    if (link && error == ENOMEM)
        fail(link, MODEX_NO_MEMORY);
}

bool mdx_links_have_room(struct mdx_links *links)
{
    struct mdx_conn *oldest = NULL;
    struct mdx_conn *conn;
    int strangers = 0;
    int handshakes = 0;
    TAILQ_FOREACH (conn, &links->conns, next) {
        handshakes += conn->socket && (!conn->link || !conn->link->peer);
        if (conn->socket && conn->cipher.stage == MDX_BEFORE_HELLO && !conn->link &&
            strangers++ == 0)
            oldest = conn;
    }
    if (strangers >= STRANGERS_MAX)
        mdx_conn_close(oldest, true);
    return handshakes < HANDSHAKES_MAX;
}

struct mdx_conn *mdx_links_accept(struct mdx_links *links, struct mdx_socket *socket)
{
    read_clock(links);
    struct mdx_conn *conn = mdx_conn_new(links);
    if (conn)
        conn->socket = socket;
    else
        links->network.close(socket, true);
    wake_at(links, links->now + MDX_FALLBACK_MS);
    return conn;
}

/* ---- Time ---- */

static void watch_sending(struct mdx_conn *conn)
{
    struct mdx_links *links = conn->links;
    struct mdx_link *link = conn->link;
    if (!conn->watch_at || !mdx_links_is_due(links, conn->watch_at))
        return;
    enum mdx_socket_state state = links->network.examine(conn->socket);
    conn->examined_at = links->now;
    if (state != MDX_SOCKET_STUCK && conn->stuck_since && link->silent_since == conn->stuck_since)
        link->silent_since = 0;
    /* A stopped hub acknowledges nothing, but its host is not silent. */
    if (state == MDX_SOCKET_IDLE)
        link->silent_since = 0;
    conn->stuck_since = state != MDX_SOCKET_STUCK ? 0
                        : conn->stuck_since       ? conn->stuck_since
                                                  : links->now;
    if (!link->silent_since)
        link->silent_since = conn->stuck_since;
    conn->watch_at = state == MDX_SOCKET_IDLE ? 0 : links->now + MDX_LINK_WATCH_MS;
    if (conn->stuck_since && links->now - conn->stuck_since >= MDX_REDIAL_MS)
        mdx_conn_end(conn, ECONNABORTED);
    else if (conn->watch_at)
        mdx_links_is_due(links, conn->watch_at);
}

/* The listener stays until it knows that we have what a round needed. It cannot find out that we
 * have gone, so we stay until it has: it then closes the connection, and at last its port. */
static bool is_awaited(struct mdx_link *link)
{
    int64_t since = link->silent_since ? link->silent_since : link->finish_at;
    if (!link->dial || !link->is_patient || !link->needed_at ||
        since - link->needed_at > MDX_FALLBACK_MS ||
        (!link->conn && mdx_dial_is_refused(link->dial)))
        return false;
    return link->silent_since ? !mdx_links_is_due(link->links, since + MDX_FALLBACK_MS)
                              : link->conn && (link->conn->watch_at || link->conn->out.size > 0);
}

/* What the other host's kernel has acknowledged, and no reset has followed, even a stopped hub will
 * read one day. */
static bool has_finished(struct mdx_link *link)
{
    struct mdx_links *links = link->links;
    const struct mdx_conn *conn = link->conn;
    bool is_out = conn && conn->said_goodbye && conn->out.size == 0;
    if (is_awaited(link))
        return false;
    if (is_out && link->outbox.acknowledged == link->outbox.end)
        return true;
    if (!link->is_patient || !mdx_link_owes(link))
        return (!conn && (!link->was_up || !link->peer)) ||
               mdx_links_is_due(links, (link->silent_since ? link->silent_since : link->finish_at) +
                                           MDX_LINGER_MS);
    if (is_out && !conn->watch_at && !link->silent_since)
        return mdx_links_is_due(links, conn->examined_at + MDX_SILENCE_NOTICE_MS);
    int64_t since = link->silent_since > link->finish_at ? link->silent_since : link->finish_at;
    return link->silent_since && links->timeout_ms &&
           mdx_links_is_due(links, since + links->timeout_ms);
}

static void advance(struct mdx_link *link)
{
    struct mdx_links *links = link->links;
    if (link->conn && link->ack_at && mdx_links_is_due(links, link->ack_at)) {
        link->owes_ack = true;
        mdx_conn_send(link->conn);
    }
    if (link->conn)
        watch_sending(link->conn);
    if (link->fate_at && !link->conn)
        lose(link, link->fate);
    else if (link->stage == MDX_LINK_FINISHING && has_finished(link))
        mdx_link_close(link);
    else if (link->dial)
        mdx_dial_progress(link);
}

static void free_closed(struct mdx_links *links)
{
    for (struct mdx_conn *at = TAILQ_FIRST(&links->conns), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        if (at->socket)
            continue;
        TAILQ_REMOVE(&links->conns, at, next);
        mdx_buffer_free(&at->in);
        mdx_buffer_free(&at->out);
        free(at);
    }
    for (struct mdx_link *at = TAILQ_FIRST(&links->links), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        if (at->stage != MDX_LINK_CLOSED)
            continue;
        TAILQ_REMOVE(&links->links, at, next);
        mdx_outbox_acknowledge(&at->outbox, at->outbox.end);
        mdx_blob_drop(at->in);
        free(at->dial);
        free(at);
    }
}

void mdx_links_progress(struct mdx_links *links)
{
    read_clock(links);
    links->next_due = MDX_NEVER;
    struct mdx_link *link;
    TAILQ_FOREACH (link, &links->links, next)
        if (link->stage != MDX_LINK_CLOSED)
            advance(link);
    /* A hub whose handshake is cut short only dials again. */
    struct mdx_conn *conn;
    TAILQ_FOREACH (conn, &links->conns, next)
        if (conn->socket && !conn->link && mdx_links_is_due(links, conn->since + MDX_FALLBACK_MS))
            mdx_conn_close(conn, true);
    free_closed(links);
}

void mdx_links_init(struct mdx_links *links)
{
    TAILQ_INIT(&links->links);
    TAILQ_INIT(&links->conns);
}

void mdx_links_clear(struct mdx_links *links)
{
    struct mdx_link *link;
    TAILQ_FOREACH (link, &links->links, next)
        mdx_link_close(link);
    struct mdx_conn *conn;
    TAILQ_FOREACH (conn, &links->conns, next)
        mdx_conn_close(conn, true);
    free_closed(links);
}
