/* What makes Open MPI use more of PMIx than a start does: a name, an intercommunicator, and a
 * session that follows another. Prints "3 sessions, port-17, 2 + 2 ranks" with 4 ranks. */
#include <mpi.h>
#include <stdio.h>

static int count_in_session(void)
{
    MPI_Session session;
    MPI_Group group;
    MPI_Comm comm;
    int size;
    int count;
    MPI_Session_init(MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &session);
    MPI_Group_from_session_pset(session, "mpi://WORLD", &group);
    MPI_Comm_create_from_group(group, "all", MPI_INFO_NULL, MPI_ERRORS_ARE_FATAL, &comm);
    MPI_Comm_size(comm, &size);
    MPI_Allreduce(&(int){1}, &count, 1, MPI_INT, MPI_SUM, comm);
    MPI_Comm_free(&comm);
    MPI_Group_free(&group);
    MPI_Session_finalize(&session);
    return count == size;
}

int main(void)
{
    char port[MPI_MAX_PORT_NAME] = "port-17";
    MPI_Comm half;
    MPI_Comm both;
    int rank;
    int sizes[2];
    int sessions = count_in_session();
    sessions += count_in_session();
    MPI_Init(NULL, NULL);
    sessions += count_in_session();
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (rank == 1)
        MPI_Publish_name("service", MPI_INFO_NULL, port);
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, 1 - rank % 2, 0, &both);
    MPI_Comm_size(both, &sizes[0]);
    MPI_Comm_remote_size(both, &sizes[1]);
    *port = '\0';
    MPI_Lookup_name("service", MPI_INFO_NULL, port);
    if (rank == 0)
        printf("%d sessions, %s, %d + %d ranks\n", sessions, port, sizes[0], sizes[1]);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
    return MPI_Finalize();
}
