/* A hub's real overlay, from the wire-up to direct links and its goodbye, against hubs and
 * strangers that do anything, over connections that break at any time. */
#include "driven_core.h"
#include "overlay/cipher.h"
#include "overlay/overlay.h"

enum { SOCKETS_MAX = 64, LINKS = 4 };

/* Both ends of a connection. */
struct mdx_socket {
    struct mdx_conn *conn; /* NULL once the hub has closed it */
    bool is_stranger, was_dialled;
    struct mdx_hello hello;
    struct mdx_cipher cipher;
    struct mdx_buffer in, out; /* of the other end */
};

static struct scene {
    struct mdx_span choices;
    struct mdx_settings settings;
    struct mdx_overlay_config config;
    struct mdx_overlay *overlay;
    struct lone_core lone;
    int64_t now;
    int endings; /* of the wire-up */
    bool serves, listens, in_barrier;
    struct mdx_socket sockets[SOCKETS_MAX];
    size_t socket_count;
    uint64_t sent[LINKS], received[LINKS];
} scene;

static const struct mdx_identity identity = {.link_secret = "secret"};

/* ---- The network ---- */

static int64_t read_clock(void *context)
{
    (void)context;
    return scene.now;
}

static void wake(void *context, int64_t time)
{
    (void)context, (void)time;
}

static modex_status_t list_addresses(void *context, struct mdx_endpoints *own)
{
    (void)context;
    *own = (struct mdx_endpoints){.count = 1, .list = {{.address = {1}}}};
    return MODEX_OK;
}

static modex_status_t start_listening(void *context, struct mdx_endpoints *endpoints)
{
    (void)context, (void)endpoints;
    scene.listens = true;
    return MODEX_OK;
}

static void stop_listening(void *context)
{
    (void)context;
    scene.listens = false;
}

static struct mdx_socket *connect_to(void *context, const struct mdx_endpoint *endpoint,
                                     bool small_segments, struct mdx_conn *conn)
{
    (void)context, (void)endpoint, (void)small_segments;
    errno = ECONNREFUSED;
    if (scene.socket_count == SOCKETS_MAX)
        return NULL;
    scene.sockets[scene.socket_count] = (struct mdx_socket){conn, .was_dialled = true};
    return &scene.sockets[scene.socket_count++];
}

/* A stranger must get not one byte. */
static size_t send_bytes(struct mdx_socket *socket, struct mdx_span bytes)
{
    REQUIRE(socket->conn && !socket->is_stranger);
    bytes.size -= choose(&scene.choices, 16) == 15 ? bytes.size / 2 : 0;
    mdx_write(&socket->in, bytes);
    return bytes.size;
}

static enum mdx_socket_state examine(struct mdx_socket *socket)
{
    REQUIRE(socket->conn);
    return (enum mdx_socket_state)((MDX_SOCKET_IDLE + choose(&scene.choices, 4)) % 4);
}

static void keep_alive(struct mdx_socket *socket, int idle_s, int interval_s, int probes)
{
    REQUIRE(socket->conn && idle_s > 0 && interval_s > 0 && probes > 0);
}

static void close_socket(struct mdx_socket *socket, bool reset)
{
    (void)reset;
    socket->conn = NULL;
}

/* ---- The hub ---- */

static void mapped(void *context, struct mdx_span node_map)
{
    (void)context;
    modex_status_t status =
        open_lone_core(&scene.lone, node_map, scene.config.size, scene.config.hub_rank);
    scene.serves = status == MODEX_OK;
    if (scene.serves)
        status = mdx_overlay_serve(scene.overlay, (void *)scene.lone.node_map.hosts.data);
    scene.endings++;
    scene.serves = status == MODEX_OK;
    if (!scene.serves)
        mdx_overlay_give_up(scene.overlay, &(struct mdx_fault){.status = status});
}

static void fell_back(void *context, const char *why)
{
    (void)context, (void)why;
    REQUIRE(scene.config.has_launcher && scene.in_barrier);
    scene.endings++;
}

static void failed(void *context, const struct mdx_fault *fault)
{
    (void)context;
    REQUIRE(fault->status != MODEX_OK);
    scene.endings++;
}

static void order_barrier(void *context)
{
    (void)context;
    REQUIRE(scene.config.has_launcher && !scene.in_barrier);
    scene.in_barrier = true;
}

static struct mdx_core *core_of(void *context)
{
    (void)context;
    REQUIRE(scene.serves);
    return &scene.lone.core;
}

/* ---- The other ends ---- */

static void flush(struct mdx_socket *socket)
{
    struct mdx_span rest = mdx_buffer_span(&socket->out);
    if (rest.size > 0 && choose(&scene.choices, 32) == 31)
        socket->out.data[choose(&scene.choices, rest.size)] ^= 1;
    struct mdx_span first = mdx_span(rest.data, rest.size / (1 + choose(&scene.choices, 2)));
    mdx_advance(&rest, first.size);
    if (socket->conn && first.size > 0)
        mdx_conn_receive(socket->conn, first);
    if (socket->conn && rest.size > 0)
        mdx_conn_receive(socket->conn, rest);
    socket->out.size = 0;
}

static void knock(void)
{
    struct mdx_links *links = mdx_overlay_links(scene.overlay);
    if (!scene.listens || scene.socket_count == SOCKETS_MAX || !mdx_links_have_room(links))
        return;
    struct mdx_socket *socket = &scene.sockets[scene.socket_count++];
    uint32_t form = choose(&scene.choices, 8);
    *socket = (struct mdx_socket){.is_stranger = form == 7,
                                  .hello = {1 + choose(&scene.choices, LINKS - 1),
                                            (uint32_t)scene.config.hub_rank,
                                            (uint32_t)scene.socket_count, form == 6}};
    socket->conn = mdx_links_accept(links, socket);
    if (socket->is_stranger)
        mdx_write(&socket->out, choose_bytes(&scene.choices, 255));
    else
        mdx_cipher_write_hello(&socket->cipher, &identity, socket->hello, &socket->out);
    flush(socket);
}

/* Reads what the hub has sent, as a hub would. Returns whether it may send records. */
static bool listen_as(struct mdx_socket *socket, size_t link)
{
    uint8_t bytes[MDX_RECORD_MAX];
    struct mdx_cipher *cipher = &socket->cipher;
    struct mdx_span in = mdx_buffer_span(&socket->in);
    if (socket->was_dialled && cipher->stage == MDX_BEFORE_HELLO &&
        mdx_cipher_read_hello(cipher, &identity, &in, &socket->hello) == MDX_MESSAGE)
        mdx_cipher_answer(cipher, &identity, &socket->out);
    while (cipher->stage != MDX_BEFORE_HELLO &&
           mdx_cipher_open(cipher, &identity, &in, bytes, &socket->out) == MDX_MESSAGE)
        scene.received[link] = cipher->head.offset + cipher->head.size;
    mdx_buffer_consume(&socket->in, socket->in.size - in.size);
    return cipher->stage >= MDX_AWAITING_HEADER;
}

/* The way to a tree is long, so the choices often take the step that is due. */
static void write_message(uint32_t form, struct mdx_buffer *out)
{
    struct mdx_buffer body = {0};
    struct mdx_message message = {MDX_MSG_JOIN + form % MDX_MSG_FALLBACK, .wire_up.hub = 3};
    uint8_t header[MDX_MESSAGE_HEADER];
    if (form >= MDX_MSG_FALLBACK) {
        forge_message(&scene.choices, (uint32_t)scene.lone.core.layout.here, out);
        return;
    }
    if (message.type == MDX_MSG_NODE_MAP)
        write_chain_map(&body);
    else if (message.type == MDX_MSG_REGISTER)
        forge_registration(&scene.choices, &body);
    else
        mdx_endpoints_write(&body, &(struct mdx_endpoints){{"n"}, .count = 1});
    message.body = mdx_buffer_span(&body);
    mdx_message_header(&message, header);
    mdx_write(out, mdx_span(header, sizeof header));
    mdx_write(out, message.body);
    mdx_buffer_free(&body);
}

static void speak(struct mdx_socket *socket)
{
    size_t link = socket->was_dialled ? 0 : socket->hello.link;
    struct mdx_buffer message = {0};
    if (!socket->is_stranger && listen_as(socket, link)) {
        uint32_t form = choose(&scene.choices, 64);
        if (form % 16 != 15)
            write_message(form % 16, &message);
        struct mdx_record_head head = {scene.sent[link], scene.received[link],
                                       (uint32_t)mdx_min(message.size, MDX_RECORD_MAX),
                                       form >= 56 ? form % 4 : 0};
        head.offset -= form == 47 ? forge_number(&scene.choices) : 0;
        head.acknowledged += form == 31;
        scene.sent[link] += head.size;
        mdx_cipher_seal(&socket->cipher, head, message.data, &socket->out);
    }
    flush(socket);
    mdx_buffer_free(&message);
}

static void act(void)
{
    static const int errors[] = {0, ECONNRESET, ETIMEDOUT, ECONNREFUSED, EHOSTUNREACH};
    enum { KNOCK = 6, END, DRAIN, TIME, BARRIER, RANK, CORE, DEEDS = CORE + 2 };
    struct mdx_span *choices = &scene.choices;
    uint32_t deed = choose(choices, DEEDS);
    size_t back = choose(choices, SOCKETS_MAX);
    struct mdx_socket *socket =
        &scene.sockets[back < scene.socket_count ? scene.socket_count - 1 - back : 0];
    if (deed < KNOCK && socket->conn)
        speak(socket);
    else if (deed == KNOCK)
        knock();
    else if (deed == END && socket->conn)
        mdx_conn_end(socket->conn, errors[choose(choices, MDX_COUNT(errors))]);
    else if (deed == DRAIN && socket->conn)
        mdx_conn_send(socket->conn);
    else if (deed == TIME)
        scene.now += (int64_t)1 << choose(choices, 16);
    else if (deed == BARRIER && scene.in_barrier)
        mdx_overlay_pass_barrier(scene.overlay);
    else if (deed == RANK && scene.endings == 0)
        mdx_overlay_register(scene.overlay, &(struct mdx_proc){(int)(back % CHAIN_RANKS), 0}, 1);
    else if (deed >= CORE && scene.serves)
        drive_core(choices, &scene.lone);
    else if (deed >= CORE)
        mdx_overlay_time_out(scene.overlay);
    mdx_overlay_progress(scene.overlay);
    if (scene.serves)
        mdx_core_progress(&scene.lone.core);
    REQUIRE(scene.endings <= 1);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_endpoints root = {{"root"}, .count = 2, .slower = 1};
    scene = (struct scene){mdx_span(data, size), {.link_timeout_ms = 20000}, .now = 1};
    uint32_t form = choose(&scene.choices, 256);
    scene.config = (struct mdx_overlay_config){{NULL, read_clock, wake, list_addresses,
                                                start_listening, stop_listening, connect_to,
                                                send_bytes, examine, keep_alive, close_socket},
                                               &scene.settings,
                                               &identity,
                                               {"here"},
                                               CHAIN_RANKS,
                                               (int)(form % CHAIN_RANKS),
                                               .fan_out = form & 4 ? 1 : 2,
                                               .chunk_size = MDX_CHUNK_SIZE,
                                               .has_launcher = form & 8,
                                               .may_be_stale = form & 16,
                                               .context = &scene.lone,
                                               mapped,
                                               fell_back,
                                               failed,
                                               order_barrier,
                                               lone_say,
                                               .core = core_of};
    REQUIRE(mdx_overlay_create(&scene.config, &scene.overlay) == MODEX_OK);
    if (scene.config.hub_rank == 0)
        mdx_overlay_listen(scene.overlay, &root);
    mdx_overlay_start(scene.overlay, &root);
    mdx_overlay_progress(scene.overlay);
    while (scene.choices.size > 0)
        act();
    mdx_overlay_finish(scene.overlay, form & 32);
    for (int turn = 0; turn < 4; turn++, scene.now += scene.settings.link_timeout_ms)
        mdx_overlay_progress(scene.overlay);
    mdx_overlay_free(scene.overlay);
    close_lone_core(&scene.lone);
    for (size_t i = 0; i < scene.socket_count; i++) {
        REQUIRE(!scene.sockets[i].conn);
        mdx_buffer_free(&scene.sockets[i].in);
        mdx_buffer_free(&scene.sockets[i].out);
    }
    return 0;
}
