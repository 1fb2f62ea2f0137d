/* Preloaded, lets a process use 48 CPUs and bind to any of them, on a machine that has fewer. */
#include <sched.h>
#include <string.h>

enum { CPUS = 48 };

int sched_getaffinity(pid_t pid, size_t cpusetsize, cpu_set_t *cpuset)
{
    (void)pid;
    memset(cpuset, 0, cpusetsize);
    for (size_t cpu = 0; cpu < CPUS; cpu++)
        CPU_SET_S(cpu, cpusetsize, cpuset);
    return 0;
}

int sched_setaffinity(pid_t pid, size_t cpusetsize, const cpu_set_t *cpuset)
{
    (void)pid, (void)cpusetsize, (void)cpuset;
    return 0;
}
