#include "overlay/link.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/timer.h"
#include "base/wait.h"
#include "overlay/tcp.h"

#include <event2/event.h>
#include <stdio.h>
#include <sys/socket.h>

enum {
    STRANGERS_MAX = 64,  /* connections that have shown nothing; the oldest makes room */
    GREETING_MAX = 512,  /* those that are no peers yet; more wait in the kernel's queue */
    HANDSHAKE_MS = 5000, /* for the other side of an accepted connection */
    WATCHDOG_MS = 500,
    LINGER_MS = 1000,
    REASONS_SHOWN = 3,
};

struct mdx_dial {
    TAILQ_ENTRY(mdx_dial) next;
    struct mdx_network *network;
    int purpose, attempts_open, failures;
    struct mdx_timer timer;
    struct mdx_host_name host;
    struct mdx_buffer reasons;
};

static void arm_watchdog(struct mdx_network *network)
{
    if (!evtimer_pending(network->watchdog, NULL))
        evtimer_add(network->watchdog, &(struct timeval){.tv_usec = WATCHDOG_MS * 1000L});
}

void mdx_link_send(struct mdx_link *link, const struct mdx_slice *parts, size_t count)
{
    mdx_stream_send(&link->stream, parts, count, -1);
    arm_watchdog(link->network);
}

void mdx_link_send_frame(struct mdx_link *link, const struct mdx_frame *frame,
                         struct mdx_blob *blob)
{
    uint8_t header[MDX_FRAME_HEADER];
    mdx_frame_header(frame, header);
    mdx_link_send(link, (struct mdx_slice[]){{NULL, {header, sizeof header}}, {blob, frame->body}},
                  2);
}

void mdx_link_close(struct mdx_link *link)
{
    if (!link)
        return;
    link->closed = true;
    link->dial = NULL;
    mdx_stream_drop(&link->stream, 0);
}

static bool is_up(const struct mdx_link *link)
{
    return link->handshake.step == MDX_STEP_DONE;
}

static void free_dial(struct mdx_dial *dial)
{
    TAILQ_REMOVE(&dial->network->dials, dial, next);
    mdx_timer_close(&dial->timer);
    mdx_buffer_free(&dial->reasons);
    free(dial);
}

static void record_failure(struct mdx_dial *dial, const struct mdx_endpoint *endpoint,
                           const char *reason)
{
    if (dial->failures++ < REASONS_SHOWN)
        mdx_printf(&dial->reasons, "%s%s: %s", dial->reasons.size ? ", " : "",
                   mdx_endpoint_name(endpoint).text, reason);
}

static void record_error(struct mdx_dial *dial, const struct mdx_endpoint *endpoint, int error)
{
    char text[128];
    record_failure(dial, endpoint,
                   error && error != EPROTO ? strerror_r(error, text, sizeof text)
                                            : "not this job's hub");
}

static void end_dial(struct mdx_dial *dial, struct mdx_link *winner)
{
    struct mdx_network *network = dial->network;
    struct mdx_link *link;
    TAILQ_FOREACH (link, &network->links, next)
        if (link->dial == dial && link != winner) {
            record_failure(dial, &link->handshake.dialled, "no answer");
            mdx_link_close(link);
        }
    char why[MDX_ERROR_MAX];
    int purpose = dial->purpose;
    snprintf(why, sizeof why, "%s cannot reach %s (%.*s)", network->listening.host.text,
             mdx_escape(mdx_text(dial->host.text)).text,
             MDX_SPAN_ARGS(mdx_buffer_span(&dial->reasons)));
    if (winner)
        winner->dial = NULL;
    free_dial(dial);
    network->ops->dialled(network->owner, purpose, winner, why);
}

static void speak(struct mdx_link *link)
{
    uint8_t room[MDX_HANDSHAKE_MAX];
    mdx_link_send(link, &(struct mdx_slice){NULL, mdx_handshake_speak(&link->handshake, room)}, 1);
}

static bool shake_hands(struct mdx_link *link, struct mdx_span *in)
{
    enum mdx_step step = mdx_handshake_hear(&link->handshake, in);
    if (step == MDX_MALFORMED)
        mdx_stream_drop(&link->stream, EPROTO);
    if (step != MDX_MESSAGE)
        return false;
    if (!is_up(link))
        speak(link);
    if (is_up(link))
        mdx_tcp_keep_alive(link->stream.fd, link->network->settings->link_timeout_ms);
    if (link->dial)
        end_dial(link->dial, link);
    return true;
}

/* The sizes of a round are checked as its bundles are read; this only stops nonsense early. */
static bool step(void *context, struct mdx_span *in)
{
    struct mdx_link *link = context;
    struct mdx_network *network = link->network;
    struct mdx_frame frame;
    if (!is_up(link))
        return shake_hands(link, in);
    enum mdx_step result = mdx_frame_step(in, 2 * MDX_ROUND_CEILING, &frame, &link->stream.wanted);
    if (result == MDX_MESSAGE)
        network->ops->received(network->owner, link, &frame, link->stream.in);
    else if (result != MDX_NEED_MORE)
        mdx_stream_drop(&link->stream, EPROTO);
    return result == MDX_MESSAGE;
}

static void set_accepting(struct mdx_network *network, bool accepting)
{
    for (size_t i = 0; network->accepting != accepting && i < network->listening.count; i++)
        accepting ? event_add(network->acceptors[i], NULL) : event_del(network->acceptors[i]);
    network->accepting = accepting;
}

static void free_link(struct mdx_link *link)
{
    TAILQ_REMOVE(&link->network->links, link, next);
    mdx_stream_close(&link->stream);
    free(link);
}

static void ended(void *context, int error)
{
    struct mdx_link *link = context;
    struct mdx_network *network = link->network;
    struct mdx_dial *dial = link->dial;
    if (dial)
        record_error(dial, &link->handshake.dialled, error);
    else if (is_up(link) && !link->closed)
        network->ops->lost(network->owner, link, error);
    free_link(link);
    set_accepting(network, true);
    if (dial && --dial->attempts_open == 0)
        end_dial(dial, NULL);
}

/* Takes `fd`. NULL without memory. */
static struct mdx_link *add_link(struct mdx_network *network, int fd, struct mdx_endpoint dialled)
{
    static const struct mdx_stream_ops ops = {step, .ended = ended};
    struct mdx_link *link = malloc(sizeof *link);
    if (!link) {
        mdx_close(&fd);
        return NULL;
    }
    *link =
        (struct mdx_link){.network = network, .handshake = {network->identity, .dialled = dialled}};
    TAILQ_INSERT_TAIL(&network->links, link, next);
    if (mdx_stream_open(&link->stream, network->loop, fd, &ops, link) == MODEX_OK)
        return link;
    free_link(link);
    return NULL;
}

static bool is_greeting(const struct mdx_link *link)
{
    return !is_up(link) && !link->dial;
}

/* Whether there is room for one more. Strangers must not keep hubs out, nor use up descriptors. */
static bool make_room(struct mdx_network *network)
{
    struct mdx_link *oldest = NULL;
    struct mdx_link *link;
    int strangers = 0;
    int greeting = 0;
    TAILQ_FOREACH (link, &network->links, next) {
        greeting += !link->peer && !link->dial;
        if (is_greeting(link) && link->handshake.step == MDX_STEP_HELLO && strangers++ == 0)
            oldest = link;
    }
    if (strangers >= STRANGERS_MAX)
        free_link(oldest);
    return greeting < GREETING_MAX;
}

static void accept_hubs(int listener, short events, void *context)
{
    (void)events;
    struct mdx_network *network = context;
    size_t index = 0;
    while (event_get_fd(network->acceptors[index]) != listener)
        index++;
    bool has_room = make_room(network);
    int fd = has_room ? accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK) : -1;
    if (fd < 0 && (!has_room || errno == EMFILE || errno == ENFILE))
        set_accepting(network, false); /* until a link ends, or the watchdog comes */
    struct mdx_link *link =
        fd < 0 ? NULL : add_link(network, mdx_mark_private(fd), network->listening.list[index]);
    arm_watchdog(network);
    if (link)
        mdx_stream_read(&link->stream);
}

static void watch_links(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_network *network = context;
    uint32_t limit = network->settings->link_timeout_ms;
    struct mdx_link *link;
    set_accepting(network, true);
    TAILQ_FOREACH (link, &network->links, next) {
        enum mdx_tcp_health health =
            is_up(link) && limit ? mdx_tcp_health(link->stream.fd, limit) : MDX_TCP_IDLE;
        if (health == MDX_TCP_SILENT ||
            (is_greeting(link) && ++link->watches > HANDSHAKE_MS / WATCHDOG_MS))
            mdx_stream_drop(&link->stream, ETIMEDOUT);
        else if (health == MDX_TCP_SENDING || is_greeting(link))
            arm_watchdog(network);
    }
}

void mdx_network_stop_listening(struct mdx_network *network)
{
    for (size_t i = 0; i < network->listening.count; i++) {
        int fd = event_get_fd(network->acceptors[i]);
        event_free(network->acceptors[i]);
        mdx_close(&fd);
    }
    network->listening.count = 0;
    struct mdx_link *link;
    TAILQ_FOREACH (link, &network->links, next)
        if (is_greeting(link))
            mdx_link_close(link);
}

/* An address that cannot be used, such as an IPv6 one that is not yet confirmed, is left out. */
modex_status_t mdx_network_listen(struct mdx_network *network)
{
    struct mdx_endpoints *listening = &network->listening;
    modex_status_t status = MODEX_OK;
    if (listening->count > 0)
        return MODEX_OK;
    for (size_t i = 0; i < network->addresses.count; i++) {
        int fd;
        listening->list[listening->count] = network->addresses.list[i];
        status = mdx_tcp_listen(network->settings, &listening->list[listening->count], &fd);
        if (status != MODEX_OK)
            continue;
        struct event *acceptor =
            event_new(network->loop, fd, EV_READ | EV_PERSIST, accept_hubs, network);
        if (!acceptor) {
            mdx_close(&fd);
            return mdx_no_memory();
        }
        network->acceptors[listening->count++] = acceptor;
    }
    network->accepting = false;
    set_accepting(network, true);
    return listening->count > 0 ? MODEX_OK : status;
}

static void give_up_dial(void *dial)
{
    end_dial(dial, NULL);
}

/* Hosts often share a useless address, such as docker0's. */
static bool is_ours_too(const struct mdx_network *network, const struct mdx_endpoint *endpoint)
{
    for (size_t i = 0; i < network->addresses.count; i++)
        if (memcmp(network->addresses.list[i].address, endpoint->address,
                   sizeof endpoint->address) == 0)
            return true;
    return false;
}

static void attempt(struct mdx_dial *dial, const struct mdx_endpoint *endpoint)
{
    if (is_ours_too(dial->network, endpoint)) {
        record_failure(dial, endpoint, "both hosts have this address");
        return;
    }
    int fd = mdx_tcp_connect(endpoint, false);
    struct mdx_link *link = fd < 0 ? NULL : add_link(dial->network, fd, *endpoint);
    if (!link) {
        record_error(dial, endpoint, fd < 0 ? errno : ENOMEM);
        return;
    }
    link->dial = dial;
    dial->attempts_open++;
    speak(link);
}

modex_status_t mdx_network_dial(struct mdx_network *network, const struct mdx_endpoints *endpoints,
                                int purpose, uint32_t patience_ms)
{
    struct mdx_dial *dial = malloc(sizeof *dial);
    if (!dial)
        return mdx_no_memory();
    *dial = (struct mdx_dial){.network = network, .purpose = purpose, .host = endpoints->host};
    TAILQ_INSERT_TAIL(&network->dials, dial, next);
    if (mdx_timer_open(&dial->timer, network->loop, give_up_dial, dial) != MODEX_OK ||
        !mdx_timer_set(&dial->timer, patience_ms)) {
        free_dial(dial);
        return mdx_no_memory();
    }
    for (size_t i = 0; i < endpoints->count; i++)
        attempt(dial, &endpoints->list[i]);
    if (dial->attempts_open == 0)
        mdx_timer_expire(&dial->timer);
    return MODEX_OK;
}

modex_status_t mdx_network_open(struct mdx_network *network)
{
    TAILQ_INIT(&network->links);
    TAILQ_INIT(&network->dials);
    network->watchdog = evtimer_new(network->loop, watch_links, network);
    modex_status_t status = network->watchdog ? mdx_handshake_prepare() : mdx_no_memory();
    return status == MODEX_OK ? mdx_tcp_addresses(network->settings, &network->addresses) : status;
}

void mdx_network_close(struct mdx_network *network)
{
    struct mdx_wait wait = mdx_wait_for(LINGER_MS);
    if (!network->watchdog)
        return;
    mdx_network_stop_listening(network);
    for (struct mdx_link *link = TAILQ_FIRST(&network->links), *later; link; link = later) {
        later = TAILQ_NEXT(link, next);
        if (is_up(link))
            mdx_stream_flush(&link->stream, &wait);
        free_link(link);
    }
    for (struct mdx_dial *dial = TAILQ_FIRST(&network->dials), *later; dial; dial = later) {
        later = TAILQ_NEXT(dial, next);
        free_dial(dial);
    }
    event_free(network->watchdog);
    network->watchdog = NULL;
}
