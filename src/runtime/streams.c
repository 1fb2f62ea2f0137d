#include "runtime/streams.h"

#include "base/descriptor.h"
#include "base/log.h"
#include "base/socket.h"

#include <event2/event.h>
#include <sys/socket.h>
#include <unistd.h>

/* Each message is a stream's number, with its descriptor. */
void mdx_streams_lend(int socket)
{
    for (uint8_t stream = STDOUT_FILENO; stream <= STDERR_FILENO; stream++)
        mdx_try_send(socket, &(struct mdx_span){&stream, sizeof stream}, 1, stream);
    mdx_close(&socket);
}

void mdx_streams_close(struct mdx_streams *streams)
{
    if (!streams->on_answer)
        return;
    int socket = event_get_fd(streams->on_answer);
    event_free(streams->on_answer);
    streams->on_answer = NULL;
    mdx_close(&socket);
}

static void take_stream(int socket, short events, void *context)
{
    (void)events;
    struct mdx_streams *streams = context;
    struct mdx_wait wait = mdx_wait_for(0);
    struct mdx_buffer number = {0};
    int lent = -1;
    if (mdx_receive(socket, &number, 1, &lent, &wait, "a wrapper") != MODEX_OK)
        mdx_streams_close(streams);
    else if (dup2(lent, number.data[0]) >= 0)
        mdx_pmix_door_pass_stream(streams->pmix, number.data[0]);
    mdx_close(&lent);
    mdx_buffer_free(&number);
}

void mdx_streams_borrow(struct mdx_streams *streams, int rank)
{
    int ends[2] = {-1, -1};
    mdx_streams_close(streams);
    streams->lender = rank;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) == 0)
        streams->on_answer = event_new(mdx_hub_loop(streams->hub), ends[0], EV_READ | EV_PERSIST,
                                       take_stream, streams);
    if (!streams->on_answer)
        mdx_close(&ends[0]);
    if (streams->on_answer && event_add(streams->on_answer, NULL) == 0)
        mdx_hub_tell_wrapper(streams->hub, rank, &(struct mdx_frame){.type = MDX_LEND_STREAMS},
                             ends[1]);
    else
        mdx_trace("cannot borrow the output of rank %d, and keeps what it has", rank);
    mdx_close(&ends[1]);
}
