/* In place of pmix.c where the build had no PMIx headers. */
#include "launcher/uplink.h"

#include "base/error.h"

static bool absent_detect(bool demanded)
{
    (void)demanded;
    mdx_set_error("this modex was built without PMIx; rebuild it with PMIx's headers installed "
                  "(libpmix-dev)");
    return false;
}

const struct mdx_uplink_ops mdx_uplink_pmix = {.name = "pmix", .detect = absent_detect};
