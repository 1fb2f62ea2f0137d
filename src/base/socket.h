/* Stream sockets. Nothing here raises SIGPIPE or changes a socket's flags, since MPI may share
 * the launcher's. A peer that has gone gives MODEX_PEER_LOST. */
#ifndef MDX_BASE_SOCKET_H
#define MDX_BASE_SOCKET_H

#include "base/buffer.h"
#include "base/wait.h"

#include <sys/types.h>

enum { MDX_SEND_PARTS_MAX = 40 };

/* Addresses are abstract: they have no file that a crash could leave behind. Listening gives
 * MODEX_EXISTS if the name is taken. */
MDX_MUST_USE modex_status_t mdx_listen(const char *name, int *fd);
/* Refuses a listener of another user. */
MDX_MUST_USE modex_status_t mdx_connect(const char *name, struct mdx_wait *wait, int *fd);
bool mdx_peer_is_our_user(int fd);
/* 0 where it is in a namespace that we cannot see. */
pid_t mdx_peer_process(int fd);

/* One attempt that never blocks, with errno as from sendmsg. `passed` is a descriptor, or -1. */
ssize_t mdx_try_send(int fd, const struct mdx_span *parts, size_t count, int passed);
/* The same for recvmsg. A descriptor that comes along replaces `*passed`; with NULL it is dropped.
 * One that this process has no room for gives EMFILE. */
ssize_t mdx_try_receive(int fd, void *room, size_t size, int flags, int *passed);
/* Sends all parts, in one write where they fit, and uses them up. */
MDX_MUST_USE modex_status_t mdx_send_parts(int fd, struct mdx_span *parts, size_t count,
                                           struct mdx_wait *wait, const char *whom);
MDX_MUST_USE modex_status_t mdx_send(int fd, struct mdx_span head, struct mdx_span tail,
                                     struct mdx_wait *wait, const char *whom);

/* Waits for 1 to `most` bytes and appends them. A descriptor that comes along replaces `*passed`;
 * with NULL it is dropped. */
MDX_MUST_USE modex_status_t mdx_receive(int fd, struct mdx_buffer *in, size_t most, int *passed,
                                        struct mdx_wait *wait, const char *whom);

#endif
