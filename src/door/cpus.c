#include "door/cpus.h"

#include "base/error.h"
#include "base/text.h"

modex_status_t mdx_cpus_allowed(struct mdx_cpus *cpus)
{
    return sched_getaffinity(0, sizeof cpus->bits, cpus->bits) == 0
               ? MODEX_OK
               : mdx_fail_system("learn the allowed CPUs");
}

int mdx_cpus_count(const struct mdx_cpus *cpus)
{
    return CPU_COUNT_S(sizeof cpus->bits, cpus->bits);
}

bool mdx_cpus_have(const struct mdx_cpus *cpus, int cpu)
{
    return CPU_ISSET_S((size_t)cpu, sizeof cpus->bits, cpus->bits);
}

bool mdx_cpus_add_list(struct mdx_cpus *cpus, struct mdx_span list)
{
    do {
        uint64_t first;
        if (!mdx_read_decimal(&list, MDX_CPUS_MAX - 1, &first))
            return false;
        uint64_t last = first;
        if (mdx_skip(&list, "-") && !mdx_read_decimal(&list, MDX_CPUS_MAX - 1, &last))
            return false;
        for (uint64_t cpu = first; cpu <= last; cpu++)
            CPU_SET_S((size_t)cpu, sizeof cpus->bits, cpus->bits);
    } while (mdx_skip(&list, ","));
    return list.size == 0;
}

void mdx_cpus_write_list(struct mdx_buffer *out, const struct mdx_cpus *cpus)
{
    const char *comma = "";
    for (int first = 0, left = mdx_cpus_count(cpus); left > 0; first++) {
        if (!mdx_cpus_have(cpus, first))
            continue;
        int last = first;
        while (mdx_cpus_have(cpus, last + 1))
            last++;
        mdx_printf(out, "%s%d", comma, first);
        if (last > first)
            mdx_printf(out, "-%d", last);
        comma = ",";
        left -= last - first + 1;
        first = last;
    }
}
