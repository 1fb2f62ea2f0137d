/* Prints those of the named variables that a program which links an MPI is given. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

int main(int argc, char **argv)
{
    int initialized;
    for (int i = 1; i < argc; i++)
        if (getenv(argv[i]))
            printf("%s=%s\n", argv[i], getenv(argv[i]));
    return MPI_Initialized(&initialized);
}
