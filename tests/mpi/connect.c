/* Connects to the port that its argument names. */
#include <mpi.h>

int main(int argc, char **argv)
{
    MPI_Comm link;
    MPI_Init(&argc, &argv);
    MPI_Comm_connect(argv[1], MPI_INFO_NULL, 0, MPI_COMM_WORLD, &link);
    return MPI_Finalize();
}
