/* A lone core's own ranks, and its clock, as the choices drive them. */
#ifndef MDX_FUZZ_DRIVEN_CORE_H
#define MDX_FUZZ_DRIVEN_CORE_H

#include "../tests/support/lone_core.h"
#include "forge.h"
#include "support.h"

/* NULL for a list of members that is refused. */
static inline struct mdx_group *choose_group(struct mdx_span *choices, struct mdx_core *core)
{
    struct mdx_buffer members = {0};
    struct mdx_group *group = mdx_group_find(core, 0);
    if (core->transport.ops->kind != MDX_LINKS || choose(choices, 4) < 3)
        return group;
    forge_members(choices, &members);
    struct mdx_span list = mdx_buffer_span(&members);
    if (mdx_group_describe(core, mdx_group_id(list, mdx_text("")), list, &group) != MODEX_OK)
        group = NULL;
    mdx_buffer_free(&members);
    return group;
}

/* The first few of the group's members on this host, or all. */
static inline void drive_round(struct mdx_span *choices, struct mdx_core *core)
{
    struct mdx_group *group = choose_group(choices, core);
    struct mdx_tag tag = forge_tag(choices);
    uint32_t absent = choose(choices, 4) / 3;
    /* A hub refuses both before its core sees them. */
    if (tag.door >= MDX_DOOR_COUNT ||
        (tag.kind == MDX_SHRINK && core->transport.ops->kind != MDX_LINKS))
        return;
    for (int index = (int)absent; group && index < group->layout.local_size; index++) {
        struct mdx_buffer records = {0};
        forge_records(choices, tag.kind, (uint32_t)mdx_layout_local_rank(&group->layout, index),
                      &records);
        modex_status_t status =
            mdx_round_arrive(core, group,
                             &(struct mdx_arrival){group->local[index]->process, tag,
                                                   .records = mdx_buffer_span(&records)});
        REQUIRE(status == MODEX_OK || status == MODEX_CORRUPT || status == MODEX_BAD_STATE);
        mdx_buffer_free(&records);
    }
}

static inline void drive_core(struct mdx_span *choices, struct lone_core *lone)
{
    enum { ROUND, TIME, ASK, END, DEEDS };
    struct mdx_core *core = &lone->core;
    struct mdx_request ask = {.key = mdx_text("key")};
    uint32_t deed = choose(choices, DEEDS);
    if (deed == ROUND) {
        drive_round(choices, core);
    } else if (deed == TIME) {
        core->now += (int64_t)1 << choose(choices, 16);
    } else if (deed == ASK) {
        ask.kind = (enum mdx_request_kind)choose(choices, MDX_CARD_AWAIT + 1);
        ask.process = (int)forge_number(choices);
        mdx_request_ask(core, (struct mdx_waiter){.client = lone}, &ask);
    } else {
        struct mdx_ending_of_rank ending = {true, .code = (int)choose(choices, 2)};
        mdx_rank_end(core, (int)forge_number(choices), ending);
    }
    REQUIRE(mdx_core_progress(core) > core->now);
}

#endif
