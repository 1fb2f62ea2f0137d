/* A real core, whose ranks do anything while other hosts send it anything: messages on its links,
 * or bundles through its launcher. */
#include "driven_core.h"
#include "fallback/launcher.h"

struct launcher {
    struct mdx_buffer own; /* the bundle that waits for the other hosts' */
};

static bool send_to_proxy(void *launcher, int index, const struct mdx_frame *frame)
{
    (void)index;
    struct mdx_buffer *own = &((struct launcher *)launcher)->own;
    if (frame->type == MDX_CARRY) {
        own->size = 0;
        mdx_write(own, frame->body);
    }
    return true;
}

/* The other hosts are in the same round, as a rule. */
static void end_barrier(struct mdx_span *choices, struct mdx_core *core, struct mdx_span own)
{
    struct mdx_buffer all = {0};
    struct mdx_bundle ours;
    if (own.size == 0)
        return;
    REQUIRE(mdx_bundle_read(own, &ours) == MODEX_OK);
    for (int host = 0; host < CHAIN_HOSTS; host++) {
        struct mdx_bundle head = ours;
        uint32_t form = choose(choices, 8);
        head.number += form == 7;
        head.tag = form == 6 ? forge_tag(choices) : head.tag;
        if (host == core->layout.here && form != 5) {
            mdx_write64(&all, own.size);
            mdx_write(&all, own);
        } else {
            forge_bundle(choices, head, &all);
        }
    }
    bool cut = choose(choices, 16) == 15;
    uint32_t completed = mdx_group_find(core, 0)->completed;
    struct mdx_buffer exact = exact_copy(mdx_span(all.data, all.size - cut));
    REQUIRE(mdx_launcher_receive(
        core, &(struct mdx_frame){.type = MDX_GATHERED, .body = mdx_buffer_span(&exact)}));
    REQUIRE(!cut || mdx_group_find(core, 0)->completed == completed);
    mdx_core_progress(core);
    mdx_buffer_free(&exact);
    mdx_buffer_free(&all);
}

static void hear_from_links(struct mdx_span *choices, struct lone_core *lone)
{
    struct mdx_buffer message = {0};
    int here = lone->core.layout.here;
    uint32_t form = choose(choices, 32);
    if (form >= 28)
        mdx_tree_set_link(&lone->core, (here + 1 + (int)choose(choices, 2)) % CHAIN_HOSTS,
                          (enum mdx_link_state)(form % 4), choose(choices, 256) * INT64_C(100));
    else
        forge_message(choices, (uint32_t)here, &message);
    feed_tree(lone, mdx_buffer_span(&message));
    mdx_buffer_free(&message);
}

static void play(struct mdx_span choices)
{
    struct lone_core lone = {.core.supervision = (enum mdx_supervision)choose(&choices, 3)};
    struct launcher launcher = {0};
    open_in_chain(&lone, (int)choose(&choices, CHAIN_RANKS));
    bool has_links = choose(&choices, 4) < 3;
    if (has_links)
        use_tree(&lone);
    else
        REQUIRE(mdx_launcher_open(&lone.core, (struct mdx_proxies){
                                                  &launcher, .send = send_to_proxy}) == MODEX_OK);
    while (choices.size > 0)
        if (choose(&choices, 2))
            drive_core(&choices, &lone);
        else if (has_links)
            hear_from_links(&choices, &lone);
        else
            end_barrier(&choices, &lone.core, mdx_buffer_span(&launcher.own));
    close_lone_core(&lone);
    mdx_buffer_free(&launcher.own);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct lone_core lone = {0};
    open_in_chain(&lone, 1);
    use_tree(&lone);
    feed_tree(&lone, mdx_span(data, size));
    close_lone_core(&lone);
    play(mdx_span(data, size));
    return 0;
}
