/* A real core in a job that survives losses. Its neighbours send it anything within its lanes, and
 * its links break at any time. */
#include "driven_core.h"

struct scene {
    struct mdx_span choices;
    struct lone_core lone;
    uint32_t sent[CHAIN_HOSTS]; /* on each lane, so that most numbers are the next */
};

static void forge_loss(struct mdx_span *choices, struct mdx_message *message,
                       struct mdx_buffer *body)
{
    uint8_t room[MDX_FAULT_MAX];
    struct mdx_fault fault = {MODEX_PEER_LOST, .host = (int)forge_number(choices)};
    fault.kind = (enum mdx_fault_kind)choose(choices, MDX_FAULT_KINDS);
    message->loss.process = choose(choices, 2) ? MDX_WHOLE_HOST : forge_number(choices);
    mdx_write(body, mdx_fault_pack(&fault, 0, room));
}

static void forge_round(struct mdx_span *choices, struct mdx_message *message,
                        struct mdx_buffer *body)
{
    struct mdx_bundle head = {.tag = forge_tag(choices)};
    message->star.group = choose(choices, 4) < 3 ? 0 : forge_number(choices);
    head.number = message->star.sequence = forge_number(choices);
    message->star.lost = forge_number(choices);
    message->star.hosts = forge_number(choices);
    mdx_tag_write(body, head.tag);
    for (uint32_t count = choose(choices, 3); count > 0; count--) {
        mdx_write32(body, forge_number(choices));
        forge_bundle(choices, head, body);
    }
}

static void write_message(struct mdx_message message, struct mdx_buffer *body,
                          struct mdx_buffer *out)
{
    uint8_t header[MDX_MESSAGE_HEADER];
    message.body = mdx_buffer_span(body);
    mdx_message_header(&message, header);
    mdx_write(out, mdx_span(header, sizeof header));
    mdx_write(out, message.body);
    mdx_buffer_free(body);
}

static void forge_content(struct mdx_span *choices, uint32_t from, struct mdx_buffer *out)
{
    struct mdx_buffer body = {0};
    struct mdx_message message = {MDX_MSG_LOST + choose(choices, 8), .from = from};
    if (message.type <= MDX_MSG_LOSS)
        forge_loss(choices, &message, &body);
    else if (message.type == MDX_MSG_MOVED)
        message.moved.host = forge_number(choices);
    else if (message.type <= MDX_MSG_RESULT)
        forge_round(choices, &message, &body);
    if (choose(choices, 16) == 15)
        body.size -= mdx_min(body.size, forge_number(choices));
    if (message.type <= MDX_MSG_RESULT + 1)
        write_message(message, &body, out);
    else if (choose(choices, 4) < 3)
        forge_message(choices, forge_number(choices), out);
}

static void hear_numbered(struct scene *scene, uint32_t neighbour)
{
    struct mdx_span *choices = &scene->choices;
    uint32_t here = (uint32_t)scene->lone.core.layout.here;
    struct mdx_message message = {MDX_MSG_NUMBERED, here, neighbour,
                                  .numbered.labels = 1 + choose(choices, 8) / 6};
    struct mdx_buffer body = {0};
    struct mdx_buffer bytes = {0};
    uint32_t host = 0;
    for (uint32_t i = 0; i < message.numbered.labels; i++) {
        host = choose(choices, 4) < 3 ? (uint32_t)mdx_max(here, neighbour) : forge_number(choices);
        mdx_write32(&body, host);
        mdx_write32(&body, choose(choices, 8) < 7 ? ++scene->sent[host % CHAIN_HOSTS]
                                                  : forge_number(choices));
        mdx_write32(&body, forge_number(choices));
    }
    forge_content(choices, here == 0 ? host : 0, &body);
    write_message(message, &body, &bytes);
    feed_tree(&scene->lone, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
}

static void hear_from_links(struct scene *scene)
{
    struct mdx_span *choices = &scene->choices;
    struct mdx_core *core = &scene->lone.core;
    uint32_t other = ((uint32_t)core->layout.here + 1 + choose(choices, 2)) % CHAIN_HOSTS;
    struct mdx_message rejoin = {MDX_MSG_REJOIN, .from = other};
    struct mdx_buffer bytes = {0};
    uint32_t form = choose(choices, 16);
    if (form < 12) {
        hear_numbered(scene, other);
    } else if (form == 12) {
        forge_message(choices, (uint32_t)core->layout.here, &bytes);
    } else if (form == 13) {
        rejoin.rejoin.parent_state = forge_number(choices);
        if (mdx_healing_may_adopt(core, &rejoin))
            mdx_healing_adopt(core, &rejoin);
    } else {
        mdx_tree_set_link(core, (int)other, (enum mdx_link_state)choose(choices, 4), 0);
    }
    feed_tree(&scene->lone, mdx_buffer_span(&bytes));
    mdx_buffer_free(&bytes);
    REQUIRE(mdx_core_progress(core) > core->now);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct scene scene = {.choices = mdx_span(data, size)};
    scene.lone.core.supervision = (enum mdx_supervision)choose(&scene.choices, 3);
    open_in_chain(&scene.lone, (int)choose(&scene.choices, CHAIN_RANKS));
    scene.lone.core.settings.survive = true;
    use_tree(&scene.lone);
    while (scene.choices.size > 0)
        if (choose(&scene.choices, 2))
            drive_core(&scene.choices, &scene.lone);
        else
            hear_from_links(&scene);
    close_lone_core(&scene.lone);
    return 0;
}
