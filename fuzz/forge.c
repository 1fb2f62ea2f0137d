#include "forge.h"

#include "core/group.h"
#include "format/contact.h"
#include "format/node_map.h"
#include "support.h"

#include <stdlib.h>

enum { SMALL = 4, BYTES_MAX = 40, FAT_CARD = 1100 };

uint32_t forge_number(struct mdx_span *choices)
{
    uint32_t number = choose(choices, 256);
    return number < 250   ? number % SMALL
           : number < 253 ? UINT32_MAX
                          : choose(choices, (uint64_t)1 << 32);
}

struct mdx_tag forge_tag(struct mdx_span *choices)
{
    uint32_t form = choose(choices, 256);
    struct mdx_tag tag = {.kind = (enum mdx_kind)(MDX_FENCE + form % MDX_FINALIZE)};
    if (form < 240)
        return tag;
    tag.kind = (enum mdx_kind)choose(choices, MDX_PENDING + 2);
    tag.door = (enum mdx_door)forge_number(choices);
    tag.handle = forge_number(choices);
    tag.root = forge_number(choices);
    return tag;
}

/* A fat card does not compress, and so asks for a direct link. */
void forge_records(struct mdx_span *choices, enum mdx_kind kind, uint32_t rank,
                   struct mdx_buffer *out)
{
    static uint8_t fat[FAT_CARD];
    static unsigned short seed[3];
    while (!fat[0])
        for (size_t i = 0; i < sizeof fat; i++)
            fat[i] = (uint8_t)nrand48(seed);
    struct mdx_records records = {0};
    for (uint32_t count = choose(choices, 3); count > 0; count--) {
        uint32_t form = choose(choices, 8);
        struct mdx_record record = {rank, kind == MDX_ALLTOALL ? forge_number(choices) : 0,
                                    .key = mdx_text(kind == MDX_FENCE ? "key" : "")};
        record.card = form == 7 ? mdx_span(fat, sizeof fat) : choose_bytes(choices, BYTES_MAX);
        record.scope = form == 5 ? MDX_THIS_HOST : form == 6 ? MDX_WITHHELD : MDX_EVERYWHERE;
        mdx_records_add(&records, &record);
    }
    mdx_write(out, mdx_buffer_span(&records.bytes));
    mdx_records_clear(&records);
}

static void forge_fault(struct mdx_span *choices, struct mdx_buffer *out)
{
    struct mdx_fault fault = {.status = (modex_status_t)choose(choices, 20)};
    uint8_t room[MDX_FAULT_MAX];
    fault.fatal = choose(choices, 2);
    fault.kind = (enum mdx_fault_kind)choose(choices, MDX_FAULT_KINDS + 1);
    fault.circumstance = (enum mdx_circumstance)choose(choices, MDX_CIRCUMSTANCES);
    fault.host = (int)forge_number(choices);
    fault.ending.signal = (int)choose(choices, 16);
    fault.earliest_us = fault.latest_us = forge_number(choices);
    mdx_write(out, mdx_fault_pack(&fault, 0, room));
    mdx_write(out, choose_bytes(choices, SMALL));
}

void forge_bundle(struct mdx_span *choices, struct mdx_bundle head, struct mdx_buffer *out)
{
    static struct mdx_codec codec;
    struct mdx_buffer payload = {0};
    struct mdx_buffer bundle = {0};
    if (choose(choices, 8) == 7)
        mdx_write(&payload, choose_bytes(choices, 255));
    else if (mdx_kind_is_round(head.tag.kind))
        forge_records(choices, head.tag.kind, forge_number(choices), &payload);
    else if (head.tag.kind != MDX_PENDING)
        forge_fault(choices, &payload);
    head.count = (payload.size > 0) + (choose(choices, 8) == 7 ? forge_number(choices) : 0);
    REQUIRE(mdx_bundle_write(&bundle, &head, mdx_buffer_span(&payload), &codec) == MODEX_OK);
    mdx_write64(out, bundle.size);
    mdx_write(out, mdx_buffer_span(&bundle));
    mdx_buffer_free(&payload);
    mdx_buffer_free(&bundle);
}

void forge_members(struct mdx_span *choices, struct mdx_buffer *out)
{
    for (uint32_t count = 1 + choose(choices, SMALL); count > 0; count--)
        mdx_write32(out, forge_number(choices));
}

void forge_registration(struct mdx_span *choices, struct mdx_buffer *out)
{
    struct mdx_proc procs[SMALL];
    struct mdx_registration head = {.hub = forge_number(choices)};
    size_t count = 1 + choose(choices, SMALL);
    head.parent = forge_number(choices);
    for (size_t i = 0; i < count; i++)
        procs[i] = (struct mdx_proc){(int)(forge_number(choices) & INT32_MAX), (int)i};
    mdx_registration_write(out, &head, "forged", procs, count);
}

static void damage_body(struct mdx_span *choices, struct mdx_buffer *body)
{
    uint32_t damage = choose(choices, 16);
    size_t at = damage >= 13 && body->size > 0 ? choose(choices, body->size) : 0;
    if (damage == 13 && body->size > 0)
        body->data[at] = (uint8_t)choose(choices, 256);
    if (damage >= 14)
        body->size = at;
    if (damage == 15)
        mdx_write(body, choose_bytes(choices, BYTES_MAX));
}

void write_frame(struct mdx_span *choices, struct mdx_frame frame, struct mdx_buffer *body,
                 struct mdx_buffer *out)
{
    uint8_t header[MDX_FRAME_HEADER];
    damage_body(choices, body);
    frame.body = mdx_buffer_span(body);
    mdx_frame_header(&frame, header);
    mdx_write(out, mdx_span(header, sizeof header));
    mdx_write(out, frame.body);
    mdx_buffer_free(body);
}

static void forge_round(struct mdx_span *choices, uint32_t sequence, bool has_counts,
                        struct mdx_buffer *body)
{
    struct mdx_bundle head = {forge_tag(choices), .number = sequence};
    mdx_tag_write(body, head.tag);
    for (int host = 0; has_counts && head.tag.kind == MDX_ALLTOALL && host < SMALL - 1; host++)
        mdx_write32(body, choose(choices, 2));
    for (uint32_t count = choose(choices, 3); count > 0; count--) {
        mdx_write32(body, forge_number(choices));
        forge_bundle(choices, head, body);
    }
}

static void forge_request(struct mdx_span *choices, uint64_t group, struct mdx_buffer *body)
{
    struct mdx_request ask = {(enum mdx_request_kind)choose(choices, MDX_CARD_AWAIT + 2),
                              .scope.group = group, .key = mdx_text("key")};
    ask.timeout_ms = forge_number(choices);
    ask.process = (int)forge_number(choices);
    mdx_request_write(body, &ask);
}

static void forge_sweep(struct mdx_span *choices, struct mdx_message *message,
                        struct mdx_span members, struct mdx_buffer *body)
{
    message->sweep.purpose = (uint16_t)choose(choices, MDX_FOR_BLAME + 2);
    message->sweep.fatal = message->sweep.waiting = (uint8_t)choose(choices, 2);
    message->sweep.spent_us = forge_number(choices) << 18;
    if (message->type != MDX_MSG_FOUND) {
        mdx_tag_write(body, forge_tag(choices));
        mdx_write(body, members);
    } else if (message->sweep.purpose == MDX_FOR_BLAME) {
        forge_fault(choices, body);
    } else {
        forge_members(choices, body);
    }
}

static void forge_body(struct mdx_span *choices, struct mdx_message *message,
                       struct mdx_span members, struct mdx_buffer *body)
{
    switch (message->type) {
    case MDX_MSG_JOIN:
    case MDX_MSG_REDIRECT:
    case MDX_MSG_CALL:
        mdx_endpoints_write(body, &(struct mdx_endpoints){{"forged"}, .count = choose(choices, 3)});
        break;
    case MDX_MSG_NODE_MAP:
    case MDX_MSG_REGISTER:
        for (uint32_t count = 1 + choose(choices, SMALL); count > 0; count--)
            forge_registration(choices, body);
        break;
    case MDX_MSG_GATHER:
    case MDX_MSG_SPREAD:
    case MDX_MSG_PIECES:
        forge_round(choices, message->round.sequence, message->type != MDX_MSG_PIECES, body);
        break;
    case MDX_MSG_CHUNK:
        forge_round(choices, message->round.sequence, false, body);
        mdx_buffer_consume(body, mdx_min(body->size, MDX_TAG_SIZE));
        message->round.size = body->size * (1 + choose(choices, 2));
        break;
    case MDX_MSG_QUERY:
    case MDX_MSG_SWEEP:
    case MDX_MSG_FOUND:
        forge_sweep(choices, message, members, body);
        break;
    case MDX_MSG_OUTAGE:
        message->outage.state = forge_number(choices);
        forge_fault(choices, body);
        break;
    case MDX_MSG_REQUEST:
        forge_request(choices, message->round.group, body);
        break;
    default:
        forge_fault(choices, body);
    }
}

/* Most fields of most types lie where those of a round do. */
/* NOLINTNEXTLINE(misc-no-recursion): each level uses up choices */
void forge_message(struct mdx_span *choices, uint32_t to, struct mdx_buffer *out)
{
    struct mdx_buffer members = {0};
    struct mdx_buffer body = {0};
    struct mdx_message message = {.type = choose(choices, MDX_MSG_JOB_OVER + 2)};
    uint8_t header[MDX_MESSAGE_HEADER];
    uint32_t form = choose(choices, 8);
    if (form >= 6)
        forge_members(choices, &members);
    message.round.group = form < 4   ? 0
                          : form < 6 ? forge_number(choices)
                                     : mdx_group_id(mdx_buffer_span(&members), mdx_text(""));
    message.round.sequence = forge_number(choices);
    message.to = choose(choices, 4) < 3 ? to : forge_number(choices);
    message.from = forge_number(choices);
    if (message.type == MDX_MSG_RESENT && choices->size > 0)
        forge_message(choices, to, &body);
    else
        forge_body(choices, &message, mdx_buffer_span(&members), &body);
    damage_body(choices, &body);
    message.body = mdx_buffer_span(&body);
    mdx_message_header(&message, header);
    mdx_write(out, mdx_span(header, sizeof header));
    mdx_write(out, message.body);
    mdx_buffer_free(&body);
    mdx_buffer_free(&members);
}
