/* The end of a link that dials: at first, and whenever the link has no connection. */
#include "overlay/link.h"

#include "base/limits.h"
#include "overlay/tcp.h"

enum { ERRORS_SHOWN = 3, SHARED_ADDRESS = EADDRINUSE };

struct mdx_link *mdx_link_dial(struct mdx_links *links, uint64_t id,
                               const struct mdx_endpoints *endpoints, uint32_t hub)
{
    struct mdx_dial *dial = malloc(sizeof *dial);
    struct mdx_link *link = dial ? mdx_link_new(links, id) : NULL;
    if (!link) {
        free(dial);
        return NULL;
    }
    *dial = (struct mdx_dial){*endpoints, hub, .answered_at = links->now};
    link->dial = dial;
    return link;
}

/* firewalld refuses with "host unreachable". So does an ARP look-up that fails, but that takes
 * seconds, and so cannot end two attempts in a row at once. */
static void record(struct mdx_dial *dial, size_t endpoint, int error, bool at_once)
{
    bool is_rejected = error == EHOSTUNREACH && at_once;
    dial->refused[endpoint] = error == ECONNREFUSED || error == EACCES || error == EPERM ||
                              (is_rejected && dial->rejected[endpoint]);
    dial->rejected[endpoint] = is_rejected;
    dial->errors[endpoint] = error ? error : ECONNRESET;
}

void mdx_dial_record(const struct mdx_conn *attempt, int error)
{
    record(attempt->link->dial, attempt->endpoint, error,
           attempt->links->now - attempt->since < MDX_RETRY_MS / 2);
}

/* An interface that is down has no routes either, so having none is no refusal by itself. */
bool mdx_dial_is_refused(const struct mdx_dial *dial)
{
    size_t refused = 0;
    size_t shared = 0;
    size_t routeless = 0;
    for (size_t i = 0; i < dial->endpoints.count; i++) {
        int error = dial->errors[i];
        refused += dial->refused[i];
        shared += error == SHARED_ADDRESS;
        routeless += error == ENETUNREACH || error == EADDRNOTAVAIL || error == EAFNOSUPPORT;
    }
    return refused + shared + (refused ? routeless : 0) == dial->endpoints.count;
}

void mdx_dial_explain(const struct mdx_dial *dial, struct mdx_buffer *out)
{
    char text[128];
    for (size_t i = 0; i < mdx_min(dial->endpoints.count, ERRORS_SHOWN); i++) {
        int error = dial->errors[i];
        mdx_printf(out, "%s%s: %s", i ? ", " : "", mdx_endpoint_name(&dial->endpoints.list[i]).text,
                   !error                    ? "no answer"
                   : error == SHARED_ADDRESS ? "both hosts have this address"
                   : error == EBADMSG        ? "a damaged answer, or not this job's hub"
                                             : strerror_r(error, text, sizeof text));
    }
}

/* Hosts often share a useless address, such as docker0's. */
static bool is_ours_too(const struct mdx_links *links, const struct mdx_endpoint *endpoint)
{
    for (size_t i = 0; i < links->addresses.count; i++)
        if (memcmp(links->addresses.list[i].address, endpoint->address, sizeof endpoint->address) ==
            0)
            return true;
    return false;
}

/* A link may have broken because the path drops large packets, so it goes on with small ones. */
static void attempt(struct mdx_link *link, size_t endpoint, bool is_lifeline)
{
    struct mdx_links *links = link->links;
    struct mdx_dial *dial = link->dial;
    const struct mdx_endpoint *target = &dial->endpoints.list[endpoint];
    struct mdx_conn *conn = is_ours_too(links, target) ? NULL : mdx_conn_new(links);
    if (conn)
        conn->socket = links->network.connect(links->network.context, target, link->was_up, conn);
    if (!conn || !conn->socket) {
        record(dial, endpoint, is_ours_too(links, target) ? SHARED_ADDRESS : errno, true);
        return;
    }
    conn->link = link;
    conn->endpoint = endpoint;
    conn->hello = (struct mdx_hello){link->id, dial->hub, ++dial->attempts, is_lifeline};
    mdx_cipher_write_hello(&conn->cipher, links->identity, conn->hello, &conn->out);
    if (is_lifeline)
        mdx_conn_watch_lifeline(conn);
    mdx_conn_send(conn);
}

/* Ends the attempts that TCP would retry too rarely. Marks endpoints at which one is under way. */
static void review_attempts(struct mdx_link *link, bool under_way[MDX_ENDPOINTS_MAX])
{
    struct mdx_links *links = link->links;
    struct mdx_conn *conn;
    TAILQ_FOREACH (conn, &links->conns, next) {
        if (conn->link != link || !conn->socket || conn == link->lifeline)
            continue;
        enum mdx_socket_state state = links->network.examine(conn->socket);
        int64_t age = links->now - conn->since;
        if (state == MDX_SOCKET_IDLE)
            link->dial->answered_at = links->now;
        /* An answer that was lost with its connection would never come. */
        if (age >= (state == MDX_SOCKET_IDLE ? MDX_FALLBACK_MS : MDX_REDIAL_MS))
            mdx_conn_close(conn, true);
        else if (state == MDX_SOCKET_IDLE || state == MDX_SOCKET_SENDING)
            under_way[conn->endpoint] |= age < MDX_REDIAL_MS;
    }
}

/* The fastest networks get a head start. The pauses differ, so that hosts fall out of step. */
static void dial_round(struct mdx_link *link)
{
    struct mdx_links *links = link->links;
    struct mdx_dial *dial = link->dial;
    bool under_way[MDX_ENDPOINTS_MAX] = {false};
    size_t held_back = dial->rounds++ == 0 ? dial->endpoints.slower : 0;
    uint32_t pause =
        links->now - link->silent_since < MDX_SILENCE_NOTICE_MS ? MDX_RETRY_MS : 2 * MDX_RETRY_MS;
    dial->next_at =
        links->now + (held_back ? MDX_LINK_WATCH_MS : pause / 2 + randombytes_uniform(pause / 2));
    review_attempts(link, under_way);
    for (size_t i = 0; i + held_back < dial->endpoints.count; i++)
        if (!under_way[i])
            attempt(link, i, false);
}

void mdx_dial_ping(struct mdx_links *links)
{
    struct mdx_link *link;
    TAILQ_FOREACH (link, &links->links, next)
        if (link->conn && link->wants_lifeline && link->stage == MDX_LINK_OPEN) {
            link->wants_ack = true;
            mdx_conn_send(link->conn);
        }
}

void mdx_dial_progress(struct mdx_link *link)
{
    struct mdx_links *links = link->links;
    struct mdx_dial *dial = link->dial;
    if (!link->conn && mdx_links_is_due(links, dial->next_at)) {
        dial_round(link);
        mdx_links_is_due(links, dial->next_at);
    }
    if (link->conn)
        dial->rounds = 0;
    if (link->conn && link->wants_lifeline && !link->lifeline && !link->fate &&
        mdx_links_is_due(links, dial->lifeline_at)) {
        dial->lifeline_at = links->now + MDX_RETRY_MS;
        attempt(link, link->conn->endpoint, true);
    }
}
