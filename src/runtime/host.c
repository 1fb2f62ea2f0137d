#include "runtime/host.h"

#include "base/descriptor.h"

enum { SPARE_DESCRIPTORS = 32 };

modex_status_t mdx_host_reserve(int ranks, size_t descriptors_per_rank)
{
    return mdx_reserve_descriptors((size_t)ranks * descriptors_per_rank + SPARE_DESCRIPTORS);
}

void mdx_host_open(struct mdx_host *host, struct mdx_hub *hub, char *const *environment)
{
    modex_status_t status = mdx_janitor_hire(&host->janitor, mdx_host_mark(hub).text);
    mdx_spawner_open(&host->spawner, hub, &host->doors);
    if (status == MODEX_OK)
        mdx_doors_open(&host->doors, hub, *host->janitor.folder ? host->janitor.folder : NULL,
                       environment);
    else
        mdx_hub_end_job(hub, status, 1, mdx_error());
}

void mdx_host_close(struct mdx_host *host, bool ended_well)
{
    mdx_doors_close(&host->doors);
    mdx_spawner_close(&host->spawner);
    mdx_janitor_dismiss(&host->janitor, ended_well);
}
