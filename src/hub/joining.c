#include "hub/joining.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/notice.h"
#include "base/socket.h"
#include "core/transport.h"
#include "fallback/launcher.h"
#include "hub/actions.h"
#include "hub/board.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/status.h"
#include "overlay/alone.h"

#include <event2/event.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <unistd.h>

/* Until the hub opens, every client with a rank is a launcher proxy. */
static struct mdx_native_client *joined_client(const struct mdx_connection *connection)
{
    struct mdx_native_client *client = connection->state;
    return connection->rank >= 0 && client->stage >= MDX_CLIENT_JOINED ? client : NULL;
}

static bool has_one_wrapper(const struct mdx_hub *hub)
{
    return hub->config.supervisor && hub->config.supervisor->procs.size > 0;
}

/* The ranks that a joined client stands for. */
static void write_procs(struct mdx_buffer *procs, const struct mdx_connection *connection)
{
    const struct mdx_hub *hub = connection->hub;
    struct mdx_proc proc = {connection->rank, joined_client(connection)->appnum};
    mdx_write(procs,
              has_one_wrapper(hub) ? hub->config.supervisor->procs : mdx_span(&proc, sizeof proc));
}

static void order(struct mdx_connection *connection, enum mdx_frame_type type, struct mdx_span body)
{
    mdx_connection_send_frame(connection, &(struct mdx_frame){.type = (uint8_t)type, .body = body},
                              -1);
}

static void order_elected_rank(struct mdx_hub *hub, struct mdx_frame frame)
{
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (joined_client(connection) && connection->rank == hub->config.own_rank)
            mdx_connection_send_frame(connection, &frame, -1);
}

/* What the hub's stage asks of every rank, also of one that joins later. */
static void give_standing_order(struct mdx_connection *connection)
{
    const struct mdx_hub *hub = connection->hub;
    const struct mdx_identity *identity = &hub->joining.contact.identity;
    if (hub->stage == MDX_HUB_MOVED)
        order(connection, MDX_MOVE, mdx_span(identity, sizeof *identity));
    else if (hub->joining.needs_barrier)
        order(connection, MDX_PASS_BARRIER, mdx_text(""));
}

/* The elected rank comes last, since after a move it stops the hub. */
static void enter_stage(struct mdx_hub *hub, enum mdx_hub_stage stage)
{
    hub->stage = stage;
    for (int own = 0; own <= 1; own++) {
        struct mdx_connection *connection;
        TAILQ_FOREACH (connection, &hub->connections, next)
            if (joined_client(connection) && (connection->rank == hub->config.own_rank) == own)
                give_standing_order(connection);
    }
}

/* Any user can list the sockets of a host. So this name shows nothing of the job's own address,
 * which is not yet taken, nor of the name on another machine. */
struct mdx_merge_address mdx_hub_merge_address(const struct mdx_identity *identity)
{
    struct mdx_merge_address address = {"modex-merge-"};
    uint8_t machine[sizeof "00000000-0000-0000-0000-000000000000"];
    uint8_t hash[crypto_generichash_BYTES_MIN];
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    ssize_t size = fd < 0 ? 0 : read(fd, machine, sizeof machine);
    mdx_close(&fd);
    crypto_generichash(hash, sizeof hash, machine, size < 0 ? 0 : (size_t)size,
                       (const uint8_t *)identity->token, MDX_TOKEN_LENGTH);
    size_t at = strlen(address.text);
    sodium_bin2hex(address.text + at, sizeof address.text - at, hash, sizeof hash);
    return address;
}

/* MODEX_EXISTS if another hub does. */
static modex_status_t listen_at(struct mdx_hub *hub, const char *address)
{
    int fd;
    mdx_listener_close(&hub->listener);
    modex_status_t status = mdx_listen(address, &fd);
    return status == MODEX_OK ? mdx_listener_open(hub, &hub->listener, fd) : status;
}

struct welcome {
    struct mdx_frame frame;
    uint8_t body[MDX_ERROR_MAX + sizeof(struct mdx_identity)];
};

static void write_welcome(const struct mdx_hub *hub, int rank, bool is_proxy,
                          struct welcome *welcome)
{
    const struct mdx_identity *identity = &hub->joining.contact.identity;
    size_t size = strlen(hub->joining.reason) + 1;
    memcpy(welcome->body, hub->joining.reason, size);
    memcpy(welcome->body + size, identity, sizeof *identity);
    welcome->frame = (struct mdx_frame){
        .type = MDX_WELCOME,
        .welcome = {(uint32_t)mdx_hub_appnum(hub, rank), hub->core.transport.ops->kind,
                    !mdx_can_reach_each_host(&hub->core), hub->config.settings.survive},
        .body = mdx_span(welcome->body, size + (is_proxy ? sizeof *identity : 0))};
}

static void count_in(struct mdx_connection *connection)
{
    struct mdx_native_client *client = connection->state;
    client->stage = MDX_CLIENT_WELCOMED;
    if (client->role != MDX_ROLE_WRAPPER)
        mdx_hub_enter_door(connection->hub, connection->rank, MDX_DOOR_NATIVE);
}

void mdx_joining_welcome(struct mdx_connection *connection, int layout_fd)
{
    struct mdx_hub *hub = connection->hub;
    const struct mdx_native_client *client = connection->state;
    bool is_proxy = client->role == MDX_ROLE_PROXY_RANK || client->role == MDX_ROLE_WRAPPER;
    count_in(connection);
    if (!is_proxy && !mdx_is_healthy(&hub->core))
        return; /* the core's progress tells it why */
    struct welcome welcome;
    write_welcome(hub, connection->rank, is_proxy, &welcome);
    mdx_connection_send_frame(connection, &welcome.frame, layout_fd);
    if (client->role == MDX_ROLE_WRAPPER &&
        (has_one_wrapper(hub) || ++hub->joining.welcomed == hub->core.layout.local_size))
        hub->config.supervisor->opened(hub->config.supervisor->context, hub);
}

/* A bulletin would overtake the orders on a rank's socket, so it is only for those that had none,
 * and whose welcome is the same as the elected rank's. */
static void welcome_by_bulletin(struct mdx_hub *hub)
{
    int own_rank = hub->config.own_rank;
    for (int index = 0; !hub->joining.needs_barrier && index < hub->core.layout.local_size;
         index++) {
        struct mdx_connection *proxy = hub->proxies[index];
        if (proxy && proxy->rank != 0 &&
            mdx_hub_appnum(hub, proxy->rank) == mdx_hub_appnum(hub, own_rank) &&
            mdx_board_address(proxy))
            count_in(proxy);
    }
    struct welcome welcome;
    write_welcome(hub, own_rank, true, &welcome);
    mdx_board_post(hub, &welcome.frame, hub->layout_fd);
}

static bool send_to_proxy(void *context, int index, const struct mdx_frame *frame)
{
    struct mdx_connection *proxy = ((struct mdx_hub *)context)->proxies[index];
    if (proxy)
        mdx_connection_send_frame(proxy, frame, -1);
    return proxy;
}

static modex_status_t open_transport(struct mdx_hub *hub)
{
    if (hub->core.layout.host_count == 1) {
        mdx_alone_open(&hub->core);
        return MODEX_OK;
    }
    if (hub->stage == MDX_HUB_LINKING)
        return mdx_overlay_serve(hub->joining.overlay, (void *)hub->node_map.hosts.data);
    snprintf(hub->joining.reason, sizeof hub->joining.reason, "%.*s",
             MDX_SPAN_ARGS(mdx_buffer_span(&hub->node_map.reasons)));
    return mdx_launcher_open(&hub->core,
                             (struct mdx_proxies){hub, send_to_proxy, hub->config.barrier_limit_ms,
                                                  hub->config.needs_closing_barrier});
}

/* Returns whether the hub is to open all the same: wrappers need that, to agree on who prints. */
static bool refuse_job(struct mdx_hub *hub, struct mdx_fault fault)
{
    if (hub->config.supervisor)
        mdx_failure_raise(&hub->core, &fault);
    else
        mdx_hub_fail(hub, fault.status, fault.text);
    return hub->config.supervisor;
}

/* A host server can take rank 0's choice over, but a hub on a rank's thread cannot survive. What
 * rank 0's host has only inferred lapses in a job that goes through its launcher. */
static bool agree_on_survival(struct mdx_hub *hub)
{
    bool *survives = &hub->config.settings.survive;
    bool is_chosen = hub->joining.contact.survives;
    bool agrees = *survives == is_chosen || (is_chosen && hub->config.supervisor);
    bool is_possible =
        hub->stage != MDX_HUB_FALLING_BACK || hub->node_map.hosts.size == sizeof(struct mdx_node);
    *survives = is_chosen && (*survives || is_possible);
    return agrees;
}

static struct mdx_fault describe_disagreement(const struct mdx_hub *hub)
{
    int asker = hub->joining.contact.survives ? 0 : hub->config.own_rank;
    return mdx_fault(MODEX_MISMATCH, true,
                     "rank %d asks to survive a lost rank and rank %d does not; give every rank "
                     "--survive, MODEX_SURVIVE=1 or modex_options_set_survive",
                     asker, hub->config.own_rank - asker);
}

/* Returns whether the hub is to open. */
static bool account_for_transport(struct mdx_hub *hub)
{
    if (mdx_can_reach_each_host(&hub->core)) {
        const char *obstacle = mdx_overlay_obstacle(hub->joining.overlay);
        if (*obstacle && *hub->config.settings.interfaces &&
            hub->config.settings.transport != MDX_LAUNCHER_ONLY)
            mdx_notice(obstacle); /* a job on one host needs no link, but the next one may */
        *hub->joining.reason = '\0';
        mdx_trace("the job has %d hosts%s", hub->core.layout.host_count,
                  hub->core.layout.host_count > 1 ? ", with TCP links" : "");
        return true;
    }
    enum mdx_transport_choice choice = hub->config.settings.transport;
    mdx_trace("the job goes through its launcher: %s", hub->joining.reason);
    bool survives = hub->config.settings.survive;
    if (choice == MDX_ANY_TRANSPORT && !survives && hub->core.layout.here == 0)
        mdx_notice(mdx_fault(MODEX_UNSUPPORTED, false,
                             "%s; so the job goes through its launcher, more slowly and without "
                             "spawn or subsets. Let the hosts reach each other by TCP "
                             "(MODEX_PORTS, MODEX_INTERFACE), or set MODEX_TRANSPORT=launcher",
                             hub->joining.reason)
                       .text);
    if (choice != MDX_LINKS_ONLY && !survives)
        return true;
    struct mdx_fault fault =
        mdx_fault(MODEX_UNSUPPORTED, true, "%s, but %s",
                  survives ? "to survive a lost rank, the hosts must reach each other by TCP"
                           : "MODEX_TRANSPORT is tcp",
                  hub->joining.reason);
    return refuse_job(hub, fault);
}

/* In a fallback, a rank is welcomed only after its MDX_FALLBACK, whose barrier it must enter. */
static void take_node_map(void *context, struct mdx_span node_map)
{
    struct mdx_hub *hub = context;
    bool falling_back = hub->stage == MDX_HUB_FALLING_BACK;
    if (hub->stage == MDX_HUB_SEARCHING)
        hub->stage = MDX_HUB_LINKING; /* every rank is on this host */
    modex_status_t status =
        mdx_node_map_read(node_map, hub->config.size, hub->joining.contact.identity.job_id,
                          hub->config.own_rank, &hub->node_map);
    if (status == MODEX_OK)
        status = listen_at(hub, hub->joining.contact.identity.address);
    bool agrees = status != MODEX_OK || agree_on_survival(hub);
    if (status == MODEX_OK)
        status = mdx_hub_open_core(hub);
    if (status == MODEX_OK)
        status = open_transport(hub);
    if (status != MODEX_OK) {
        mdx_hub_fail(hub, status, mdx_error());
        return;
    }
    if (!(agrees ? account_for_transport(hub) : refuse_job(hub, describe_disagreement(hub))))
        return;
    hub->stage = MDX_HUB_OPEN;
    mdx_listener_close(&hub->election_listener);
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next) {
        int index = mdx_layout_local_index(&hub->core.layout, connection->rank);
        if (index >= 0 && joined_client(connection)) {
            hub->proxies[index] = connection;
            joined_client(connection)->group = TAILQ_FIRST(&hub->core.jobs)->world;
        }
    }
    if (!falling_back)
        welcome_by_bulletin(hub);
    for (int index = 0; index < hub->core.layout.local_size; index++) {
        connection = hub->proxies[index];
        if (connection && joined_client(connection)->stage != MDX_CLIENT_WELCOMED &&
            (!falling_back || joined_client(connection)->stage == MDX_CLIENT_FALLING_BACK))
            mdx_joining_welcome(connection, hub->layout_fd);
    }
}

static void order_barrier(void *context)
{
    struct mdx_hub *hub = context;
    hub->joining.needs_barrier = true;
    enter_stage(hub, hub->stage);
}

/* The caller has passed a barrier that every rank enters only from its host's final hub, so the
 * list of this host's ranks is complete. */
static modex_status_t order_fallback(struct mdx_connection *caller)
{
    struct mdx_hub *hub = caller->hub;
    struct mdx_buffer procs = {0};
    struct mdx_buffer registration = {0};
    /* A job may run several programs in turn on one launcher connection, each with fresh keys. */
    uint32_t sequence = (uint32_t)strtoull(hub->joining.contact.identity.job_id, NULL, 16) >> 1 | 1;
    struct mdx_frame frame = {.type = MDX_FALLBACK, .fallback = {0, UINT32_MAX, sequence}};
    const struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (joined_client(connection)) {
            write_procs(&procs, connection);
            frame.fallback.local_size = (uint32_t)(procs.size / sizeof(struct mdx_proc));
            frame.fallback.leader =
                (uint32_t)mdx_min(frame.fallback.leader, (size_t)connection->rank);
        }
    if (!procs.failed && frame.fallback.leader == (uint32_t)caller->rank)
        mdx_registration_write(&registration,
                               &(struct mdx_registration){(uint32_t)hub->config.own_rank,
                                                          .reason = mdx_text(hub->joining.reason)},
                               mdx_this_host().text, (void *)procs.data, frame.fallback.local_size);
    frame.body = mdx_buffer_span(&registration);
    modex_status_t status = procs.failed ? mdx_no_memory() : mdx_buffer_status(&registration);
    if (status == MODEX_OK)
        mdx_connection_send_frame(caller, &frame, -1);
    mdx_buffer_free(&procs);
    mdx_buffer_free(&registration);
    joined_client(caller)->stage = MDX_CLIENT_FALLING_BACK;
    if (status == MODEX_OK && hub->stage == MDX_HUB_OPEN)
        mdx_joining_welcome(caller, hub->layout_fd);
    return status;
}

static void fall_back(void *context, const char *why)
{
    struct mdx_hub *hub = context;
    struct mdx_connection *connection;
    snprintf(hub->joining.reason, sizeof hub->joining.reason, "%s", why);
    hub->stage = MDX_HUB_FALLING_BACK;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (joined_client(connection) &&
            joined_client(connection)->stage == MDX_CLIENT_PAST_BARRIER &&
            order_fallback(connection) != MODEX_OK)
            mdx_hub_fail(hub, MODEX_NO_MEMORY, mdx_error());
}

static void say(void *hub, const char *line)
{
    (void)hub;
    mdx_notice(line);
}

static void fail(void *hub, const struct mdx_fault *fault)
{
    mdx_hub_fail(hub, fault->status, fault->text);
}

static struct mdx_core *core_of(void *hub)
{
    return mdx_hub_core(hub);
}

/* Once for all the ranks that one turn of the loop has found. A wrong MODEX_INTERFACE is wrong on
 * every host as a rule, so none waits for another before it says so. */
static void register_ranks(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_hub *hub = context;
    struct mdx_buffer procs = hub->joining.unregistered;
    hub->joining.unregistered = (struct mdx_buffer){0};
    if (hub->stage == MDX_HUB_SEARCHING && hub->config.size > 1)
        mdx_overlay_prepare(hub->joining.overlay);
    const char *obstacle = mdx_overlay_obstacle(hub->joining.overlay);
    if (procs.failed)
        mdx_hub_fail(hub, MODEX_NO_MEMORY, "out of memory");
    else if (hub->config.needs_links && *hub->config.settings.interfaces && *obstacle)
        mdx_hub_fail(hub, MODEX_UNSUPPORTED, mdx_overlay_refusal(obstacle).text);
    else
        mdx_overlay_register(hub->joining.overlay, (void *)procs.data,
                             procs.size / sizeof(struct mdx_proc));
    mdx_buffer_free(&procs);
}

static void start_linking(struct mdx_hub *hub)
{
    hub->stage = MDX_HUB_LINKING;
    mdx_overlay_start(hub->joining.overlay, &hub->joining.contact.root);
}

static modex_status_t create_links(struct mdx_hub *hub)
{
    struct mdx_overlay_config config = {.settings = &hub->config.settings,
                                        .identity = &hub->joining.contact.identity,
                                        .host = mdx_this_host(),
                                        .size = hub->config.size,
                                        .hub_rank = hub->config.own_rank,
                                        .fan_out = MDX_FAN_OUT,
                                        .chunk_size = MDX_CHUNK_SIZE,
                                        .has_launcher = hub->config.has_launcher,
                                        .may_be_stale = hub->config.contact_may_be_stale,
                                        .context = hub,
                                        .mapped = take_node_map,
                                        .fell_back = fall_back,
                                        .failed = fail,
                                        .order_barrier = order_barrier,
                                        .say = say,
                                        .status = mdx_status_receive,
                                        .core = core_of};
    return mdx_sockets_open(hub->loop, config, &hub->joining.sockets, &hub->joining.overlay);
}

modex_status_t mdx_joining_begin(struct mdx_hub *hub)
{
    hub->joining.registrar = evtimer_new(hub->loop, register_ranks, hub);
    return hub->joining.registrar ? create_links(hub) : mdx_no_memory();
}

void mdx_joining_end(struct mdx_hub *hub)
{
    mdx_sockets_close(hub->joining.sockets, mdx_core_has_failed(&hub->core));
    mdx_buffer_free(&hub->joining.unregistered);
    if (hub->joining.registrar)
        event_free(hub->joining.registrar);
}

static void register_rank(const struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    write_procs(&hub->joining.unregistered, connection);
    event_active(hub->joining.registrar, EV_TIMEOUT, 0);
}

/* Forgets a root that has turned out to be an earlier attempt's. */
static modex_status_t start_over(struct mdx_hub *hub)
{
    struct mdx_sockets *stale = hub->joining.sockets;
    if (hub->stage != MDX_HUB_LINKING)
        return MODEX_OK;
    modex_status_t status = create_links(hub);
    if (status != MODEX_OK)
        return status;
    mdx_sockets_close(stale, true);
    hub->stage = MDX_HUB_SEARCHING;
    hub->joining.contact = (struct mdx_contact){0};
    mdx_buffer_free(&hub->joining.unregistered);
    const struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (joined_client(connection))
            register_rank(connection);
    return MODEX_OK;
}

static modex_status_t claim_host(struct mdx_hub *hub)
{
    return listen_at(hub, mdx_hub_merge_address(&hub->joining.contact.identity).text);
}

/* With a launcher, linking starts after its first barrier, like every other hub's. */
static modex_status_t become_root(struct mdx_connection *rank_0)
{
    struct mdx_hub *hub = rank_0->hub;
    struct mdx_contact *contact = &hub->joining.contact;
    struct mdx_buffer bytes = {0};
    modex_status_t status = start_over(hub);
    hub->joining.is_root = true;
    contact->size = hub->config.size;
    contact->supervised = hub->config.supervisor;
    contact->survives = hub->config.settings.survive ||
                        (hub->config.supervisor && hub->config.supervisor->survives_if_linked);
    contact->master_port = hub->config.supervisor ? hub->config.supervisor->master_port : 0;
    if (status == MODEX_OK)
        status = mdx_identity_create(&contact->identity);
    if (status == MODEX_OK)
        status = claim_host(hub);
    if (status != MODEX_OK)
        return status;
    mdx_overlay_listen(hub->joining.overlay, &contact->root);
    mdx_contact_write(&bytes, contact);
    status = mdx_buffer_status(&bytes);
    if (status == MODEX_OK)
        order(rank_0, MDX_PUBLISH_CONTACT, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
    if (status == MODEX_OK && !hub->config.has_launcher) {
        order_elected_rank(hub, (struct mdx_frame){.type = MDX_STOP_SEARCH});
        start_linking(hub);
    }
    return status;
}

static modex_status_t join(struct mdx_connection *connection, struct mdx_span proc_info)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_native_client *client = connection->state;
    client->stage = MDX_CLIENT_JOINED;
    int hub_rank = hub->config.settings.survive ? -1 : hub->config.own_rank;
    mdx_connection_send_frame(
        connection, &(struct mdx_frame){.type = MDX_ADMITTED, .admitted = {(uint32_t)hub_rank}},
        -1);
    if (hub->stage == MDX_HUB_FAILED)
        return hub->joining.fault.status; /* so that this client is told too */
    if (has_one_wrapper(hub) && connection->rank != hub->config.own_rank)
        return mdx_fail(MODEX_MISMATCH,
                        "two tasks on %s are each to start all ranks of their host; have the "
                        "launcher start one task on each host",
                        mdx_this_host().text);
    /* The elected rank may be the host's only one, and must get each answer last. */
    if (client->wants_slot && client->role == MDX_ROLE_PROXY_RANK &&
        connection->rank != hub->config.own_rank &&
        hub->config.settings.transport != MDX_LAUNCHER_ONLY)
        mdx_board_admit(connection);
    mdx_write(&client->proc_info, proc_info);
    register_rank(connection);
    give_standing_order(connection);
    modex_status_t status = mdx_buffer_status(&client->proc_info);
    if (status == MODEX_OK && connection->rank == 0 && hub->stage <= MDX_HUB_LINKING &&
        !hub->joining.is_root)
        status = become_root(connection);
    if (status == MODEX_OK && connection->rank == hub->config.own_rank &&
        hub->stage == MDX_HUB_SEARCHING)
        order(connection, MDX_FIND_ROOT, mdx_text(""));
    return status;
}

static modex_status_t take_contact(struct mdx_hub *hub, struct mdx_span bytes)
{
    struct mdx_contact contact;
    modex_status_t status = mdx_contact_read(bytes, &contact);
    if (status == MODEX_OK && hub->config.contact_may_be_stale && !hub->joining.is_root)
        status = start_over(hub);
    if (status != MODEX_OK || hub->stage != MDX_HUB_SEARCHING)
        return status;
    if (hub->joining.is_root &&
        strcmp(contact.identity.job_id, hub->joining.contact.identity.job_id) != 0)
        return mdx_fail(MODEX_MISMATCH, "the launcher gave out the contact info of another job");
    if (contact.size != hub->config.size)
        return mdx_fail(MODEX_MISMATCH,
                        "rank 0 is in a job of %d ranks, and rank %d on %s in one of %d; two jobs "
                        "have met, or a task has the wrong size",
                        contact.size, hub->config.own_rank, mdx_this_host().text, hub->config.size);
    hub->joining.contact = contact;
    status = hub->joining.is_root ? MODEX_OK : claim_host(hub);
    if (status == MODEX_OK && contact.supervised != (hub->config.supervisor != NULL))
        return mdx_fail(MODEX_MISMATCH, MDX_MIXED_JOB);
    if (status == MODEX_OK)
        start_linking(hub);
    else if (status == MODEX_EXISTS)
        enter_stage(hub, MDX_HUB_MOVED);
    return status == MODEX_EXISTS ? MODEX_OK : status;
}

/* The job may have got its links meanwhile, and then the rank's welcome is on its way. */
static modex_status_t take_barrier(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_native_client *client = connection->state;
    if (client->stage != MDX_CLIENT_JOINED)
        return MODEX_OK;
    if (hub->stage != MDX_HUB_LINKING)
        return order_fallback(connection);
    client->stage = MDX_CLIENT_PAST_BARRIER;
    register_ranks(-1, 0, hub);
    mdx_overlay_pass_barrier(hub->joining.overlay);
    return MODEX_OK;
}

static void fail_with(struct mdx_hub *hub, modex_status_t status, struct mdx_span cause)
{
    mdx_hub_fail(hub, status, mdx_fault(status, true, "%.*s", MDX_SPAN_ARGS(cause)).text);
}

/* While links are being made, a launcher's barrier has shown that no rank is missing; without one,
 * the root can say who is, and the elected rank where it has looked for rank 0. */
static void take_time_out(struct mdx_hub *hub, struct mdx_span cause)
{
    if (hub->stage == MDX_HUB_LINKING)
        mdx_overlay_time_out(hub->joining.overlay);
    else if (hub->stage == MDX_HUB_SEARCHING && !hub->config.has_launcher)
        order_elected_rank(hub, (struct mdx_frame){.type = MDX_FIND_ROOT, .find_root = {true}});
    else if (hub->stage != MDX_HUB_OPEN)
        fail_with(hub, MODEX_TIMED_OUT, cause);
}

bool mdx_joining_receive(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_hub *hub = connection->hub;
    const struct mdx_native_client *client = connection->state;
    bool is_open = hub->stage == MDX_HUB_OPEN;
    modex_status_t status = MODEX_OK;
    if (frame->type == MDX_JOIN && client->stage == MDX_CLIENT_GREETED && !is_open)
        status = join(connection, frame->body);
    else if (hub->stage == MDX_HUB_FAILED)
        return true;
    else if (frame->type == MDX_CONTACT && connection->rank == hub->config.own_rank)
        status = take_contact(hub, frame->body);
    else if (frame->type == MDX_BARRIER_PASSED && hub->joining.needs_barrier)
        status = take_barrier(connection);
    else if (frame->type == MDX_NODE_MAP && hub->stage == MDX_HUB_FALLING_BACK)
        take_node_map(hub, frame->body);
    else if (frame->type == MDX_JOIN_TIMED_OUT)
        take_time_out(hub, frame->body);
    else if (frame->type == MDX_PROXY_FAILED)
        fail_with(hub, mdx_failure_from_wire(frame->fail.status), frame->body);
    else
        return false;
    if (status != MODEX_OK)
        mdx_hub_fail(hub, status, mdx_error());
    return true;
}
