#include "overlay/outbox.h"

bool mdx_outbox_add(struct mdx_outbox *outbox, struct mdx_message message,
                    const struct mdx_slice *parts, size_t count)
{
    size_t copied = MDX_MESSAGE_HEADER;
    message.body.size = 0;
    for (size_t i = 0; i < count; i++) {
        message.body.size += parts[i].span.size;
        copied += parts[i].blob ? 0 : parts[i].span.size;
    }
    struct mdx_outgoing *added = malloc(sizeof *added + (1 + count) * sizeof *parts + copied);
    if (!added)
        return false;
    *added = (struct mdx_outgoing){
        .offset = outbox->end, .size = MDX_MESSAGE_HEADER + message.body.size, .count = 1 + count};
    uint8_t *room = (uint8_t *)(added->parts + added->count);
    mdx_message_header(&message, room);
    added->parts[0] = (struct mdx_slice){NULL, {room, MDX_MESSAGE_HEADER}};
    room += MDX_MESSAGE_HEADER;
    for (size_t i = 0; i < count; i++) {
        struct mdx_slice part = parts[i];
        if (part.blob) {
            mdx_blob_share(part.blob);
        } else if (part.span.size > 0) {
            part.span.data = memcpy(room, part.span.data, part.span.size);
            room += part.span.size;
        }
        added->parts[1 + i] = part;
    }
    STAILQ_INSERT_TAIL(&outbox->queue, added, next);
    outbox->unsent = outbox->unsent ? outbox->unsent : added;
    outbox->end += added->size;
    if (mdx_message_is_needed(&message))
        outbox->needed = outbox->end;
    return true;
}

size_t mdx_outbox_take(struct mdx_outbox *outbox, uint8_t *room, size_t most)
{
    size_t taken = 0;
    while (outbox->unsent && taken < most) {
        const struct mdx_outgoing *message = outbox->unsent;
        size_t skip = (size_t)(outbox->sent - message->offset);
        for (size_t i = 0; i < message->count; i++) {
            struct mdx_span rest = message->parts[i].span;
            skip = mdx_advance(&rest, skip);
            size_t size = mdx_min(rest.size, most - taken);
            if (size > 0)
                memcpy(room + taken, rest.data, size);
            taken += size;
            outbox->sent += size;
        }
        if (outbox->sent == message->offset + message->size)
            outbox->unsent = STAILQ_NEXT(message, next);
    }
    return taken;
}

void mdx_outbox_rewind(struct mdx_outbox *outbox)
{
    outbox->sent = outbox->acknowledged;
    outbox->unsent = STAILQ_FIRST(&outbox->queue);
}

void mdx_outbox_acknowledge(struct mdx_outbox *outbox, uint64_t offset)
{
    if (offset <= outbox->acknowledged)
        return;
    outbox->acknowledged = offset;
    for (struct mdx_outgoing *first;
         (first = STAILQ_FIRST(&outbox->queue)) && first->offset + first->size <= offset;) {
        STAILQ_REMOVE_HEAD(&outbox->queue, next);
        for (size_t i = 0; i < first->count; i++)
            mdx_blob_drop(first->parts[i].blob);
        free(first);
    }
    if (outbox->sent <= offset)
        mdx_outbox_rewind(outbox);
}
