#include "hub/native.h"

#include "base/socket.h"
#include "hub/carrier.h"

#include <poll.h>

enum { HELLO_BODY_MAX = 1024 };

static void send_failure(struct mdx_connection *connection, modex_status_t status,
                         enum mdx_reach reach, const char *text)
{
    struct mdx_frame frame = {.type = MDX_FAIL, .fail = {status, reach}, .body = mdx_text(text)};
    mdx_connection_send_frame(connection, &frame, -1);
}

void mdx_native_refuse(struct mdx_connection *connection, modex_status_t status)
{
    send_failure(connection, status, MDX_STRANDED, mdx_error());
    mdx_connection_drop(connection);
}

bool mdx_native_next(struct mdx_connection *connection, struct mdx_span *in, uint64_t body_max,
                     struct mdx_frame *frame)
{
    enum mdx_step step = mdx_frame_step(in, body_max, frame, &connection->wanted);
    if (step == MDX_MALFORMED)
        mdx_native_refuse(connection, mdx_fail(MODEX_CORRUPT, "the hub got no modex frame"));
    if (step == MDX_TOO_LONG)
        mdx_native_refuse(connection,
                          mdx_fail(MODEX_TOO_BIG,
                                   "the hub takes at most %ju bytes here; for a round, raise "
                                   "MODEX_ROUND_MAX",
                                   (uintmax_t)body_max));
    return step == MDX_MESSAGE;
}

void mdx_native_deliver(struct mdx_connection *connection, int table)
{
    struct mdx_frame frame = {.type = MDX_RESULT, .result = {table >= 0}};
    mdx_connection_send_frame(connection, &frame, table);
}

void mdx_native_answer(struct mdx_connection *connection, const struct mdx_request *request,
                       modex_status_t status, struct mdx_span value)
{
    (void)request;
    struct mdx_frame frame = {.type = MDX_ANSWER, .answer = {status}, .body = value};
    mdx_connection_send_frame(connection, &frame, -1);
}

void mdx_native_ask(struct mdx_connection *connection, const struct mdx_frame *frame,
                    enum mdx_door door)
{
    struct mdx_request request = {.question = (enum mdx_question)frame->ask.question,
                                  .door = door,
                                  .handle = frame->ask.handle,
                                  .timeout_ms = frame->ask.timeout_ms,
                                  .value = frame->body};
    request.key = mdx_read_token(&request.value, '\0');
    mdx_hub_ask(connection, &request);
}

static void fail(struct mdx_connection *connection, const struct mdx_fault *fault)
{
    send_failure(connection, fault->status, connection->hub->failure.reach, fault->text);
}

static void arrive(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_tag tag = {(enum mdx_kind)frame->arrive.kind, MDX_DOOR_NATIVE, frame->arrive.handle,
                          frame->arrive.root};
    if (tag.kind == MDX_FINALIZE && frame->arrive.last_handle)
        mdx_hub_leave_door(connection->hub, connection->rank, MDX_DOOR_NATIVE);
    else
        mdx_hub_enter_door(connection->hub, connection->rank, MDX_DOOR_NATIVE);
    modex_status_t status =
        mdx_hub_arrive(connection, connection->rank, tag, frame->body, frame->arrive.timeout_ms);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status);
}

static bool handle_rank_frame(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    if (!mdx_hub_member(connection->hub, connection->rank))
        return false;
    switch (frame->type) {
    case MDX_ARRIVE:
        arrive(connection, frame);
        return true;
    case MDX_ASK:
        mdx_native_ask(connection, frame, MDX_DOOR_NATIVE);
        return true;
    case MDX_ABORT:
        mdx_hub_abort(connection->hub, connection->rank, (int)frame->abort.code, frame->body);
        return true;
    default:
        return false;
    }
}

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    /* Room for a note, and for a round with the envelopes of every host. */
    uint64_t most = connection->hub->config.settings.round_max + 2 * (uint64_t)MODEX_CARD_MAX;
    struct mdx_frame frame;
    if (!mdx_native_next(connection, in, most, &frame))
        return false;
    if (!handle_rank_frame(connection, &frame) &&
        (connection->role == MDX_ROLE_RANK || !mdx_carrier_handle(connection, &frame)))
        mdx_native_refuse(
            connection,
            mdx_fail(MODEX_UNSUPPORTED, "the hub expects no frame of type %d here", frame.type));
    return true;
}

static void closed(struct mdx_connection *connection)
{
    if (connection->role == MDX_ROLE_RANK)
        mdx_hub_hang_up(connection->hub, connection->rank, MDX_DOOR_NATIVE);
    else
        mdx_carrier_closed(connection);
}

static const struct mdx_door_ops rank_door = {step, mdx_native_deliver, mdx_native_answer, fail,
                                              closed};
/* A keeper hears of a failure from the supervisor, once there is one. */
static void fail_keeper(struct mdx_connection *connection, const struct mdx_fault *fault)
{
    if (!connection->hub->members)
        fail(connection, fault);
}

static const struct mdx_door_ops keeper_door = {step, mdx_native_deliver, mdx_native_answer,
                                                fail_keeper, closed};

/* In constant time, so that timing tells nothing of the token. */
static bool is_token(const struct mdx_hub *hub, struct mdx_span offered)
{
    unsigned difference = offered.size != MDX_TOKEN_LENGTH;
    for (size_t i = 0; i < mdx_min(offered.size, MDX_TOKEN_LENGTH); i++)
        difference |= offered.data[i] ^ (uint8_t)hub->config.identity.token[i];
    return difference == 0;
}

static bool role_fits(const struct mdx_hub *hub, uint32_t role)
{
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    if (hub->members)
        return supervisor &&
               (role == MDX_ROLE_RANK || (role == MDX_ROLE_PMI && supervisor->admit_pmi));
    return role == (supervisor ? MDX_ROLE_KEEPER : MDX_ROLE_MEMBER);
}

/* By a process that still runs, such as the parent of one that inherited the variables. */
static bool is_taken(const struct mdx_hub *hub, int rank)
{
    const struct mdx_connection *other;
    if (!mdx_hub_member(hub, rank)->open[MDX_DOOR_NATIVE])
        return false;
    TAILQ_FOREACH (other, &hub->connections, link)
        if (other->rank == rank && other->role == MDX_ROLE_RANK && !other->dropped &&
            poll(&(struct pollfd){other->fd, POLLRDHUP, 0}, 1, 0) == 0)
            return true;
    return false;
}

static modex_status_t check_hello(const struct mdx_hub *hub, const struct mdx_frame *hello)
{
    if (hello->type != MDX_HELLO || !is_token(hub, hello->body))
        return mdx_fail(MODEX_DENIED, "the hub refuses a client without the job's token");
    if (!role_fits(hub, hello->hello.role))
        return mdx_fail(MODEX_MISMATCH, "either all ranks of a job run under \"modex exec\", or "
                                        "none");
    if (hello->hello.size != (uint32_t)hub->config.size || hello->hello.rank >= hello->hello.size ||
        (hub->members && !mdx_hub_member(hub, (int)hello->hello.rank)))
        return mdx_fail(MODEX_INVALID, "this hub serves no rank %u of %u", hello->hello.rank,
                        hello->hello.size);
    if (hello->hello.role == MDX_ROLE_RANK && is_taken(hub, (int)hello->hello.rank))
        return mdx_fail(MODEX_BAD_STATE,
                        "another process is rank %u already; set MODEX_BACKEND=none to run a "
                        "rank's child alone",
                        hello->hello.rank);
    return MODEX_OK;
}

static modex_status_t admit(struct mdx_connection *connection, const struct mdx_frame *hello)
{
    struct mdx_hub *hub = connection->hub;
    connection->rank = (int)hello->hello.rank;
    connection->role = (enum mdx_role)hello->hello.role;
    connection->appnum = (int)hello->hello.appnum;
    if (connection->role == MDX_ROLE_PMI)
        return hub->config.supervisor->admit_pmi(hub->config.supervisor->context, connection);
    connection->door = connection->role == MDX_ROLE_KEEPER ? &keeper_door : &rank_door;
    if (connection->role == MDX_ROLE_RANK)
        mdx_carrier_welcome(connection);
    else
        mdx_connection_send_frame(
            connection,
            &(struct mdx_frame){.type = MDX_ADMITTED, .admitted = {(uint32_t)hub->config.own_rank}},
            -1);
    mdx_hub_review_soon(hub);
    return MODEX_OK;
}

/* A newer client gets our version in the answer, and speaks that. */
static bool step_stranger(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_frame hello;
    if (!mdx_native_next(connection, in, HELLO_BODY_MAX, &hello))
        return false;
    modex_status_t status = check_hello(connection->hub, &hello);
    if (status == MODEX_OK)
        status = admit(connection, &hello);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status);
    return true;
}

static const struct mdx_door_ops stranger_door = {.step = step_stranger};

bool mdx_native_is_stranger(const struct mdx_connection *connection)
{
    return connection->door == &stranger_door && !connection->dropped;
}

void mdx_native_greet(struct mdx_hub *hub, int fd)
{
    struct mdx_connection *connection;
    if (mdx_connection_open(hub, fd, &stranger_door, &connection) != MODEX_OK)
        return;
    if (!mdx_peer_is_our_user(fd))
        mdx_native_refuse(connection, mdx_fail(MODEX_DENIED, "the hub refuses another user"));
    mdx_connection_read(connection);
}
