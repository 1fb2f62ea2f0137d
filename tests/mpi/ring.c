/* Passes 4 MiB round a ring, which takes an MPI's path for large messages. Prints "ring of SIZE".
 */
#include "abort.h"

#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { COUNT = 1 << 20 };

int main(void)
{
    static int sent[COUNT];
    static int received[COUNT];
    int rank;
    int size;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    int previous = (rank + size - 1) % size;
    sent[COUNT - 1] = rank + 1;
    MPI_Sendrecv(sent, COUNT, MPI_INT, (rank + 1) % size, 0, received, COUNT, MPI_INT, previous, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    if (received[COUNT - 1] != previous + 1)
        abort_job(1);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0)
        printf("ring of %d\n", size);
    usleep(100000); /* see "MPICH 4.0" in docs/mpi.md */
    return MPI_Finalize();
}
