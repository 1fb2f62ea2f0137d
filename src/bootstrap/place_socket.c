/* Meeting at a socket of rank 0, which hands each visitor the posting and hangs up. It reads
 * nothing, so no visitor can hold it up. */
#include "bootstrap/meeting.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"
#include "base/text.h"
#include "bootstrap/dial.h"
#include "bootstrap/pace.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static modex_status_t serve(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    int fd = mdx_mark_private(accept4(meeting->listener, NULL, NULL, SOCK_CLOEXEC));
    if (fd < 0) /* the visitor has gone, or descriptors are short for now */
        return mdx_await_beat(mdx_now_ms(), wait);
    if (meeting->place == &mdx_place_port || mdx_peer_is_our_user(fd))
        send(fd, meeting->posting.data, meeting->posting.size, MSG_NOSIGNAL | MSG_DONTWAIT);
    mdx_close(&fd);
    return MODEX_OK;
}

/* Reads to the end, or past the longest posting. */
static modex_status_t receive(struct mdx_meeting *meeting, int fd, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    while (status == MODEX_OK && meeting->posting.size <= MDX_POSTING_MAX)
        status =
            mdx_receive(fd, &meeting->posting, MDX_POSTING_MAX, NULL, wait, "what listens there");
    return status == MODEX_PEER_LOST && mdx_is_readable(fd) ? MODEX_OK : status;
}

typedef modex_status_t connector(const struct mdx_meeting *, struct mdx_wait *, int *fd);

/* A proxy, such as a container's published port, accepts and hangs up until rank 0 is there. */
static modex_status_t visit(struct mdx_meeting *meeting, connector *call, struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    for (meeting->posting.size = 0; status == MODEX_OK && meeting->posting.size == 0;) {
        int fd = -1;
        status = call(meeting, wait, &fd);
        if (status == MODEX_OK && fd >= 0)
            status = receive(meeting, fd, wait);
        mdx_close(&fd);
        if (status == MODEX_OK && meeting->posting.size == 0)
            status = mdx_await_beat(meeting->since, wait);
    }
    return status;
}

static struct mdx_phrase host_socket(const struct mdx_meeting *meeting)
{
    struct mdx_phrase name;
    snprintf(name.text, sizeof name.text, "modex-meeting-%u-%016" PRIx64, geteuid(), meeting->job);
    return name;
}

static modex_status_t post_on_host(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    (void)wait;
    modex_status_t status = mdx_listen(host_socket(meeting).text, &meeting->listener);
    if (status == MODEX_EXISTS)
        mdx_error_append("; set MODEX_RENDEZVOUS to a folder");
    return status;
}

static modex_status_t call_on_host(const struct mdx_meeting *meeting, struct mdx_wait *wait,
                                   int *fd)
{
    (void)wait;
    struct mdx_wait brief = mdx_wait_for(1);
    modex_status_t status = mdx_connect(host_socket(meeting).text, &brief, fd);
    if (status == MODEX_DENIED)
        mdx_set_error("another user has taken the address; set MODEX_RENDEZVOUS to a folder");
    if (status != MODEX_TIMED_OUT && status != MODEX_PEER_LOST)
        return status;
    mdx_set_error("tasks in network namespaces of their own need a folder in MODEX_RENDEZVOUS");
    return MODEX_OK;
}

static modex_status_t fetch_on_host(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    return visit(meeting, call_on_host, wait);
}

const struct mdx_place mdx_place_host = {"on this host", post_on_host, serve, NULL, fetch_on_host};

/* A name may stand for a proxy, or mean loopback here and something else to the others. So the
 * port opens on every address, unless the user has spelt loopback out. */
static modex_status_t post_at_port(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    (void)wait;
    struct mdx_host_port target;
    if (!mdx_host_port_parse(meeting->address, &target))
        return mdx_fail(MODEX_INVALID, "that is no host and port");
    const char *host = strcmp(target.host, "localhost") == 0 ? "127.0.0.1" : target.host;
    bool is_loopback = strncmp(host, "127.", strlen("127.")) == 0 || strcmp(host, "::1") == 0;
    union mdx_address address;
    if (!is_loopback || !mdx_address_parse(host, &address))
        address = (union mdx_address){.v6.sin6_family = AF_INET6};
    address.v4.sin_port = htons((uint16_t)target.port);
    meeting->listener = mdx_inet_listen(&address);
    if (meeting->listener < 0 && errno == EAFNOSUPPORT && !is_loopback) {
        address.any.sa_family = AF_INET;
        meeting->listener = mdx_inet_listen(&address);
    }
    if (meeting->listener >= 0)
        return MODEX_OK;
    return errno == EADDRINUSE
               ? mdx_fail(MODEX_EXISTS, "the port is taken, by another job or another program")
               : mdx_fail_system("listen");
}

static modex_status_t call_at_port(const struct mdx_meeting *meeting, struct mdx_wait *wait,
                                   int *fd)
{
    return mdx_dial(meeting->address, wait, fd);
}

static modex_status_t fetch_at_port(struct mdx_meeting *meeting, struct mdx_wait *wait)
{
    return visit(meeting, call_at_port, wait);
}

const struct mdx_place mdx_place_port = {"at ", post_at_port, serve, NULL, fetch_at_port};
