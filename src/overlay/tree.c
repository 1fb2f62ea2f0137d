#include "overlay/tree.h"

#include "core/failure.h"
#include "core/requests.h"
#include "core/spawn.h"
#include "overlay/agreement.h"
#include "overlay/gathering.h"
#include "overlay/inquiry.h"

static void contribute(void *tree, struct mdx_round *round)
{
    mdx_gathering_contribute(tree, round);
}

static void watch(void *tree, struct mdx_round *round)
{
    mdx_inquiry_watch(tree, round);
}

static void report(void *tree, const struct mdx_fault *fault)
{
    mdx_agreement_report(tree, fault);
}

static modex_status_t forward(void *tree, int host, uint32_t number, const struct mdx_request *ask)
{
    struct mdx_buffer body = {0};
    struct mdx_frame frame = mdx_link_frame(MDX_LINK_REQUEST, 0, number);
    mdx_request_write(&body, ask);
    frame.body = mdx_buffer_span(&body);
    modex_status_t status = mdx_buffer_status(&body);
    if (status == MODEX_OK)
        mdx_route(tree, host, frame);
    mdx_buffer_free(&body);
    return status;
}

static void reply(void *tree, int host, uint32_t number, modex_status_t status,
                  struct mdx_span value)
{
    uint8_t code[sizeof(uint32_t)];
    mdx_store32(code, status);
    struct mdx_slice parts[] = {{NULL, mdx_span(code, sizeof code)}, {NULL, value}};
    mdx_route_parts(tree, host, mdx_link_frame(MDX_LINK_ANSWER, 0, number), parts,
                    MDX_COUNT(parts));
}

static void post(void *context, struct mdx_frame frame)
{
    struct mdx_tree *tree = context;
    if (tree->branch.parent < 0)
        mdx_route_down(tree, frame);
    else
        mdx_route(tree, 0, frame);
}

static void progress(void *tree)
{
    mdx_inquiry_progress(tree);
    mdx_agreement_progress(tree);
}

static void release(void *tree)
{
    mdx_gathering_clear(tree);
    mdx_inquiry_clear(tree);
    free(tree);
}

modex_status_t mdx_tree_open(struct mdx_core *core, const struct mdx_node *hosts,
                             struct mdx_wire wire)
{
    static const struct mdx_transport_ops ops = {MDX_LINKS, contribute, watch,   report, forward,
                                                 reply,     progress,   release, post};
    int here = core->layout.here;
    struct mdx_branch branch = {.parent = hosts[here].parent};
    for (int host = 1; host < core->layout.host_count; host++) {
        if (hosts[host].parent == here && branch.child_count == MDX_FAN_OUT)
            return mdx_fail(MODEX_CORRUPT, "the job's plan gives this host too many children");
        if (hosts[host].parent == here)
            branch.children[branch.child_count++] = host;
    }
    struct mdx_tree *tree = malloc(sizeof *tree);
    if (!tree)
        return mdx_no_memory();
    *tree = (struct mdx_tree){core, hosts, wire, branch, .agreement.speaks = here == 0};
    TAILQ_INIT(&tree->gatherings);
    TAILQ_INIT(&tree->inquiries);
    core->transport = (struct mdx_transport){&ops, tree};
    return MODEX_OK;
}

bool mdx_tree_relay(struct mdx_core *core, const struct mdx_frame *frame, struct mdx_blob *blob)
{
    uint32_t hosts = (uint32_t)core->layout.host_count;
    bool ours_returns = frame->link.from == (uint32_t)core->layout.here &&
                        (frame->link.to == frame->link.from || frame->link.to == MDX_ALL_HOSTS);
    if (frame->link.from < hosts && (frame->link.to < hosts || frame->link.to == MDX_ALL_HOSTS) &&
        !ours_returns)
        return mdx_route_on(core->transport.state, frame, blob);
    mdx_failure_raise_error(core, MODEX_CORRUPT, "a hub sent a message with no such host");
    return false;
}

static modex_status_t take_request_or_answer(struct mdx_core *core, const struct mdx_frame *frame)
{
    struct mdx_span value = frame->body;
    struct mdx_request ask;
    uint32_t status;
    if (frame->type == MDX_LINK_REQUEST && mdx_request_read(frame->body, &ask))
        mdx_request_serve(core, (int)frame->link.from, frame->link.number, &ask);
    else if (frame->type == MDX_LINK_ANSWER && mdx_read32(&value, &status))
        mdx_request_answered(core, frame->link.number, mdx_status_from_wire(status), value);
    else
        return mdx_fail(MODEX_CORRUPT, "it is cut short");
    return MODEX_OK;
}

static modex_status_t dispatch(struct mdx_tree *tree, const struct mdx_frame *frame,
                               struct mdx_blob *blob)
{
    switch (frame->type) {
    case MDX_LINK_GATHER:
    case MDX_LINK_SPREAD:
    case MDX_LINK_PIECES:
        return mdx_gathering_receive(tree, frame, blob);
    case MDX_LINK_INQUIRE:
    case MDX_LINK_ROLL:
    case MDX_LINK_ABSENT:
        return mdx_inquiry_receive(tree, frame);
    case MDX_LINK_REQUEST:
    case MDX_LINK_ANSWER:
        return take_request_or_answer(tree->core, frame);
    case MDX_LINK_JOB:
    case MDX_LINK_JOB_READY:
    case MDX_LINK_JOB_START:
    case MDX_LINK_JOB_ENDED:
    case MDX_LINK_JOB_OVER:
        return mdx_spawn_receive(tree->core, frame);
    default:
        return mdx_agreement_receive(tree, frame);
    }
}

void mdx_tree_receive(struct mdx_core *core, const struct mdx_frame *frame, struct mdx_blob *blob)
{
    modex_status_t status = dispatch(core->transport.state, frame, blob);
    if (status == MODEX_CORRUPT || status == MODEX_UNSUPPORTED)
        mdx_error_prepend("a message from %s is refused: ",
                          mdx_core_host_name(core, (int)frame->link.from));
    if (status != MODEX_OK)
        mdx_failure_raise_error(core, status, mdx_error());
}

void mdx_tree_send(struct mdx_core *core, int host, struct mdx_frame frame)
{
    mdx_route(core->transport.state, host, frame);
}

void mdx_tree_lose(struct mdx_core *core, int host, enum mdx_link_loss loss)
{
    mdx_agreement_lose(core->transport.state, host, loss);
}
