#include "base/inet.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"
#include "base/thread.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum { BACKLOG = 65535 }; /* which the kernel cuts to net.core.somaxconn */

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

bool mdx_address_parse(const char *text, union mdx_address *address)
{
    *address = (union mdx_address){.v6.sin6_family = strchr(text, ':') ? AF_INET6 : AF_INET};
    return address->any.sa_family == AF_INET
               ? inet_pton(AF_INET, text, &address->v4.sin_addr) > 0
               : inet_pton(AF_INET6, text, &address->v6.sin6_addr) > 0;
}

bool mdx_loopback_parse(const char *host, union mdx_address *address)
{
    if (!mdx_address_parse(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, address))
        return false;
    return address->any.sa_family == AF_INET
               ? ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET
               : IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

static socklen_t size_of(const struct sockaddr *address)
{
    return address->sa_family == AF_INET ? sizeof(struct sockaddr_in) : sizeof(struct sockaddr_in6);
}

bool mdx_address_copy(const struct sockaddr *from, union mdx_address *to)
{
    if (!from || (from->sa_family != AF_INET && from->sa_family != AF_INET6))
        return false;
    *to = (union mdx_address){.v6 = {0}};
    memcpy(to, from, size_of(from));
    return true;
}

static void set_option(int fd, int level, int option, int value)
{
    setsockopt(fd, level, option, &value, sizeof value);
}

static int open_socket(const union mdx_address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (fd >= 0) /* accepted sockets inherit it */
        set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
    return mdx_mark_private(fd);
}

static int discard(int fd)
{
    int error = errno;
    mdx_close(&fd);
    errno = error;
    return -1;
}

int mdx_inet_bind(union mdx_address *address)
{
    int fd = open_socket(address);
    socklen_t size = size_of(&address->any);
    if (fd < 0)
        return -1;
    if (address->any.sa_family == AF_INET6)
        set_option(fd, IPPROTO_IPV6, IPV6_V6ONLY, false);
    /* The last job's connections linger on a port that users name. For port 0 the option would let
     * the kernel choose one that another such socket has. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, address->v4.sin_port != 0);
    if (bind(fd, &address->any, size) != 0 || getsockname(fd, &address->any, &size) != 0)
        return discard(fd);
    return fd;
}

int mdx_inet_listen(union mdx_address *address)
{
    int fd = mdx_inet_bind(address);
    return fd >= 0 && listen(fd, BACKLOG) == 0 ? fd : discard(fd);
}

modex_status_t mdx_reserve_port(int *fd, uint16_t *port)
{
    union mdx_address address = {.v4.sin_family = AF_INET};
    *fd = mdx_inet_bind(&address);
    if (*fd < 0)
        return mdx_fail_system("reserve a port");
    set_option(*fd, SOL_SOCKET, SO_REUSEADDR, true);
    *port = ntohs(address.v4.sin_port);
    return MODEX_OK;
}

int mdx_inet_connect(const union mdx_address *address, int max_segment)
{
    int fd = open_socket(address);
    if (fd < 0)
        return -1;
    if (max_segment)
        set_option(fd, IPPROTO_TCP, TCP_MAXSEG, max_segment);
    /* If the kernel gives us a port that someone is about to listen on, they still can. */
    set_option(fd, SOL_SOCKET, SO_REUSEADDR, true);
    bool begun = connect(fd, &address->any, size_of(&address->any)) == 0 || errno == EINPROGRESS;
    return begun ? fd : discard(fd);
}

/* With nobody listening on a port of this host, the kernel may give us that very port. */
static bool is_connected_to_itself(int fd)
{
    union mdx_address near = {.v6 = {0}};
    union mdx_address far = near;
    return getsockname(fd, &near.any, &(socklen_t){sizeof near}) == 0 &&
           getpeername(fd, &far.any, &(socklen_t){sizeof far}) == 0 &&
           mdx_equal(mdx_span(&near, sizeof near), mdx_span(&far, sizeof far));
}

modex_status_t mdx_inet_await_connection(int fd, struct mdx_wait *wait)
{
    int code = errno;
    if (fd >= 0) {
        modex_status_t status = mdx_await(fd, POLLOUT, wait, "the host to answer");
        if (status != MODEX_OK)
            return status;
        getsockopt(fd, SOL_SOCKET, SO_ERROR, &code, &(socklen_t){sizeof code});
        if (code == 0 && is_connected_to_itself(fd))
            code = ECONNREFUSED;
    }
    if (code == 0)
        return MODEX_OK;
    mdx_set_system_error(code, "connect");
    errno = code;
    return MODEX_NOT_FOUND;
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
    if (--lookup->users > 0)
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

static modex_status_t look_up(struct lookup *lookup, struct mdx_wait *wait)
{
    pthread_t thread;
    modex_status_t status = mdx_wakeup_create(&lookup->wakeup);
    if (status == MODEX_OK)
        status = mdx_thread_start(&thread, run_lookup, lookup);
    if (status != MODEX_OK) {
        lookup->users = 1;
        return status;
    }
    pthread_detach(thread);
    status = mdx_await(lookup->wakeup, POLLIN, wait, "the name server");
    if (status == MODEX_OK && lookup->code != 0)
        return mdx_fail(MODEX_NOT_FOUND, "cannot find the host: %s", gai_strerror(lookup->code));
    return status;
}

static modex_status_t try_each(const struct addrinfo *found, bool impatient, struct mdx_wait *wait,
                               int *fd)
{
    modex_status_t status = mdx_fail(MODEX_NOT_FOUND, "the host has no address that we can use");
    for (union mdx_address address; found && status == MODEX_NOT_FOUND; found = found->ai_next) {
        if (!mdx_address_copy(found->ai_addr, &address))
            continue;
        *fd = mdx_inet_connect(&address, 0);
        if (*fd >= 0 && impatient)
            set_option(*fd, IPPROTO_TCP, TCP_SYNCNT, 1);
        status = mdx_inet_await_connection(*fd, wait);
        if (status != MODEX_OK)
            mdx_close(fd);
    }
    return status;
}

modex_status_t mdx_inet_dial(const char *host_and_port, bool impatient, struct mdx_wait *wait,
                             int *fd)
{
    struct mdx_host_port target;
    *fd = -1;
    if (!mdx_host_port_parse(host_and_port, &target))
        return mdx_fail(MODEX_INVALID, "that is not HOST:PORT");
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return mdx_no_memory();
    *lookup = (struct lookup){.target = target, .users = 2};
    modex_status_t status = look_up(lookup, wait);
    if (status == MODEX_OK)
        status = try_each(lookup->found, impatient, wait, fd);
    drop_lookup(lookup);
    return status;
}
