#include "overlay/alone.h"

#include "core/failure.h"

static void report(void *core, const struct mdx_fault *fault)
{
    mdx_failure_settle(core, fault, true, MDX_TOLD);
}

static void progress(void *core)
{
    mdx_core_release(core);
}

void mdx_alone_open(struct mdx_core *core)
{
    static const struct mdx_transport_ops ops = {MDX_NO_TRANSPORT, .report = report,
                                                 .progress = progress};
    core->transport = (struct mdx_transport){&ops, core};
}
