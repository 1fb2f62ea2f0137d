/* Prints the kinds of memory that MPI 4.1 says it supports. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    char kinds[MPI_MAX_INFO_VAL] = "";
    int size = sizeof kinds;
    int found;
    MPI_Info info;
    MPI_Init(&argc, &argv);
    MPI_Comm_get_info(MPI_COMM_WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &size, kinds, &found);
    MPI_Info_free(&info);
    printf("kinds: %s\n", kinds);
    return MPI_Finalize();
}
