/* Which CPUs each rank of `modex run` gets, out of those that we may use. */
#ifndef MDX_RUNTIME_BINDING_H
#define MDX_RUNTIME_BINDING_H

#include "runtime/topology.h"

/* A place, as in OpenMP, is what one rank is bound to: `width` objects of `bind_to` within one
 * object of `map_by`. Ranks go round the latter, and each takes the next place there. Where places
 * run out, they are shared. */
struct mdx_binding {
    enum mdx_level map_by, bind_to;
    int width;      /* at least 1 */
    int per_object; /* "ppr": this many ranks in a row, room or not; else 0 */
    bool is_pe;     /* a place lies in one package, and none is shared while CPUs are idle */
    bool fills;     /* the same places, but neighbouring ranks get neighbouring ones */

    struct mdx_buffer places; /* of struct mdx_cpus; the user's list, if filled before the open */
    bool list_repeats;        /* for ranks past its end, which are otherwise not bound */
    int *place_of;            /* by rank */
};

MDX_MUST_USE modex_status_t mdx_binding_open(struct mdx_binding *binding, int ranks);
struct mdx_cpus mdx_binding_of(const struct mdx_binding *binding, int rank);
/* After a failure too. */
void mdx_binding_close(struct mdx_binding *binding);

#endif
