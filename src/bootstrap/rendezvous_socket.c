/* A rendezvous at a socket of rank 0. A thread hands each client the encrypted contact info and
 * hangs up. It reads nothing, so no client can hold it up. */
#include "bootstrap/rendezvous.h"

#include "base/descriptor.h"
#include "base/inet.h"
#include "base/socket.h"
#include "base/text.h"
#include "base/thread.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

struct server {
    const struct mdx_rendezvous *rendezvous;
    int listener;
    int wakeup; /* stops the thread */
    bool is_running;
    pthread_t thread;
};

static void *serve(void *context)
{
    const struct server *server = context;
    const struct mdx_buffer *value = &server->rendezvous->value;
    struct mdx_wait wait = mdx_wait_for(0);
    wait.interrupter = server->wakeup;
    while (!mdx_is_readable(server->wakeup)) {
        if (mdx_await(server->listener, POLLIN, &wait, "a rank") != MODEX_OK)
            continue;
        int fd = mdx_mark_private(accept4(server->listener, NULL, NULL, SOCK_CLOEXEC));
        if (fd < 0) /* the client has gone, or descriptors are short for now */
            mdx_sleep_ms(1);
        else if (server->rendezvous->ops == &mdx_rendezvous_port || mdx_peer_is_our_user(fd))
            send(fd, value->data, value->size, MSG_NOSIGNAL | MSG_DONTWAIT);
        mdx_close(&fd);
    }
    return NULL;
}

/* Takes the listener over. */
static modex_status_t start_server(struct mdx_rendezvous *rendezvous, int listener)
{
    struct server *server = rendezvous->state = malloc(sizeof *server);
    if (!server) {
        mdx_close(&listener);
        return mdx_no_memory();
    }
    *server = (struct server){rendezvous, listener, .wakeup = -1};
    modex_status_t status = mdx_wakeup_create(&server->wakeup);
    if (status == MODEX_OK)
        status = mdx_thread_start(&server->thread, serve, server);
    server->is_running = status == MODEX_OK;
    return status;
}

static void stop_server(struct mdx_rendezvous *rendezvous)
{
    struct server *server = rendezvous->state;
    if (server->is_running) {
        mdx_wakeup_post(server->wakeup);
        pthread_join(server->thread, NULL);
    }
    mdx_close(&server->listener);
    mdx_close(&server->wakeup);
    free(server);
}

/* Reads to the end, or past the longest value, and closes `fd`. A proxy, such as a container's
 * published port, accepts and hangs up until rank 0 is there. */
static modex_status_t receive(struct mdx_rendezvous *rendezvous, int fd, struct mdx_wait *wait)
{
    struct mdx_buffer *value = &rendezvous->value;
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && value->size <= MDX_ENCRYPTED_CONTACT_MAX)
        status =
            mdx_receive(fd, value, MDX_ENCRYPTED_CONTACT_MAX, NULL, wait, "what listens there");
    if (status == MODEX_PEER_LOST && mdx_is_readable(fd))
        status = value->size > 0 ? MODEX_OK : MODEX_NOT_FOUND;
    mdx_close(&fd);
    return status;
}

static struct mdx_phrase host_socket(const struct mdx_rendezvous *rendezvous)
{
    struct mdx_phrase name;
    snprintf(name.text, sizeof name.text, "modex-rendezvous-%u-%016" PRIx64, geteuid(),
             rendezvous->name);
    return name;
}

static modex_status_t publish_on_host(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    (void)wait;
    int listener;
    modex_status_t status = mdx_listen(host_socket(rendezvous).text, &listener);
    if (status == MODEX_EXISTS)
        mdx_error_append("; set MODEX_RENDEZVOUS to a folder");
    return status == MODEX_OK ? start_server(rendezvous, listener) : status;
}

static modex_status_t fetch_on_host(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    struct mdx_wait brief = mdx_wait_for(1);
    int fd = -1;
    modex_status_t status = mdx_connect(host_socket(rendezvous).text, &brief, &fd);
    if (status == MODEX_DENIED)
        mdx_set_error("another user has taken the address; set MODEX_RENDEZVOUS to a folder");
    if (status == MODEX_TIMED_OUT || status == MODEX_PEER_LOST)
        return mdx_fail(MODEX_NOT_FOUND,
                        "tasks in network namespaces of their own need a folder "
                        "in MODEX_RENDEZVOUS, and under torchrun MODEX_SECRET too");
    return status == MODEX_OK ? receive(rendezvous, fd, wait) : status;
}

const struct mdx_rendezvous_ops mdx_rendezvous_host = {"on this host", false, publish_on_host,
                                                       fetch_on_host, stop_server};

/* A name may stand for a proxy, or mean loopback here and something else to the others. So the
 * port opens on every address, unless the user has spelt loopback out. */
static modex_status_t publish_at_port(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    (void)wait;
    struct mdx_host_port target;
    if (!mdx_host_port_parse(rendezvous->address, &target))
        return mdx_fail(MODEX_INVALID, "that is no host and port");
    union mdx_address address;
    bool is_loopback = mdx_loopback_parse(target.host, &address);
    if (!is_loopback)
        address = (union mdx_address){.v6.sin6_family = AF_INET6};
    address.v4.sin_port = htons((uint16_t)target.port);
    int listener = mdx_inet_listen(&address);
    if (listener < 0 && errno == EAFNOSUPPORT && !is_loopback) {
        address.any.sa_family = AF_INET;
        listener = mdx_inet_listen(&address);
    }
    if (listener >= 0)
        return start_server(rendezvous, listener);
    return errno == EADDRINUSE
               ? mdx_fail(MODEX_EXISTS, "the port is taken, by another job or another program")
               : mdx_fail_system("listen");
}

/* Each try looks the name up, since Kubernetes makes it known only once its pod is up. */
static modex_status_t fetch_at_port(struct mdx_rendezvous *rendezvous, struct mdx_wait *wait)
{
    int fd;
    modex_status_t status = mdx_inet_dial(rendezvous->address, true, wait, &fd);
    return status == MODEX_OK ? receive(rendezvous, fd, wait) : status;
}

const struct mdx_rendezvous_ops mdx_rendezvous_port = {"at ", false, publish_at_port, fetch_at_port,
                                                       stop_server};
