#include "hub/hub.h"

#include "base/descriptor.h"
#include "base/socket.h"
#include "base/wait.h"
#include "hub/native.h"

#include <event2/event.h>
#include <stdlib.h>
#include <sys/socket.h>

/* The loop's own, a table, the layout, and a few strangers. */
enum { OWN_DESCRIPTORS = 16 };

void mdx_hub_review_soon(struct mdx_hub *hub)
{
    hub->review_asked = true;
    event_active(hub->reviewer, EV_TIMEOUT, 0);
}

bool mdx_hub_is_due(struct mdx_hub *hub, int64_t time)
{
    if (time > hub->now && time < hub->next_review)
        hub->next_review = time;
    return time <= hub->now;
}

static void review(int fd, short events, void *context)
{
    (void)fd, (void)events;
    struct mdx_hub *hub = context;
    hub->now = mdx_now_ms();
    hub->next_review = MDX_NEVER;
    hub->review_asked = false;
    if (hub->members) {
        mdx_departure_review(hub);
        mdx_request_review(hub);
        mdx_stall_review(hub);
        mdx_exchange_review(hub);
    }
    mdx_failure_review(hub);
    /* Adding a timer would cancel a review that this one has asked for. */
    if (hub->next_review != MDX_NEVER && !hub->review_asked) {
        int64_t ms = hub->next_review - hub->now;
        evtimer_add(hub->reviewer, (&(struct timeval){ms / 1000, ms % 1000 * 1000}));
    }
}

/* Strangers must not use up the descriptors that ranks need. The oldest has had its chance. */
static bool make_room(struct mdx_hub *hub)
{
    if (mdx_reserve_descriptors(OWN_DESCRIPTORS) == MODEX_OK)
        return true;
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, link)
        if (mdx_native_is_stranger(connection)) {
            mdx_connection_drop(connection);
            return true;
        }
    return false;
}

static void accept_clients(int listener, short events, void *context)
{
    (void)events;
    struct mdx_hub *hub = context;
    int fd;
    while ((fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
        mdx_native_greet(hub, mdx_mark_private(fd));
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
        return;
    modex_status_t status = errno == EMFILE ? MODEX_SYSTEM : mdx_fail_system("accept a rank");
    if (errno == EMFILE && make_room(hub))
        return;
    /* Closing tells the ranks that are still queued. */
    event_del(hub->acceptor);
    mdx_close(&hub->listener);
    mdx_hub_fail(hub, status);
}

static struct event_base *new_loop(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *loop = event_base_new_with_config(config);
    event_config_free(config);
    return loop;
}

static modex_status_t start_loop(struct mdx_hub *hub)
{
    /* libevent exits the process if it cannot open its descriptors. */
    modex_status_t status = mdx_reserve_descriptors(OWN_DESCRIPTORS);
    if (status != MODEX_OK)
        return status;
    hub->loop = new_loop();
    if (!hub->loop)
        return mdx_no_memory();
    hub->acceptor = event_new(hub->loop, hub->listener, EV_READ | EV_PERSIST, accept_clients, hub);
    hub->reviewer = evtimer_new(hub->loop, review, hub);
    bool ready = hub->acceptor && hub->reviewer && event_add(hub->acceptor, NULL) == 0;
    return ready ? MODEX_OK : mdx_no_memory();
}

modex_status_t mdx_hub_create(const struct mdx_hub_config *config, int listener,
                              struct mdx_hub **hub)
{
    struct mdx_hub *made = malloc(sizeof *made);
    if (!made) {
        mdx_close(&listener);
        return mdx_no_memory();
    }
    *made = (struct mdx_hub){.config = *config, .listener = listener, .layout_fd = -1};
    TAILQ_INIT(&made->connections);
    TAILQ_INIT(&made->requests);
    modex_status_t status = start_loop(made);
    if (status == MODEX_OK)
        *hub = made;
    else
        mdx_hub_free(made);
    return status;
}

void mdx_hub_free(struct mdx_hub *hub)
{
    if (!hub)
        return;
    free(hub->members); /* first, so that closing is nobody's departure */
    hub->members = NULL;
    for (struct mdx_connection *at = TAILQ_FIRST(&hub->connections), *next; at; at = next) {
        next = TAILQ_NEXT(at, link);
        mdx_connection_free(at);
    }
    mdx_request_clear(hub);
    mdx_board_clear(&hub->board);
    mdx_buffer_free(&hub->roll);
    mdx_round_free(&hub->round);
    mdx_codec_free(&hub->exchange.codec);
    mdx_unmap(&hub->layout_bytes);
    mdx_close(&hub->layout_fd);
    if (hub->acceptor)
        event_free(hub->acceptor);
    if (hub->reviewer)
        event_free(hub->reviewer);
    if (hub->loop)
        event_base_free(hub->loop);
    mdx_close(&hub->listener);
    free(hub);
}

modex_status_t mdx_hub_open(struct mdx_hub *hub, struct mdx_span layout)
{
    modex_status_t status = mdx_seal_copy(layout, &hub->layout_fd);
    if (status == MODEX_OK)
        status = mdx_map(hub->layout_fd, &hub->layout_bytes);
    if (status == MODEX_OK)
        status = mdx_layout_open(mdx_mapping_span(&hub->layout_bytes), &hub->layout);
    if (status == MODEX_OK)
        status = mdx_round_create(&hub->round, &hub->layout, hub->config.settings.round_max);
    if (status != MODEX_OK)
        return status;
    hub->members = calloc((size_t)hub->layout.local_size, sizeof *hub->members);
    if (!hub->members)
        return mdx_no_memory();
    for (int i = 0; i < hub->layout.local_size; i++)
        hub->members[i].rank = mdx_layout_local_rank(&hub->layout, i);
    hub->exchange.last_at = mdx_now_ms();
    mdx_hub_review_soon(hub);
    return MODEX_OK;
}

modex_status_t mdx_hub_create_alone(const struct mdx_settings *settings,
                                    const struct mdx_supervisor *supervisor, int size,
                                    const int *appnums, struct mdx_hub **hub)
{
    struct mdx_hub_config config = {
        .settings = *settings, .supervisor = supervisor, .size = size, .own_rank = -1};
    struct mdx_buffer layout = {0};
    int listener;
    modex_status_t status = mdx_identity_create(&config.identity);
    if (status == MODEX_OK)
        status = mdx_listen(config.identity.address, &listener);
    if (status == MODEX_OK)
        status = mdx_hub_create(&config, listener, hub);
    if (status == MODEX_OK)
        status =
            mdx_layout_write_single(&layout, config.identity.job_id, mdx_this_host().text, size);
    if (status == MODEX_OK)
        status = mdx_hub_open(*hub, mdx_buffer_span(&layout));
    for (int rank = 0; status == MODEX_OK && appnums && rank < size; rank++)
        (*hub)->members[rank].appnum = appnums[rank];
    mdx_buffer_free(&layout);
    return status;
}

struct event_base *mdx_hub_loop(const struct mdx_hub *hub)
{
    return hub->loop;
}

const struct mdx_identity *mdx_hub_identity(const struct mdx_hub *hub)
{
    return &hub->config.identity;
}

const struct mdx_layout *mdx_hub_layout(const struct mdx_hub *hub)
{
    return &hub->layout;
}

int mdx_hub_appnum(const struct mdx_hub *hub, int rank)
{
    const struct mdx_member *member = mdx_hub_member(hub, rank);
    return member ? member->appnum : 0;
}

const struct mdx_fault *mdx_hub_fault(const struct mdx_hub *hub)
{
    return &hub->failure.fault;
}

void mdx_hub_started(struct mdx_hub *hub)
{
    hub->started = true;
    mdx_hub_review_soon(hub);
}

struct mdx_member *mdx_hub_member(const struct mdx_hub *hub, int rank)
{
    int index = hub->members ? mdx_layout_local_index(&hub->layout, rank) : -1;
    return index < 0 ? NULL : &hub->members[index];
}

const char *mdx_hub_host(const struct mdx_hub *hub)
{
    return mdx_layout_host_name(&hub->layout, hub->layout.here);
}

void mdx_hub_forget(struct mdx_connection *connection)
{
    struct mdx_hub *hub = connection->hub;
    mdx_request_forget(connection);
    for (int i = 0; connection->in_round && hub->members && i < hub->layout.local_size; i++)
        if (hub->members[i].waiter == connection)
            hub->members[i].waiter = NULL;
}
