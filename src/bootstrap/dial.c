#include "bootstrap/dial.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"
#include "bootstrap/pace.h"

#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

/* Two tries, or three seconds, before the next address of a name gets its turn. */
enum { SYN_RETRIES = 1, LOOKUP_AGAIN_MS = 1000 };

bool mdx_host_port_parse(const char *text, struct mdx_host_port *target)
{
    const char *colon = strrchr(text, ':');
    if (!colon || !mdx_parse_int(mdx_text(colon + 1), 1, UINT16_MAX, &target->port))
        return false;
    struct mdx_span host = mdx_span(text, (size_t)(colon - text));
    if (host.size > 2 && colon[-1] == ']' && mdx_skip(&host, "["))
        host.size--;
    snprintf(target->host, sizeof target->host, "%.*s", MDX_SPAN_ARGS(host));
    return host.size > 0 && host.size < sizeof target->host;
}

/* getaddrinfo cannot be interrupted, so a thread runs it, which the caller may leave behind. */
struct lookup {
    struct mdx_host_port target;
    struct addrinfo *found;
    atomic_int code, users;
    int wakeup;
};

static void drop_lookup(struct lookup *lookup)
{
    if (!lookup || --lookup->users > 0)
        return;
    if (lookup->found)
        freeaddrinfo(lookup->found);
    mdx_close(&lookup->wakeup);
    free(lookup);
}

static void *run_lookup(void *context)
{
    struct lookup *lookup = context;
    const struct addrinfo hints = {.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
    char port[16];
    snprintf(port, sizeof port, "%d", lookup->target.port);
    lookup->code = getaddrinfo(lookup->target.host, port, &hints, &lookup->found);
    mdx_wakeup_post(lookup->wakeup);
    drop_lookup(lookup);
    return NULL;
}

/* Replaces `*result`, which the caller drops also after a failure. */
static modex_status_t look_up(const struct mdx_host_port *target, struct mdx_wait *wait,
                              struct lookup **result)
{
    pthread_t thread;
    drop_lookup(*result);
    struct lookup *lookup = *result = malloc(sizeof *lookup);
    if (!lookup)
        return mdx_no_memory();
    *lookup = (struct lookup){.target = *target, .users = 2};
    modex_status_t status = mdx_wakeup_create(&lookup->wakeup);
    if (status == MODEX_OK)
        status = mdx_thread_start(&thread, run_lookup, lookup);
    if (status != MODEX_OK) {
        lookup->users = 1;
        return status;
    }
    pthread_detach(thread);
    return mdx_await(lookup->wakeup, POLLIN, wait, "the name server");
}

/* With nobody listening on a port of this host, the kernel may give us that very port. */
static bool is_connected_to_itself(int fd)
{
    struct sockaddr_storage near = {0};
    struct sockaddr_storage far = {0};
    socklen_t near_size = sizeof near;
    socklen_t far_size = sizeof far;
    return getsockname(fd, (struct sockaddr *)&near, &near_size) == 0 &&
           getpeername(fd, (struct sockaddr *)&far, &far_size) == 0 &&
           mdx_equal(mdx_span(&near, near_size), mdx_span(&far, far_size));
}

/* Gives MODEX_NOT_FOUND where another try may do better. */
static modex_status_t try_address(const struct addrinfo *address, struct mdx_wait *wait, int *fd)
{
    const int on = 1;
    const int retries = SYN_RETRIES;
    int type = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;
    *fd = mdx_mark_private(socket(address->ai_family, type, 0));
    if (*fd < 0)
        return errno == EAFNOSUPPORT ? MODEX_NOT_FOUND : mdx_fail_system("open a socket");
    setsockopt(*fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(*fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(*fd, IPPROTO_TCP, TCP_SYNCNT, &retries, sizeof retries);
    int code = connect(*fd, address->ai_addr, address->ai_addrlen) == 0 ? 0 : errno;
    socklen_t size = sizeof code;
    modex_status_t status = MODEX_OK;
    if (code == EINPROGRESS) {
        status = mdx_await(*fd, POLLOUT, wait, "the host to answer");
        getsockopt(*fd, SOL_SOCKET, SO_ERROR, &code, &size);
    }
    if (status == MODEX_OK && (code || is_connected_to_itself(*fd))) {
        mdx_set_system_error(code ? code : ECONNREFUSED, "connect");
        status = MODEX_NOT_FOUND;
    }
    if (status != MODEX_OK)
        mdx_close(fd);
    return status;
}

static modex_status_t try_addresses(const struct lookup *lookup, struct mdx_wait *wait, int *fd)
{
    if (lookup->code != 0)
        return mdx_fail(MODEX_NOT_FOUND, "cannot find the host: %s", gai_strerror(lookup->code));
    modex_status_t status = mdx_fail(MODEX_NOT_FOUND, "the host has no address that we can use");
    for (const struct addrinfo *at = lookup->found; at && status == MODEX_NOT_FOUND;
         at = at->ai_next)
        status = try_address(at, wait, fd);
    return status;
}

/* A name is looked up again and again, since Kubernetes makes it known only once its pod is up. */
modex_status_t mdx_dial(const char *address, struct mdx_wait *wait, int *fd)
{
    struct mdx_host_port target;
    if (!mdx_host_port_parse(address, &target))
        return mdx_fail(MODEX_INVALID, "that is no host and port");
    struct lookup *lookup = NULL;
    int64_t since = mdx_now_ms();
    int64_t look_at = since;
    modex_status_t status = MODEX_OK;
    for (*fd = -1; status == MODEX_OK && *fd < 0;) {
        if (!lookup || mdx_now_ms() >= look_at) {
            look_at = mdx_now_ms() + LOOKUP_AGAIN_MS;
            status = look_up(&target, wait, &lookup);
        }
        if (status == MODEX_OK)
            status = try_addresses(lookup, wait, fd);
        if (status == MODEX_NOT_FOUND)
            status = mdx_await_beat(since, wait);
    }
    drop_lookup(lookup);
    return status;
}
