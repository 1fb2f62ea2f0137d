/* Each handle has a further connection to the hub, its watcher, which is part of its poll
 * descriptor. The hub keeps the list, so that it is never behind an error that names a loss. */
#include "client/losses.h"

#include "base/thread.h"

#include <sys/epoll.h>

bool modex_survives(const modex_t *job)
{
    return job && job->context->top->client.survives;
}

static modex_status_t add_to_poll_fd(modex_t *job)
{
    job->pending.poll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (job->pending.poll_fd < 0 || epoll_ctl(job->pending.poll_fd, EPOLL_CTL_ADD, job->watcher.fd,
                                              &(struct epoll_event){.events = EPOLLIN}) != 0)
        return mdx_fail_system("create an event descriptor");
    return MODEX_OK;
}

modex_status_t mdx_losses_watch(modex_t *job)
{
    const struct mdx_client *client = &job->context->top->client;
    if (!client->survives)
        return MODEX_OK;
    if (client->channel.fd < 0)
        return mdx_wakeup_create(&job->pending.poll_fd);
    struct mdx_wait wait = mdx_wait_for(job->timeout_ms);
    struct mdx_frame hello = {
        .hello = {(uint32_t)client->rank, MDX_ROLE_WATCHER, .size = (uint32_t)client->size}};
    modex_status_t status = mdx_channel_open(&job->watcher, client->identity.address,
                                             client->identity.token, hello, &wait);
    if (status == MODEX_OK)
        status = mdx_channel_send(
            &job->watcher, &(struct mdx_frame){.type = MDX_WATCH, .body = mdx_subset_ranks(job)},
            &wait);
    return status == MODEX_OK ? add_to_poll_fd(job) : status;
}

static modex_status_t take_list(modex_t *job, struct mdx_span list)
{
    struct mdx_span rest = list;
    uint32_t rank;
    while (mdx_read32(&rest, &rank))
        if (rank >= (uint32_t)job->layout->size)
            return mdx_fail(MODEX_CORRUPT, "this host's hub has listed no rank as lost");
    mdx_buffer_clear(&job->lost);
    mdx_write(&job->lost, list);
    return mdx_buffer_status(&job->lost);
}

static modex_status_t ask_for_list(modex_t *job)
{
    struct mdx_wait wait = mdx_wait_for_hub(job->timeout_ms);
    struct mdx_frame frame = {.type = MDX_LIST_LOST};
    modex_status_t status = mdx_channel_send(&job->watcher, &frame, &wait);
    if (status == MODEX_OK)
        status = mdx_channel_receive(&job->watcher, &frame, &wait);
    if (status == MODEX_OK && frame.type == MDX_NEWS)
        status = mdx_channel_receive(&job->watcher, &frame, &wait);
    if (status != MODEX_OK)
        return status;
    return frame.type == MDX_ANSWER ? take_list(job, frame.body) : mdx_channel_unexpected(&frame);
}

modex_status_t modex_lost(modex_t *job, const int **ranks, int *count)
{
    static const int none[1];
    modex_status_t status = mdx_job_check(job, ranks && count, "ranks or count");
    if (status != MODEX_OK)
        return status;
    status = job->watcher.fd < 0 ? MODEX_OK : ask_for_list(job);
    if (status != MODEX_OK)
        return mdx_context_break(job->context, status, mdx_error());
    *count = (int)(job->lost.size / sizeof(int));
    *ranks = *count ? (const void *)job->lost.data : none;
    return MODEX_OK;
}
