#include "bootstrap/launcher.h"

#include "base/descriptor.h"
#include "bootstrap/claim.h"
#include "launcher/detection.h"
#include "launcher/gather.h"

static bool detect_pmi1(bool demanded)
{
    return mdx_uplink_pmi1.detect(demanded);
}

static bool detect_pmi2(bool demanded)
{
    return mdx_uplink_pmi2.detect(demanded);
}

static bool detect_pmix(bool demanded)
{
    return mdx_uplink_pmix.detect(demanded);
}

/* A launcher that is asked for PMI-2 may answer in PMI-1. */
static modex_status_t open_uplink(struct mdx_bootstrap *bootstrap,
                                  const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    const struct mdx_bootstrap_ops *ops = bootstrap->ops;
    struct mdx_uplink *uplink = &bootstrap->uplink;
    modex_status_t status = mdx_uplink_open(uplink,
                                            ops == &mdx_bootstrap_pmi1   ? &mdx_uplink_pmi1
                                            : ops == &mdx_bootstrap_pmi2 ? &mdx_uplink_pmi2
                                            : ops == &mdx_bootstrap_pmix ? &mdx_uplink_pmix
                                                                         : &mdx_uplink_callback,
                                            request, wait);
    if (uplink->ops == &mdx_uplink_pmi1 || uplink->ops == &mdx_uplink_pmi2)
        bootstrap->ops =
            uplink->ops == &mdx_uplink_pmi1 ? &mdx_bootstrap_pmi1 : &mdx_bootstrap_pmi2;
    bootstrap->rank = uplink->rank;
    bootstrap->size = uplink->size;
    bootstrap->appnum = uplink->appnum;
    bootstrap->launcher = uplink->launcher;
    return status;
}

/* The claim lasts as long as the process, since the connection cannot be made again. */
static modex_status_t open_launcher(struct mdx_bootstrap *bootstrap,
                                    const struct mdx_uplink_request *request, struct mdx_wait *wait)
{
    int claim = -1;
    modex_status_t status = mdx_claim_task(bootstrap->ops == &mdx_bootstrap_pmix, &claim);
    if (status == MODEX_OK)
        status = open_uplink(bootstrap, request, wait);
    /* A child, or a second copy of the library, knows the task by what is at PMI_FD now. */
    if (status == MODEX_OK && bootstrap->uplink.has_replaced_pmi_fd)
        status = mdx_claim_task(false, &(int){-1});
    if (status != MODEX_OK)
        mdx_close(&claim);
    return status;
}

static modex_status_t offer(struct mdx_bootstrap *bootstrap, struct mdx_span contact,
                            struct mdx_wait *wait)
{
    return mdx_publish(&bootstrap->uplink, contact, wait);
}

static modex_status_t obtain(struct mdx_bootstrap *bootstrap, struct mdx_buffer *contact,
                             struct mdx_wait *wait)
{
    return mdx_collect(&bootstrap->uplink, 0, MDX_CONTACT_MAX, contact, wait);
}

#define SHARED_OPS .offer = offer, .obtain = obtain

const struct mdx_bootstrap_ops mdx_bootstrap_pmi1 = {"pmi1", detect_pmi1, open_launcher,
                                                     SHARED_OPS};
const struct mdx_bootstrap_ops mdx_bootstrap_pmi2 = {"pmi2", detect_pmi2, open_launcher,
                                                     SHARED_OPS};
const struct mdx_bootstrap_ops mdx_bootstrap_pmix = {"pmix", detect_pmix, open_launcher,
                                                     SHARED_OPS};
const struct mdx_bootstrap_ops mdx_bootstrap_callback = {"callback", .open = open_uplink,
                                                         SHARED_OPS};
