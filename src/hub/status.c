#include "hub/status.h"

#include "base/socket.h"
#include "core/group.h"
#include "core/loss.h"
#include "format/status.h"
#include "hub/board.h"
#include "hub/frames.h"
#include "hub/progress.h"
#include "hub/state.h"
#include "launcher/ancestry.h"
#include "overlay/state.h"

#include <stdlib.h>
#include <unistd.h>

/* By a signal or a debugger. */
static bool is_stopped(pid_t pid)
{
    struct mdx_buffer text = {0};
    const char *state = pid > 0 && mdx_process_read(pid, "status", &text)
                            ? strstr((const char *)text.data, "\nState:\t")
                            : NULL;
    bool stopped = state && (state[strlen("\nState:\t")] | ' ') == 't';
    mdx_buffer_free(&text);
    return stopped;
}

/* 0 for a wrapper, which is only the rank's parent. */
static pid_t pid_of_proxy(const struct mdx_hub *hub, const struct mdx_connection *proxy)
{
    return proxy && !hub->config.supervisor ? mdx_peer_process(proxy->stream.fd) : 0;
}

static uint32_t number_of(const struct mdx_job *job)
{
    return job->spawned ? job->spawned->number : 0;
}

static enum mdx_activity activity_of(const struct mdx_core *core, const struct mdx_rank *rank)
{
    if (rank->state == MDX_RANK_HUNG_UP)
        return MDX_HAS_HUNG_UP;
    if (rank->state != MDX_RANK_RUNNING)
        return !rank->ending.known   ? MDX_HAS_ENDED
               : rank->ending.signal ? MDX_WAS_KILLED
                                     : MDX_HAS_EXITED;
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next) {
        int index = mdx_group_local_index(round->group, rank->process);
        if (index >= 0 && round->places[index].present)
            return MDX_IS_WAITING;
    }
    for (int door = 0; door < MDX_DOOR_COUNT; door++)
        if (rank->open[door])
            return MDX_IS_CONNECTED;
    return rank->joined ? MDX_HAS_FINALIZED : MDX_NOT_CONNECTED;
}

static void write_ranks(struct mdx_buffer *out, const struct mdx_hub *hub)
{
    const struct mdx_rank *rank;
    TAILQ_FOREACH (rank, &hub->core.ranks, next) {
        int index = mdx_layout_local_index(&hub->core.layout, rank->process);
        pid_t pid = rank->pid || index < 0 ? rank->pid : pid_of_proxy(hub, hub->proxies[index]);
        int code = rank->ending.signal ? rank->ending.signal : rank->ending.code;
        enum mdx_activity activity = activity_of(&hub->core, rank);
        mdx_fact_write(out,
                       &(struct mdx_fact){MDX_FACT_RANK,
                                          .rank = {number_of(rank->job),
                                                   (uint32_t)(rank->process - rank->job->first),
                                                   (uint32_t)pid, activity, (uint32_t)code,
                                                   activity < MDX_HAS_ENDED && is_stopped(pid)}});
    }
}

static void end_run(struct mdx_buffer *out, const struct mdx_fact *run)
{
    if (run->ranks.count > 0)
        mdx_fact_write(out, run);
}

/* Ranks at even steps take one fact. */
static void add_to_run(struct mdx_buffer *out, const struct mdx_core *core, struct mdx_fact *run,
                       int process)
{
    const struct mdx_job *job = mdx_job_of(core, process);
    if (!job)
        return;
    uint32_t rank = (uint32_t)(process - job->first);
    bool may_follow =
        run->ranks.count > 0 && run->ranks.job == number_of(job) && rank > run->ranks.first;
    if (may_follow && run->ranks.count == 1)
        run->ranks.step = rank - run->ranks.first;
    if (may_follow && rank == run->ranks.first + run->ranks.count * run->ranks.step) {
        run->ranks.count++;
        return;
    }
    end_run(out, run);
    *run = (struct mdx_fact){run->type, .ranks = {number_of(job), rank, 1, 1}};
}

/* Every host knows them all, so a lost host's ranks are told of too. */
static void write_losses(struct mdx_buffer *out, const struct mdx_core *core)
{
    struct mdx_fact lost = {.type = MDX_FACT_LOST};
    for (size_t i = 0; i < mdx_loss_count(core); i++)
        add_to_run(out, core, &lost, mdx_loss_at(core, i)->process);
    end_run(out, &lost);
}

static void write_round(struct mdx_buffer *out, const struct mdx_core *core,
                        const struct mdx_round *round)
{
    const struct mdx_group *group = round->group;
    int64_t waited = round->stall.since ? core->now - round->stall.since : 0;
    struct mdx_fact members = {.type = MDX_FACT_MEMBERS};
    struct mdx_fact arrived = {.type = MDX_FACT_ARRIVED};
    mdx_fact_write(out,
                   &(struct mdx_fact){MDX_FACT_ROUND,
                                      .round = {{(uint32_t)group->id, (uint32_t)(group->id >> 32)},
                                                round->sequence,
                                                round->tag.kind,
                                                round->tag.door,
                                                (uint32_t)mdx_min((size_t)waited, UINT32_MAX)}});
    for (int member = 0; member < group->layout.size; member++)
        add_to_run(out, core, &members, mdx_group_process(group, member));
    end_run(out, &members);
    for (int index = 0; index < group->layout.local_size; index++)
        if (round->places[index].present)
            add_to_run(out, core, &arrived, group->local[index]->process);
    end_run(out, &arrived);
}

/* NULL for a job without links. */
static struct mdx_tree *tree_of(const struct mdx_hub *hub)
{
    const struct mdx_transport *transport = &hub->core.transport;
    return mdx_hub_is_open(hub) && transport->ops->kind == MDX_LINKS ? transport->state : NULL;
}

static void write_link(struct mdx_buffer *out, int host, enum mdx_link_kind kind,
                       enum mdx_link_state state, int64_t age_ms)
{
    mdx_fact_write(out,
                   &(struct mdx_fact){MDX_FACT_LINK,
                                      .link = {(uint32_t)host, kind, state,
                                               state == MDX_LINK_SILENT ? (uint32_t)age_ms : 0}});
}

static void write_links(struct mdx_buffer *out, const struct mdx_hub *hub,
                        const struct mdx_tree *tree)
{
    for (int i = 0; i <= tree->child_count; i++)
        if (tree->edges[i].host >= 0 && !tree->edges[i].is_cut)
            write_link(out, tree->edges[i].host, i ? MDX_TO_CHILD : MDX_TO_PARENT,
                       tree->edges[i].state, hub->core.now - tree->edges[i].since);
    const struct mdx_links *links = &hub->joining.overlay->links;
    const struct mdx_link *link;
    TAILQ_FOREACH (link, &links->links, next) {
        const struct mdx_peer *peer = link->stage == MDX_LINK_OPEN ? link->peer : NULL;
        if (peer && peer->is_direct && link->was_up)
            write_link(out, peer->host, MDX_DIRECT_LINK,
                       link->silent_since ? MDX_LINK_SILENT : MDX_LINK_UP,
                       links->now - link->silent_since);
    }
}

static void write_open_report(struct mdx_buffer *out, struct mdx_hub *hub)
{
    const struct mdx_core *core = mdx_hub_core(hub);
    mdx_board_collect(hub, true); /* only the last rank to arrive wakes the hub */
    bool is_healthy = mdx_is_healthy(core);
    mdx_host_report_write(out, &(struct mdx_host_report){
                                   (uint32_t)core->layout.here,
                                   is_healthy ? MDX_HOST_SERVING : MDX_HOST_FAILED,
                                   core->transport.ops->kind, (uint32_t)hub->config.size,
                                   (uint32_t)getpid(), mdx_text(mdx_hub_host(hub)),
                                   .note = mdx_text(is_healthy ? "" : core->failure.fault.text)});
    write_ranks(out, hub);
    write_losses(out, core);
    const struct mdx_round *round;
    TAILQ_FOREACH (round, &core->rounds, next)
        if (round->arrived > 0)
            write_round(out, core, round);
    if (tree_of(hub))
        write_links(out, hub, tree_of(hub));
}

/* Only the root knows who has yet to come. */
static void write_joining_report(struct mdx_buffer *out, const struct mdx_hub *hub)
{
    const struct mdx_overlay *overlay = hub->joining.overlay;
    bool has_failed = hub->stage == MDX_HUB_FAILED;
    struct mdx_buffer note = {0};
    if (has_failed)
        mdx_printf(&note, "%s", hub->joining.fault.text);
    else if (overlay && overlay->registry.counted > 0 &&
             overlay->registry.counted < hub->config.size && hub->joining.is_root)
        mdx_printf(&note, "no sign yet of %s", mdx_registry_name_missing(&overlay->registry).text);
    mdx_host_report_write(
        out, &(struct mdx_host_report){.stage = has_failed ? MDX_HOST_FAILED : MDX_HOST_JOINING,
                                       .job_size = (uint32_t)hub->config.size,
                                       .hub_pid = (uint32_t)getpid(),
                                       .name = mdx_text(mdx_this_host().text),
                                       .note = mdx_buffer_span(&note)});
    mdx_buffer_free(&note);
    const struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next) {
        pid_t pid = pid_of_proxy(hub, connection);
        if (connection->rank >= 0)
            mdx_fact_write(out,
                           &(struct mdx_fact){MDX_FACT_RANK,
                                              .rank = {0, (uint32_t)connection->rank, (uint32_t)pid,
                                                       MDX_IS_JOINING, 0, is_stopped(pid)}});
    }
}

static bool refuse_more(struct mdx_connection *connection, struct mdx_span *in)
{
    if (in->size > 0)
        mdx_connection_drop(connection);
    return false;
}

static void forget(struct mdx_connection *connection)
{
    free(connection->state);
}

/* A client's state is its ticket. */
static const struct mdx_door_ops status_door = {.step = refuse_more, .closed = forget};

static void pass_to_client(struct mdx_hub *hub, uint32_t ticket, struct mdx_span report)
{
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (connection->door == &status_door && *(const uint32_t *)connection->state == ticket)
            mdx_connection_send_frame(connection,
                                      &(struct mdx_frame){.type = MDX_STATUS, .body = report}, -1);
}

void mdx_status_serve(struct mdx_connection *connection, uint32_t ticket)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_buffer report = {0};
    if (mdx_hub_is_open(hub))
        write_open_report(&report, hub);
    else
        write_joining_report(&report, hub);
    connection->state = report.failed ? NULL : malloc(sizeof ticket);
    if (connection->state) {
        *(uint32_t *)connection->state = ticket;
        connection->door = &status_door;
        mdx_connection_send_frame(
            connection, &(struct mdx_frame){.type = MDX_STATUS, .body = mdx_buffer_span(&report)},
            mdx_hub_is_open(hub) ? hub->layout_fd : -1);
    } else {
        mdx_native_refuse(connection, MODEX_NO_MEMORY, "the hub is out of memory");
    }
    mdx_buffer_free(&report);
    if (connection->state && tree_of(hub))
        mdx_tree_flood(tree_of(hub), 0, NULL,
                       (struct mdx_message){MDX_MSG_ASK_STATUS,
                                            .status = {(uint32_t)hub->core.layout.here, ticket}});
}

/* A question must lead away from the host that has asked, and a report towards it. Anything else is
 * dropped, since a look at a job must never end it. */
void mdx_status_receive(void *context, int neighbour, const struct mdx_message *message)
{
    struct mdx_hub *hub = context;
    struct mdx_tree *tree = tree_of(hub);
    if (!tree || message->status.asker >= (uint32_t)hub->core.layout.host_count)
        return;
    if (message->status.asker == (uint32_t)hub->core.layout.here) {
        if (message->type == MDX_MSG_STATUS)
            pass_to_client(hub, message->status.ticket, message->body);
        return;
    }
    const struct mdx_edge *back = &tree->edges[mdx_tree_edge_to(tree, (int)message->status.asker)];
    if (message->type == MDX_MSG_STATUS && back->host != neighbour)
        mdx_tree_send(tree, back->host, *message);
    if (message->type == MDX_MSG_STATUS || back->host != neighbour)
        return;
    struct mdx_buffer report = {0};
    mdx_tree_flood(tree, 0, back, *message);
    write_open_report(&report, hub);
    if (!report.failed)
        mdx_tree_send(tree, neighbour,
                      (struct mdx_message){MDX_MSG_STATUS, .status = message->status,
                                           .body = mdx_buffer_span(&report)});
    mdx_buffer_free(&report);
}
