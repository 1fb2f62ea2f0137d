#include "hub/actions.h"

#include "base/descriptor.h"
#include "base/notice.h"
#include "hub/abort.h"
#include "hub/assembly.h"
#include "hub/board.h"
#include "hub/frames.h"
#include "hub/progress.h"

static void hand_over(struct mdx_waiter waiter, struct mdx_delivery delivery)
{
    struct mdx_connection *connection = waiter.client;
    delivery.ticket = waiter.ticket;
    if (connection)
        connection->door->deliver(connection, delivery);
}

/* The hub's own rank comes last, since it may end the process as soon as it has its answer. */
static void hand_out(struct mdx_hub *hub, const struct mdx_round *round,
                     struct mdx_delivery delivery)
{
    const struct mdx_group *group = round->group;
    struct mdx_waiter own = {0};
    for (int index = 0; index < group->layout.local_size; index++) {
        struct mdx_waiter waiter = round->places[index].waiter;
        if (group->local[index]->process == hub->config.own_rank)
            own = waiter;
        else if (!waiter.client || waiter.ticket != MDX_BY_BOARD ||
                 !mdx_board_address(waiter.client))
            hand_over(waiter, delivery);
    }
    mdx_board_post(hub,
                   &(struct mdx_frame){.type = MDX_RESULT, .result.has_table = delivery.table >= 0},
                   delivery.table);
    hand_over(own, delivery);
}

static modex_status_t deliver(void *context, struct mdx_round *round,
                              const struct mdx_bundle *bundles, size_t count)
{
    struct mdx_hub *hub = context;
    const struct mdx_group *group = round->group;
    struct mdx_delivery delivery = {++hub->deliveries, .sequence = round->sequence,
                                    .lost = round->lost};
    struct mdx_table_sources sources = {&group->layout, round->tag.kind, bundles,
                                        count,          &round->kept,    &hub->huge_page};
    modex_status_t status = mdx_assemble(&sources, &hub->codec, &delivery.table);
    if (status == MODEX_OK)
        hand_out(hub, round, delivery);
    mdx_close(&delivery.table);
    return status;
}

static void answer(void *context, struct mdx_waiter waiter, const struct mdx_request *request,
                   modex_status_t status, struct mdx_span value)
{
    (void)context;
    struct mdx_connection *connection = waiter.client;
    connection->door->answer(connection, waiter.ticket, request, status, value);
}

static bool fail(void *context, const struct mdx_fault *fault, enum mdx_reach reach)
{
    struct mdx_hub *hub = context;
    if (fault->kind == MDX_FAULT_RANK_ABORTED && !hub->config.supervisor)
        mdx_hub_end_ranks(hub, fault->exit_code);
    return mdx_connections_fail(&hub->connections, hub->config.own_rank, fault, reach);
}

static void say(void *context, const char *line)
{
    (void)context;
    mdx_notice(line);
}

/* Ranks that exit with a handle open have waited for each other. */
static void release_exiting_ranks(struct mdx_hub *hub)
{
    for (int own = 0; mdx_is_healthy(&hub->core) && own <= 1; own++) {
        const struct mdx_rank *rank;
        TAILQ_FOREACH (rank, &hub->core.ranks, next)
            if ((rank->process == hub->config.own_rank) == own)
                hand_over((struct mdx_waiter){.client = rank->exiting},
                          (struct mdx_delivery){.table = -1});
    }
}

static void enter(void *context, enum mdx_life life)
{
    struct mdx_hub *hub = context;
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    if (!supervisor)
        release_exiting_ranks(hub);
    else if (life == MDX_STOPPING)
        supervisor->stop(supervisor->context, hub);
    else if (life == MDX_STOPPED && supervisor->stopped)
        supervisor->stopped(supervisor->context, hub);
    else if (life == MDX_FINISHED)
        supervisor->finished(supervisor->context, hub);
}

static modex_status_t consult(void *context, uint32_t number, const struct mdx_request *request)
{
    struct mdx_hub *hub = context;
    struct mdx_connection *server = mdx_connections_pmix_server(&hub->connections);
    if (!server)
        return mdx_fail(MODEX_NOT_FOUND, "%s has no PMIx server", mdx_hub_host(hub));
    server->door->consult(server, number, request);
    return MODEX_OK;
}

static modex_status_t check_job(void *context, const struct mdx_job *job)
{
    const struct mdx_spawner_ops *spawner = ((struct mdx_hub *)context)->spawner;
    return spawner ? spawner->check(spawner->context, job)
                   : mdx_fail(MODEX_UNSUPPORTED, "nobody can start processes; run the program "
                                                 "under \"modex run\" or \"modex exec\"");
}

static void start_job(void *context, const struct mdx_job *job)
{
    const struct mdx_spawner_ops *spawner = ((struct mdx_hub *)context)->spawner;
    if (spawner)
        spawner->start(spawner->context, job);
}

/* What a rank has left running may still hold its sockets. */
static void forget_job(void *context, const struct mdx_job *job)
{
    struct mdx_hub *hub = context;
    for (struct mdx_connection *at = TAILQ_FIRST(&hub->connections), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        if (mdx_job_of(&hub->core, at->rank) == job)
            mdx_connection_free(at);
    }
    if (hub->spawner)
        hub->spawner->forget(hub->spawner->context, job);
}

static void lose(void *context, const struct mdx_loss *loss)
{
    struct mdx_hub *hub = context;
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (connection->door->lose)
            connection->door->lose(connection, loss);
    if (supervisor && supervisor->lost)
        supervisor->lost(supervisor->context, hub, loss);
}

static void fail_round(void *context, struct mdx_waiter waiter, const char *why)
{
    (void)context;
    struct mdx_connection *connection = waiter.client;
    if (connection->door->fail_round)
        connection->door->fail_round(connection, waiter.ticket, why);
}

modex_status_t mdx_hub_open_core(struct mdx_hub *hub)
{
    const struct mdx_supervisor *supervisor = hub->config.supervisor;
    struct mdx_core *core = mdx_hub_core(hub);
    core->settings = hub->config.settings;
    core->supervision = !supervisor                        ? MDX_UNSUPERVISED
                        : supervisor->any_failure_is_fatal ? MDX_UNDER_RUN
                                                           : MDX_UNDER_WRAPPERS;
    core->actions =
        (struct mdx_actions){hub,     deliver,   answer,    fail,       say,  enter,
                             consult, check_job, start_job, forget_job, lose, fail_round};
    modex_status_t status = mdx_seal_copy(mdx_buffer_span(&hub->node_map.layout), &hub->layout_fd);
    mdx_buffer_free(&hub->node_map.layout);
    if (status == MODEX_OK)
        status = mdx_map(hub->layout_fd, &hub->layout_bytes);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_mapping_span(&hub->layout_bytes), &core->layout);
    if (status == MODEX_OK &&
        !(hub->proxies = calloc((size_t)core->layout.local_size, sizeof(void *))))
        status = mdx_no_memory();
    return status == MODEX_OK ? mdx_core_open(core) : status;
}
