#include "client/slot.h"

#include "base/descriptor.h"
#include "base/error.h"
#include "base/socket.h"

#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/socket.h>

static void *map(int memory, uint32_t offset, size_t size)
{
    void *address =
        mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, memory, offset);
    return address == MAP_FAILED ? NULL : address;
}

static bool watch(const struct mdx_rank_slot *own, int fd, uint32_t events)
{
    return epoll_ctl(own->events, EPOLL_CTL_ADD, fd,
                     &(struct epoll_event){.events = events, .data.fd = fd}) == 0;
}

/* A bulletin stays in its socket when it has been read, so only its coming is an event. */
void mdx_slot_open(struct mdx_rank_slot *own, int memory, uint32_t offset, int socket)
{
    own->head = map(memory, 0, sizeof *own->head);
    own->slot = map(memory, offset, sizeof *own->slot);
    own->events = mdx_mark_private(epoll_create1(EPOLL_CLOEXEC));
    if (!own->head || !own->slot || !watch(own, own->bulletin, EPOLLIN | EPOLLET) ||
        !watch(own, socket, EPOLLIN))
        mdx_slot_close(own);
}

void mdx_slot_close(struct mdx_rank_slot *own)
{
    if (own->head)
        munmap(own->head, sizeof *own->head);
    if (own->slot)
        munmap(own->slot, sizeof *own->slot);
    mdx_close(&own->events);
    mdx_close(&own->bulletin);
    *own = (struct mdx_rank_slot)MDX_NO_SLOT;
}

/* The state changes last, so a rank that dies on the way has not arrived. */
bool mdx_slot_fill(const struct mdx_rank_slot *own, const struct mdx_span *parts, size_t count)
{
    uint8_t *at = own->slot->frame;
    for (size_t i = 0; i < count; at += parts[i++].size)
        if (parts[i].size > 0)
            memcpy(at, parts[i].data, parts[i].size);
    own->slot->state = MDX_SLOT_ARRIVED;
    return mdx_board_must_ring(own->head->countdown--);
}

modex_status_t mdx_slot_take(const struct mdx_rank_slot *own, struct mdx_buffer *in, int *passed)
{
    uint32_t state = own->slot->state;
    if (state != MDX_SLOT_BULLETIN && state != MDX_SLOT_PASSED)
        return MODEX_OK;
    uint8_t room[MDX_BULLETIN_MAX];
    int fd = -1;
    ssize_t size = MDX_FRAME_HEADER;
    if (state == MDX_SLOT_PASSED)
        mdx_frame_header(&(struct mdx_frame){.type = MDX_RESULT}, room);
    else
        size = mdx_try_receive(own->bulletin, room, sizeof room, MSG_PEEK, &fd);
    if (size < 0 && errno == EMFILE)
        return mdx_fail_system("receive this host's table");
    /* Otherwise it has yet to come, or the hub has taken it down and sends it to us alone. */
    if (size > 0 && atomic_compare_exchange_strong(&own->slot->state, &state, MDX_SLOT_IDLE)) {
        mdx_write(in, mdx_span(room, (size_t)size));
        mdx_close(passed);
        *passed = fd;
    } else {
        mdx_close(&fd);
    }
    return mdx_buffer_status(in);
}
