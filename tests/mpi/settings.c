/* Prints, after MPI_Init, the rank, the job's size, the rank's CPUs and the variable A. */
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank;
    int size;
    cpu_set_t cpus;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (sched_getaffinity(0, sizeof cpus, &cpus) != 0)
        return EXIT_FAILURE;
    char list[8 * CPU_SETSIZE] = "";
    for (int cpu = 0, length = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET((size_t)cpu, &cpus))
            length += snprintf(list + length, sizeof list - (size_t)length, "+%d", cpu);
    const char *variable = getenv("A");
    printf("%d/%d %s %s\n", rank, size, list + 1, variable ? variable : "-");
    fflush(stdout);
    usleep(100000); /* MPICH 4.0 may otherwise hang in MPI_Finalize */
    return MPI_Finalize();
}
