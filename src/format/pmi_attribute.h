/* What PMI tells of a job that no rank has put. The PMI door and the shims both answer from here.
 */
#ifndef MDX_FORMAT_PMI_ATTRIBUTE_H
#define MDX_FORMAT_PMI_ATTRIBUTE_H

#include "base/buffer.h"

/* A key of PMI-1's store, and a job attribute of PMI-2. */
#define MDX_MAPPING_KEY "PMI_process_mapping"

/* These append the value, or return false if the launcher defines no attribute of that name. */

/* `mapping` is empty where there is none. */
bool mdx_pmi_job_attribute(struct mdx_buffer *out, struct mdx_span name, int universe,
                           struct mdx_span mapping);
/* `local_ranks` has 32 bits for each, as in a layout. */
bool mdx_pmi_node_attribute(struct mdx_buffer *out, struct mdx_span name, const void *local_ranks,
                            int local_size);

#endif
