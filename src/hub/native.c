#include "hub/native.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "core/transport.h"
#include "fallback/launcher.h"
#include "hub/board.h"
#include "hub/frames.h"
#include "hub/joining.h"
#include "hub/progress.h"
#include "hub/refusal.h"
#include "hub/status.h"
#include "hub/watcher.h"

#include <poll.h>
#include <sodium.h>

enum { HELLO_BODY_MAX = 1024 };
/* A huge page pays where so many ranks of a host map the cards of so many. */
enum { HUGE_PAGE_READERS = 8, HUGE_PAGE_RANKS = 128 };

static struct mdx_native_client *client_of(const struct mdx_connection *connection)
{
    return connection->state;
}

static bool is_proxy(enum mdx_role role)
{
    return role == MDX_ROLE_PROXY_RANK || role == MDX_ROLE_WRAPPER;
}

/* One of the further connections that a rank may have beside its own. */
static bool is_extra(enum mdx_role role)
{
    return role == MDX_ROLE_SUBSET || role == MDX_ROLE_SPAWN || role == MDX_ROLE_WATCHER;
}

static modex_status_t find_shrink_group(struct mdx_core *core, struct mdx_group **group)
{
    const struct mdx_group *whole = *group;
    struct mdx_buffer members = {0};
    if (!core->settings.survive || !whole->local)
        return mdx_fail(MODEX_BAD_STATE, "the hub expects no shrink here");
    for (int member = 0; member < whole->layout.size; member++)
        mdx_write32(&members, (uint32_t)mdx_group_process(whole, member));
    modex_status_t status = mdx_buffer_status(&members);
    uint64_t id = mdx_shrink_group_id(whole->id);
    if (status == MODEX_OK)
        status = mdx_group_describe(core, id, mdx_buffer_span(&members), group);
    mdx_buffer_free(&members);
    return status;
}

static modex_status_t arrive(struct mdx_connection *connection, const struct mdx_frame *frame,
                             enum mdx_native_way way)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    struct mdx_arrival arrival = {connection->rank,
                                  {(enum mdx_kind)frame->arrive.kind, MDX_DOOR_NATIVE,
                                   frame->arrive.handle, frame->arrive.root},
                                  frame->body,
                                  frame->arrive.timeout_ms,
                                  {connection, way},
                                  mdx_kind_goes_on((enum mdx_kind)frame->arrive.kind)};
    struct mdx_group *group = client_of(connection)->group;
    if (arrival.tag.kind == MDX_FINALIZE && frame->arrive.last_handle)
        mdx_rank_leave_door(core, connection->rank, MDX_DOOR_NATIVE);
    else
        mdx_hub_enter_door(connection->hub, connection->rank, MDX_DOOR_NATIVE);
    modex_status_t status =
        arrival.tag.kind == MDX_SHRINK ? find_shrink_group(core, &group) : MODEX_OK;
    return status == MODEX_OK ? mdx_round_arrive(core, group, &arrival) : status;
}

/* Room for a note, and for a round with the envelopes of every host. */
static uint64_t body_max(const struct mdx_connection *connection)
{
    return connection->hub->config.settings.round_max + 2 * (uint64_t)MODEX_CARD_MAX;
}

static modex_status_t arrive_by_file(struct mdx_connection *connection, struct mdx_frame frame)
{
    struct mdx_mapping records = {0};
    modex_status_t status = mdx_map(connection->stream.passed, &records);
    mdx_close(&connection->stream.passed);
    frame.body = mdx_mapping_span(&records);
    if (status == MODEX_OK)
        status = frame.body.size > body_max(connection)
                     ? mdx_fail(MODEX_TOO_BIG, "the round is too big; raise MODEX_ROUND_MAX")
                     : arrive(connection, &frame, MDX_BY_SOCKET);
    mdx_unmap(&records);
    return status;
}

static void ask(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    const struct mdx_group *group = client_of(connection)->group;
    struct mdx_request request = mdx_frame_request(frame);
    request.scope = mdx_round_scope(group, (struct mdx_tag){.handle = frame->request.handle});
    request.process = !mdx_request_is_fetch(request.kind) ? connection->rank
                      : frame->request.rank < (uint32_t)group->layout.size
                          ? mdx_group_process(group, (int)frame->request.rank)
                          : -1;
    mdx_request_ask(mdx_hub_core(connection->hub), (struct mdx_waiter){.client = connection},
                    &request);
}

static void spawn(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_request request = {.kind = MDX_SPAWN,
                                  .process = connection->rank,
                                  .key = mdx_text("spawn"),
                                  .value = frame->body};
    mdx_request_ask(mdx_hub_core(connection->hub), (struct mdx_waiter){.client = connection},
                    &request);
}

static modex_status_t welcome_to(struct mdx_connection *connection, struct mdx_group *group)
{
    int layout_fd = -1;
    modex_status_t status = mdx_seal_copy(mdx_buffer_span(&group->layout_bytes), &layout_fd);
    if (status == MODEX_OK) {
        client_of(connection)->group = group;
        mdx_joining_welcome(connection, layout_fd);
    }
    mdx_close(&layout_fd);
    return status;
}

/* `ranks` are of the client's own job. */
static modex_status_t describe_subset(struct mdx_connection *connection, struct mdx_span name,
                                      struct mdx_span ranks, struct mdx_group **group)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    const struct mdx_job *job = mdx_job_of(core, connection->rank);
    struct mdx_buffer processes = {0};
    modex_status_t status = MODEX_OK;
    for (uint32_t rank; status == MODEX_OK && mdx_read32(&ranks, &rank);)
        if (rank < (uint32_t)job->size)
            mdx_write32(&processes, (uint32_t)job->first + rank);
        else
            status = mdx_fail(MODEX_INVALID, "there is no rank %d in the job", (int)rank);
    mdx_write(&processes, ranks); /* a rest makes it malformed */
    struct mdx_span members = mdx_buffer_span(&processes);
    if (status == MODEX_OK)
        status = mdx_buffer_status(&processes);
    if (status == MODEX_OK)
        status = mdx_group_describe(core, mdx_group_id(members, name), members, group);
    mdx_buffer_free(&processes);
    return status;
}

static modex_status_t open_subset(struct mdx_connection *connection, struct mdx_span body)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    struct mdx_span name = mdx_read_token(&body, '\0');
    struct mdx_group *group = NULL;
    modex_status_t status = describe_subset(connection, name, body, &group);
    if (status != MODEX_OK)
        return status;
    if (mdx_group_local_index(group, connection->rank) < 0)
        return mdx_fail(MODEX_INVALID, "rank %d is not in the subset that it makes",
                        connection->rank);
    if (group->layout.host_count > 1 && !mdx_can_reach_each_host(core))
        return mdx_needs_links("a subset over several hosts");
    return welcome_to(connection, group);
}

/* A rank that exits with a handle open waits for the others, so that the launcher sees a clean end.
 */
static void take_exiting(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    mdx_rank_enter_door(core, connection->rank, MDX_DOOR_NATIVE);
    mdx_local_rank(core, connection->rank)->exiting = connection;
    mdx_rank_end(core, connection->rank,
                 (struct mdx_ending_of_rank){.known = true, .code = (uint8_t)frame->exited.code});
}

static void take_exited(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    if (frame->body.size > 0)
        mdx_hub_end_job(connection->hub, MODEX_PEER_LOST, (int)frame->exited.code,
                        mdx_fault(MODEX_PEER_LOST, true, "rank %d on %s: %.*s", connection->rank,
                                  mdx_hub_host(connection->hub), MDX_SPAN_ARGS(frame->body))
                            .text);
    mdx_rank_end(core, connection->rank,
                 (struct mdx_ending_of_rank){true, (uint8_t)frame->exited.code,
                                             (uint8_t)frame->exited.signal});
}

static modex_status_t unexpected(const struct mdx_frame *frame)
{
    return mdx_fail(MODEX_UNSUPPORTED, "the hub expects no frame of type %d here", frame->type);
}

static modex_status_t handle_proxy_frame(struct mdx_connection *connection,
                                         const struct mdx_frame *frame)
{
    struct mdx_hub *hub = connection->hub;
    bool welcomed = client_of(connection)->stage == MDX_CLIENT_WELCOMED;
    bool is_wrapper = client_of(connection)->role == MDX_ROLE_WRAPPER;
    if (!is_proxy(client_of(connection)->role))
        return unexpected(frame);
    if (welcomed && !is_wrapper && frame->type == MDX_EXITING)
        take_exiting(connection, frame);
    else if (welcomed && is_wrapper && frame->type == MDX_EXITED)
        take_exited(connection, frame);
    else if (welcomed && is_wrapper && frame->type == MDX_STARTED)
        mdx_hub_set_pid(hub, (int)frame->started.rank, (int)frame->started.pid);
    else if (welcomed && is_wrapper && frame->type == MDX_SIGNALLED)
        mdx_rank_signalled(mdx_hub_core(hub), connection->rank);
    else if (!(welcomed && !mdx_can_reach_each_host(&hub->core) &&
               mdx_launcher_receive(mdx_hub_core(hub), frame)) &&
             !mdx_joining_receive(connection, frame))
        return unexpected(frame);
    return MODEX_OK;
}

static modex_status_t handle(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    const struct mdx_native_client *client = client_of(connection);
    if (client->role == MDX_ROLE_SUBSET && !client->group && frame->type == MDX_SUBSET)
        return open_subset(connection, frame->body);
    if (client->role == MDX_ROLE_SPAWN && frame->type == MDX_SPAWN_JOB) {
        spawn(connection, frame);
        return MODEX_OK;
    }
    switch (client->stage == MDX_CLIENT_WELCOMED && client->group ? frame->type : 0) {
    case MDX_ARRIVE:
        return arrive(connection, frame, MDX_BY_SOCKET);
    case MDX_RING:
        mdx_hub_core(connection->hub); /* its progress looks at the board */
        return MODEX_OK;
    case MDX_ARRIVE_BY_FILE:
        return arrive_by_file(connection, *frame);
    case MDX_REQUEST:
        ask(connection, frame);
        return MODEX_OK;
    case MDX_WITHDRAW:
        mdx_request_withdraw(mdx_hub_core(connection->hub), connection);
        return MODEX_OK;
    case MDX_ABANDON:
        mdx_rank_abandon(mdx_hub_core(connection->hub), connection->rank, frame->body);
        return MODEX_OK;
    case MDX_ABORT:
        mdx_rank_abort(mdx_hub_core(connection->hub), connection->rank, (int)frame->abort.code,
                       frame->body);
        return MODEX_OK;
    default:
        return handle_proxy_frame(connection, frame);
    }
}

void mdx_native_take_from_slot(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    modex_status_t status =
        frame && frame->type == MDX_ARRIVE && client_of(connection)->stage == MDX_CLIENT_WELCOMED
            ? arrive(connection, frame, MDX_BY_BOARD)
            : mdx_fail(MODEX_CORRUPT, "the slot of rank %d holds no arrival", connection->rank);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status, mdx_error());
}

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_frame frame;
    if (!mdx_native_next(connection, in, body_max(connection), &frame))
        return false;
    mdx_board_collect_from(connection);
    modex_status_t status = handle(connection, &frame);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status, mdx_error());
    return true;
}

static void lose_proxy(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    int index = hub->stage == MDX_HUB_OPEN
                    ? mdx_layout_local_index(&hub->core.layout, connection->rank)
                    : -1;
    if (index >= 0) {
        hub->proxies[index] = NULL;
        mdx_rank_end(mdx_hub_core(hub), connection->rank,
                     (struct mdx_ending_of_rank){.known = false});
    } else if (hub->stage < MDX_HUB_OPEN) {
        mdx_hub_fail(hub, MODEX_PEER_LOST,
                     mdx_fault(MODEX_PEER_LOST, true, "rank %d on %s ended while joining the job",
                               connection->rank, mdx_this_host().text)
                         .text);
    }
}

static void closed(struct mdx_connection *connection)
{
    struct mdx_native_client *client = client_of(connection);
    if (client->role == MDX_ROLE_RANK && connection->hub->stage == MDX_HUB_OPEN)
        mdx_rank_hang_up(mdx_hub_core(connection->hub), connection->rank, MDX_DOOR_NATIVE);
    else if (is_proxy(client->role) && client->stage >= MDX_CLIENT_JOINED)
        lose_proxy(connection);
    mdx_buffer_free(&client->proc_info);
    free(client);
}

/* A wrapper hears of a failure from the supervisor, once there is one. */
static void fail(struct mdx_connection *connection, const struct mdx_fault *fault,
                 enum mdx_reach reach)
{
    if (client_of(connection)->role != MDX_ROLE_WRAPPER || connection->hub->stage != MDX_HUB_OPEN)
        mdx_native_fail(connection, fault, reach);
}

static void fail_round(struct mdx_connection *connection, uint32_t ticket, const char *why)
{
    (void)ticket;
    mdx_connection_send_frame(
        connection, &(struct mdx_frame){.type = MDX_ROUND_FAILED, .body = mdx_text(why)}, -1);
}

static const struct mdx_door_ops native_door = {
    step, mdx_native_deliver, mdx_native_answer, fail, closed, .fail_round = fail_round};

static bool is_token(const char *token, struct mdx_span offered)
{
    return offered.size == MDX_TOKEN_LENGTH &&
           sodium_memcmp(offered.data, token, offered.size) == 0;
}

/* The spawned job whose token it is, or NULL. */
static const struct mdx_job *spawned_with(const struct mdx_hub *hub, struct mdx_span offered)
{
    const struct mdx_job *job = hub->stage == MDX_HUB_OPEN ? TAILQ_FIRST(&hub->core.jobs) : NULL;
    while (job && !(job->spawned && job->spawned->state == MDX_SPAWNED_RUNNING &&
                    is_token(mdx_hub_token(hub, job).text, offered)))
        job = TAILQ_NEXT(job, next);
    return job;
}

static bool has_token(const struct mdx_hub *hub, struct mdx_span offered)
{
    return hub->joining.contact.size > 0 &&
           (is_token(hub->joining.contact.identity.token, offered) || spawned_with(hub, offered));
}

static int process_of(const struct mdx_hub *hub, const struct mdx_frame *hello)
{
    const struct mdx_job *job = spawned_with(hub, hello->body);
    return (job ? job->first : 0) + (int)hello->hello.rank;
}

static bool role_fits(const struct mdx_hub *hub, uint32_t role)
{
    bool supervised = hub->config.supervisor;
    if (hub->stage == MDX_HUB_OPEN)
        return is_extra(role) || (supervised && role == MDX_ROLE_RANK);
    return role == (supervised ? MDX_ROLE_WRAPPER : MDX_ROLE_PROXY_RANK);
}

/* A process that still runs, such as the parent of one that inherited the variables. */
static const struct mdx_connection *holder_of(const struct mdx_hub *hub, int rank,
                                              enum mdx_role role)
{
    const struct mdx_connection *other;
    if (is_extra(role) ||
        (role == MDX_ROLE_RANK && !mdx_local_rank(&hub->core, rank)->open[MDX_DOOR_NATIVE]))
        return NULL;
    TAILQ_FOREACH (other, &hub->connections, next)
        if (other->rank == rank && other->door == &native_door && client_of(other)->role == role &&
            !other->stream.dropped &&
            poll(&(struct pollfd){other->stream.fd, POLLRDHUP, 0}, 1, 0) == 0)
            return other;
    return NULL;
}

/* The program may not show the refusal, so it is printed too. */
static modex_status_t refuse_version(struct mdx_hub *hub, uint8_t version)
{
    const char *why = version < MDX_FRAME_VERSION
                          ? "the program is linked to an older libmodex than this job's modex; "
                            "relink it, or " MDX_OTHER_DOOR_CURE
                          : "the program is linked to a newer libmodex than this job's modex; "
                            "use the newer modex, or " MDX_OTHER_DOOR_CURE;
    mdx_hub_say_once(hub, mdx_text(why));
    return mdx_fail(MODEX_UNSUPPORTED, "%s", why);
}

/* At the election's address, being the same user is all that a client can show. */
static modex_status_t check_hello(const struct mdx_connection *connection,
                                  const struct mdx_frame *hello, bool in_election)
{
    const struct mdx_hub *hub = connection->hub;
    bool is_open = hub->stage == MDX_HUB_OPEN;
    if (hello->type != MDX_HELLO || (in_election ? is_open : !has_token(hub, hello->body)))
        return mdx_fail(MODEX_DENIED, "the hub refuses a client without the job's token");
    if (hello->version != MDX_FRAME_VERSION)
        return refuse_version(connection->hub, hello->version);
    if (!role_fits(hub, hello->hello.role) &&
        (!is_open || hello->hello.role != MDX_ROLE_PROXY_RANK))
        return mdx_fail(MODEX_MISMATCH, MDX_MIXED_JOB);
    const struct mdx_job *spawned = spawned_with(hub, hello->body);
    if (hello->hello.size != (uint32_t)(spawned ? spawned->size : hub->config.size) ||
        hello->hello.rank >= hello->hello.size ||
        (is_open && !mdx_local_rank(&hub->core, process_of(hub, hello))))
        return mdx_fail(MODEX_INVALID, "this hub serves no rank %u of %u", hello->hello.rank,
                        hello->hello.size);
    const struct mdx_connection *holder = holder_of(hub, process_of(hub, hello), hello->hello.role);
    pid_t process = holder ? mdx_peer_process(holder->stream.fd) : 0;
    if (process > 0 && process == mdx_peer_process(connection->stream.fd))
        return mdx_fail(MODEX_BAD_STATE, MDX_SECOND_COPY);
    if (holder || !role_fits(hub, hello->hello.role))
        return mdx_fail(MODEX_BAD_STATE,
                        "another process is rank %u already; set MODEX_BACKEND=none to run a "
                        "rank's child alone",
                        hello->hello.rank);
    return MODEX_OK;
}

static modex_status_t admit(struct mdx_connection *connection, const struct mdx_frame *hello)
{
    struct mdx_hub *hub = connection->hub;
    if (hello->hello.role == MDX_ROLE_WATCHER) {
        modex_status_t status = mdx_watcher_admit(connection);
        connection->rank = status == MODEX_OK ? process_of(hub, hello) : -1;
        return status;
    }
    struct mdx_native_client *client = malloc(sizeof *client);
    if (!client)
        return mdx_no_memory();
    *client = (struct mdx_native_client){.role = (enum mdx_role)hello->hello.role,
                                         .appnum = (int)hello->hello.appnum,
                                         .wants_slot = hello->hello.wants_slot};
    connection->state = client;
    connection->door = &native_door;
    connection->rank = process_of(hub, hello);
    if (client->role < MDX_ROLE_WRAPPER && ++hub->hellos == HUGE_PAGE_READERS &&
        hub->config.size >= HUGE_PAGE_RANKS)
        mdx_huge_page_order(&hub->huge_page);
    connection->is_supervised_rank = hub->config.supervisor && !is_proxy(client->role);
    if (client->role == MDX_ROLE_RANK) {
        client->group = mdx_local_rank(&hub->core, connection->rank)->job->world;
        if (client->group->id != 0)
            return welcome_to(connection, client->group);
        if (client->wants_slot && mdx_can_reach_each_host(&hub->core))
            mdx_board_admit(connection);
        mdx_joining_welcome(connection, hub->layout_fd);
    }
    return MODEX_OK;
}

static bool take_hello(struct mdx_connection *connection, struct mdx_span *in, bool in_election)
{
    struct mdx_frame hello;
    if (!mdx_native_next(connection, in, HELLO_BODY_MAX, &hello))
        return false;
    if (hello.type == MDX_ASK_STATUS) {
        mdx_status_serve(connection, hello.status.ticket);
        return true;
    }
    modex_status_t status = check_hello(connection, &hello, in_election);
    if (status == MODEX_OK)
        status = admit(connection, &hello);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status, mdx_error());
    return true;
}

static bool step_stranger(struct mdx_connection *connection, struct mdx_span *in)
{
    return take_hello(connection, in, false);
}

static bool step_voter(struct mdx_connection *connection, struct mdx_span *in)
{
    return take_hello(connection, in, true);
}

static const struct mdx_door_ops stranger_doors[] = {{.step = step_stranger}, {.step = step_voter}};

bool mdx_native_is_stranger(const struct mdx_connection *connection)
{
    return (connection->door == &stranger_doors[0] || connection->door == &stranger_doors[1]) &&
           !connection->stream.dropped;
}

void mdx_native_greet(struct mdx_hub *hub, int fd, bool in_election)
{
    struct mdx_connection *connection;
    if (mdx_connection_open(hub, fd, &stranger_doors[in_election], &connection) != MODEX_OK) {
        uint8_t header[MDX_FRAME_HEADER];
        struct mdx_frame refusal = {.type = MDX_FAIL,
                                    .fail = {MODEX_NO_MEMORY, MDX_STRANDED},
                                    .body = mdx_text("the hub is out of memory")};
        mdx_frame_header(&refusal, header);
        mdx_try_send(fd, (struct mdx_span[]){{header, sizeof header}, refusal.body}, 2, -1);
        mdx_close(&fd);
        return;
    }
    if (!mdx_peer_is_our_user(fd))
        mdx_native_refuse(connection, MODEX_DENIED, "the hub refuses another user");
    mdx_stream_read(&connection->stream);
}
