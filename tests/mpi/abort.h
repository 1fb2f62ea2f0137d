#ifndef TESTS_MPI_ABORT_H
#define TESTS_MPI_ABORT_H

#include <mpi.h>
#include <unistd.h>

/* MPICH's MPI_Abort returns, and leaves it to the server to end the caller. */
_Noreturn static inline void abort_job(int status)
{
    MPI_Abort(MPI_COMM_WORLD, status);
    for (;;)
        pause();
}

#endif
