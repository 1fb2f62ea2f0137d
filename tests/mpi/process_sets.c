/* Rank 0 prints the number of process sets, and the size of each that the arguments name. */
#include <mpi.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    MPI_Session session;
    int rank;
    int count;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Session_get_num_psets(session, MPI_INFO_NULL, &count);
    if (rank == 0)
        printf("%d sets\n", count);
    for (int i = 1; rank == 0 && i < argc; i++) {
        MPI_Group group; /* Open MPI 5.0.11 crashes in freeing it, under its own launcher too */
        MPI_Group_from_session_pset(session, argv[i], &group);
        MPI_Group_size(group, &count);
        printf("%s %d\n", argv[i], count);
    }
    MPI_Session_finalize(&session);
    return MPI_Finalize();
}
