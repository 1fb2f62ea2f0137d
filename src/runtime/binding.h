/* Which CPUs each rank of `modex run` gets, out of those that we may use. */
#ifndef MDX_RUNTIME_BINDING_H
#define MDX_RUNTIME_BINDING_H

#include "door/cpus.h"

enum mdx_level { MDX_HOST, MDX_PACKAGE, MDX_NUMA, MDX_L3, MDX_L2, MDX_CORE, MDX_HWTHREAD };

/* The objects of one level, package by package. */
struct mdx_objects {
    struct mdx_cpus *cpus;
    int count;
};

/* Ranks go round the objects of `map_by`, `block` at a time. Within one, each takes the next
 * `width` objects of `bind_to`. Where those run out, they are shared. */
struct mdx_binding {
    enum mdx_level map_by, bind_to;
    int block, width; /* at least 1 */

    struct mdx_objects mapped, bound;
};

/* The caller frees `objects->cpus`, after a failure too. */
MDX_MUST_USE modex_status_t mdx_objects_find(struct mdx_objects *objects, enum mdx_level level);

MDX_MUST_USE modex_status_t mdx_binding_open(struct mdx_binding *binding);
struct mdx_cpus mdx_binding_of(const struct mdx_binding *binding, int rank);
void mdx_binding_close(struct mdx_binding *binding);

#endif
