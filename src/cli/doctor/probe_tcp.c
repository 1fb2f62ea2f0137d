#include "cli/doctor/probe_tcp.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/thread.h"

#include <poll.h>

/* It fills several packets of any MTU, also the 65,520 bytes of IPoIB. */
static const uint8_t large[128 << 10];
static const char whom[] = "the other host";

static bool sends(int fd, const void *data, size_t size, struct mdx_wait *wait)
{
    return mdx_send(fd, mdx_span(data, size), mdx_span(NULL, 0), wait, whom) == MODEX_OK;
}

/* With NULL, the bytes are dropped. */
static bool receives(int fd, void *data, size_t size, struct mdx_wait *wait)
{
    struct mdx_buffer in = {0};
    while (in.size < size && mdx_receive(fd, &in, size - in.size, NULL, wait, whom) == MODEX_OK)
        continue;
    bool is_whole = in.size == size;
    if (is_whole && data && in.data)
        memcpy(data, in.data, size);
    mdx_buffer_free(&in);
    return is_whole;
}

/* A probe that has stalled comes again, so a new connection ends the last one. */
static void *serve(void *context)
{
    const struct mdx_probe_listener *listener = context;
    struct mdx_wait idle = mdx_wait_for(0);
    while (mdx_await(listener->fd, POLLIN, &idle, whom) == MODEX_OK) {
        union mdx_address peer = {.v6 = {0}};
        int fd = accept4(listener->fd, &peer.any, &(socklen_t){sizeof peer}, SOCK_CLOEXEC);
        if (fd < 0 && errno != EAGAIN && errno != ECONNABORTED)
            break;
        struct mdx_endpoint seen = mdx_endpoint_of(&peer);
        struct mdx_wait wait = mdx_wait_for(0);
        char token[MDX_TOKEN_LENGTH];
        wait.interrupter = listener->fd;
        if (fd >= 0 && receives(fd, token, sizeof token, &wait) &&
            memcmp(token, listener->token, sizeof token) == 0 &&
            sends(fd, &seen, sizeof seen, &wait) && receives(fd, NULL, sizeof large, &wait))
            sends(fd, large, sizeof large, &wait);
        mdx_close(&fd);
    }
    return NULL;
}

modex_status_t mdx_probe_server_start(struct mdx_probe_server *server,
                                      const struct mdx_settings *settings,
                                      const struct mdx_endpoints *own)
{
    struct mdx_endpoints *open = &server->target.endpoints;
    *server = (struct mdx_probe_server){0};
    modex_status_t status = mdx_random_hex(server->target.token, MDX_TOKEN_LENGTH);
    for (size_t i = 0; status == MODEX_OK && i < own->count; i++) {
        struct mdx_probe_listener *listener = &server->listeners[open->count];
        listener->token = server->target.token;
        open->list[open->count] = own->list[i];
        if (mdx_tcp_listen(settings, &open->list[open->count], &listener->fd) != MODEX_OK)
            continue;
        status = mdx_thread_start(&listener->thread, serve, listener);
        if (status == MODEX_OK)
            open->count++;
        else
            mdx_close(&listener->fd);
    }
    return status;
}

void mdx_probe_server_stop(struct mdx_probe_server *server)
{
    for (size_t i = 0; i < server->target.endpoints.count; i++) {
        shutdown(server->listeners[i].fd, SHUT_RDWR); /* which makes accept fail */
        pthread_join(server->listeners[i].thread, NULL);
        mdx_close(&server->listeners[i].fd);
    }
}

static enum mdx_probe_result converse(struct mdx_probe *probe, int fd)
{
    struct mdx_wait wait = mdx_wait_for(MDX_PROBE_STEP_MS);
    modex_status_t status = mdx_inet_await_connection(fd, &wait);
    probe->error = errno;
    if (status == MODEX_NOT_FOUND)
        return probe->error == ECONNREFUSED ? MDX_PROBE_REFUSED : MDX_PROBE_FAILED;
    if (status != MODEX_OK || !sends(fd, probe->token, MDX_TOKEN_LENGTH, &wait) ||
        !receives(fd, &probe->seen, sizeof probe->seen, &wait))
        return MDX_PROBE_SILENT;
    union mdx_address address = {.v6 = {0}};
    getsockname(fd, &address.any, &(socklen_t){sizeof address});
    struct mdx_endpoint source = mdx_endpoint_of(&address);
    probe->is_translated = memcmp(source.address, probe->seen.address, sizeof source.address) != 0;
    wait = mdx_wait_for(MDX_PROBE_STEP_MS);
    return sends(fd, large, sizeof large, &wait) && receives(fd, NULL, sizeof large, &wait)
               ? MDX_PROBE_PASSED
               : MDX_PROBE_STALLED;
}

static enum mdx_probe_result try_once(struct mdx_probe *probe, bool small_segments)
{
    int fd = mdx_tcp_connect(&probe->endpoint, small_segments);
    enum mdx_probe_result result = converse(probe, fd);
    mdx_close(&fd);
    return result;
}

static void *run(void *context)
{
    struct mdx_probe *probe = context;
    probe->result = try_once(probe, false);
    if (probe->result == MDX_PROBE_STALLED && try_once(probe, true) == MDX_PROBE_PASSED)
        probe->result = MDX_PROBE_SMALL_PACKETS;
    return NULL;
}

void mdx_probes_run(struct mdx_probe *probes, size_t count)
{
    pthread_t threads[MDX_ENDPOINTS_MAX];
    size_t started = 0;
    for (size_t i = 0; i < count; i++)
        if (mdx_thread_start(&threads[started], run, &probes[i]) == MODEX_OK)
            started++;
        else
            run(&probes[i]);
    while (started > 0)
        pthread_join(threads[--started], NULL);
}
