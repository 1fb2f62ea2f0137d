#include "base/socket.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/text.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { CONNECT_RETRY_MS = 2, LISTEN_GRACE_MS = 1000 };

union one_descriptor {
    struct cmsghdr header;
    char space[CMSG_SPACE(sizeof(int))];
};

static modex_status_t open_socket(const char *name, struct sockaddr_un *address, socklen_t *length,
                                  int *fd)
{
    size_t size = strlen(name);
    if (size + 2 > sizeof address->sun_path) /* a NUL in front, and one behind for messages */
        return mdx_fail(MODEX_INVALID, "the hub's address is too long");
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path + 1, name, size);
    *length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + size);
    *fd = mdx_mark_private(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
    return *fd < 0 ? mdx_fail_system("open a socket") : MODEX_OK;
}

modex_status_t mdx_listen(const char *name, int *fd)
{
    struct sockaddr_un address;
    socklen_t length;
    modex_status_t status = open_socket(name, &address, &length, fd);
    if (status != MODEX_OK)
        return status;
    if (bind(*fd, (struct sockaddr *)&address, length) == 0 && listen(*fd, SOMAXCONN) == 0)
        return MODEX_OK;
    status = errno == EADDRINUSE ? mdx_fail(MODEX_EXISTS, "the address @%s is taken", name)
                                 : mdx_fail_system("listen for ranks");
    mdx_close(fd);
    return status;
}

bool mdx_peer_is_our_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

pid_t mdx_peer_process(int fd)
{
    struct ucred peer = {0};
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &(socklen_t){sizeof peer});
    return peer.pid;
}

/* A full backlog gives EAGAIN. A refusal may only mean that the hub is between bind and listen. */
static modex_status_t connect_patiently(int fd, const struct sockaddr_un *address, socklen_t length,
                                        struct mdx_wait *wait)
{
    int refusals_left = LISTEN_GRACE_MS / CONNECT_RETRY_MS;
    while (connect(fd, (const struct sockaddr *)address, length) != 0) {
        if (errno != ECONNREFUSED && errno != EAGAIN && errno != EINTR)
            return mdx_fail_system("connect to this host's hub");
        if (errno == ECONNREFUSED && refusals_left-- == 0)
            return mdx_fail(MODEX_PEER_LOST,
                            "no hub listens at @%s: it has ended, or this process is on another "
                            "host or in another network namespace",
                            mdx_escape(mdx_text(address->sun_path + 1)).text);
        if (mdx_wait_is_over(wait))
            return mdx_fail(MODEX_TIMED_OUT, "timed out connecting to this host's hub");
        mdx_sleep_ms(CONNECT_RETRY_MS);
    }
    return MODEX_OK;
}

modex_status_t mdx_connect(const char *name, struct mdx_wait *wait, int *fd)
{
    struct sockaddr_un address;
    socklen_t length;
    modex_status_t status = open_socket(name, &address, &length, fd);
    if (status != MODEX_OK)
        return status;
    status = connect_patiently(*fd, &address, length, wait);
    if (status == MODEX_OK && !mdx_peer_is_our_user(*fd))
        status = mdx_fail(MODEX_DENIED, "this host's hub belongs to another user");
    if (status != MODEX_OK)
        mdx_close(fd);
    return status;
}

/* An iovec cannot say that sendmsg only reads it. */
static struct iovec to_iovec(struct mdx_span span)
{
    union {
        const void *constant;
        void *plain;
    } pointer = {span.data};
    return (struct iovec){pointer.plain, span.size};
}

ssize_t mdx_try_send(int fd, const struct mdx_span *parts, size_t count, int passed)
{
    struct iovec vector[MDX_SEND_PARTS_MAX];
    for (size_t i = 0; i < count; i++)
        vector[i] = to_iovec(parts[i]);
    struct msghdr message = {.msg_iov = vector, .msg_iovlen = count};
    union one_descriptor control = {.space = {0}};
    if (passed >= 0) {
        control.header.cmsg_len = CMSG_LEN(sizeof passed);
        control.header.cmsg_level = SOL_SOCKET;
        control.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.header), &passed, sizeof passed);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    return TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT));
}

static modex_status_t closed_by(const char *whom)
{
    return mdx_fail(MODEX_PEER_LOST, "%s closed the connection", whom);
}

/* True while something is left. */
static bool drop_sent(struct mdx_span *parts, size_t count, size_t sent)
{
    bool left = false;
    for (size_t i = 0; i < count; i++) {
        sent = mdx_advance(&parts[i], sent);
        left |= parts[i].size > 0;
    }
    return left;
}

modex_status_t mdx_send_parts(int fd, struct mdx_span *parts, size_t count, struct mdx_wait *wait,
                              const char *whom)
{
    modex_status_t status = MODEX_OK;
    for (bool left = drop_sent(parts, count, 0); status == MODEX_OK && left;) {
        ssize_t sent = mdx_try_send(fd, parts, count, -1);
        if (sent >= 0)
            left = drop_sent(parts, count, (size_t)sent);
        else if (errno == EAGAIN)
            status = mdx_await(fd, POLLOUT, wait, whom);
        else if (errno == EPIPE || errno == ECONNRESET)
            status = closed_by(whom);
        else
            status = mdx_fail_system("send");
    }
    return status;
}

modex_status_t mdx_send(int fd, struct mdx_span head, struct mdx_span tail, struct mdx_wait *wait,
                        const char *whom)
{
    return mdx_send_parts(fd, (struct mdx_span[]){head, tail}, 2, wait, whom);
}

ssize_t mdx_try_receive(int fd, void *room, size_t size, int flags, int *passed)
{
    union one_descriptor control;
    struct msghdr message = {.msg_iov = &(struct iovec){room, size},
                             .msg_iovlen = 1,
                             .msg_control = passed ? &control : NULL,
                             .msg_controllen = passed ? CMSG_LEN(sizeof *passed) : 0};
    ssize_t got = recvmsg(fd, &message, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (got <= 0 || !passed)
        return got;
    const struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    if (header && header->cmsg_type == SCM_RIGHTS) {
        mdx_close(passed);
        memcpy(passed, CMSG_DATA(header), sizeof *passed);
    } else if (message.msg_flags & MSG_CTRUNC) {
        errno = EMFILE;
        return -1;
    }
    return got;
}

/* It tries before it waits: a poll that finds the bytes there costs more than a read that does not.
 */
modex_status_t mdx_receive(int fd, struct mdx_buffer *in, size_t most, int *passed,
                           struct mdx_wait *wait, const char *whom)
{
    uint8_t *room = mdx_buffer_reserve(in, most);
    modex_status_t status = room ? MODEX_OK : mdx_no_memory();
    while (status == MODEX_OK) {
        ssize_t got = mdx_try_receive(fd, room, most, 0, passed);
        if (got > 0) {
            in->size += (size_t)got;
            return MODEX_OK;
        }
        if (got == 0 || errno == ECONNRESET)
            return closed_by(whom);
        if (errno != EAGAIN && errno != EINTR)
            return mdx_fail_system(errno == EMFILE ? "receive this host's table" : "receive");
        status = mdx_await(fd, POLLIN, wait, whom);
    }
    return status;
}
