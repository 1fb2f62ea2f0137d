/* Prints a line without flushing it, and aborts the job. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    printf("last words\n");
    return MPI_Abort(MPI_COMM_WORLD, 7);
}
