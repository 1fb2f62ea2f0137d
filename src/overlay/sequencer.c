/* In a job that survives losses, every addressed message passes through the root, which so puts
 * them in one order. Between the root and each other host is a lane: its messages are numbered,
 * and their sender keeps them until they are acknowledged, since a hub on the way may die.
 *
 * On the way down, one copy of a message serves all the lanes that share a link. */
#include "overlay/tree.h"

#include "base/limits.h"
#include "core/failure.h"

struct mdx_kept {
    STAILQ_ENTRY(mdx_kept) next;
    struct mdx_slice message;
};

/* The root's lane to itself holds what it has ordered and has yet to take. */
struct mdx_lane {
    STAILQ_HEAD(, mdx_kept) kept;
    uint32_t acknowledged, sent, taken; /* counts of messages */
    bool owes_ack, is_closed;
};

/* As on the wire. */
struct label {
    uint32_t host;   /* at the lane's lower end */
    uint32_t number; /* of the message, from 1 */
    uint32_t taken;  /* by the sender, from the other direction */
};

static bool is_root(const struct mdx_tree *tree)
{
    return tree->core->layout.here == 0;
}

static int lane_count(const struct mdx_tree *tree)
{
    return is_root(tree) ? tree->core->layout.host_count : 1;
}

modex_status_t mdx_sequencer_open(struct mdx_tree *tree)
{
    struct mdx_lane *lanes = calloc((size_t)lane_count(tree), sizeof *lanes);
    for (int host = 0; lanes && host < lane_count(tree); host++)
        STAILQ_INIT(&lanes[host].kept);
    tree->sequencer.lanes = lanes;
    return lanes ? MODEX_OK : mdx_no_memory();
}

/* The caller drops the blob. */
static struct mdx_slice take_oldest(struct mdx_lane *lane)
{
    struct mdx_kept *oldest = STAILQ_FIRST(&lane->kept);
    struct mdx_slice message = oldest->message;
    STAILQ_REMOVE_HEAD(&lane->kept, next);
    free(oldest);
    lane->acknowledged++;
    return message;
}

void mdx_sequencer_close_lane(struct mdx_tree *tree, int host)
{
    struct mdx_lane *lane = &tree->sequencer.lanes[host];
    while (!STAILQ_EMPTY(&lane->kept))
        mdx_blob_drop(take_oldest(lane).blob);
    lane->is_closed = true;
    lane->owes_ack = false;
}

bool mdx_sequencer_has_lane(const struct mdx_tree *tree, int host)
{
    return !tree->sequencer.lanes[host].is_closed;
}

void mdx_sequencer_clear(struct mdx_tree *tree)
{
    for (int host = 0; tree->sequencer.lanes && host < lane_count(tree); host++)
        mdx_sequencer_close_lane(tree, host);
    free(tree->sequencer.lanes);
}

bool mdx_sequencer_has_delivered(const struct mdx_tree *tree)
{
    return STAILQ_EMPTY(&tree->sequencer.lanes[0].kept);
}

/* ---- Sending ---- */

static void send_over(struct mdx_tree *tree, int edge, struct mdx_span labels,
                      struct mdx_slice message)
{
    struct mdx_message head = {MDX_MSG_NUMBERED,
                               .numbered.labels = (uint32_t)(labels.size / sizeof(struct label))};
    if (labels.size > 0 && tree->edges[edge].state < MDX_LINK_LEFT)
        mdx_tree_send_parts(tree, tree->edges[edge].host, head,
                            (struct mdx_slice[]){{NULL, labels}, message}, 2);
}

static bool read_label(struct mdx_span *labels, struct label *label)
{
    return mdx_read32(labels, &label->host) && mdx_read32(labels, &label->number) &&
           mdx_read32(labels, &label->taken);
}

/* A host that is not below this one any more gets the message again, by its new way. */
static void pass_down(struct mdx_tree *tree, struct mdx_span labels, struct mdx_slice message)
{
    struct mdx_buffer *by_edge = calloc((size_t)tree->child_count + 1, sizeof *by_edge);
    if (!by_edge) {
        mdx_failure_raise_error(tree->core, MODEX_NO_MEMORY, "out of memory");
        return;
    }
    for (struct label label; read_label(&labels, &label);) {
        int edge = mdx_tree_edge_to(tree, (int)label.host);
        if (edge > 0)
            mdx_write(&by_edge[edge], mdx_span(&label, sizeof label));
    }
    for (int edge = 1; edge <= tree->child_count; edge++) {
        if (mdx_tree_check(tree, &by_edge[edge]))
            send_over(tree, edge, mdx_buffer_span(&by_edge[edge]), message);
        mdx_buffer_free(&by_edge[edge]);
    }
    free(by_edge);
}

static void add_label(struct mdx_tree *tree, int host, uint32_t number, struct mdx_buffer *labels)
{
    struct mdx_lane *lane = &tree->sequencer.lanes[host];
    struct label label = {(uint32_t)(is_root(tree) ? host : tree->core->layout.here), number,
                          lane->taken};
    lane->owes_ack = false;
    mdx_write(labels, mdx_span(&label, sizeof label));
}

/* Uses the labels up. */
static void transmit(struct mdx_tree *tree, struct mdx_buffer *labels, struct mdx_slice message)
{
    if (mdx_tree_check(tree, labels) && is_root(tree))
        pass_down(tree, mdx_buffer_span(labels), message);
    else if (!labels->failed)
        send_over(tree, 0, mdx_buffer_span(labels), message);
    mdx_buffer_free(labels);
}

static void enqueue(struct mdx_tree *tree, int host, struct mdx_slice message,
                    struct mdx_buffer *labels)
{
    struct mdx_lane *lane = &tree->sequencer.lanes[host];
    if (lane->is_closed)
        return;
    struct mdx_kept *kept = malloc(sizeof *kept);
    labels->failed |= !kept;
    if (!kept)
        return;
    kept->message = (struct mdx_slice){mdx_blob_share(message.blob), message.span};
    STAILQ_INSERT_TAIL(&lane->kept, kept, next);
    lane->sent++;
    if (is_root(tree) && host == 0)
        tree->core->changed = true;
    else
        add_label(tree, host, lane->sent, labels);
}

/* NULL without memory, which is raised as a fault. */
static struct mdx_blob *write_message(struct mdx_tree *tree, struct mdx_message message,
                                      const struct mdx_slice *parts, size_t count)
{
    uint8_t header[MDX_MESSAGE_HEADER];
    struct mdx_blob *blob = mdx_blob_new();
    message.from = (uint32_t)tree->core->layout.here;
    message.body.size = 0;
    for (size_t i = 0; i < count; i++)
        message.body.size += parts[i].span.size;
    mdx_message_header(&message, header);
    if (blob)
        mdx_write(&blob->bytes, mdx_span(header, sizeof header));
    for (size_t i = 0; blob && i < count; i++)
        mdx_write(&blob->bytes, parts[i].span);
    if (blob && !blob->bytes.failed)
        return blob;
    mdx_blob_drop(blob);
    mdx_failure_raise_error(tree->core, MODEX_NO_MEMORY, "out of memory");
    return NULL;
}

/* What the root tells all of a spawned job, it has taken itself already. */
void mdx_sequencer_send(struct mdx_tree *tree, struct mdx_message message,
                        const struct mdx_slice *parts, size_t count)
{
    struct mdx_buffer labels = {0};
    struct mdx_blob *blob = write_message(tree, message, parts, count);
    if (!blob)
        return;
    if (is_root(tree) && message.to == MDX_ALL_HOSTS)
        for (int host = message.type < MDX_MSG_LOST; host < lane_count(tree); host++)
            enqueue(tree, host, mdx_blob_slice(blob), &labels);
    else
        enqueue(tree, is_root(tree) ? (int)message.to : 0, mdx_blob_slice(blob), &labels);
    transmit(tree, &labels, mdx_blob_slice(blob));
    mdx_blob_drop(blob);
}

void mdx_sequencer_multicast(struct mdx_tree *tree, struct mdx_span hosts,
                             struct mdx_message message, const struct mdx_slice *parts,
                             size_t count)
{
    struct mdx_buffer labels = {0};
    message.to = MDX_ALL_HOSTS;
    struct mdx_blob *blob = write_message(tree, message, parts, count);
    if (!blob)
        return;
    for (uint32_t host; mdx_read32(&hosts, &host);)
        enqueue(tree, (int)host, mdx_blob_slice(blob), &labels);
    transmit(tree, &labels, mdx_blob_slice(blob));
    mdx_blob_drop(blob);
}

void mdx_sequencer_resend(struct mdx_tree *tree, int host)
{
    const struct mdx_lane *lane = &tree->sequencer.lanes[host];
    uint32_t number = lane->acknowledged;
    const struct mdx_kept *kept;
    STAILQ_FOREACH(kept, &lane->kept, next)
    {
        struct mdx_buffer labels = {0};
        add_label(tree, host, ++number, &labels);
        transmit(tree, &labels, kept->message);
    }
}

/* ---- Receiving ---- */

static modex_status_t dispatch(struct mdx_tree *tree, int sender, struct mdx_slice bytes)
{
    struct mdx_message message;
    struct mdx_span rest = bytes.span;
    if (mdx_message_step(&rest, &message) != MDX_MESSAGE || rest.size > 0 ||
        message.from >= (uint32_t)tree->core->layout.host_count ||
        (is_root(tree) && message.from != (uint32_t)sender))
        return mdx_fail(MODEX_CORRUPT, "it holds no message of its sender");
    if (is_root(tree) && sender != 0 && message.to != 0) {
        struct mdx_buffer labels = {0};
        if (message.to >= (uint32_t)lane_count(tree) || message.to == message.from)
            return mdx_fail(MODEX_CORRUPT, "it is for no other host");
        enqueue(tree, (int)message.to, bytes, &labels);
        transmit(tree, &labels, bytes);
        return MODEX_OK;
    }
    bool goes_up = message.type == MDX_MSG_LOST || message.type == MDX_MSG_CONTRIBUTION;
    if (message.type < MDX_MSG_LOST)
        return mdx_tree_take_routed(tree, &message, bytes.blob);
    if (goes_up ? !is_root(tree) : message.from != 0)
        return mdx_fail(MODEX_CORRUPT, "it goes the wrong way");
    return message.type == MDX_MSG_CONTRIBUTION || message.type == MDX_MSG_RESULT
               ? mdx_star_receive(tree, &message)
               : mdx_healing_receive(tree, &message);
}

/* After a gap, all that follows is sent again too. */
static modex_status_t take(struct mdx_tree *tree, int host, struct label label,
                           struct mdx_slice message)
{
    struct mdx_lane *lane = &tree->sequencer.lanes[host];
    if (lane->is_closed)
        return MODEX_OK;
    if ((int32_t)(label.taken - lane->sent) > 0)
        return mdx_fail(MODEX_CORRUPT, "it acknowledges what was never sent");
    while ((int32_t)(label.taken - lane->acknowledged) > 0)
        mdx_blob_drop(take_oldest(lane).blob);
    if (message.span.size == 0)
        return MODEX_OK;
    lane->owes_ack = true;
    if (!tree->sequencer.ack_at)
        tree->sequencer.ack_at = tree->core->now + MDX_ACK_DELAY_MS;
    if (label.number != lane->taken + 1)
        return MODEX_OK;
    lane->taken++;
    return dispatch(tree, host, message);
}

modex_status_t mdx_sequencer_receive(struct mdx_tree *tree, int edge,
                                     const struct mdx_message *numbered, struct mdx_blob *blob)
{
    struct mdx_slice message = {blob, numbered->body};
    struct mdx_span labels;
    struct label own = {0};
    if (!tree->sequencer.lanes || (edge > 0 && numbered->numbered.labels != 1) ||
        !mdx_read_span(&message.span, numbered->numbered.labels * sizeof own, &labels))
        return mdx_fail(MODEX_CORRUPT, "it is for no lane");
    struct mdx_span rest = labels;
    for (struct label label; read_label(&rest, &label);) {
        if (label.host == 0 || label.host >= (uint32_t)tree->core->layout.host_count)
            return mdx_fail(MODEX_CORRUPT, "it is for no lane");
        if (is_root(tree) || (edge == 0 && label.host == (uint32_t)tree->core->layout.here))
            own = label;
    }
    if (edge == 0)
        pass_down(tree, labels, message);
    else if (!is_root(tree))
        send_over(tree, 0, labels, message);
    return own.host ? take(tree, is_root(tree) ? (int)own.host : 0, own, message) : MODEX_OK;
}

/* ---- Progress ---- */

/* Slurm kills a hub that has no wrapper along with its host's last task. So the root's own ranks
 * get through a finalize only once every other host has its result. */
static bool must_wait(const struct mdx_tree *tree, struct mdx_span bytes)
{
    struct mdx_message message;
    struct mdx_tag tag;
    if (mdx_is_supervised(tree->core) || !mdx_is_healthy(tree->core) ||
        mdx_message_step(&bytes, &message) != MDX_MESSAGE || message.type != MDX_MSG_RESULT ||
        message.star.group != 0 || !mdx_tag_read(&message.body, &tag) || tag.kind != MDX_FINALIZE)
        return false;
    for (int host = 1; host < lane_count(tree); host++)
        if (!STAILQ_EMPTY(&tree->sequencer.lanes[host].kept))
            return true;
    return false;
}

static void take_own(struct mdx_tree *tree)
{
    struct mdx_lane *own = &tree->sequencer.lanes[0];
    while (!STAILQ_EMPTY(&own->kept) && !must_wait(tree, STAILQ_FIRST(&own->kept)->message.span)) {
        struct mdx_slice message = take_oldest(own);
        modex_status_t status = dispatch(tree, 0, message);
        if (status != MODEX_OK)
            mdx_failure_raise_error(tree->core, status, mdx_error());
        mdx_blob_drop(message.blob);
    }
}

void mdx_sequencer_progress(struct mdx_tree *tree)
{
    struct mdx_sequencer *sequencer = &tree->sequencer;
    struct mdx_buffer labels = {0};
    if (is_root(tree))
        take_own(tree);
    if (!sequencer->ack_at || !mdx_is_due(tree->core, sequencer->ack_at))
        return;
    sequencer->ack_at = 0;
    for (int host = 0; host < lane_count(tree); host++)
        if (sequencer->lanes[host].owes_ack)
            add_label(tree, host, 0, &labels);
    transmit(tree, &labels, (struct mdx_slice){0});
}
