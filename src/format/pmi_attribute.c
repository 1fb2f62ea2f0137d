#include "format/pmi_attribute.h"

bool mdx_pmi_job_attribute(struct mdx_buffer *out, struct mdx_span name, int universe,
                           struct mdx_span mapping)
{
    if (mdx_is(name, "universeSize"))
        mdx_printf(out, "%d", universe);
    else if (mdx_is(name, MDX_MAPPING_KEY) && mapping.size > 0)
        mdx_write(out, mapping);
    else /* the PMI door adds the lost ranks itself */
        return mdx_is(name, "PMI_dead_processes");
    return true;
}

bool mdx_pmi_node_attribute(struct mdx_buffer *out, struct mdx_span name, const void *local_ranks,
                            int local_size)
{
    if (mdx_is(name, "localRanksCount")) {
        mdx_printf(out, "%d", local_size);
        return true;
    }
    if (!mdx_is(name, "localRanks"))
        return false;
    struct mdx_span rest = mdx_span(local_ranks, (size_t)local_size * sizeof(uint32_t));
    const char *comma = "";
    for (uint32_t rank; mdx_read32(&rest, &rank); comma = ",")
        mdx_printf(out, "%s%d", comma, (int)rank);
    return true;
}
