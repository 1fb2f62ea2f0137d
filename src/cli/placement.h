/* --bind-to and --map-by, in the words of both Hydra and Open MPI. */
#ifndef MDX_CLI_PLACEMENT_H
#define MDX_CLI_PLACEMENT_H

#include "runtime/binding.h"

/* All zero is what a command line without those options asks for. */
struct mdx_placement {
    struct mdx_binding binding;
    bool has_bind_to;
    bool per_object; /* "ppr", which also says how many ranks there are */
    bool by_hwthread;
};

MDX_MUST_USE modex_status_t mdx_placement_bind_to(struct mdx_placement *placement,
                                                  const char *text);
MDX_MUST_USE modex_status_t mdx_placement_map_by(struct mdx_placement *placement, const char *text);
/* After the last option: fills in the defaults, and opens the binding. */
MDX_MUST_USE modex_status_t mdx_placement_finish(struct mdx_placement *placement);

#endif
