#include "hub/watcher.h"

#include "core/group.h"
#include "core/loss.h"
#include "hub/frames.h"
#include "hub/progress.h"

#include <stdlib.h>

struct watcher {
    struct mdx_buffer ranks; /* of its job, as u32; empty for all */
    struct mdx_buffer lost;  /* their places in that list, as u32 */
    bool is_watching, has_news;
};

/* -1 for a process that is not watched. */
static int place_of(const struct mdx_connection *connection, int process)
{
    const struct watcher *watcher = connection->state;
    const struct mdx_core *core = mdx_hub_core(connection->hub);
    const struct mdx_job *job = mdx_job_of(core, process);
    if (!watcher->is_watching || !job || job != mdx_job_of(core, connection->rank))
        return -1;
    struct mdx_span ranks = mdx_buffer_span(&watcher->ranks);
    int place = 0;
    for (uint32_t rank; mdx_read32(&ranks, &rank); place++)
        if (rank == (uint32_t)(process - job->first))
            return place;
    return place == 0 ? process - job->first : -1;
}

static void lose(struct mdx_connection *connection, const struct mdx_loss *loss)
{
    struct watcher *watcher = connection->state;
    int place = place_of(connection, loss->process);
    if (place < 0)
        return;
    mdx_write32(&watcher->lost, (uint32_t)place);
    if (!watcher->has_news)
        mdx_connection_send_frame(connection, &(struct mdx_frame){.type = MDX_NEWS}, -1);
    watcher->has_news = true;
}

static modex_status_t handle(struct mdx_connection *connection, const struct mdx_frame *frame)
{
    struct watcher *watcher = connection->state;
    const struct mdx_core *core = mdx_hub_core(connection->hub);
    if (frame->type != (watcher->is_watching ? MDX_LIST_LOST : MDX_WATCH))
        return mdx_fail(MODEX_UNSUPPORTED, "the hub expects no frame of type %d here", frame->type);
    if (frame->type == MDX_WATCH) {
        watcher->is_watching = true;
        mdx_write(&watcher->ranks, frame->body);
        for (size_t index = 0; index < mdx_loss_count(core); index++)
            lose(connection, mdx_loss_at(core, index));
        return mdx_buffer_status(&watcher->ranks);
    }
    watcher->has_news = false;
    if (!watcher->lost.failed)
        mdx_native_answer(connection, 0, NULL, MODEX_OK, mdx_buffer_span(&watcher->lost));
    return mdx_buffer_status(&watcher->lost);
}

static bool step(struct mdx_connection *connection, struct mdx_span *in)
{
    struct mdx_frame frame;
    if (!mdx_native_next(connection, in, MDX_RANKS_MAX * sizeof(uint32_t), &frame))
        return false;
    modex_status_t status = handle(connection, &frame);
    if (status != MODEX_OK)
        mdx_native_refuse(connection, status, mdx_error());
    return true;
}

static void closed(struct mdx_connection *connection)
{
    struct watcher *watcher = connection->state;
    mdx_buffer_free(&watcher->ranks);
    mdx_buffer_free(&watcher->lost);
    free(watcher);
}

modex_status_t mdx_watcher_admit(struct mdx_connection *connection)
{
    static const struct mdx_door_ops door = {step, .fail = mdx_native_fail, .closed = closed,
                                             .lose = lose};
    connection->state = calloc(1, sizeof(struct watcher));
    if (!connection->state)
        return mdx_no_memory();
    connection->door = &door;
    return MODEX_OK;
}
