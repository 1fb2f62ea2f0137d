/* Prints "SIZE SUM HOSTS" if all ranks are one job. With "abort", the last rank aborts with 7;
 * with "exit", it returns at once. */
#include "abort.h"

#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    int rank;
    int size;
    int local_rank;
    int sums[2];
    MPI_Comm host;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc > 1 && strcmp(argv[1], "abort") == 0 && rank == size - 1)
        abort_job(7);
    if (argc > 1 && strcmp(argv[1], "exit") == 0 && rank == size - 1)
        return 0;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &local_rank);
    MPI_Allreduce((int[]){rank, local_rank == 0}, sums, 2, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("%d %d %d\n", size, sums[0], sums[1]);
    MPI_Comm_free(&host);
    usleep(100000); /* see "MPICH 4.0" in docs/mpi.md */
    return MPI_Finalize();
}
