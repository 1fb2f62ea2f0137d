/* The packages, caches and cores of this host, cut to the CPUs that we may use. */
#ifndef MDX_RUNTIME_TOPOLOGY_H
#define MDX_RUNTIME_TOPOLOGY_H

#include "door/cpus.h"

enum mdx_level { MDX_HOST, MDX_PACKAGE, MDX_NUMA, MDX_L3, MDX_L2, MDX_CORE, MDX_HWTHREAD };

/* The objects of one level, package by package. */
struct mdx_objects {
    struct mdx_cpus *cpus;
    int count;
};

/* The caller frees `objects->cpus`, after a failure too. */
MDX_MUST_USE modex_status_t mdx_objects_find(struct mdx_objects *objects, enum mdx_level level);
/* 0 where /sys does not tell. */
int mdx_objects_count(enum mdx_level level);

#endif
