#include "hub/joining.h"

#include "base/log.h"
#include "base/socket.h"
#include "fallback/launcher.h"
#include "hub/admission.h"
#include "hub/frames.h"
#include "hub/opening.h"
#include "hub/progress.h"
#include "overlay/alone.h"

#include <event2/event.h>
#include <stdio.h>

/* Until the hub opens, every client with a rank is a launcher proxy. */
static struct mdx_native_client *joined_client(const struct mdx_connection *connection)
{
    struct mdx_native_client *client = connection->state;
    return connection->rank >= 0 && client->stage >= MDX_CLIENT_JOINED ? client : NULL;
}

static void send_contact(struct mdx_connection *connection, enum mdx_frame_type type)
{
    struct mdx_buffer body = {0};
    mdx_contact_write(&body, &connection->hub->joining.contact);
    if (body.failed)
        mdx_hub_fail(connection->hub, MODEX_NO_MEMORY, "out of memory");
    else
        mdx_connection_send_frame(
            connection, &(struct mdx_frame){.type = (uint8_t)type, .body = mdx_buffer_span(&body)},
            -1);
    mdx_buffer_free(&body);
}

/* The hub's own rank comes last, since after a move it stops the hub. */
static void send_contact_to_all(struct mdx_hub *hub, enum mdx_frame_type type)
{
    for (int own = 0; own <= 1; own++) {
        struct mdx_connection *connection;
        TAILQ_FOREACH (connection, &hub->connections, next)
            if (joined_client(connection) && (connection->rank == hub->config.own_rank) == own)
                send_contact(connection, type);
    }
}

void mdx_joining_welcome(struct mdx_connection *connection, int layout_fd)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_native_client *client = connection->state;
    const struct mdx_identity *identity = &hub->joining.contact.identity;
    bool is_proxy = client->role == MDX_ROLE_PROXY_RANK || client->role == MDX_ROLE_WRAPPER;
    client->stage = MDX_CLIENT_WELCOMED;
    if (client->role != MDX_ROLE_WRAPPER)
        mdx_hub_enter_door(hub, connection->rank, MDX_DOOR_NATIVE);
    if (!is_proxy && !mdx_is_healthy(&hub->core))
        return; /* the core's progress tells it why */
    uint8_t body[sizeof hub->joining.reason + sizeof *identity];
    size_t size = client->wants_remark ? strlen(hub->joining.reason) + 1 : 0;
    memcpy(body, hub->joining.reason, size);
    memcpy(body + size, identity, sizeof *identity);
    struct mdx_frame frame = {.type = MDX_WELCOME,
                              .welcome = {(uint32_t)mdx_hub_appnum(hub, connection->rank),
                                          MDX_SUBSETS_AND_FETCHES, hub->core.transport.ops->kind},
                              .body = mdx_span(body, size + (is_proxy ? sizeof *identity : 0))};
    mdx_connection_send_frame(connection, &frame, layout_fd);
    if (is_proxy && ++hub->joining.welcomed == hub->core.layout.local_size &&
        hub->config.supervisor)
        hub->config.supervisor->opened(hub->config.supervisor->context, hub);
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
        return mdx_links_serve(hub->joining.links, (const void *)hub->node_map.hosts.data);
    snprintf(hub->joining.reason, sizeof hub->joining.reason, "%.*s",
             MDX_SPAN_ARGS(mdx_buffer_span(&hub->node_map.reasons)));
    return mdx_launcher_open(&hub->core,
                             (struct mdx_proxies){hub, send_to_proxy, hub->config.barrier_limit_ms,
                                                  hub->config.needs_closing_barrier});
}

/* Returns whether the job may go on. Wrappers need an open hub, to agree on who prints the fault.
 */
static bool account_for_transport(struct mdx_hub *hub)
{
    enum mdx_transport_kind kind = hub->core.transport.ops->kind;
    if (kind != MDX_THROUGH_LAUNCHER) {
        *hub->joining.reason = '\0';
        mdx_trace("the job has %d hosts%s", hub->core.layout.host_count,
                  kind == MDX_LINKS ? ", with TCP links" : "");
        return true;
    }
    mdx_trace("the job goes through its launcher: %s", hub->joining.reason);
    if (hub->config.settings.transport != MDX_LINKS_ONLY)
        return true;
    struct mdx_fault fault =
        mdx_fault(MODEX_UNSUPPORTED, true, "MODEX_TRANSPORT is tcp, but %s", hub->joining.reason);
    if (hub->config.supervisor)
        mdx_failure_raise(&hub->core, &fault);
    else
        mdx_hub_fail(hub, fault.status, fault.text);
    return hub->config.supervisor;
}

/* A rank that got the layout before its roll call's answer would take it for that. */
static void take_plan(void *context, struct mdx_span plan)
{
    struct mdx_hub *hub = context;
    bool by_roll = hub->stage == MDX_HUB_CALLING_ROLL;
    if (hub->stage == MDX_HUB_GATHERING)
        hub->stage = MDX_HUB_LINKING; /* every rank is on this host */
    modex_status_t status =
        mdx_node_map_read(plan, hub->config.size, hub->joining.contact.identity.job_id,
                          hub->config.own_rank, &hub->node_map);
    if (status == MODEX_OK)
        status = mdx_hub_open_core(hub);
    if (status == MODEX_OK)
        status = open_transport(hub);
    if (status != MODEX_OK) {
        mdx_hub_fail(hub, status, mdx_error());
        return;
    }
    if (!account_for_transport(hub))
        return;
    hub->stage = MDX_HUB_OPEN;
    mdx_listener_close(&hub->early_listener);
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next) {
        int index = mdx_layout_local_index(&hub->core.layout, connection->rank);
        if (index >= 0 && joined_client(connection)) {
            hub->proxies[index] = connection;
            joined_client(connection)->group = TAILQ_FIRST(&hub->core.jobs)->world;
        }
    }
    for (int index = 0; index < hub->core.layout.local_size; index++) {
        connection = hub->proxies[index];
        if (connection && (!by_roll || joined_client(connection)->stage == MDX_CLIENT_CALLED_ROLL))
            mdx_joining_welcome(connection, hub->layout_fd);
    }
}

static void fall_back(void *context, const char *why)
{
    struct mdx_hub *hub = context;
    snprintf(hub->joining.reason, sizeof hub->joining.reason, "%s", why);
    hub->stage = MDX_HUB_CALLING_ROLL;
    send_contact_to_all(hub, MDX_FALLBACK);
}

static void fail(void *hub, const struct mdx_fault *fault)
{
    mdx_hub_fail(hub, fault->status, fault->text);
}

static struct mdx_core *core_of(void *hub)
{
    return mdx_hub_core(hub);
}

/* Once for all the ranks that one turn of the loop has found. */
static void register_ranks(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_hub *hub = context;
    struct mdx_buffer procs = hub->joining.unregistered;
    hub->joining.unregistered = (struct mdx_buffer){0};
    if (hub->stage == MDX_HUB_GATHERING && hub->config.size > 1)
        mdx_links_prepare(hub->joining.links);
    if (procs.failed)
        mdx_hub_fail(hub, MODEX_NO_MEMORY, "out of memory");
    else
        mdx_links_register(hub->joining.links, (void *)procs.data,
                           procs.size / sizeof(struct mdx_proc));
    mdx_buffer_free(&procs);
}

static void start_linking(struct mdx_hub *hub)
{
    const struct mdx_contact *contact = &hub->joining.contact;
    hub->stage = MDX_HUB_LINKING;
    if (contact->supervised != (hub->config.supervisor != NULL))
        mdx_hub_fail(hub, MODEX_MISMATCH, MDX_MIXED_JOB);
    else if (contact->size != hub->config.size)
        mdx_hub_fail(hub, MODEX_MISMATCH,
                     mdx_fault(MODEX_MISMATCH, true,
                               "rank 0 is in a job of %d ranks, and rank %d on %s in one of %d",
                               contact->size, hub->config.own_rank, mdx_this_host().text,
                               hub->config.size)
                         .text);
    else
        mdx_links_start(hub->joining.links, &contact->root);
}

modex_status_t mdx_joining_begin(struct mdx_hub *hub)
{
    struct mdx_links_config config = {hub->loop,
                                      &hub->config.settings,
                                      &hub->joining.contact.identity,
                                      hub->config.size,
                                      hub->config.own_rank,
                                      hub->config.has_launcher,
                                      hub,
                                      take_plan,
                                      fall_back,
                                      fail,
                                      core_of};
    hub->joining.registrar = evtimer_new(hub->loop, register_ranks, hub);
    modex_status_t status =
        hub->joining.registrar ? mdx_links_create(&config, &hub->joining.links) : mdx_no_memory();
    if (status == MODEX_OK && hub->config.contact) {
        hub->joining.contact = *hub->config.contact;
        start_linking(hub);
    }
    hub->config.contact = NULL;
    return status;
}

void mdx_joining_end(struct mdx_hub *hub)
{
    mdx_links_free(hub->joining.links);
    mdx_buffer_free(&hub->joining.unregistered);
    if (hub->joining.registrar)
        event_free(hub->joining.registrar);
}

/* Whoever holds the job's own address is the host's hub. MODEX_EXISTS if that is another. */
static modex_status_t claim_host(struct mdx_hub *hub)
{
    int fd;
    modex_status_t status = mdx_listen(hub->joining.contact.identity.address, &fd);
    return status == MODEX_OK ? mdx_listener_open(hub, &hub->listener, fd) : status;
}

static modex_status_t become_root(struct mdx_connection *rank_0)
{
    struct mdx_hub *hub = rank_0->hub;
    struct mdx_contact *contact = &hub->joining.contact;
    contact->size = hub->config.size;
    contact->supervised = hub->config.supervisor;
    contact->master_port = hub->config.supervisor ? hub->config.supervisor->master_port : 0;
    modex_status_t status = mdx_identity_create(&contact->identity);
    if (status == MODEX_OK)
        status = claim_host(hub);
    if (status != MODEX_OK)
        return status;
    mdx_links_listen(hub->joining.links, &contact->root);
    send_contact(rank_0, MDX_CONTACT);
    return MODEX_OK;
}

static modex_status_t join(struct mdx_connection *connection, struct mdx_span proc_info)
{
    struct mdx_hub *hub = connection->hub;
    struct mdx_native_client *client = connection->state;
    struct mdx_proc proc = {connection->rank, client->appnum};
    client->stage = MDX_CLIENT_JOINED;
    mdx_write(&client->proc_info, proc_info);
    mdx_write(&hub->joining.unregistered, mdx_span(&proc, sizeof proc));
    event_active(hub->joining.registrar, EV_TIMEOUT, 0);
    if (hub->stage == MDX_HUB_MOVED || hub->stage == MDX_HUB_CALLING_ROLL)
        send_contact(connection, hub->stage == MDX_HUB_MOVED ? MDX_CONTACT : MDX_FALLBACK);
    if (connection->rank == 0 && hub->joining.contact.size == 0 && !client->proc_info.failed)
        return become_root(connection);
    return mdx_buffer_status(&client->proc_info);
}

/* From the hub's own rank, after the launcher's barrier. */
static modex_status_t take_contact(struct mdx_hub *hub, struct mdx_span bytes)
{
    struct mdx_contact contact;
    bool is_root = hub->joining.contact.size > 0;
    modex_status_t status = mdx_contact_read(bytes, &contact);
    if (status != MODEX_OK || hub->stage != MDX_HUB_GATHERING)
        return status;
    if (is_root && strcmp(contact.identity.job_id, hub->joining.contact.identity.job_id) != 0)
        return mdx_fail(MODEX_MISMATCH, "the launcher gave out the contact info of another job");
    mdx_listener_close(&hub->early_listener);
    hub->joining.contact = contact;
    status = is_root ? MODEX_OK : claim_host(hub);
    if (status == MODEX_OK) {
        start_linking(hub);
    } else if (status == MODEX_EXISTS) {
        hub->stage = MDX_HUB_MOVED;
        send_contact_to_all(hub, MDX_CONTACT);
    }
    return status == MODEX_EXISTS ? MODEX_OK : status;
}

static modex_status_t answer_roll_call(struct mdx_connection *caller)
{
    struct mdx_hub *hub = caller->hub;
    struct mdx_buffer procs = {0};
    struct mdx_buffer registration = {0};
    struct mdx_frame frame = {.type = MDX_HOST_RANKS, .host_ranks.leader = UINT32_MAX};
    const struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (joined_client(connection)) {
            struct mdx_proc proc = {connection->rank, joined_client(connection)->appnum};
            mdx_write(&procs, mdx_span(&proc, sizeof proc));
            frame.host_ranks.count++;
            frame.host_ranks.leader =
                (uint32_t)mdx_min(frame.host_ranks.leader, (size_t)connection->rank);
        }
    if (!procs.failed && frame.host_ranks.leader == (uint32_t)caller->rank)
        mdx_registration_write(&registration,
                               &(struct mdx_registration){(uint32_t)hub->config.own_rank,
                                                          .reason = mdx_text(hub->joining.reason)},
                               mdx_this_host().text, (void *)procs.data, frame.host_ranks.count);
    frame.body = mdx_buffer_span(&registration);
    modex_status_t status = procs.failed ? mdx_no_memory() : mdx_buffer_status(&registration);
    if (status == MODEX_OK)
        mdx_connection_send_frame(caller, &frame, -1);
    mdx_buffer_free(&procs);
    mdx_buffer_free(&registration);
    joined_client(caller)->stage = MDX_CLIENT_CALLED_ROLL;
    if (status == MODEX_OK && hub->stage == MDX_HUB_OPEN)
        mdx_joining_welcome(caller, hub->layout_fd);
    return status;
}

/* While links are being made, a launcher's barrier has shown that no rank is missing; without one,
 * the root can say who is. */
static void take_failure(struct mdx_hub *hub, const struct mdx_frame *frame)
{
    modex_status_t status = mdx_failure_from_wire(frame->fail.status);
    if (status == MODEX_TIMED_OUT && hub->stage == MDX_HUB_LINKING)
        mdx_links_time_out(hub->joining.links);
    else if (status != MODEX_TIMED_OUT || hub->stage != MDX_HUB_OPEN)
        mdx_hub_fail(hub, status, mdx_fault(status, true, "%.*s", MDX_SPAN_ARGS(frame->body)).text);
}

bool mdx_joining_receive(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct mdx_hub *hub = connection->hub;
    const struct mdx_native_client *client = connection->state;
    bool is_open = hub->stage == MDX_HUB_OPEN;
    modex_status_t status = MODEX_OK;
    if (hub->stage == MDX_HUB_FAILED)
        mdx_hub_fail(hub, MODEX_OK, ""); /* so that this client is told too */
    else if (frame->type == MDX_JOIN && client->stage == MDX_CLIENT_ADMITTED && !is_open)
        status = join(connection, frame->body);
    else if (frame->type == MDX_CONTACT)
        status = take_contact(hub, frame->body);
    else if (frame->type == MDX_ROLL_CALL && client->stage == MDX_CLIENT_JOINED)
        status = answer_roll_call(connection);
    else if (frame->type == MDX_NODE_MAP && hub->stage == MDX_HUB_CALLING_ROLL)
        take_plan(hub, frame->body);
    else if (frame->type == MDX_FAIL)
        take_failure(hub, frame);
    else
        return false;
    if (status != MODEX_OK)
        mdx_hub_fail(hub, status, mdx_error());
    return true;
}
