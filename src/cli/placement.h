/* Where ranks go and are bound, in the words of Open MPI, Hydra and Intel MPI. */
#ifndef MDX_CLI_PLACEMENT_H
#define MDX_CLI_PLACEMENT_H

#include "cli/host_map.h"
#include "runtime/binding.h"

/* All zero is what a command line without such options asks for. */
struct mdx_placement {
    struct mdx_binding binding;
    bool has_bind_to, has_map_by, has_rank_by;
    enum { MDX_BY_SLOT, MDX_BY_HOST, MDX_BY_SPAN, MDX_BY_LINE } over_hosts;
    enum mdx_numbering numbering;
    bool skips_this_host;
    int pe; /* 0 if not given */
    bool by_hwthread;
    bool oversubscribe, no_oversubscribe; /* the first wins */
    bool is_domain; /* Intel's: the width is cut to the host's, and 0 is an equal share */
};

/* The values of --bind-to, --map-by and --rank-by. */
MDX_MUST_USE modex_status_t mdx_placement_bind_to(struct mdx_placement *placement,
                                                  const char *text);
MDX_MUST_USE modex_status_t mdx_placement_map_by(struct mdx_placement *placement, const char *text);
MDX_MUST_USE modex_status_t mdx_placement_rank_by(struct mdx_placement *placement,
                                                  const char *text);
/* The values of I_MPI_PIN_PROCESSOR_LIST and I_MPI_PIN_DOMAIN. `threads` is OMP_NUM_THREADS, or
 * NULL. */
MDX_MUST_USE modex_status_t mdx_placement_processors(struct mdx_placement *placement,
                                                     const char *text);
MDX_MUST_USE modex_status_t mdx_placement_domain(struct mdx_placement *placement, const char *text,
                                                 const char *threads);

/* The number of ranks that "ppr" implies for a host like this one, or 0. */
int64_t mdx_placement_implied_ranks(const struct mdx_placement *placement);
/* After the last option: fills in the defaults, and opens the binding. */
MDX_MUST_USE modex_status_t mdx_placement_finish(struct mdx_placement *placement, int ranks);

#endif
