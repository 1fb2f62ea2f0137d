/* libpmix listens on a TCP port of the loopback interface, which every user of the host can reach.
 * It believes the user id that a client claims, and blocks until a client has spoken. It offers no
 * hook for its sockets, so this program takes the place of two functions of libc that it calls. */
#include "door/pmix_port.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/library.h"
#include "base/log.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define INTERPOSES __attribute__((visibility("default")))

static atomic_bool guarding;

union address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

static void describe_end(const union address *end, __be16 *port, __be32 address[4])
{
    bool is_v4 = end->any.sa_family == AF_INET;
    *port = is_v4 ? end->v4.sin_port : end->v6.sin6_port;
    if (is_v4)
        address[0] = end->v4.sin_addr.s_addr;
    else
        memcpy(address, &end->v6.sin6_addr, sizeof end->v6.sin6_addr);
}

/* Asks the kernel for the socket of this host that has `own` and `peer` as its ends. */
static bool find_socket(const union address *own, const union address *peer,
                        struct inet_diag_msg *found)
{
    struct {
        struct nlmsghdr header;
        struct inet_diag_req_v2 query;
    } request = {{sizeof request, SOCK_DIAG_BY_FAMILY, .nlmsg_flags = NLM_F_REQUEST},
                 {(uint8_t)own->any.sa_family, IPPROTO_TCP, .idiag_states = UINT32_MAX,
                  .id.idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}};
    struct {
        struct nlmsghdr header;
        struct inet_diag_msg socket;
    } reply = {0};
    describe_end(own, &request.query.id.idiag_sport, request.query.id.idiag_src);
    describe_end(peer, &request.query.id.idiag_dport, request.query.id.idiag_dst);
    int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
    bool known = kernel >= 0 && send(kernel, &request, sizeof request, 0) > 0 &&
                 recv(kernel, &reply, sizeof reply, 0) == sizeof reply &&
                 reply.header.nlmsg_type == SOCK_DIAG_BY_FAMILY;
    mdx_close(&kernel);
    *found = reply.socket;
    return known;
}

/* A socket that its process has closed has no inode, and shows user 0. */
bool mdx_pmix_peer_is_our_user(int fd)
{
    union address own = {0};
    union address peer = {0};
    struct inet_diag_msg found;
    if (getsockname(fd, &own.any, &(socklen_t){sizeof own}) != 0)
        return false;
    if (own.any.sa_family == AF_UNIX) /* of version 3, in our private folder */
        return true;
    return getpeername(fd, &peer.any, &(socklen_t){sizeof peer}) == 0 &&
           find_socket(&peer, &own, &found) && found.idiag_state == TCP_ESTABLISHED &&
           found.idiag_inode != 0 && found.idiag_uid == geteuid();
}

/* To libpmix, a stranger's connection has never come. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
INTERPOSES int accept(int listener, __SOCKADDR_ARG address, socklen_t *restrict size)
{
    int fd = accept4(listener, address, size, 0);
    if (fd < 0 || !guarding || mdx_pmix_peer_is_our_user(fd))
        return fd;
    mdx_trace("the PMIx server has refused a connection that is not this user's");
    mdx_close(&fd);
    errno = EAGAIN;
    return -1;
}

/* After a reply, Linux delays its next acknowledgement by 40 ms. A client that then sends two
 * messages in a row, as Open MPI does in its finalize, holds the second back for that long. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): libc's are reserved
INTERPOSES ssize_t writev(int fd, const struct iovec *parts, int count)
{
    ssize_t written = syscall(SYS_writev, fd, parts, count);
    if (written > 0 && guarding)
        setsockopt(fd, IPPROTO_TCP, TCP_QUICKACK, &(int){1}, sizeof(int));
    return written;
}

/* Tries the check on a listener of our own. */
modex_status_t mdx_pmix_guard_port(void)
{
    union address own = {.v4 = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)}};
    union address nobody = {.v4.sin_family = AF_INET};
    struct inet_diag_msg found;
    if (mdx_find_function(RTLD_DEFAULT, "accept") != (mdx_function)accept)
        return mdx_fail(MODEX_UNSUPPORTED, "this modex was linked without exporting its accept");
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    bool listens = fd >= 0 && bind(fd, &own.any, sizeof own.v4) == 0 && listen(fd, 1) == 0 &&
                   getsockname(fd, &own.any, &(socklen_t){sizeof own}) == 0;
    bool is_blind = listens && !find_socket(&own, &nobody, &found);
    mdx_close(&fd);
    guarding = true;
    return is_blind ? mdx_fail(MODEX_UNSUPPORTED,
                               "the kernel does not tell which user a TCP connection comes from; "
                               "load its module tcp_diag, and allow netlink sockets")
                    : MODEX_OK;
}
