#include "overlay/alone.h"

#include "core/departure.h"
#include "core/failure.h"
#include "core/loss.h"

/* Its progress settles the fault, once no likelier cause is about to show. */
static void report(void *core, const struct mdx_fault *fault)
{
    (void)core, (void)fault;
}

static void progress(void *context)
{
    struct mdx_core *core = context;
    if (core->failure.state == MDX_REPORTED && !mdx_departure_is_unclear(core))
        mdx_failure_settle(core, &core->failure.fault, true, MDX_TOLD);
    if (core->failure.state != MDX_REPORTED)
        mdx_core_release(core);
}

static void lose(void *core, int process, const struct mdx_fault *fault)
{
    mdx_loss_take_process(core, process, fault);
}

void mdx_alone_open(struct mdx_core *core)
{
    static const struct mdx_transport_ops ops = {MDX_NO_TRANSPORT, .report = report,
                                                 .progress = progress, .lose = lose};
    core->transport = (struct mdx_transport){&ops, core};
}
