#include "runtime/topology.h"

#include "base/error.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>

/* In a CPU's folder, the list of those that share the object. */
static const char *const list_files[] = {
    [MDX_PACKAGE] = "topology/core_siblings_list", [MDX_NUMA] = "node[0-9]*/cpulist",
    [MDX_L3] = "cache/index3/shared_cpu_list",     [MDX_L2] = "cache/index2/shared_cpu_list",
    [MDX_CORE] = "topology/thread_siblings_list",
};

static bool read_list(const char *pattern, struct mdx_cpus *cpus)
{
    glob_t found;
    if (glob(pattern, 0, NULL, &found) != 0)
        return false;
    FILE *file = fopen(found.gl_pathv[0], "re");
    globfree(&found);
    if (!file)
        return false;
    char *line = NULL;
    size_t room = 0;
    bool valid = getline(&line, &room, file) > 0 &&
                 mdx_cpus_add_list(cpus, mdx_span(line, strcspn(line, "\n")));
    free(line);
    fclose(file);
    return valid;
}

/* Moves the object that holds `cpu` out of `left`. */
static modex_status_t take_object(struct mdx_cpus *left, int cpu, enum mdx_level level,
                                  struct mdx_cpus *object)
{
    *object = level == MDX_HOST ? *left : (struct mdx_cpus){0};
    CPU_SET_S((size_t)cpu, sizeof object->bits, object->bits);
    if (level != MDX_HOST && level != MDX_HWTHREAD) {
        char path[128];
        snprintf(path, sizeof path, "/sys/devices/system/cpu/cpu%d/%s", cpu, list_files[level]);
        if (!read_list(path, object))
            return mdx_fail(MODEX_UNSUPPORTED, "cannot bind ranks without %s", path);
    }
    CPU_AND_S(sizeof object->bits, object->bits, object->bits, left->bits);
    CPU_XOR_S(sizeof left->bits, left->bits, left->bits, object->bits);
    return MODEX_OK;
}

/* Firmware may number CPUs across the packages, so each object is split by the next finer level. */
static modex_status_t split(struct mdx_objects *objects, enum mdx_level level)
{
    struct mdx_buffer parts = {0};
    modex_status_t status = MODEX_OK;
    for (int i = 0; i < objects->count; i++)
        for (int cpu = 0; status == MODEX_OK && cpu < MDX_CPUS_MAX; cpu++) {
            struct mdx_cpus part;
            if (!mdx_cpus_have(&objects->cpus[i], cpu))
                continue;
            status = take_object(&objects->cpus[i], cpu, level, &part);
            mdx_write(&parts, mdx_span(&part, sizeof part));
        }
    free(objects->cpus);
    *objects = (struct mdx_objects){(void *)parts.data, (int)(parts.size / sizeof *objects->cpus)};
    return status == MODEX_OK ? mdx_buffer_status(&parts) : status;
}

modex_status_t mdx_objects_find(struct mdx_objects *objects, enum mdx_level level)
{
    *objects = (struct mdx_objects){malloc(sizeof *objects->cpus), 1};
    modex_status_t status = objects->cpus ? mdx_cpus_allowed(objects->cpus) : mdx_no_memory();
    if (status == MODEX_OK && level > MDX_NUMA) /* one of those may span packages */
        status = split(objects, MDX_PACKAGE);
    if (status == MODEX_OK && level > MDX_CORE)
        status = split(objects, MDX_CORE);
    return status == MODEX_OK && level != MDX_HOST ? split(objects, level) : status;
}

int mdx_objects_count(enum mdx_level level)
{
    struct mdx_objects objects;
    modex_status_t status = mdx_objects_find(&objects, level);
    free(objects.cpus);
    return status == MODEX_OK ? objects.count : 0;
}
