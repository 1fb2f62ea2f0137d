/* All by which modex knows Open MPI 5, so that a plain PMIx client passes for one. */
#include <stdio.h>

extern int ompi_mpi_comm_world;
int MPI_Initialized(int *flag);
int MPI_Get_library_version(char *text, int *length);

int ompi_mpi_comm_world;

int MPI_Initialized(int *flag)
{
    *flag = 1;
    return 0;
}

int MPI_Get_library_version(char *text, int *length)
{
    *length = snprintf(text, sizeof "Open MPI v5.0.0", "Open MPI v5.0.0");
    return 0;
}
