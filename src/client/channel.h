/* A client's end of the native protocol. */
#ifndef MDX_CLIENT_CHANNEL_H
#define MDX_CLIENT_CHANNEL_H

#include "base/buffer.h"
#include "base/wait.h"
#include "client/slot.h"

#include <pthread.h>

struct mdx_channel {
    int fd;
    int passed; /* the last descriptor that came, until it is taken */
    struct mdx_buffer in;
    bool in_frame;        /* a wait has ended, with part of one in `in` */
    enum mdx_reach reach; /* of the last failure */
    int hub_rank;         /* whose process runs the hub, or -1 */
    struct mdx_rank_slot board;
    pthread_mutex_t sending; /* a second thread may send too */
};

#define MDX_NO_CHANNEL                          \
    ((struct mdx_channel){.fd = -1,             \
                          .passed = -1,         \
                          .hub_rank = -1,       \
                          .board = MDX_NO_SLOT, \
                          .sending = PTHREAD_MUTEX_INITIALIZER})

/* For a hub's answer to something with a time-out. The hub keeps that time, since it knows who is
 * missing, and may be slow to find out. So this wait ends soon after only if the hub's process is
 * stopped, and otherwise a minute later. */
struct mdx_wait mdx_wait_for_hub(uint32_t timeout_ms);
/* At the deadline of such a wait: moves that on, unless the wait is to end. */
bool mdx_channel_extend(const struct mdx_channel *channel, struct mdx_wait *wait);

/* Connects and sends `hello`, with the token as its body. */
MDX_MUST_USE modex_status_t mdx_channel_open(struct mdx_channel *channel, const char *address,
                                             const char *token, struct mdx_frame hello,
                                             struct mdx_wait *wait);
void mdx_channel_close(struct mdx_channel *channel);

/* A hub that has gone is no failure here: the next receive brings its last words. */
MDX_MUST_USE modex_status_t mdx_channel_send(struct mdx_channel *channel,
                                             const struct mdx_frame *frame, struct mdx_wait *wait);
/* The body is a few parts, in place of the frame's. */
MDX_MUST_USE modex_status_t mdx_channel_send_parts(struct mdx_channel *channel,
                                                   struct mdx_frame frame,
                                                   const struct mdx_span *body, size_t count,
                                                   struct mdx_wait *wait);
/* The same for an arrival that the rank is about to wait for. It goes into the rank's slot if it
 * fits, and its result may then come without making the socket readable. */
MDX_MUST_USE modex_status_t mdx_channel_hand_in(struct mdx_channel *channel, struct mdx_frame frame,
                                                const struct mdx_span *body, size_t count,
                                                struct mdx_wait *wait);
/* Sends a frame without a body, and never blocks. `passed` is borrowed. */
MDX_MUST_USE modex_status_t mdx_channel_send_descriptor(struct mdx_channel *channel,
                                                        const struct mdx_frame *frame, int passed);
/* Reads no further than one frame, so the socket is readable exactly while another is due. The
 * body is valid until the next call. MDX_FAIL comes back as the failure that it reports. */
MDX_MUST_USE modex_status_t mdx_channel_receive(struct mdx_channel *channel,
                                                struct mdx_frame *frame, struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_channel_expect(struct mdx_channel *channel,
                                               enum mdx_frame_type type, struct mdx_frame *frame,
                                               struct mdx_wait *wait);
MDX_MUST_USE modex_status_t mdx_channel_unexpected(const struct mdx_frame *frame);
/* The caller closes it. -1 if none came. */
int mdx_channel_take_descriptor(struct mdx_channel *channel);

#endif
