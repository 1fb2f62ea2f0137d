/* Prints its rank and host. It links an MPI, so that modex knows whose launcher to stand in for,
 * but does not start it, which would take longer than all the rest. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(void)
{
    char host[256] = "";
    int has_started;
    const char *rank = getenv("PMI_RANK");
    gethostname(host, sizeof host - 1);
    printf("%s %s\n", rank ? rank : getenv("OMPI_COMM_WORLD_RANK"), host);
    return MPI_Initialized(&has_started);
}
