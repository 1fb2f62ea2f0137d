/* Preloaded, prints the allowed CPUs of each topology that the process loads. */
#include <dlfcn.h>
#include <stdio.h>

int hwloc_topology_load(void *topology);

int hwloc_topology_load(void *topology)
{
    int (*load)(void *);
    const void *(*cpus_of)(void *);
    int (*format)(char *, size_t, const void *);
    char cpus[256];
    void *hwloc = dlopen("libhwloc.so.15", RTLD_LAZY | RTLD_NOLOAD);
    *(void **)&load = dlsym(hwloc, "hwloc_topology_load");
    *(void **)&cpus_of = dlsym(hwloc, "hwloc_topology_get_allowed_cpuset");
    *(void **)&format = dlsym(hwloc, "hwloc_bitmap_list_snprintf");
    int result = load(topology);
    if (result == 0 && format(cpus, sizeof cpus, cpus_of(topology)) > 0)
        fprintf(stderr, "topology with CPUs %s\n", cpus);
    return result;
}
