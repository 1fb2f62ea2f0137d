/* Prints a line without flushing it, and aborts the job. */
#include "abort.h"

#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    printf("last words\n");
    abort_job(7);
}
