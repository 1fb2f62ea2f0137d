/* The hub's side of the PMIx door. */
#include "door/pmix.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/wait.h"
#include "hub/admission.h"
#include "hub/frames.h"
#include "hub/progress.h"

#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { HELPER_EXIT_MS = 1000 };

/* libpmix calls once for the whole host, so its bytes travel as the lowest rank's card. */
static modex_status_t arrive(struct mdx_connection *connection, struct mdx_span blob)
{
    struct mdx_core *core = mdx_hub_core(connection->hub);
    struct mdx_group *world = TAILQ_FIRST(&core->jobs)->world;
    struct mdx_records records = {0};
    if (blob.size > MODEX_CARD_MAX)
        return mdx_fail(MODEX_TOO_BIG, "a PMIx fence takes at most %d bytes from a host, not %zu",
                        MODEX_CARD_MAX, blob.size);
    if (blob.size > 0)
        mdx_records_add(&records, &(struct mdx_record){.rank = (uint32_t)world->local[0]->process,
                                                       .card = blob});
    modex_status_t status = mdx_buffer_status(&records.bytes);
    struct mdx_arrival arrival = {.tag = {.kind = MDX_ALLGATHER, .door = MDX_DOOR_PMIX},
                                  .records = mdx_buffer_span(&records.bytes),
                                  .waiter.client = connection};
    for (int i = 0; status == MODEX_OK && i < world->layout.local_size; i++) {
        arrival.process = world->local[i]->process;
        status = mdx_round_arrive(core, world, &arrival);
        arrival = (struct mdx_arrival){.tag = arrival.tag};
    }
    mdx_records_clear(&records);
    return status;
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

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_pmix_door *door = connection->state;
    struct mdx_hub *hub = connection->hub;
    struct mdx_frame frame;
    if (!mdx_native_next(connection, in, UINT64_MAX, &frame))
        return false;
    modex_status_t status = MODEX_OK;
    if (frame.type == MDX_START) {
        door->ready_count++;
        door->ready(door->context, (int)frame.start.rank, frame.body);
    } else if (frame.type == MDX_SESSION && frame.session.open) {
        mdx_hub_enter_door(hub, (int)frame.session.rank, MDX_DOOR_PMIX);
    } else if (frame.type == MDX_SESSION) {
        mdx_rank_leave_door(mdx_hub_core(hub), (int)frame.session.rank, MDX_DOOR_PMIX);
    } else if (frame.type == MDX_ARRIVE) {
        status = arrive(connection, frame.body);
    } else if (frame.type == MDX_ASK) {
        struct mdx_ask ask = mdx_frame_question(&frame);
        mdx_question_ask(mdx_hub_core(hub), (struct mdx_waiter){.client = connection}, &ask);
    } else if (frame.type == MDX_ABORT) {
        mdx_rank_abort(mdx_hub_core(hub), (int)frame.abort.rank, (int)frame.abort.code, frame.body);
    } else {
        give_up(connection, frame.body);
    }
    if (status != MODEX_OK)
        mdx_hub_fail(hub, status, mdx_error());
    return true;
}

static void closed(struct mdx_connection *connection)
{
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
    static const struct mdx_door_ops ops = {step, mdx_native_deliver, mdx_native_answer, NULL,
                                            closed};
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
    struct mdx_frame welcome = {.type = MDX_WELCOME, .body = description};
    mdx_connection_send_frame(door->connection, &welcome, mdx_hub_layout_fd(hub));
    return MODEX_OK;
}

void mdx_pmix_door_close(struct mdx_pmix_door *door)
{
    struct mdx_connection *connection = door->connection;
    door->connection = NULL;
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
