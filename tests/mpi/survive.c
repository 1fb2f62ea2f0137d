/* survive HOW RANK...: those ranks end as HOW says (kill, abort, or an exit status), and the others
 * go on. With "replace" they are killed, and as many are spawned. With "early", one exits before
 * MPI_Init. */
#include <mpi.h>
#ifdef OPEN_MPI
#include <mpi-ext.h>
#endif
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(MPICH_NUMVERSION) && MPICH_NUMVERSION < 40100000
int MPIX_Comm_get_failed(MPI_Comm, MPI_Group *); /* tools/lint reads such headers */
#endif

static void end(const char *how)
{
    if (strcmp(how, "abort") == 0)
        MPI_Abort(MPI_COMM_WORLD, 7);
    if (*how >= '0' && *how <= '9')
        exit((int)strtol(how, NULL, 10));
    raise(SIGKILL);
}

/* Returns the sum of 2 to the power of each rank that is known to have failed. */
static int await_failed(int count)
{
    MPI_Group world;
    MPI_Group failed;
    int found = 0;
    int set = 0;
    MPI_Comm_group(MPI_COMM_WORLD, &world);
    for (int flag; found < count; usleep(10000)) {
        MPI_Iprobe(MPI_ANY_SOURCE, 0, MPI_COMM_SELF, &flag, MPI_STATUS_IGNORE);
        MPIX_Comm_get_failed(MPI_COMM_WORLD, &failed);
        MPI_Group_size(failed, &found);
    }
    for (int i = 0, rank; i < found; i++) {
        MPI_Group_translate_ranks(failed, 1, &i, world, &rank);
        set |= 1 << rank;
    }
    return set;
}

static void merge(MPI_Comm both, int is_new)
{
    MPI_Comm all;
    int sum = 0;
    MPI_Intercomm_merge(both, is_new, &all);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, all);
    printf("%s: %d again\n", is_new ? "new" : "old", sum);
    MPI_Comm_free(&all);
    MPI_Comm_disconnect(&both);
}

static void go_on(char **argv, int rank, int lost)
{
    printf("rank %d misses %d\n", rank, await_failed(lost));
#ifdef OPEN_MPI
    MPI_Comm survivors;
    MPI_Comm both;
    int sum = 0;
    MPIX_Comm_shrink(MPI_COMM_WORLD, &survivors);
    MPI_Allreduce(&(int){1}, &sum, 1, MPI_INT, MPI_SUM, survivors);
    printf("rank %d goes on with %d\n", rank, sum);
    if (strcmp(argv[1], "replace") == 0 &&
        MPI_Comm_spawn(argv[0], MPI_ARGV_NULL, lost, MPI_INFO_NULL, 0, survivors, &both,
                       MPI_ERRCODES_IGNORE) == MPI_SUCCESS)
        merge(both, 0);
#else
    (void)argv;
#endif
}

int main(int argc, char **argv)
{
    int rank;
    MPI_Comm parent;
    const char *early = argc == 3 && strcmp(argv[1], "early") == 0 ? getenv("PMI_RANK") : NULL;
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (early && strcmp(early, argv[2]) == 0)
        return 3;
    MPI_Init(&argc, &argv);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_get_parent(&parent);
    if (parent != MPI_COMM_NULL) {
        merge(parent, 1);
        return MPI_Finalize();
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int i = 2; i < argc; i++)
        if (rank == strtol(argv[i], NULL, 10))
            end(argv[1]);
    go_on(argv, rank, argc - 2);
#ifdef OPEN_MPI
    return MPI_Finalize();
#else
    return 0; /* MPICH's finalize would wait for the lost ranks */
#endif
}
