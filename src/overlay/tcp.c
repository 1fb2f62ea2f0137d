#include "overlay/tcp.h"

#include "base/error.h"
#include "base/interfaces.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>

enum { KEEPALIVE_SECONDS_MAX = 32767, KEEPALIVE_COUNT = 8 };
enum { SMALL_SEGMENT = 1200 }; /* fits the least MTU of IPv6 */
enum { DEFER_ACCEPT_SECONDS = 5 };
static const uint8_t mapped_ipv4[12] = {[10] = 0xff, [11] = 0xff};

static bool is_ipv4(const struct mdx_endpoint *endpoint)
{
    return memcmp(endpoint->address, mapped_ipv4, sizeof mapped_ipv4) == 0;
}

static union mdx_address to_address(const struct mdx_endpoint *endpoint)
{
    union mdx_address address = {.v6.sin6_family = is_ipv4(endpoint) ? AF_INET : AF_INET6};
    if (is_ipv4(endpoint))
        memcpy(&address.v4.sin_addr, endpoint->address + sizeof mapped_ipv4, sizeof(in_addr_t));
    else
        memcpy(&address.v6.sin6_addr, endpoint->address, sizeof endpoint->address);
    memcpy(&address.v4.sin_port, endpoint->port, sizeof endpoint->port);
    return address;
}

struct mdx_endpoint mdx_endpoint_of(const union mdx_address *address)
{
    struct mdx_endpoint endpoint;
    if (address->any.sa_family == AF_INET) {
        memcpy(endpoint.address, mapped_ipv4, sizeof mapped_ipv4);
        memcpy(endpoint.address + sizeof mapped_ipv4, &address->v4.sin_addr, sizeof(in_addr_t));
    } else {
        memcpy(endpoint.address, &address->v6.sin6_addr, sizeof endpoint.address);
    }
    memcpy(endpoint.port, &address->v4.sin_port, sizeof endpoint.port);
    return endpoint;
}

/* Keeps `own` in falling order of speed, and drops the slowest once it is full. */
static void insert_by_speed(struct mdx_endpoints *own, int64_t *speeds,
                            struct mdx_endpoint endpoint, int64_t speed)
{
    size_t at = own->count;
    while (at > 0 && speeds[at - 1] < speed)
        at--;
    if (at == MDX_ENDPOINTS_MAX)
        return;
    own->count = mdx_min(own->count + 1, MDX_ENDPOINTS_MAX);
    for (size_t i = own->count - 1; i > at; i--) {
        own->list[i] = own->list[i - 1];
        speeds[i] = speeds[i - 1];
    }
    own->list[at] = endpoint;
    speeds[at] = speed;
}

void mdx_tcp_choose(const char *setting, const struct mdx_interfaces *all,
                    uint32_t (*speed_of)(const struct mdx_interface *), struct mdx_endpoints *own)
{
    const int64_t unknown = INT64_MAX;
    int64_t speeds[MDX_ENDPOINTS_MAX] = {0};
    int64_t fastest = 1;
    *own = (struct mdx_endpoints){0};
    for (size_t i = 0; i < all->count; i++) {
        const struct mdx_interface *one = &all->list[i];
        if (!mdx_interface_is_chosen(setting, all, one))
            continue;
        int64_t speed = one->has_carrier ? speed_of(one) : 0;
        fastest = speed > fastest ? speed : fastest;
        insert_by_speed(own, speeds, mdx_endpoint_of(&one->address),
                        one->has_carrier && speed == 0 ? unknown : speed);
    }
    for (size_t i = 1; i < own->count; i++)
        own->slower += speeds[i] < fastest && speeds[i] < speeds[0];
}

modex_status_t mdx_tcp_addresses(const struct mdx_settings *settings, struct mdx_endpoints *own)
{
    struct mdx_interfaces all;
    modex_status_t status = mdx_interfaces_list(&all);
    mdx_tcp_choose(settings->interfaces, &all, mdx_interface_speed, own);
    if (status == MODEX_OK && own->count == 0 && *settings->interfaces)
        status = mdx_fail(MODEX_NOT_FOUND,
                          "no interface that MODEX_INTERFACE=%s names has an address; that host "
                          "has %s",
                          mdx_escape(mdx_text(settings->interfaces)).text,
                          mdx_interfaces_name(&all).text);
    else if (status == MODEX_OK && own->count == 0)
        status = mdx_fail(MODEX_NOT_FOUND, "no network interface has an address");
    free(all.list);
    return status;
}

modex_status_t mdx_tcp_listen(const struct mdx_settings *settings, struct mdx_endpoint *endpoint,
                              int *fd)
{
    for (int port = settings->first_port; port <= settings->last_port; port++) {
        union mdx_address address = to_address(endpoint);
        address.v4.sin_port = htons((uint16_t)port);
        *fd = mdx_inet_listen(&address);
        if (*fd >= 0) {
            /* A connection reaches us with its first bytes, so a silent one costs nothing. */
            setsockopt(*fd, IPPROTO_TCP, TCP_DEFER_ACCEPT, &(int){DEFER_ACCEPT_SECONDS},
                       sizeof(int));
            *endpoint = mdx_endpoint_of(&address);
            return MODEX_OK;
        }
        if (errno != EADDRINUSE || port == 0)
            return mdx_fail_system("listen for other hosts");
    }
    return mdx_fail(MODEX_SYSTEM, "every port of MODEX_PORTS is taken");
}

int mdx_tcp_connect(const struct mdx_endpoint *endpoint, bool small_segments)
{
    union mdx_address address = to_address(endpoint);
    return mdx_inet_connect(&address, small_segments ? SMALL_SEGMENT : 0);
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
