/* Sets of logical CPUs, by the kernel's numbers. */
#ifndef MDX_DOOR_CPUS_H
#define MDX_DOOR_CPUS_H

#include "base/buffer.h"

#include <sched.h>

enum { MDX_CPUS_MAX = 8192 }; /* the most that Linux can be built for */

struct mdx_cpus {
    cpu_set_t bits[MDX_CPUS_MAX / CPU_SETSIZE];
};

/* Those that the calling thread may run on. */
MDX_MUST_USE modex_status_t mdx_cpus_allowed(struct mdx_cpus *cpus);
int mdx_cpus_count(const struct mdx_cpus *cpus);
bool mdx_cpus_have(const struct mdx_cpus *cpus, int cpu);
/* Adds a list in the form that the kernel and hwloc share: "0-3,8". */
MDX_MUST_USE bool mdx_cpus_add_list(struct mdx_cpus *cpus, struct mdx_span list);
void mdx_cpus_write_list(struct mdx_buffer *out, const struct mdx_cpus *cpus);

#endif
