/* The hub's side of the PMIx door. */
#include "door/pmix.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/wait.h"
#include "core/group.h"
#include "core/loss.h"
#include "door/pmix_message.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/refusal.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HELPER_EXIT_MS = 1000 };

static void tell(struct mdx_connection *connection, struct mdx_pmix_message message, int passed)
{
    struct mdx_frame frame = mdx_pmix_frame(message);
    mdx_connection_send_frame(connection, &frame, passed);
}

/* A group that cannot be is the caller's error on every host. Any other would leave hosts waiting.
 */
static modex_status_t fence(struct mdx_connection *connection,
                            const struct mdx_pmix_message *message)
{
    struct mdx_pmix_door *door = connection->state;
    modex_status_t status = mdx_collective_enter(&door->collectives, connection, message);
    if (status != MODEX_UNSUPPORTED)
        return status;
    tell(connection,
         (struct mdx_pmix_message){MDX_PMIX_ANSWER, message->ticket, .status = (int)status}, -1);
    return MODEX_OK;
}

static void deliver(struct mdx_connection *connection, struct mdx_delivery delivery)
{
    struct mdx_pmix_door *door = connection->state;
    mdx_collective_end(&door->collectives, delivery.ticket);
    tell(connection, (struct mdx_pmix_message){MDX_PMIX_FENCED, .ticket = delivery.ticket},
         delivery.table);
}

/* Only a round whose members on this host are all lost fails, so no client gets the answer. */
static void fail_round(struct mdx_connection *connection, uint32_t ticket, const char *why)
{
    (void)why;
    deliver(connection, (struct mdx_delivery){.ticket = ticket, .table = -1});
}

static void lose(struct mdx_connection *connection, const struct mdx_loss *loss)
{
    const struct mdx_rank *local = mdx_local_rank(mdx_hub_core(connection->hub), loss->process);
    uint32_t flags = (loss->ending.signal ? (uint32_t)MDX_PMIX_BY_SIGNAL : 0) |
                     (local && local->lost_unjoined ? (uint32_t)MDX_PMIX_NEVER_CAME : 0);
    tell(connection,
         (struct mdx_pmix_message){MDX_PMIX_LOST, flags, loss->process,
                                   .status =
                                       loss->ending.known ? mdx_ending_status(loss->ending) : -1},
         -1);
}

static modex_status_t take_request(struct mdx_connection *connection,
                                   const struct mdx_pmix_message *message)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    struct mdx_request request;
    if (!mdx_request_read(message->body, &request))
        return mdx_fail(MODEX_CORRUPT, "the PMIx server's request is cut short");
    const struct mdx_job *job = mdx_job_of(core, request.process);
    request.scope.door = MDX_DOOR_PMIX;
    request.name.job = job ? (uint32_t)job->first : 0;
    request.name.host = (uint32_t)core->layout.here;
    if (request.kind != MDX_PMIX_EVENT)
        mdx_request_ask(core, (struct mdx_waiter){connection, message->ticket}, &request);
    else if (mdx_request_notify_others(core, &request) != MODEX_OK)
        mdx_hub_say_once(connection->hub, mdx_text(mdx_error()));
    return MODEX_OK;
}

static void answer(struct mdx_connection *connection, uint32_t ticket,
                   const struct mdx_request *request, modex_status_t status, struct mdx_span value)
{
    mdx_door_explain(connection->hub, request, status, value);
    tell(connection,
         (struct mdx_pmix_message){MDX_PMIX_ANSWER, ticket, request->publisher,
                                   .status = (int)status, .body = value},
         -1);
}

static void pass_request(struct mdx_connection *connection, uint32_t number,
                         const struct mdx_request *request)
{
    struct mdx_pmix_door *door = connection->state;
    if (request->kind == MDX_PMIX_TIME_OUT) {
        mdx_collective_time_out(&door->collectives, connection, request->value);
        return;
    }
    struct mdx_buffer body = {0};
    mdx_request_write(&body, request);
    if (body.failed)
        mdx_connection_drop(connection);
    else
        tell(connection,
             (struct mdx_pmix_message){MDX_PMIX_REQUEST, number, .body = mdx_buffer_span(&body)},
             -1);
    mdx_buffer_free(&body);
}

static void give_up(struct mdx_connection *connection, struct mdx_span why)
{
    struct mdx_pmix_door *door = connection->state;
    struct mdx_hub *hub = connection->hub;
    if (!door->connection || !mdx_hub_is_open(hub))
        return;
    door->connection = NULL;
    if (door->ready_count == 0) {
        door->unavailable(door->context,
                          mdx_fault(MODEX_SYSTEM, false, "%.*s", MDX_SPAN_ARGS(why)).text);
        return;
    }
    mdx_hub_end_job(
        hub, MODEX_PEER_LOST, 1,
        mdx_fault(MODEX_PEER_LOST, true, "on %s, %.*s", mdx_hub_host(hub), MDX_SPAN_ARGS(why))
            .text);
}

static modex_status_t handle(struct mdx_connection *connection, struct mdx_pmix_message message)
{
    struct mdx_pmix_door *door = connection->state;
    struct mdx_hub *hub = connection->hub;
    switch (message.type) {
    case MDX_PMIX_FENCE:
        return fence(connection, &message);
    case MDX_PMIX_REQUEST:
        return take_request(connection, &message);
    case MDX_PMIX_READY:
        door->ready_count++;
        door->ready(door->context, message.process, message.body);
        break;
    case MDX_PMIX_CONNECTED:
        if (!mdx_is_lost(mdx_hub_core(hub), message.process)) /* or it is the stand-in */
            mdx_hub_enter_door(hub, message.process, MDX_DOOR_PMIX);
        break;
    case MDX_PMIX_HUNG_UP:
        mdx_rank_hang_up(mdx_hub_core(hub), message.process, MDX_DOOR_PMIX);
        break;
    case MDX_PMIX_FINALIZED:
        mdx_rank_leave_door(mdx_hub_core(hub), message.process, MDX_DOOR_PMIX);
        break;
    case MDX_PMIX_ANSWER:
        mdx_request_answered(mdx_hub_core(hub), message.ticket,
                             mdx_status_from_wire((uint32_t)message.status), message.body);
        break;
    case MDX_PMIX_ABORTED:
        mdx_rank_abort(mdx_hub_core(hub), message.process, message.status, message.body);
        break;
    default:
        give_up(connection, message.body);
    }
    return MODEX_OK;
}

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_frame frame;
    if (!mdx_native_next(connection, in, UINT64_MAX, &frame))
        return false;
    modex_status_t status = handle(connection, mdx_pmix_message_of(&frame));
    if (status != MODEX_OK)
        mdx_hub_fail(connection->hub, status, mdx_error());
    return true;
}

static void closed(struct mdx_connection *connection)
{
    struct mdx_pmix_door *door = connection->state;
    mdx_collectives_clear(&door->collectives);
    give_up(connection, mdx_text("the PMIx server has ended"));
}

/* In a session of its own, so that it outlives a signal to the job and can clean up. */
static modex_status_t spawn_helper(pid_t *helper, int fd, char *const *environment)
{
    posix_spawn_file_actions_t files;
    posix_spawnattr_t attributes;
    char name[] = "modex";
    char command[] = MDX_PMIX_HELPER_COMMAND;
    posix_spawn_file_actions_init(&files);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
    int code = posix_spawn_file_actions_adddup2(&files, fd, MDX_PMIX_HELPER_FD);
    if (code == 0)
        code = posix_spawn(helper, "/proc/self/exe", &files, &attributes,
                           (char *[]){name, command, NULL}, environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    errno = code;
    return code == 0 ? MODEX_OK : mdx_fail_system("start the PMIx server");
}

modex_status_t mdx_pmix_door_open(struct mdx_pmix_door *door, struct mdx_hub *hub,
                                  struct mdx_span description, char *const *environment)
{
    static const struct mdx_door_ops ops = {step,
                                            deliver,
                                            answer,
                                            .closed = closed,
                                            .consult = pass_request,
                                            .lose = lose,
                                            .fail_round = fail_round};
    int ends[2];
    if (!MDX_HAVE_PMIX)
        return mdx_fail(MODEX_UNSUPPORTED, "this modex was built without PMIx's headers");
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return mdx_fail_system("open a socket for the PMIx server");
    modex_status_t status = spawn_helper(&door->helper, ends[1], environment);
    mdx_close(&ends[1]);
    if (status != MODEX_OK) {
        mdx_close(&ends[0]);
        return status;
    }
    status = mdx_connection_open(hub, ends[0], &ops, &door->connection);
    if (status != MODEX_OK) {
        mdx_close(&ends[0]);
        return status;
    }
    door->connection->state = door;
    tell(door->connection,
         (struct mdx_pmix_message){MDX_PMIX_FIRST_JOB, .survives = mdx_hub_settings(hub)->survive,
                                   .body = description},
         mdx_hub_layout_fd(hub));
    for (size_t i = 0; i < mdx_loss_count(mdx_hub_core(hub)); i++)
        lose(door->connection, mdx_loss_at(mdx_hub_core(hub), i));
    return MODEX_OK;
}

modex_status_t mdx_pmix_door_add(const struct mdx_pmix_door *door, const struct mdx_job *job,
                                 struct mdx_span description)
{
    struct mdx_buffer body = {0};
    mdx_write_sized(&body, mdx_span(job->hosts, (size_t)job->size * sizeof *job->hosts));
    mdx_write_string(&body, mdx_text(job->id));
    mdx_write(&body, description);
    struct mdx_pmix_message message = {MDX_PMIX_SPAWNED_JOB, .process = job->first,
                                       .parent = job->spawned->parent,
                                       .body = mdx_buffer_span(&body)};
    modex_status_t status = mdx_buffer_status(&body);
    if (status == MODEX_OK)
        tell(door->connection, message, -1);
    mdx_buffer_free(&body);
    return status;
}

void mdx_pmix_door_remove(const struct mdx_pmix_door *door, const struct mdx_job *job)
{
    struct mdx_pmix_message message = {MDX_PMIX_JOB_GONE, .process = job->first};
    if (door->connection)
        tell(door->connection, message, -1);
}

void mdx_pmix_door_pass_stream(const struct mdx_pmix_door *door, int stream)
{
    struct mdx_pmix_message message = {MDX_PMIX_STREAM, .ticket = (uint32_t)stream};
    if (door->connection)
        tell(door->connection, message, stream);
}

void mdx_pmix_door_close(struct mdx_pmix_door *door)
{
    struct mdx_connection *connection = door->connection;
    door->connection = NULL;
    mdx_collectives_clear(&door->collectives);
    if (connection) {
        struct mdx_wait wait = mdx_wait_for(HELPER_EXIT_MS);
        shutdown(connection->stream.fd, SHUT_WR);
        if (mdx_await(connection->stream.fd, POLLRDHUP, &wait, "the PMIx server") != MODEX_OK)
            mdx_trace("%s", mdx_error());
        mdx_connection_drop(connection);
    }
    if (door->helper > 0 && kill(door->helper, SIGKILL) == 0)
        waitpid(door->helper, NULL, 0);
    door->helper = 0;
}
