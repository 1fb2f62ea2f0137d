/* A hub's life, from its listener to its end. */
#include "hub/hub.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/notice.h"
#include "base/socket.h"
#include "base/timer.h"
#include "hub/actions.h"
#include "hub/board.h"
#include "hub/joining.h"
#include "hub/native.h"
#include "hub/progress.h"
#include "hub/state.h"
#include "overlay/alone.h"
#include "overlay/tree.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <unistd.h>

/* The spare ones and the doors; and under a supervisor a wrapper's, a rank's and a PMI socket. */
enum { HOST_DESCRIPTORS = 64, SUPERVISED_RANK_DESCRIPTORS = 3, UNKNOWN_HOST_RANKS = 1024 };

/* A neighbour has a link and a lifeline, and a rank of a surviving job has a watcher too. */
size_t mdx_hub_likely_descriptors(const struct mdx_hub_config *config)
{
    size_t ranks = mdx_min((size_t)config->size, UNKNOWN_HOST_RANKS);
    size_t for_each = config->supervisor ? SUPERVISED_RANK_DESCRIPTORS : 1;
    return HOST_DESCRIPTORS + 2 * mdx_min(ranks, MDX_FAN_OUT) +
           ranks * (for_each + config->settings.survive);
}

/* Strangers must not use up the descriptors that ranks need. The oldest has had its chance. */
static bool make_room(struct mdx_hub *hub)
{
    if (mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS) == MODEX_OK)
        return true;
    struct mdx_connection *connection;
    TAILQ_FOREACH (connection, &hub->connections, next)
        if (mdx_native_is_stranger(connection)) {
            mdx_connection_drop(connection);
            return true;
        }
    return false;
}

static void accept_clients(int fd, short events, void *context)
{
    (void)events;
    struct mdx_hub *hub = context;
    bool in_election = fd == hub->election_listener.fd;
    struct mdx_listener *listener = in_election ? &hub->election_listener : &hub->listener;
    while (listener->fd >= 0 &&
           (fd = accept4(listener->fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0) {
        mdx_keep_room_beside(mdx_mark_private(fd));
        mdx_native_greet(hub, fd, in_election);
    }
    if (listener->fd < 0 || errno == EAGAIN || errno == EINTR || errno == ECONNABORTED)
        return;
    modex_status_t status = errno == EMFILE ? MODEX_SYSTEM : mdx_fail_system("accept a rank");
    if (errno == EMFILE && make_room(hub))
        return;
    mdx_hub_fail(hub, status, mdx_error());
    mdx_listener_close(listener); /* which tells the ranks that are still queued */
}

static modex_status_t start_loop(struct mdx_hub *hub)
{
    /* libevent exits the process if it cannot open its descriptors. */
    modex_status_t status = mdx_reserve_descriptors(MDX_SPARE_DESCRIPTORS);
    if (status != MODEX_OK)
        return status;
    hub->loop = mdx_loop_create();
    hub->progress.event = hub->loop ? evtimer_new(hub->loop, mdx_hub_progress, hub) : NULL;
    /* The first timer makes libevent's heap, which a later one then cannot fail to get. */
    if (!hub->progress.event || evtimer_add(hub->progress.event, &(struct timeval){0}) != 0)
        return mdx_no_memory();
    evtimer_del(hub->progress.event);
    return MODEX_OK;
}

modex_status_t mdx_hub_create(const struct mdx_hub_config *config, int listener,
                              struct mdx_hub **hub)
{
    struct mdx_hub *made = calloc(1, sizeof *made);
    if (!made) {
        mdx_close(&listener);
        return mdx_no_memory();
    }
    made->config = *config;
    made->accept = accept_clients;
    made->take_from_slot = mdx_native_take_from_slot;
    made->listener.fd = made->election_listener.fd = made->layout_fd = -1;
    TAILQ_INIT(&made->connections);
    if (config->own_rank >= 0)
        mdx_expect_descriptors(mdx_hub_likely_descriptors(config));
    modex_status_t status = start_loop(made);
    if (status == MODEX_OK)
        status = mdx_listener_open(
            made, config->own_rank < 0 ? &made->listener : &made->election_listener, listener);
    else
        mdx_close(&listener);
    if (status == MODEX_OK && config->own_rank >= 0)
        status = mdx_joining_begin(made);
    if (status == MODEX_OK)
        *hub = made;
    else
        mdx_hub_free(made);
    return status;
}

static modex_status_t open_alone(struct mdx_hub *hub, const int *appnums)
{
    size_t size = (size_t)hub->config.size;
    if (appnums && !(hub->node_map.appnums = malloc(size * sizeof *appnums)))
        return mdx_no_memory();
    if (appnums)
        memcpy(hub->node_map.appnums, appnums, size * sizeof *appnums);
    modex_status_t status =
        mdx_layout_write_single(&hub->node_map.layout, hub->joining.contact.identity.job_id,
                                mdx_this_host().text, hub->config.size);
    if (status == MODEX_OK)
        status = mdx_hub_open_core(hub);
    if (status == MODEX_OK) {
        mdx_alone_open(&hub->core);
        hub->stage = MDX_HUB_OPEN;
    }
    return status;
}

modex_status_t mdx_hub_create_alone(const struct mdx_settings *settings,
                                    const struct mdx_supervisor *supervisor, int size,
                                    const int *appnums, struct mdx_hub **hub)
{
    struct mdx_contact contact = {.size = size,
                                  .master_port = supervisor ? supervisor->master_port : 0};
    struct mdx_hub_config config = {*settings, supervisor, size, .own_rank = -1};
    int listener;
    modex_status_t status = mdx_identity_create(&contact.identity);
    if (status == MODEX_OK)
        status = mdx_listen(contact.identity.address, &listener);
    if (status == MODEX_OK)
        status = mdx_hub_create(&config, listener, hub);
    if (status != MODEX_OK)
        return status;
    (*hub)->joining.contact = contact;
    return open_alone(*hub, appnums);
}

void mdx_hub_free(struct mdx_hub *hub)
{
    if (!hub)
        return;
    hub->stage = MDX_HUB_FAILED; /* first, so that closing is nobody's departure */
    for (struct mdx_connection *at = TAILQ_FIRST(&hub->connections), *later; at; at = later) {
        later = TAILQ_NEXT(at, next);
        mdx_connection_free(at);
    }
    mdx_board_free(hub);
    mdx_joining_end(hub);
    mdx_core_close(&hub->core);
    mdx_codec_free(&hub->codec);
    mdx_huge_page_free(&hub->huge_page);
    mdx_node_map_free(&hub->node_map);
    mdx_unmap(&hub->layout_bytes);
    mdx_close(&hub->layout_fd);
    mdx_listener_close(&hub->listener);
    mdx_listener_close(&hub->election_listener);
    if (hub->progress.event)
        event_free(hub->progress.event);
    if (hub->loop)
        event_base_free(hub->loop);
    mdx_dict_clear(&hub->refusals_said);
    free(hub->proxies);
    free(hub);
    mdx_notices_finish();
}
