/* The program's own hwloc, of version 2. */
#ifndef MDX_PMIX_SHIM_HWLOC_H
#define MDX_PMIX_SHIM_HWLOC_H

#include "base/buffer.h"

/* A topology from `xml`, or for NULL by discovery. NULL after a failure, and without hwloc. */
void *mdx_hwloc_load(const char *xml, bool with_devices);
/* NULL is allowed. */
void mdx_hwloc_free(void *topology);
/* Writes nothing after a failure. */
void mdx_hwloc_write_xml(struct mdx_buffer *out, void *topology);
/* The CPUs that the caller may run on, as a bitmap of hwloc; NULL after a failure. */
void *mdx_hwloc_binding(void *topology, bool of_thread);
/* The packages, caches and cores of a list of CPUs, as libpmix words them: "SK0:L30:CR2-3". */
void mdx_hwloc_write_locality(struct mdx_buffer *out, void *topology, const char *cpus);

#endif
