#include "pmix_shim/hwloc.h"

#include "base/library.h"
#include "base/log.h"
#include "door/cpus.h"

/* The soname stands for these numbers, and for the start of an object. */
static const char soname[] = "libhwloc.so.15";
enum { INCLUDE_DISALLOWED = 1, IS_THIS_SYSTEM = 2, ALLOW_ALL = 1, KEEP_IMPORTANT = 3 };
enum { PACKAGE = 1, CORE, THREAD, L1_CACHE, L2_CACHE, L3_CACHE, NUMA_NODE = 13 };

struct object {
    int type;
    void *subtype;
    unsigned os_index;
    void *name;
    uint64_t memory;
    void *attributes;
    int depth;
    unsigned logical_index;
    void *cousins_and_parent[3];
    unsigned sibling_rank;
    void *siblings[2];
    unsigned arity;
    void *children[3];
    int is_symmetric;
    unsigned memory_arity;
    void *first_memory_child;
    struct {
        unsigned arity;
        void *first;
    } io_children, misc_children;
    const void *cpuset;
};

/* clang-format off */
#define FUNCTIONS(X)                                                                     \
    X(topology_init, int, void **) X(topology_destroy, void, void *)                     \
    X(topology_set_flags, int, void *, unsigned long)                                    \
    X(topology_set_io_types_filter, int, void *, int)                                    \
    X(topology_set_xmlbuffer, int, void *, const char *, int)                            \
    X(topology_load, int, void *)                                                        \
    X(topology_allow, int, void *, const void *, const void *, unsigned long)            \
    X(topology_export_xmlbuffer, int, void *, char **, int *, unsigned long)             \
    X(free_xmlbuffer, void, void *, char *) X(get_type_depth, int, void *, int)          \
    X(get_obj_by_depth, const struct object *, void *, int, unsigned)                    \
    X(bitmap_alloc, void *, void) X(bitmap_free, void, void *)                           \
    X(bitmap_list_sscanf, int, void *, const char *)                                     \
    X(get_cpubind, int, void *, void *, int)                                             \
    X(bitmap_intersects, int, const void *, const void *)
/* clang-format on */

static struct {
#define DECLARE(name, result, ...) result (*(name))(__VA_ARGS__);
    FUNCTIONS(DECLARE)
} hwloc;

static bool find_functions(void)
{
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    bool complete = library;
#define FIND(name, ...)    \
    complete = complete && \
               (hwloc.name = (__typeof__(hwloc.name))mdx_find_function(library, "hwloc_" #name));
    FUNCTIONS(FIND)
    return complete;
}

/* With all CPUs and memory, also those outside our cgroup, since another rank's may differ. */
static bool load(void *topology, const char *xml, bool with_devices)
{
    return (!xml || hwloc.topology_set_xmlbuffer(topology, xml, (int)strlen(xml) + 1) == 0) &&
           hwloc.topology_set_flags(topology, INCLUDE_DISALLOWED | (xml ? IS_THIS_SYSTEM : 0)) ==
               0 &&
           (!with_devices || hwloc.topology_set_io_types_filter(topology, KEEP_IMPORTANT) == 0) &&
           hwloc.topology_load(topology) == 0 &&
           hwloc.topology_allow(topology, NULL, NULL, ALLOW_ALL) == 0;
}

void *mdx_hwloc_load(const char *xml, bool with_devices)
{
    void *topology = NULL;
    if (find_functions() && hwloc.topology_init(&topology) == 0 &&
        load(topology, xml, with_devices))
        return topology;
    mdx_trace("the PMIx shim has no topology: the program's %s is absent, or has failed", soname);
    mdx_hwloc_free(topology);
    return NULL;
}

void mdx_hwloc_free(void *topology)
{
    if (topology)
        hwloc.topology_destroy(topology);
}

void mdx_hwloc_write_xml(struct mdx_buffer *out, void *topology)
{
    char *xml;
    if (hwloc.topology_export_xmlbuffer(topology, &xml, &(int){0}, 0) != 0)
        return;
    mdx_write(out, mdx_text(xml));
    hwloc.free_xmlbuffer(topology, xml);
}

void *mdx_hwloc_binding(void *topology, bool of_thread)
{
    enum { OF_PROCESS = 1, OF_THREAD = 2 };
    void *cpuset = find_functions() ? hwloc.bitmap_alloc() : NULL;
    if (!cpuset || hwloc.get_cpubind(topology, cpuset, of_thread ? OF_THREAD : OF_PROCESS) == 0)
        return cpuset;
    hwloc.bitmap_free(cpuset);
    return NULL;
}

/* A set of CPUs serves for the numbers of any kind of object. */
static void find_objects(struct mdx_cpus *numbers, void *topology, int type, const void *cpuset)
{
    enum { ABSENT = -1, AT_SEVERAL_DEPTHS = -2 };
    int depth = hwloc.get_type_depth(topology, type);
    const struct object *object;
    for (unsigned i = 0; depth != ABSENT && depth != AT_SEVERAL_DEPTHS &&
                         (object = hwloc.get_obj_by_depth(topology, depth, i));
         i++)
        if (hwloc.bitmap_intersects(object->cpuset, cpuset))
            CPU_SET_S(i, sizeof numbers->bits, numbers->bits);
}

void mdx_hwloc_write_locality(struct mdx_buffer *out, void *topology, const char *cpus)
{
    static const struct {
        int type;
        const char *name;
    } levels[] = {{PACKAGE, "SK"}, {L3_CACHE, "L3"}, {L2_CACHE, "L2"}, {L1_CACHE, "L1"},
                  {CORE, "CR"},    {THREAD, "HT"},   {NUMA_NODE, "NM"}};
    size_t start = out->size;
    void *cpuset = hwloc.bitmap_alloc();
    bool valid = cpuset && hwloc.bitmap_list_sscanf(cpuset, cpus) == 0;
    for (size_t i = 0; valid && i < MDX_COUNT(levels); i++) {
        struct mdx_cpus numbers = {0};
        find_objects(&numbers, topology, levels[i].type, cpuset);
        if (mdx_cpus_count(&numbers) == 0)
            continue;
        mdx_printf(out, "%s%s", out->size > start ? ":" : "", levels[i].name);
        mdx_cpus_write_list(out, &numbers);
    }
    hwloc.bitmap_free(cpuset);
}
