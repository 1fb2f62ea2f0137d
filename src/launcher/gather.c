#include "launcher/gather.h"

#include "base/error.h"
#include "format/segment.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { SHORTEST_SEGMENT = 64 };

modex_status_t mdx_barrier_finish(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = uplink->in_barrier ? uplink->ops->finish(uplink, wait) : MODEX_OK;
    if (status == MODEX_OK)
        uplink->in_barrier = false;
    return status;
}

modex_status_t mdx_barrier_enter(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status != MODEX_OK)
        return status;
    uplink->operations++;
    status = uplink->ops->enter(uplink, wait);
    uplink->in_barrier = status == MODEX_OK;
    return status;
}

modex_status_t mdx_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_enter(uplink, wait);
    return status == MODEX_OK ? mdx_barrier_finish(uplink, wait) : status;
}

static struct mdx_segment_label label(const struct mdx_uplink *uplink, int sender)
{
    return (struct mdx_segment_label){uplink->sequence, (uint32_t)sender, uplink->text_only};
}

/* No key carries two messages: launchers disagree on what a second put does. */
static void name_segment(char key[MDX_LAUNCHER_KEY_ROOM], struct mdx_segment_label of, size_t index)
{
    snprintf(key, MDX_LAUNCHER_KEY_ROOM, "mx%x.%x.%x", of.sequence, of.sender, (unsigned)index);
}

struct outgoing {
    size_t segment_size;
    struct mdx_buffer segmented;
    struct mdx_span unsent;
    size_t sent;
};

static modex_status_t wrap(struct mdx_uplink *uplink, struct mdx_span message, struct outgoing *out,
                           struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status == MODEX_OK)
        status = mdx_segmented_write(&out->segmented, label(uplink, uplink->rank),
                                     out->segment_size, message);
    out->unsent = mdx_buffer_span(&out->segmented);
    return status;
}

static modex_status_t put_segments(struct mdx_uplink *uplink, struct outgoing *out, size_t up_to,
                                   struct mdx_wait *wait)
{
    modex_status_t status = MODEX_OK;
    struct mdx_span segment;
    while (status == MODEX_OK && out->unsent.size > 0 && out->sent < up_to &&
           mdx_read_span(&out->unsent, mdx_min(out->unsent.size, out->segment_size), &segment)) {
        char key[MDX_LAUNCHER_KEY_ROOM];
        name_segment(key, label(uplink, uplink->rank), out->sent++);
        uplink->operations++;
        status = uplink->ops->put(uplink, key, segment, wait);
    }
    return status;
}

modex_status_t mdx_publish(struct mdx_uplink *uplink, struct mdx_span message,
                           struct mdx_wait *wait)
{
    struct outgoing out = {.segment_size = uplink->value_max};
    modex_status_t status = wrap(uplink, message, &out, wait);
    if (status == MODEX_OK)
        status = put_segments(uplink, &out, SIZE_MAX, wait);
    mdx_buffer_free(&out.segmented);
    return status;
}

/* Segmented values on their way in, and the gets that are about to be made for them. */
struct incoming {
    struct mdx_uplink *uplink;
    struct mdx_wait *wait;
    struct mdx_segmented *values;
    size_t value_count;
    size_t queued;
    struct mdx_fetch fetches[MDX_FETCH_BATCH];
    struct mdx_segmented *owners[MDX_FETCH_BATCH];
};

static modex_status_t blame(const struct mdx_segmented *segmented, modex_status_t status)
{
    if (status == MODEX_CORRUPT) {
        mdx_error_prepend("the launcher damaged the message from rank %u: ",
                          segmented->label.sender);
        mdx_error_append("; run modex conform on it");
    } else if (status == MODEX_TOO_BIG) {
        mdx_error_prepend("the message from rank %u is refused: ", segmented->label.sender);
    }
    return status;
}

static modex_status_t fetch_queued(struct incoming *in)
{
    size_t count = in->queued;
    in->queued = 0;
    in->uplink->operations += count;
    modex_status_t status = in->uplink->ops->get(in->uplink, in->fetches, count, in->wait);
    for (size_t i = 0; status == MODEX_OK && i < count; i++) {
        struct mdx_segmented *segmented = in->owners[i];
        const struct mdx_fetch *fetch = &in->fetches[i];
        status = fetch->found
                     ? mdx_segmented_add(segmented, mdx_buffer_span(&fetch->value))
                     : mdx_fail(MODEX_CORRUPT, "segment %zu is missing", segmented->received);
        status = blame(segmented, status);
    }
    return status;
}

static modex_status_t queue(struct incoming *in, struct mdx_segmented *segmented, size_t index)
{
    struct mdx_fetch *fetch = &in->fetches[in->queued];
    name_segment(fetch->key, segmented->label, index);
    int sender = (int)segmented->label.sender;
    fetch->sender = in->uplink->task_of ? in->uplink->task_of[sender] : sender;
    fetch->found = false;
    fetch->value.size = 0;
    in->owners[in->queued++] = segmented;
    return in->queued == MDX_FETCH_BATCH ? fetch_queued(in) : MODEX_OK;
}

static modex_status_t check_total(const struct incoming *in)
{
    uint64_t total = 0;
    for (size_t i = 0; i < in->value_count; i++)
        total += in->uplink->text_only ? in->values[i].length / 5 * 4 : in->values[i].length;
    if (in->value_count > 0 && total > in->values->message_max + in->value_count * MDX_ENVELOPE)
        return mdx_fail(MODEX_TOO_BIG,
                        "the round has at least %" PRIu64 " bytes; raise MODEX_ROUND_MAX", total);
    return MODEX_OK;
}

/* The first sweep brings the envelopes, which say what the second must ask for. */
static modex_status_t fetch_segments(struct incoming *in, size_t up_to)
{
    modex_status_t status = MODEX_OK;
    for (bool asked = true; status == MODEX_OK && asked;) {
        asked = false;
        status = check_total(in);
        for (size_t i = 0; i < in->value_count; i++) {
            struct mdx_segmented *segmented = &in->values[i];
            size_t end = mdx_min(mdx_segmented_count(segmented), up_to);
            for (size_t index = segmented->received; status == MODEX_OK && index < end; index++) {
                status = queue(in, segmented, index);
                asked = true;
            }
        }
        if (status == MODEX_OK && in->queued > 0)
            status = fetch_queued(in);
    }
    return status;
}

static bool all_arrived(const struct incoming *in)
{
    for (size_t i = 0; i < in->value_count; i++)
        if (in->values[i].received < mdx_segmented_count(&in->values[i]))
            return false;
    return true;
}

static void release(struct incoming *in)
{
    for (size_t i = 0; i < MDX_FETCH_BATCH; i++)
        mdx_buffer_free(&in->fetches[i].value);
    for (size_t i = 0; i < in->value_count; i++)
        mdx_buffer_free(&in->values[i].bytes);
}

modex_status_t mdx_collect(struct mdx_uplink *uplink, int sender, uint64_t most,
                           struct mdx_buffer *out, struct mdx_wait *wait)
{
    struct mdx_segmented segmented = {.label = label(uplink, sender), .message_max = most};
    struct incoming in = {.uplink = uplink, .wait = wait, .values = &segmented, .value_count = 1};
    struct mdx_span message = {0};
    modex_status_t status = fetch_segments(&in, SIZE_MAX);
    if (status == MODEX_OK)
        status = blame(&segmented, mdx_segmented_open(&segmented, &message));
    mdx_write(out, message);
    release(&in);
    return status == MODEX_OK ? mdx_buffer_status(out) : status;
}

/* One barrier will do, unless the launcher can only take so much at a time. Every leader has seen
 * every envelope after the first, so all stop after the same one. */
static modex_status_t exchange(struct incoming *in, struct outgoing *out,
                               const struct mdx_gather *how)
{
    struct mdx_uplink *uplink = in->uplink;
    size_t share = uplink->barrier_budget / (size_t)how->layout->host_count / out->segment_size;
    size_t step = uplink->barrier_budget ? mdx_max(share, 1) : SIZE_MAX;
    for (size_t up_to = step;; up_to += step) {
        modex_status_t status = put_segments(uplink, out, up_to, in->wait);
        if (status == MODEX_OK)
            status = mdx_barrier(uplink, in->wait);
        if (status == MODEX_OK)
            status = fetch_segments(in, up_to);
        if (status != MODEX_OK || (out->unsent.size == 0 && all_arrived(in)))
            return status;
        status = how->again(how->context);
        if (status != MODEX_OK)
            return status;
    }
}

static modex_status_t join(struct incoming *in, const struct mdx_layout *layout,
                           struct mdx_span mine, struct mdx_buffer *all)
{
    for (int host = 0; host < layout->host_count; host++) {
        struct mdx_segmented *segmented = &in->values[host - (host > layout->here)];
        struct mdx_span message = mine;
        if (host != layout->here) {
            modex_status_t status = blame(segmented, mdx_segmented_open(segmented, &message));
            if (status != MODEX_OK)
                return status;
        }
        mdx_write64(all, message.size);
        mdx_write(all, message);
        if (host != layout->here)
            mdx_buffer_free(&segmented->bytes);
    }
    return mdx_buffer_status(all);
}

/* With many hosts, even one whole value from each would pass a barrier's budget. */
static size_t segment_size_among(const struct mdx_uplink *uplink, int hosts)
{
    size_t share = mdx_max(uplink->barrier_budget / (size_t)hosts, SHORTEST_SEGMENT);
    return uplink->barrier_budget ? mdx_min(share, uplink->value_max) : uplink->value_max;
}

/* Those of the last gather may still be being read. Every host has passed the one before. */
static modex_status_t shrink_spent_keys(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    struct mdx_segment_label spent = label(uplink, uplink->rank);
    modex_status_t status = MODEX_OK;
    spent.sequence -= (uint32_t)MDX_COUNT(uplink->segments_put);
    for (size_t index = 0; status == MODEX_OK && index < uplink->segments_put[0]; index++) {
        char key[MDX_LAUNCHER_KEY_ROOM];
        name_segment(key, spent, index);
        status = uplink->ops->put(uplink, key, mdx_text("-"), wait);
    }
    return status;
}

modex_status_t mdx_gather(struct mdx_uplink *uplink, const struct mdx_gather *how,
                          struct mdx_span mine, struct mdx_buffer *all, struct mdx_wait *wait)
{
    const struct mdx_layout *layout = how->layout;
    struct incoming in = {.uplink = uplink, .wait = wait};
    in.values = calloc((size_t)layout->host_count, sizeof *in.values);
    if (!in.values)
        return mdx_no_memory();
    for (int host = 0; host < layout->host_count; host++)
        if (host != layout->here)
            in.values[in.value_count++] =
                (struct mdx_segmented){.label = label(uplink, mdx_layout_leader(layout, host)),
                                       .message_max = how->total_max};
    struct outgoing out = {.segment_size = segment_size_among(uplink, layout->host_count)};
    modex_status_t status = wrap(uplink, mine, &out, wait);
    if (status == MODEX_OK && uplink->resends_keys)
        status = shrink_spent_keys(uplink, wait);
    if (status == MODEX_OK)
        status = exchange(&in, &out, how);
    mdx_buffer_free(&out.segmented);
    if (status == MODEX_OK)
        status = join(&in, layout, mine, all);
    release(&in);
    free(in.values);
    uplink->sequence++;
    uplink->segments_put[0] = uplink->segments_put[1];
    uplink->segments_put[1] = out.sent;
    return status;
}

modex_status_t mdx_barrier_timed_out(int size)
{
    return mdx_fail(MODEX_TIMED_OUT,
                    "timed out waiting for all %d ranks to join the job; the launcher cannot say "
                    "which are missing",
                    size);
}

modex_status_t mdx_pass_barrier(struct mdx_uplink *uplink, struct mdx_wait *wait)
{
    modex_status_t status = mdx_barrier_finish(uplink, wait);
    if (status == MODEX_OK && uplink->ops->confirm) {
        int interrupter = wait->interrupter;
        wait->interrupter = -1; /* its answer must not be left unread */
        status = uplink->ops->confirm(uplink, wait);
        wait->interrupter = interrupter;
    }
    return status == MODEX_TIMED_OUT && mdx_wait_is_over(wait) ? mdx_barrier_timed_out(uplink->size)
                                                               : status;
}
