/* The PMI uplinks against a launcher whose every reply is the input, over a socket pair. */
#include "launcher/gather.h"
#include "launcher/pmi.h"
#include "support.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The whole conversation must fit the socket's buffers, since nobody reads our requests. */
enum { REPLIES_MAX = 2048, COLLECT_MAX = 64 };

/* Nothing inherited may lead the uplink to a real launcher. */
static void pose_as(enum mdx_pmi_server server, int fd)
{
    static char descriptor[32];
    static char rank[] = "PMI_RANK=0";
    static char size[] = "PMI_SIZE=2";
    static char hydra[] = "MPI_LOCALRANKID=0";
    static char host[] = "PMI_HOSTNAME=a";
    static char slurm[] = "SLURM_PROCID=0";
    static char job[] = "PMI_JOBID=1";
    static char *variables[] = {descriptor, rank, size, NULL, NULL, NULL};
    snprintf(descriptor, sizeof descriptor, "PMI_FD=%d", fd);
    variables[3] = server == MDX_SLURM ? slurm : server == MDX_HYDRA ? hydra : NULL;
    variables[4] = server == MDX_SLURM ? job : host;
    environ = variables;
}

static bool goes_on(modex_status_t status)
{
    /* The replies end in an end of file, so waiting for more would be our own fault. */
    REQUIRE(status != MODEX_TIMED_OUT && status != MODEX_SYSTEM && status != MODEX_INVALID);
    return status != MODEX_LAUNCHER_FAILED && status != MODEX_NO_LAUNCHER;
}

static void converse(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_buffer port = {0};
    struct mdx_buffer message = {0};
    REQUIRE(uplink->value_max > 0);
    if (goes_on(uplink->ops->name_service(uplink, MDX_NAME_LOOKUP, "a b", "", &port, wait)) &&
        goes_on(mdx_publish(uplink, mdx_text("card"), wait)) && goes_on(mdx_barrier(uplink, wait)))
        goes_on(mdx_collect(uplink, 1, COLLECT_MAX, &message, wait));
    REQUIRE(message.size <= COLLECT_MAX);
    mdx_buffer_free(&port);
    mdx_buffer_free(&message);
}

static void run(struct mdx_span replies, const struct mdx_uplink_ops *ops,
                enum mdx_pmi_server server)
{
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    REQUIRE(write(ends[1], replies.data, replies.size) == (ssize_t)replies.size);
    REQUIRE(shutdown(ends[1], SHUT_WR) == 0);
    char **inherited = environ;
    pose_as(server, ends[0]);
    struct mdx_uplink uplink = {.ops = ops};
    struct mdx_wait wait = mdx_wait_for(0);
    bool opened =
        goes_on(ops->open(&uplink, &(struct mdx_uplink_request){.sole_client = true}, &wait));
    if (opened)
        converse(&uplink, &wait);
    uplink.ops->close(&uplink, opened);
    environ = inherited;
    close(ends[0]);
    close(ends[1]);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct mdx_span replies = mdx_span(data, mdx_min(size, REPLIES_MAX));
    run(replies, &mdx_uplink_pmi1, MDX_HYDRA);
    run(replies, &mdx_uplink_pmi2, size % 2 ? MDX_SLURM : MDX_UNKNOWN_SERVER);
    return 0;
}
