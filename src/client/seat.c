#include "client/seat.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/socket.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

#include <stdlib.h>

static modex_status_t map_layout(struct mdx_seat *seat, int fd)
{
    modex_status_t status = mdx_map(fd, &seat->layout_bytes);
    mdx_close(&fd);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_mapping_span(&seat->layout_bytes), &seat->layout);
    if (status == MODEX_OK && mdx_layout_local_index(&seat->layout, seat->rank) < 0)
        return mdx_fail(MODEX_CORRUPT, "the job's layout leaves rank %d out", seat->rank);
    return status;
}

modex_status_t mdx_seat_await_welcome(struct mdx_seat *seat, struct mdx_wait *wait)
{
    struct mdx_frame welcome;
    modex_status_t status = mdx_channel_expect(&seat->link, MDX_WELCOME, &welcome, wait);
    if (status != MODEX_OK)
        return status;
    seat->appnum = (int)welcome.welcome.appnum;
    return map_layout(seat, mdx_channel_take_descriptor(&seat->link));
}

modex_status_t mdx_seat_at_hub(struct mdx_seat *seat, struct mdx_wait *wait)
{
    const char *token = mdx_variable("MODEX_TOKEN");
    int size = mdx_variable_number("MODEX_SIZE");
    seat->rank = mdx_variable_number("MODEX_RANK");
    if (!token || seat->rank < 0 || size < 1)
        return mdx_fail(MODEX_NO_LAUNCHER,
                        "MODEX_HUB is set without a usable MODEX_TOKEN, MODEX_RANK and MODEX_SIZE; "
                        "a wrapper must pass on all four");
    struct mdx_frame hello = {
        .hello = {(uint32_t)seat->rank, MDX_ROLE_RANK, .size = (uint32_t)size}};
    modex_status_t status =
        mdx_channel_open(&seat->link, mdx_variable("MODEX_HUB"), token, hello, wait);
    return status == MODEX_OK ? mdx_seat_await_welcome(seat, wait) : status;
}

modex_status_t mdx_seat_alone(struct mdx_seat *seat)
{
    struct mdx_identity identity;
    struct mdx_buffer layout = {0};
    int fd = -1;
    seat->appnum = seat->uplink.appnum;
    modex_status_t status = mdx_identity_create(&identity);
    if (status == MODEX_OK)
        status = mdx_layout_write_single(&layout, identity.job_id, mdx_this_host().text, 1);
    if (status == MODEX_OK)
        status = mdx_seal_copy(mdx_buffer_span(&layout), &fd);
    mdx_buffer_free(&layout);
    return status == MODEX_OK ? map_layout(seat, fd) : status;
}

/* A launcher's barrier cannot say who is missing. */
static modex_status_t meet(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = uplink->size > 1 ? mdx_barrier(uplink, wait) : MODEX_OK;
    if (status == MODEX_TIMED_OUT && mdx_now_ms() >= wait->deadline)
        mdx_set_error("timed out waiting for all %d ranks to join the job; the launcher cannot say "
                      "which are missing, but \"modex exec\" can",
                      uplink->size);
    return status;
}

static modex_status_t share_identity(struct mdx_uplink *uplink, struct mdx_identity *identity,
                                     struct mdx_wait *wait)
{
    modex_status_t status = uplink->rank == 0 ? mdx_identity_create(identity) : MODEX_OK;
    if (status == MODEX_OK && uplink->rank == 0 && uplink->size > 1)
        status = mdx_publish(uplink, mdx_span(identity, sizeof *identity), wait);
    if (status == MODEX_OK)
        status = meet(uplink, wait);
    if (status != MODEX_OK || uplink->rank == 0)
        return status;
    struct mdx_buffer bytes = {0};
    status = mdx_collect(uplink, 0, sizeof *identity, &bytes, wait);
    if (status == MODEX_OK && !mdx_identity_read(mdx_buffer_span(&bytes), identity))
        status = mdx_fail(MODEX_CORRUPT, "rank 0 sent no job identity; use one modex on all hosts");
    mdx_buffer_free(&bytes);
    return status;
}

/* Whoever binds the address first runs the host's hub. */
static modex_status_t find_hub(struct mdx_seat *seat, const struct mdx_supervisor *supervisor,
                               const struct mdx_identity *identity, struct mdx_wait *wait)
{
    const struct mdx_uplink *uplink = &seat->uplink;
    struct mdx_hub_config config = {.identity = *identity,
                                    .settings = seat->settings,
                                    .supervisor = supervisor,
                                    .size = uplink->size,
                                    .own_rank = uplink->rank,
                                    .barrier_limit_ms = uplink->barrier_limit_ms,
                                    .needs_closing_barrier = uplink->needs_closing_barrier};
    int listener;
    modex_status_t status = mdx_listen(identity->address, &listener);
    if (status == MODEX_OK) {
        mdx_trace("rank %d runs this host's hub", uplink->rank);
        status = mdx_hub_thread_start(&seat->hub, &config, listener);
    }
    if (status != MODEX_OK && status != MODEX_EXISTS)
        return status;
    struct mdx_frame frame = {.hello = {(uint32_t)uplink->rank,
                                        supervisor ? MDX_ROLE_KEEPER : MDX_ROLE_MEMBER,
                                        (uint32_t)uplink->size, (uint32_t)uplink->appnum}};
    status = mdx_channel_open(&seat->link, identity->address, identity->token, frame, wait);
    if (status == MODEX_OK)
        status = mdx_channel_expect(&seat->link, MDX_ADMITTED, &frame, wait);
    if (status == MODEX_OK)
        seat->link.hub_rank = (int)frame.admitted.hub_rank;
    return status;
}

/* Each roster reveals the next leader: the lowest rank that has no host yet. */
static modex_status_t collect_rosters(struct mdx_seat *seat, struct mdx_span own,
                                      struct mdx_layout_builder *builder, struct mdx_wait *wait)
{
    uint64_t most = sizeof(struct mdx_host_name) + (uint64_t)builder->size * sizeof(uint32_t);
    struct mdx_buffer roster = {0};
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && builder->next_leader < builder->size) {
        bool ours = builder->next_leader == seat->rank;
        roster.size = 0;
        if (!ours)
            status = mdx_collect(&seat->uplink, builder->next_leader, most, &roster, wait);
        if (status == MODEX_OK)
            status = mdx_layout_add(builder, ours ? own : mdx_buffer_span(&roster));
    }
    mdx_buffer_free(&roster);
    return status;
}

static modex_status_t lead(struct mdx_seat *seat, const struct mdx_frame *members,
                           const char *job_id, struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = &seat->uplink;
    struct mdx_layout_builder builder;
    struct mdx_buffer layout = {0};
    bool other_hosts = members->members.count < (uint32_t)uplink->size;
    modex_status_t status = mdx_layout_begin(&builder, uplink->size);
    if (status == MODEX_OK && other_hosts)
        status = mdx_publish(uplink, members->body, wait);
    if (status == MODEX_OK && other_hosts)
        status = meet(uplink, wait);
    if (status == MODEX_OK)
        status = collect_rosters(seat, members->body, &builder, wait);
    if (status == MODEX_OK)
        status = mdx_layout_write(&layout, &builder, job_id, seat->rank);
    if (status == MODEX_OK)
        status = mdx_channel_send(
            &seat->link, &(struct mdx_frame){.type = MDX_LAYOUT, .body = mdx_buffer_span(&layout)},
            wait);
    mdx_buffer_free(&layout);
    mdx_layout_builder_free(&builder);
    return status;
}

static modex_status_t call_roll(struct mdx_seat *seat, struct mdx_frame *members,
                                struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = &seat->uplink;
    modex_status_t status = meet(uplink, wait);
    if (status == MODEX_OK && uplink->size > 1 && uplink->ops->confirm)
        status = uplink->ops->confirm(uplink, wait);
    if (status == MODEX_OK)
        status = mdx_channel_send(&seat->link, &(struct mdx_frame){.type = MDX_ROLL_CALL}, wait);
    return status == MODEX_OK ? mdx_channel_expect(&seat->link, MDX_MEMBERS, members, wait)
                              : status;
}

/* The hub tells the host's other ranks, which would otherwise wait for the layout. */
static modex_status_t give_up(struct mdx_seat *seat, modex_status_t status, struct mdx_wait *wait)
{
    struct mdx_frame frame = {
        .type = MDX_FAIL, .fail.status = status, .body = mdx_text(mdx_error())};
    modex_status_t sent =
        seat->link.fd < 0 ? MODEX_OK : mdx_channel_send(&seat->link, &frame, wait);
    return sent == MODEX_OK ? status : sent;
}

modex_status_t mdx_seat_with_others(struct mdx_seat *seat, const struct mdx_supervisor *supervisor,
                                    struct mdx_identity *identity, struct mdx_wait *wait)
{
    struct mdx_uplink *uplink = &seat->uplink;
    struct mdx_frame members;
    seat->rank = uplink->rank;
    modex_status_t status = share_identity(uplink, identity, wait);
    if (status != MODEX_OK)
        return status;
    /* A job may run several programs in turn on one launcher connection, each with fresh keys. */
    uplink->sequence = (uint32_t)strtoull(identity->job_id, NULL, 16) >> 1 | 1;
    status = find_hub(seat, supervisor, identity, wait);
    if (status == MODEX_OK)
        status = call_roll(seat, &members, wait);
    if (status == MODEX_OK && members.members.leader == (uint32_t)seat->rank)
        status = lead(seat, &members, identity->job_id, wait);
    else if (status == MODEX_OK && members.members.count < (uint32_t)uplink->size)
        status = mdx_barrier_enter(uplink, wait);
    uplink->sequence++;
    if (status != MODEX_OK)
        return give_up(seat, status, wait);
    status = mdx_seat_await_welcome(seat, wait);
    return status == MODEX_OK ? mdx_barrier_finish(uplink, wait) : status;
}

void mdx_seat_leave(struct mdx_seat *seat, bool goodbye)
{
    mdx_hub_thread_stop(&seat->hub);
    mdx_channel_close(&seat->link);
    mdx_uplink_close(&seat->uplink, goodbye);
}
