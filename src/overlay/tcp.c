#include "overlay/tcp.h"

#include "base/descriptor.h"
#include "base/error.h"

#include <arpa/inet.h>
#include <fnmatch.h>
#include <ifaddrs.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/ioctl.h>

enum { BACKLOG = 65535, KEEPALIVE_SECONDS_MAX = 32767, KEEPALIVE_COUNT = 8 };
enum { SMALL_SEGMENT = 1200 }; /* fits the least MTU of IPv6 */
static const uint8_t mapped_ipv4[12] = {[10] = 0xff, [11] = 0xff};

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static bool is_ipv4(const struct mdx_endpoint *endpoint)
{
    return memcmp(endpoint->address, mapped_ipv4, sizeof mapped_ipv4) == 0;
}

static socklen_t to_address(const struct mdx_endpoint *endpoint, union address *address)
{
    if (is_ipv4(endpoint)) {
        address->v4 = (struct sockaddr_in){.sin_family = AF_INET};
        memcpy(&address->v4.sin_addr, endpoint->address + sizeof mapped_ipv4, sizeof(in_addr_t));
        memcpy(&address->v4.sin_port, endpoint->port, sizeof endpoint->port);
        return sizeof address->v4;
    }
    address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6};
    memcpy(&address->v6.sin6_addr, endpoint->address, sizeof endpoint->address);
    memcpy(&address->v6.sin6_port, endpoint->port, sizeof endpoint->port);
    return sizeof address->v6;
}

static struct mdx_endpoint to_endpoint(const void *any)
{
    const struct sockaddr_in *v4 = any;
    const struct sockaddr_in6 *v6 = any;
    struct mdx_endpoint endpoint;
    if (v4->sin_family == AF_INET) {
        memcpy(endpoint.address, mapped_ipv4, sizeof mapped_ipv4);
        memcpy(endpoint.address + sizeof mapped_ipv4, &v4->sin_addr, sizeof(in_addr_t));
    } else {
        memcpy(endpoint.address, &v6->sin6_addr, sizeof endpoint.address);
    }
    memcpy(endpoint.port, &v4->sin_port, sizeof endpoint.port);
    return endpoint;
}

static bool is_allowed(const char *patterns, const char *interface)
{
    char pattern[sizeof((struct mdx_settings *)NULL)->interfaces];
    for (struct mdx_span rest = mdx_text(patterns); rest.size > 0;) {
        struct mdx_span next = mdx_read_token(&rest, ',');
        snprintf(pattern, sizeof pattern, "%.*s", MDX_SPAN_ARGS(next));
        if (fnmatch(pattern, interface, 0) == 0)
            return true;
    }
    return !*patterns;
}

/* Two hosts never share a loopback, so it counts only if it is named; and a link-local address
 * means nothing without its link. */
static bool is_usable(const struct ifaddrs *interface, const char *patterns)
{
    const void *any = interface->ifa_addr;
    const struct sockaddr_in6 *v6 = any;
    return any && interface->ifa_flags & IFF_UP && is_allowed(patterns, interface->ifa_name) &&
           (*patterns || !(interface->ifa_flags & IFF_LOOPBACK)) &&
           (v6->sin6_family == AF_INET ||
            (v6->sin6_family == AF_INET6 && !IN6_IS_ADDR_LINKLOCAL(&v6->sin6_addr)));
}

modex_status_t mdx_tcp_addresses(const struct mdx_settings *settings, struct mdx_endpoints *own)
{
    struct ifaddrs *interfaces;
    *own = (struct mdx_endpoints){0};
    if (getifaddrs(&interfaces) != 0)
        return mdx_fail_system("list this host's addresses");
    for (const struct ifaddrs *at = interfaces; at && own->count < MDX_ENDPOINTS_MAX;
         at = at->ifa_next)
        if (is_usable(at, settings->interfaces))
            own->list[own->count++] = to_endpoint(at->ifa_addr);
    freeifaddrs(interfaces);
    if (own->count > 0)
        return MODEX_OK;
    if (*settings->interfaces)
        return mdx_fail(MODEX_NOT_FOUND,
                        "no interface that MODEX_INTERFACE=%s names has an address",
                        mdx_escape(mdx_text(settings->interfaces)).text);
    return mdx_fail(MODEX_NOT_FOUND, "no network interface has an address");
}

static int open_socket(const struct mdx_endpoint *endpoint)
{
    int fd = mdx_mark_private(socket(is_ipv4(endpoint) ? AF_INET : AF_INET6,
                                     SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    if (fd >= 0) /* accepted sockets inherit it */
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

static int discard(int *fd)
{
    int error = errno;
    mdx_close(fd);
    errno = error;
    return -1;
}

static int listen_at(struct mdx_endpoint *endpoint, uint16_t port)
{
    union address address;
    port = htons(port);
    memcpy(endpoint->port, &port, sizeof port);
    socklen_t length = to_address(endpoint, &address);
    int fd = open_socket(endpoint);
    /* The last job's connections linger on a port from a narrow range. */
    if (fd < 0 || (port && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) != 0) ||
        bind(fd, &address.any, length) != 0 || listen(fd, BACKLOG) != 0 ||
        getsockname(fd, &address.any, &length) != 0)
        return discard(&fd);
    /* A connection reaches us with its first bytes, so one that says nothing costs nothing. */
    setsockopt(fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){5}, sizeof(int));
    *endpoint = to_endpoint(&address);
    return fd;
}

modex_status_t mdx_tcp_listen(const struct mdx_settings *settings, struct mdx_endpoint *endpoint,
                              int *fd)
{
    for (int port = settings->first_port; port <= settings->last_port; port++) {
        *fd = listen_at(endpoint, (uint16_t)port);
        if (*fd >= 0)
            return MODEX_OK;
        if (errno != EADDRINUSE || port == 0)
            return mdx_fail_system("listen for other hosts");
    }
    return mdx_fail(MODEX_SYSTEM, "every port of MODEX_PORTS is taken");
}

int mdx_tcp_connect(const struct mdx_endpoint *endpoint, bool small_segments)
{
    union address address;
    socklen_t length = to_address(endpoint, &address);
    int fd = open_socket(endpoint);
    if (fd >= 0 && small_segments)
        setsockopt(fd, IPPROTO_TCP, TCP_MAXSEG, &(int){SMALL_SEGMENT}, sizeof(int));
    return fd >= 0 && (connect(fd, &address.any, length) == 0 || errno == EINPROGRESS)
               ? fd
               : discard(&fd);
}

void mdx_tcp_keep_alive(int fd, uint32_t timeout_ms)
{
    int seconds = (int)mdx_max(timeout_ms / 1000, 2);
    int interval =
        (int)mdx_min(mdx_max((size_t)seconds / 2 / KEEPALIVE_COUNT, 1), KEEPALIVE_SECONDS_MAX);
    int count = (int)mdx_min((size_t)(seconds / 2 / interval), KEEPALIVE_COUNT);
    int idle = (int)mdx_min((size_t)(seconds - count * interval), KEEPALIVE_SECONDS_MAX);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &idle, sizeof idle);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &interval, sizeof interval);
    setsockopt(fd, IPPROTO_TCP, TCP_KEEPCNT, &count, sizeof count);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){timeout_ms > 0}, sizeof(int));
}

enum mdx_tcp_health mdx_tcp_health(int fd, uint32_t timeout_ms)
{
    struct tcp_info info = {0};
    int unsent = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info});
    ioctl(fd, SIOCOUTQ, &unsent);
    bool unanswered = info.tcpi_retransmits > 0 || info.tcpi_probes > 1;
    if (unanswered && info.tcpi_last_ack_recv >= timeout_ms)
        return MDX_TCP_SILENT;
    return unsent > 0 ? MDX_TCP_SENDING : MDX_TCP_IDLE;
}

struct mdx_phrase mdx_endpoint_name(const struct mdx_endpoint *endpoint)
{
    struct mdx_phrase phrase;
    char text[INET6_ADDRSTRLEN] = "";
    bool v4 = is_ipv4(endpoint);
    inet_ntop(v4 ? AF_INET : AF_INET6, endpoint->address + (v4 ? sizeof mapped_ipv4 : 0), text,
              sizeof text);
    snprintf(phrase.text, sizeof phrase.text, v4 ? "%s:%d" : "[%s]:%d", text,
             endpoint->port[0] << 8 | endpoint->port[1]);
    return phrase;
}
