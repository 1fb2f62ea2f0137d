/* A hub's real links, from growing the tree to direct links, against hubs and strangers that do
 * anything. The linker puts Unix sockets of our own in the place of TCP, so nothing is dialled. */
#include "driven_core.h"
#include "overlay/links_state.h"
#include "overlay/tcp.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <sys/un.h>

enum { PEERS_MAX = 48, LARGE_JOB = 40, TURNS = 4 };

struct peer {
    int fd;
    bool is_stranger;
    struct mdx_handshake handshake;
};

static struct scene {
    struct mdx_span choices;
    struct mdx_settings settings;
    struct mdx_links *links;
    struct lone_core lone;
    int endings; /* of the growing */
    bool serves;
    struct sockaddr_un address; /* where the hub has listened last */
    socklen_t address_length;
    struct peer peers[PEERS_MAX];
    size_t peer_count;
} scene;

static const struct mdx_identity identity = {.link_secret = "secret"};
static const struct mdx_endpoint own_endpoint = {.address = {1}};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
__typeof__(mdx_tcp_addresses) __wrap_mdx_tcp_addresses;
__typeof__(mdx_tcp_listen) __wrap_mdx_tcp_listen;
__typeof__(mdx_tcp_connect) __wrap_mdx_tcp_connect;

modex_status_t __wrap_mdx_tcp_addresses(const struct mdx_settings *settings,
                                        struct mdx_endpoints *own)
{
    (void)settings;
    *own = (struct mdx_endpoints){.count = 1, .list = {own_endpoint}};
    return MODEX_OK;
}

/* Bound to no name, a socket gets a fresh one from the kernel. */
modex_status_t __wrap_mdx_tcp_listen(const struct mdx_settings *settings,
                                     struct mdx_endpoint *endpoint, int *fd)
{
    (void)settings, (void)endpoint;
    struct sockaddr *address = (struct sockaddr *)&scene.address;
    scene.address.sun_family = AF_UNIX;
    scene.address_length = sizeof scene.address;
    *fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    REQUIRE(*fd >= 0 && bind(*fd, address, sizeof(sa_family_t)) == 0 &&
            listen(*fd, PEERS_MAX) == 0 && getsockname(*fd, address, &scene.address_length) == 0);
    return MODEX_OK;
}

int __wrap_mdx_tcp_connect(const struct mdx_endpoint *endpoint,
                           __attribute__((unused)) bool small_segments)
{
    int ends[2];
    errno = ECONNREFUSED;
    if (scene.peer_count == PEERS_MAX)
        return -1;
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    scene.peers[scene.peer_count++] =
        (struct peer){ends[1], .handshake = {&identity, .dialled = *endpoint}};
    return ends[0];
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void planned(void *context, struct mdx_span plan)
{
    (void)context;
    struct mdx_links *links = scene.links;
    modex_status_t status =
        open_lone_core(&scene.lone, plan, links->config.size, links->config.hub_rank);
    scene.serves = status == MODEX_OK;
    if (scene.serves)
        status = mdx_links_serve(links, (const void *)scene.lone.node_map.hosts.data);
    scene.endings++;
    scene.serves = status == MODEX_OK;
    if (!scene.serves)
        mdx_links_give_up(links, &(struct mdx_fault){.status = status});
}

static void fell_back(void *context, const char *why)
{
    (void)context, (void)why;
    REQUIRE(scene.links->config.has_launcher);
    scene.endings++;
}

static void failed(void *context, const struct mdx_fault *fault)
{
    (void)context;
    REQUIRE(fault->status != MODEX_OK);
    scene.endings++;
}

static struct mdx_core *core_of(void *context)
{
    (void)context;
    REQUIRE(scene.serves);
    return &scene.lone.core;
}

static void say(const struct peer *peer, struct mdx_span bytes)
{
    if (peer->fd >= 0 && bytes.size > 0)
        send(peer->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
}

static void speak(struct peer *peer)
{
    uint8_t room[MDX_HANDSHAKE_MAX];
    say(peer, mdx_handshake_speak(&peer->handshake, room));
}

/* A hub shakes hands as it should. A stranger must get not one byte. */
static void listen_as(struct peer *peer)
{
    uint8_t room[4096];
    ssize_t got = peer->fd < 0 ? 0 : recv(peer->fd, room, sizeof room, 0);
    struct mdx_span in = mdx_span(room, got > 0 ? (size_t)got : 0);
    REQUIRE(!peer->is_stranger || in.size == 0);
    if (in.size == 0 || peer->handshake.step == MDX_STEP_DONE)
        return;
    REQUIRE(mdx_handshake_hear(&peer->handshake, &in) == MDX_MESSAGE);
    if (peer->handshake.step != MDX_STEP_DONE)
        speak(peer);
}

static void settle(void)
{
    for (int turn = 0; turn < TURNS; turn++) {
        event_base_loop(scene.links->config.loop, EVLOOP_NONBLOCK);
        if (scene.serves)
            mdx_core_progress(&scene.lone.core);
        for (size_t i = 0; i < scene.peer_count; i++)
            if (scene.peers[i].handshake.step != MDX_STEP_DONE)
                listen_as(&scene.peers[i]);
    }
    REQUIRE(scene.endings <= 1);
}

/* NULL unless the hub listens. */
static struct peer *connect_peer(bool is_stranger)
{
    if (scene.peer_count == PEERS_MAX || scene.links->network.listening.count == 0)
        return NULL;
    struct peer *peer = &scene.peers[scene.peer_count++];
    *peer = (struct peer){socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0),
                          is_stranger,
                          {&identity, .dialled = own_endpoint}};
    REQUIRE(connect(peer->fd, (struct sockaddr *)&scene.address, scene.address_length) == 0);
    if (!is_stranger)
        speak(peer);
    return peer;
}

static void say_frame(const struct peer *peer, struct mdx_frame frame, struct mdx_buffer body)
{
    struct mdx_buffer bytes = {0};
    write_frame(&(struct mdx_span){0}, frame, &body, &bytes);
    say(peer, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
}

static void ask_for_adoption(uint32_t count)
{
    for (struct peer *peer; count-- > 0 && (peer = connect_peer(false));) {
        struct mdx_buffer body = {0};
        settle();
        mdx_endpoints_write(&body, &(struct mdx_endpoints){.count = 1});
        say_frame(peer, mdx_link_frame(MDX_LINK_JOIN, 0, count + 1), body);
    }
}

static void act_as_peer(struct mdx_span *choices, struct peer *peer)
{
    enum { ADOPT, PLAN, CALL, DIRECT, NONSENSE, CLOSE };
    struct mdx_buffer bytes = {0};
    uint32_t deed = choose(choices, 16);
    if (deed == CLOSE) {
        mdx_close(&peer->fd);
    } else if (deed == NONSENSE || peer->is_stranger) {
        say(peer, choose_bytes(choices, 255));
    } else if (deed == ADOPT) {
        say_frame(peer, mdx_link_frame(MDX_LINK_ADOPTED, 0, 0), bytes);
    } else if (deed == PLAN) {
        write_chain_plan(&bytes);
        say_frame(peer, mdx_link_frame(MDX_LINK_PLAN, 0, 0), bytes);
    } else if (deed == CALL || deed == DIRECT) {
        struct mdx_frame frame =
            mdx_link_frame(deed == CALL ? MDX_LINK_CALL : MDX_LINK_DIRECT, 0, choose(choices, 2));
        frame.link.to = (uint32_t)scene.lone.core.layout.here;
        frame.link.from = choose(choices, CHAIN_HOSTS);
        mdx_endpoints_write(&bytes, &(struct mdx_endpoints){.count = choose(choices, 3)});
        say_frame(peer, frame, bytes);
    } else {
        forge_message(choices, (uint32_t)scene.lone.core.layout.here, &bytes);
        say(peer, mdx_buffer_span(&bytes));
        mdx_buffer_free(&bytes);
    }
}

static void fire(struct mdx_timer *timer)
{
    if (evtimer_pending(timer->step, NULL))
        mdx_timer_expire(timer);
}

static void act(struct mdx_span *choices)
{
    enum { CONNECT, JOIN, OWN_DEED, TIMERS };
    struct mdx_links *links = scene.links;
    uint32_t deed = choose(choices, 8);
    if (deed == CONNECT) {
        connect_peer(choose(choices, 2));
    } else if (deed == JOIN) {
        ask_for_adoption(choose(choices, 256) == 255 ? MDX_FAN_OUT + 1 : 1);
    } else if (deed == OWN_DEED && scene.serves) {
        drive_core(choices, &scene.lone);
    } else if (deed == OWN_DEED) {
        mdx_links_register(links, &(struct mdx_proc){.rank = (int)choose(choices, 4)}, 1);
    } else if (deed == TIMERS) {
        fire(&links->timer);
        fire(&links->call_timer);
        if (choose(choices, 2))
            mdx_links_time_out(links);
    } else if (scene.peer_count > 0) {
        act_as_peer(choices, &scene.peers[choose(choices, scene.peer_count)]);
    }
}

/* So that half of the inputs start in a job that has its links. */
static void grow_as_planned(int hub_rank)
{
    struct mdx_buffer body = {0};
    if (hub_rank == 0) {
        ask_for_adoption(1);
        mdx_links_register(scene.links, &(struct mdx_proc){0}, 1);
        for (uint32_t hub = 1; hub <= 2; hub++, body = (struct mdx_buffer){0}) {
            struct mdx_proc ranks[] = {{.rank = (int)hub}, {.rank = 3}};
            mdx_registration_write(&body, &(struct mdx_registration){hub, .parent = hub - 1}, "n",
                                   ranks, hub);
            say_frame(scene.peers, mdx_link_frame(MDX_LINK_REGISTER, 0, 0), body);
        }
    } else {
        say_frame(scene.peers, mdx_link_frame(MDX_LINK_ADOPTED, 0, 0), body);
        write_chain_plan(&body);
        say_frame(scene.peers, mdx_link_frame(MDX_LINK_PLAN, 0, 0), body);
    }
    settle();
    REQUIRE(scene.serves);
}

/* A hub may be sent on to us before our own adoption has reached us. */
static void check_early_child(void)
{
    ask_for_adoption(1);
    settle();
    REQUIRE(scene.links->child_count == 1 && scene.endings == 0);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    scene = (struct scene){{data, size}, .settings.stall_ms = LONE_STALL_MS};
    struct mdx_span *choices = &scene.choices;
    struct mdx_endpoints root = {{"root"}, .count = 2};
    struct mdx_links_config config = {
        event_base_new(), &scene.settings, &identity, .planned = planned,
        fell_back,        failed,          core_of};
    config.hub_rank = (int)choose(choices, CHAIN_RANKS);
    config.size = choose(choices, 4) < 3 ? CHAIN_RANKS : LARGE_JOB;
    config.has_launcher = choose(choices, 2);
    REQUIRE(config.loop && mdx_links_create(&config, &scene.links) == MODEX_OK);
    if (config.hub_rank == 0)
        mdx_links_listen(scene.links, &root);
    mdx_links_start(scene.links, &root);
    settle();
    if (choose(choices, 2))
        config.size == CHAIN_RANKS ? grow_as_planned(config.hub_rank) : check_early_child();
    for (; choices->size > 0; settle())
        act(choices);
    for (size_t i = 0; i < scene.peer_count; i++)
        mdx_close(&scene.peers[i].fd);
    mdx_links_free(scene.links);
    close_lone_core(&scene.lone);
    event_base_free(config.loop);
    return 0;
}
