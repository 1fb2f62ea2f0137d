#include "overlay/route.h"

#include "core/failure.h"
#include "core/group.h"

/* Below this, relaying a message costs less than making a link for it. */
enum { DIRECT_FROM = 1024 };

static int next_hop(const struct mdx_tree *tree, int host)
{
    int here = tree->core->layout.here;
    while (host != 0 && tree->hosts[host].parent != here)
        host = tree->hosts[host].parent;
    return host != 0 ? host : tree->hosts[here].parent;
}

static void transmit(struct mdx_tree *tree, struct mdx_frame frame, const struct mdx_slice *parts,
                     size_t count, bool may_go_direct)
{
    uint8_t header[MDX_FRAME_HEADER];
    struct mdx_slice message[1 + MDX_MESSAGE_PARTS_MAX] = {{NULL, {header, sizeof header}}};
    const struct mdx_wire *wire = &tree->wire;
    frame.body = mdx_span(NULL, 0);
    for (size_t i = 0; i < count; i++) {
        message[1 + i] = parts[i];
        frame.body.size += parts[i].span.size;
    }
    mdx_frame_header(&frame, header);
    if (frame.link.to == MDX_ALL_HOSTS) {
        for (int i = 0; i < tree->branch.child_count; i++)
            wire->send(wire->context, tree->branch.children[i], message, 1 + count);
        return;
    }
    int host = (int)frame.link.to;
    int hop = next_hop(tree, host);
    if (hop == host || !may_go_direct || frame.body.size < DIRECT_FROM ||
        !wire->send_direct(wire->context, host, message, 1 + count))
        wire->send(wire->context, hop, message, 1 + count);
}

static struct mdx_frame addressed(const struct mdx_tree *tree, uint32_t to, struct mdx_frame frame)
{
    frame.link.to = to;
    frame.link.from = (uint32_t)tree->core->layout.here;
    return frame;
}

void mdx_route_parts(struct mdx_tree *tree, int host, struct mdx_frame frame,
                     const struct mdx_slice *parts, size_t count)
{
    transmit(tree, addressed(tree, (uint32_t)host, frame), parts, count, true);
}

void mdx_route(struct mdx_tree *tree, int host, struct mdx_frame frame)
{
    transmit(tree, addressed(tree, (uint32_t)host, frame), &(struct mdx_slice){NULL, frame.body}, 1,
             false);
}

void mdx_route_down(struct mdx_tree *tree, struct mdx_frame frame)
{
    transmit(tree, addressed(tree, MDX_ALL_HOSTS, frame), &(struct mdx_slice){NULL, frame.body}, 1,
             false);
}

bool mdx_route_on(struct mdx_tree *tree, const struct mdx_frame *frame, struct mdx_blob *blob)
{
    bool ours = frame->link.to == (uint32_t)tree->core->layout.here;
    if (!ours)
        transmit(tree, *frame, &(struct mdx_slice){blob, frame->body}, 1, false);
    return ours || frame->link.to == MDX_ALL_HOSTS;
}

bool mdx_route_check(struct mdx_tree *tree, const struct mdx_buffer *body)
{
    if (body->failed)
        mdx_failure_raise_error(tree->core, MODEX_NO_MEMORY, "out of memory");
    return !body->failed;
}

static bool spans_all_hosts(const struct mdx_tree *tree, const struct mdx_group *group)
{
    return group->layout.host_count == tree->core->layout.host_count;
}

int mdx_coordinator(const struct mdx_tree *tree, const struct mdx_group *group)
{
    return spans_all_hosts(tree, group) ? 0 : mdx_group_host(group, 0);
}

struct mdx_branch mdx_branch_in(const struct mdx_tree *tree, const struct mdx_group *group)
{
    if (spans_all_hosts(tree, group))
        return tree->branch;
    int here = group->layout.here;
    struct mdx_branch branch = {.parent =
                                    here ? mdx_group_host(group, (here - 1) / MDX_FAN_OUT) : -1};
    for (int child = here * MDX_FAN_OUT + 1;
         child < group->layout.host_count && branch.child_count < MDX_FAN_OUT; child++)
        branch.children[branch.child_count++] = mdx_group_host(group, child);
    return branch;
}
